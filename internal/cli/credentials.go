package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"
)

// GetToken returns HOLDFAST_TOKEN, the secret that a worker's HTTP API and embedded server require.
func GetToken() string { return strings.TrimSpace(os.Getenv("HOLDFAST_TOKEN")) }

// Credentials are the flags with which a command authenticates to NATS.
type Credentials struct {
	credsFile, nkeyFile, user, password, token, certFile, keyFile, caFile flagOrVariable
}

// flagOrVariable is a flag that falls back to an environment variable. The variable's value is not used as the flag's
// default, because --help would print it.
type flagOrVariable struct{ flagValue, variableName string }

func (f flagOrVariable) getValue() string { return cmp.Or(f.flagValue, os.Getenv(f.variableName)) }

// AddFlags registers the authentication flags of NATS's own tools. Call it after adding the command's other flags:
// it adds --user only if the command has no flag of that name.
func (c *Credentials) AddFlags(flags *pflag.FlagSet) {
	addFlag := func(target *flagOrVariable, flagName, variableName, usage string) {
		target.variableName = variableName
		flags.StringVar(&target.flagValue, flagName, "", usage+" ($"+variableName+")")
	}
	addFlag(&c.credsFile, "creds", "NATS_CREDS", "NATS credentials `FILE`")
	addFlag(&c.nkeyFile, "nkey", "NATS_NKEY", "NATS nkey seed `FILE`")
	addFlag(&c.user, "nats-user", "NATS_USER", "NATS user `NAME`")
	addFlag(&c.password, "password", "NATS_PASSWORD", "NATS `PASSWORD`")
	addFlag(&c.token, "token", "NATS_TOKEN", "NATS `TOKEN`, instead of $HOLDFAST_TOKEN")
	addFlag(&c.certFile, "tlscert", "NATS_CERT", "TLS client certificate `FILE`")
	addFlag(&c.keyFile, "tlskey", "NATS_KEY", "TLS client key `FILE`")
	addFlag(&c.caFile, "tlsca", "NATS_CA", "TLS certificate authority `FILE`")
	if flags.Lookup("user") == nil {
		flags.StringVar(&c.user.flagValue, "user", "", "the same as --nats-user `NAME`")
	}
}

// buildOptions returns the NATS options for c, or an error if a flag or a file that it names is invalid.
func (c *Credentials) buildOptions() ([]nats.Option, error) {
	authOptions, err := c.buildAuthOptions()
	if err != nil {
		return nil, err
	}
	tlsOptions, err := c.buildTLSOptions()
	if err != nil {
		return nil, err
	}
	options := slices.Concat(authOptions, tlsOptions)

	// An option reads its files when it is applied. Applying it here separates a file error from a connection error.
	var discarded nats.Options
	for _, option := range options {
		if err := option(&discarded); err != nil {
			return nil, err
		}
	}
	return options, nil
}

// buildAuthOptions uses HOLDFAST_TOKEN only if no other credential is given.
func (c *Credentials) buildAuthOptions() ([]nats.Option, error) {
	var options []nats.Option
	credsFile := c.credsFile.getValue()
	if credsFile != "" {
		options = append(options, nats.UserCredentials(credsFile))
	}

	nkeyFile := c.nkeyFile.getValue()
	if nkeyFile != "" {
		option, err := nats.NkeyOptionFromSeed(nkeyFile)
		if err != nil {
			return nil, fmt.Errorf("--nkey: %w", err)
		}
		options = append(options, option)
	}

	user := c.user.getValue()
	password := c.password.getValue()
	if user != "" {
		options = append(options, nats.UserInfo(user, password))
	} else if password != "" {
		return nil, errors.New("a NATS password needs --nats-user or NATS_USER")
	}

	token := c.token.getValue()
	if token == "" && len(options) == 0 {
		token = GetToken()
	}
	return append(options, nats.Token(token)), nil
}

func (c *Credentials) buildTLSOptions() ([]nats.Option, error) {
	var options []nats.Option
	certFile := c.certFile.getValue()
	keyFile := c.keyFile.getValue()
	if certFile != "" && keyFile != "" {
		options = append(options, nats.ClientCert(certFile, keyFile))
	} else if certFile != "" || keyFile != "" {
		return nil, errors.New("--tlscert and --tlskey must be given together")
	}

	caFile := c.caFile.getValue()
	if caFile != "" {
		options = append(options, nats.RootCAs(caFile))
	}
	return options, nil
}
