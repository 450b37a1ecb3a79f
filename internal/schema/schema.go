// Package schema validates JSON against a JSON Schema, and extracts the JSON value from a model's answer.
//
// The errors of [Schema.Validate] and [Extract] are sent to models in repair requests, so their wording affects answers.
package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/holdfast/holdfast/job"
)

const (
	// The compiler needs a URL for every schema, and resolves relative references against it.
	baseURL   = "holdfast:///"
	schemaURL = baseURL + "schema"

	// maxProblemCount and maxProblemBytes limit the violations that one error lists, and the length of each.
	maxProblemCount = 10
	maxProblemBytes = 200
)

// Schema is a compiled JSON Schema. It is safe for concurrent use.
type Schema struct{ compiled *jsonschema.Schema }

// Compile compiles source as draft 2020-12, unless its "$schema" names another draft.
// It returns an error for a reference to a file or a URL.
func Compile(source json.RawMessage) (*Schema, error) {
	return compileWithDraft(source, jsonschema.Draft2020)
}

func compileWithDraft(source json.RawMessage, defaultDraft *jsonschema.Draft) (*Schema, error) {
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(source))
	if err != nil {
		return nil, fmt.Errorf("not valid JSON: %w", err)
	}

	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(defaultDraft)
	compiler.UseRegexpEngine(compilePattern)
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // This loader supports no URL scheme, so it loads nothing.
	if err := compiler.AddResource(schemaURL, document); err != nil {
		return nil, err
	}

	compiled, err := compiler.Compile(schemaURL)
	if loadErr, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		reference := strings.TrimPrefix(loadErr.URL, baseURL)
		return nil, fmt.Errorf("it refers to %s, and only references within the schema are followed", reference)
	}
	if schemaErr, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		return nil, fmt.Errorf("not a JSON Schema: %w", flattenValidationError(schemaErr.Err))
	}
	if err != nil {
		return nil, err
	}
	return &Schema{compiled: compiled}, nil
}

// Validate returns nil if value matches the schema, and otherwise an error that lists the violations.
func (s *Schema) Validate(value json.RawMessage) (err error) {
	defer recoverMatchError(&err)
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(value))
	if err != nil {
		return err
	}
	return flattenValidationError(s.compiled.Validate(document))
}

// flattenValidationError converts a tree of validation errors to one line that lists its leaves.
// It returns nil and any other error unchanged.
func flattenValidationError(err error) error {
	root, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	return errors.New(strings.Join(appendProblems(nil, root), "; "))
}

// appendProblems appends the messages of the leaves under node, until problems has maxProblemCount elements.
func appendProblems(problems []string, node *jsonschema.ValidationError) []string {
	if len(node.Causes) == 0 && len(problems) < maxProblemCount {
		message := strings.TrimPrefix(node.Error(), "at '': ") // The empty path is the value as a whole.
		problems = append(problems, job.TruncateString(message, maxProblemBytes))
	}
	for _, cause := range node.Causes {
		problems = appendProblems(problems, cause)
	}
	return problems
}
