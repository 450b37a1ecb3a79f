package config

import (
	"cmp"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/holdfast/holdfast/internal/textfile"
)

//go:embed starter.yaml
var starterYAML string

// Starter returns a commented holdfast.yaml with a pipeline "chat", which runs with no keys and no other server.
func Starter() string { return starterYAML }

// Load reads a holdfast.yaml, expands the environment variables in it, and returns the result of Normalize.
// The error has one line for each problem, which starts with the path and line number.
func Load(path string) (Config, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return Config{}, fmt.Errorf("cannot read the configuration: %w", err)
	}
	return loadText(path, text, os.LookupEnv)
}

// loadText is Load for text, which is the content of the file at path. It stops after the first phase that has errors.
func loadText(path, text string, lookupVariable func(name string) (string, bool)) (Config, error) {
	d := decoder{expander: variableExpander{lookupVariable: lookupVariable, configDirectory: filepath.Dir(path)}}
	root, syntaxError := parseYAML(text)
	if syntaxError != nil {
		d.errors = append(d.errors, *syntaxError)
		return Config{}, d.joinErrors(path)
	}

	cfg := d.decodeConfig(root)
	if len(d.errors) > 0 {
		return Config{}, d.joinErrors(path)
	}

	cfg.Secrets = d.expander.collectSecrets(cfg.Components)
	normalized, problems := normalizeConfig(cfg)
	if len(problems) == 0 {
		return normalized, nil
	}
	for _, problem := range problems {
		d.errors = append(d.errors, lineError{line: root.findLine(problem.path), message: problem.message})
	}
	return Config{}, d.joinErrors(path)
}

// joinErrors returns d.errors as one error, sorted by line, with the values of variables redacted.
func (d *decoder) joinErrors(path string) error {
	slices.SortStableFunc(d.errors, func(a, b lineError) int { return cmp.Compare(a.line, b.line) })
	redactor := d.expander.newRedactor()
	messages := make([]string, len(d.errors))
	for i, recorded := range d.errors {
		messages[i] = fmt.Sprintf("%s:%d: %s", path, recorded.line, redactor.Replace(recorded.message))
	}
	return joinMessages(messages)
}
