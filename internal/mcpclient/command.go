package mcpclient

import (
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/redact"
)

// inheritedVariables names the environment variables that programs need in order to run, on Unix and then on Windows.
const inheritedVariables = "PATH HOME USER LOGNAME SHELL LANG LC_ALL TZ TMPDIR " +
	"APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATHEXT PROGRAMFILES SYSTEMDRIVE SYSTEMROOT TEMP USERNAME USERPROFILE"

// Command describes the process of a server that speaks stdio.
type Command struct {
	// Args holds the program and its arguments.
	Args []string
	// Env is added to the few variables that the process inherits from the worker.
	Env map[string]string
	// Dir is the working directory. Empty means that of the worker.
	Dir string
}

// ListSecrets returns the values of the variables and flags that have the names of credentials, and the credentials in URLs.
func (c Command) ListSecrets() []string {
	var secrets []string
	for name, value := range c.Env {
		secrets = appendSecrets(secrets, name, value)
	}

	previousFlag := ""
	for _, argument := range c.Args {
		name, value, isAssignment := strings.Cut(argument, "=")
		switch {
		case isAssignment && httpclient.IsHeaderName(name):
			secrets = appendSecrets(secrets, name, value)
			previousFlag = ""
		case strings.HasPrefix(argument, "-"):
			previousFlag = argument
		default:
			secrets = appendSecrets(secrets, previousFlag, argument)
			previousFlag = ""
		}
	}
	return redact.SortLongestFirst(secrets)
}

// appendSecrets appends the secrets in value, which is that of the variable or flag name.
func appendSecrets(secrets []string, name, value string) []string {
	if redact.IsSecretName(name) {
		secrets = append(secrets, value)
		scheme, _, _ := strings.Cut(value, " ")
		if strings.EqualFold(scheme, "Bearer") || strings.EqualFold(scheme, "Basic") {
			secrets = append(secrets, redact.ListHeaderSecrets(value)...)
		}
	}
	if parsed, err := url.Parse(value); err == nil && parsed.Host != "" {
		secrets = append(secrets, redact.ListURLSecrets(parsed.User, parsed.Query())...)
	}
	return secrets
}

// listLogSecrets returns the strings to redact from the process's stderr, which is logged line by line.
func (c Command) listLogSecrets() []string {
	secrets := c.ListSecrets()
	for _, value := range c.Env {
		if len(value) >= redact.MinSecretBytes { // A variable with any name may hold a credential.
			secrets = append(secrets, value)
		}
	}

	var spellings []string
	for _, secret := range secrets {
		spellings = append(spellings, redact.EscapeJSON(secret), url.QueryEscape(secret))
		for line := range strings.Lines(secret) {
			spellings = append(spellings, strings.TrimSpace(line))
		}
	}
	return redact.SortLongestFirst(spellings)
}

func (c Command) buildEnvironment() []string {
	environment := []string{} // With a nil slice, the process would inherit all of the worker's variables.
	for name := range strings.FieldsSeq(inheritedVariables) {
		if value, ok := os.LookupEnv(name); ok {
			environment = append(environment, name+"="+value)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		environment = append(environment, name+"="+c.Env[name])
	}
	return environment
}
