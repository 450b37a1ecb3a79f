package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/textfile"
	"github.com/holdfast/holdfast/internal/tmpl"
)

var (
	// referencePattern matches the escape "$${", the references "${NAME}", "${NAME:-default}" and "${file:PATH}",
	// and any other "${", which is malformed. Its groups are NAME, ":-default" and PATH.
	referencePattern = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_]\w*)(:-[^{}]*)?\}|file:([^{}]+)\})?`)
	// unbracedReferencePattern matches "$NAME" and "Bearer $NAME". These are not expanded, so as a credential they
	// would be sent literally.
	unbracedReferencePattern = regexp.MustCompile(`^(?:\w+ )?\$([A-Z][A-Z0-9_]+)$`)
	// trailingParameterPattern matches the end of a URL that stops just before the value of a query parameter.
	trailingParameterPattern = regexp.MustCompile(`[?&]([\w-]+)=$`)
)

// expansionMode says how the value of a variable is inserted into a scalar.
type expansionMode int

const (
	// expandAsText inserts the value unchanged.
	expandAsText expansionMode = iota
	// expandAsTemplate escapes the value, so that the template renders it as literal text.
	expandAsTemplate
)

// secretFileName replaces the variable name of a ${file:PATH} reference. Every such value is a secret.
const secretFileName = "secret file"

// variableExpander expands the references in scalars, and records each so that secrets can be redacted later.
type variableExpander struct {
	lookupVariable  func(name string) (string, bool)
	configDirectory string
	substitutions   []substitution
	// redactionPairs alternates each expanded scalar with its original text, both as quoteValue formats them.
	redactionPairs []string
}

// substitution is one reference that was replaced by the content of its variable or file.
type substitution struct {
	name, value string
	// key is the query parameter that the value fills, or else the YAML key of the scalar.
	key string
	// isWholeScalar is true if the scalar consists of only the reference.
	isWholeScalar bool
}

// resolvePath resolves a relative path against the directory of the configuration file.
func (e *variableExpander) resolvePath(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(e.configDirectory, path)
}

// getReferencedFile returns the path in scalar if that is only a ${file:PATH} reference, and otherwise "".
func (e *variableExpander) getReferencedFile(scalar string) string {
	groups := referencePattern.FindStringSubmatch(scalar)
	if groups == nil || groups[0] != scalar {
		return ""
	}
	return e.resolvePath(strings.TrimSpace(groups[3]))
}

// expandScalar returns scalar, which is the value of key, with its references replaced.
func (e *variableExpander) expandScalar(key, scalar string, mode expansionMode) (string, error) {
	unbraced := unbracedReferencePattern.FindStringSubmatch(scalar)
	if unbraced != nil && handlers.IsSecretName(key) && handlers.IsSecretName(unbraced[1]) {
		return "", errors.New(`a variable needs braces and quotes, as in "${NAME}"`)
	}

	expanded := ""
	consumedLength := 0
	for _, bounds := range referencePattern.FindAllStringIndex(scalar, -1) {
		start := bounds[0]
		expanded += scalar[consumedLength:start]
		consumedLength = bounds[1]
		reference := scalar[start:consumedLength]

		switch {
		case reference == "$${":
			expanded += "${"
			continue
		case reference == "${" && mode == expandAsTemplate && strings.HasPrefix(scalar[consumedLength:], "{"):
			expanded += reference // This is a dollar sign before a template action, as in ${{.input.amount}}.
			continue
		case reference == "${":
			return "", errors.New("a variable is written ${NAME}, ${NAME:-default} or ${file:PATH}; write $${ for a literal ${")
		}

		resolved, err := e.resolveReference(reference)
		if err != nil {
			return "", err
		}
		if !resolved.isDefault {
			e.substitutions = append(e.substitutions, substitution{
				name:          resolved.name,
				value:         strings.TrimSpace(resolved.value),
				key:           cmp.Or(findTrailingParameter(scalar[:start]), key),
				isWholeScalar: reference == scalar,
			})
		}
		expanded, err = appendValue(expanded, resolved, mode)
		if err != nil {
			return "", err
		}
	}

	expanded += scalar[consumedLength:]
	if expanded != scalar {
		e.redactionPairs = append(e.redactionPairs, quoteValue(expanded), quoteValue(scalar))
	}
	return expanded, nil
}

type resolvedReference struct {
	name, value string
	// isDefault is true if value is the default that the configuration file gives.
	isDefault bool
}

// resolveReference returns the value of one well-formed reference.
func (e *variableExpander) resolveReference(reference string) (resolvedReference, error) {
	groups := referencePattern.FindStringSubmatch(reference)
	name := groups[1]
	defaultValue, hasDefault := strings.CutPrefix(groups[2], ":-")
	path := groups[3]

	if path != "" {
		content, err := textfile.Read(e.resolvePath(strings.TrimSpace(path)))
		content = strings.TrimSpace(content)
		if err != nil || content == "" {
			return resolvedReference{}, fmt.Errorf("%s: %w", reference, cmp.Or(err, errors.New("the file is empty")))
		}
		return resolvedReference{name: secretFileName, value: content}, nil
	}

	value, isSet := e.lookupVariable(name)
	if value == "" && hasDefault {
		return resolvedReference{name: name, value: defaultValue, isDefault: true}, nil
	}
	if !isSet {
		return resolvedReference{}, fmt.Errorf("the variable %s is not set: export it, or give it a default with ${%[1]s:-value}", name)
	}
	return resolvedReference{name: name, value: value}, nil
}

// appendValue returns prefix followed by the value of reference.
func appendValue(prefix string, reference resolvedReference, mode expansionMode) (string, error) {
	if mode == expandAsText {
		return prefix + reference.value, nil
	}
	template, ok := tmpl.Append(prefix, reference.value)
	if !ok {
		return "", fmt.Errorf("${%s} cannot be used inside {{…}}, where its value would be run as a template", reference.name)
	}
	return template, nil
}

// findTrailingParameter returns the name of the query parameter whose value would follow text, or "" if there is none.
func findTrailingParameter(text string) string {
	groups := trailingParameterPattern.FindStringSubmatch(text)
	if groups == nil {
		return ""
	}
	return groups[1]
}

// collectSecrets returns the substituted values that must be redacted from errors and results.
func (e *variableExpander) collectSecrets(components map[string]Component) []string {
	var credentials, secrets []string
	for _, component := range components {
		credentials = append(credentials, component.Handler.Traits().Secrets...)
	}
	for _, substituted := range e.substitutions {
		if substituted.isSecret(credentials) {
			secrets = append(secrets, substituted.value)
		}
	}
	slices.Sort(secrets)
	return slices.Compact(secrets)
}

// isSecret reports whether s.value is secret, judging by its variable's name, its key and the handlers' credentials.
// A short value that is only part of a credential is not secret: redacting a value such as "en" would corrupt results.
func (s substitution) isSecret(credentials []string) bool {
	isLong := len(s.value) >= 8
	if s.name == secretFileName || handlers.IsSecretName(s.name) {
		return true
	}
	if handlers.IsSecretName(s.key) && (s.isWholeScalar || isLong) {
		return true
	}
	return slices.ContainsFunc(credentials, func(credential string) bool {
		return credential == s.value || isLong && strings.Contains(credential, s.value)
	})
}

// newRedactor returns a replacer that changes each expanded scalar in a message back to its text in the file.
func (e *variableExpander) newRedactor() *strings.Replacer {
	return strings.NewReplacer(e.redactionPairs...)
}
