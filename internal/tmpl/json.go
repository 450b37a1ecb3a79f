package tmpl

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"text/template/parse"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// JSON is a JSON value whose strings are templates. Its member names are literal, and keep their order.
type JSON struct {
	segments []jsonSegment
	// suffix is the literal JSON after the last segment.
	suffix    []byte
	stepNames []string
}

// jsonSegment is a string that has actions, with the literal JSON that precedes it.
type jsonSegment struct {
	prefix []byte
	text   *Text
	// rendersJSON means that the string is exactly one action, and that text renders a JSON value of any type.
	rendersJSON bool
}

// FieldError reports a malformed template within a JSON value.
type FieldError struct {
	// Path holds the member names and array indexes that lead to the template.
	Path []string
	Err  error
}

// Error returns the message of e.Err, without the path.
func (e *FieldError) Error() string { return e.Err.Error() }

// Unwrap returns e.Err.
func (e *FieldError) Unwrap() error { return e.Err }

// ParseJSON parses each string value in source as a template. A string that is exactly one action renders as the
// action's value, with that value's JSON type. Any other string renders as a string.
func ParseJSON(source json.RawMessage) (*JSON, error) {
	source, err := job.CompactJSON(source)
	if err != nil {
		return nil, fmt.Errorf("the value is %w", err)
	}

	var parsed JSON
	decoder := jsontext.NewDecoder(bytes.NewReader(source), lenientOptions...)
	for offset := int64(0); offset < int64(len(source)); offset = decoder.InputOffset() {
		containerKind, tokenCount := decoder.StackIndex(decoder.StackDepth())
		isMemberName := containerKind == '{' && tokenCount%2 == 0
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, fmt.Errorf("the value is not valid JSON: %w", err)
		}

		rawToken := source[offset:decoder.InputOffset()] // It includes the preceding comma or colon.
		if isMemberName || token.Kind() != '"' {
			parsed.suffix = append(parsed.suffix, rawToken...)
			continue
		}

		text, err := Parse(token.String())
		if err != nil {
			return nil, &FieldError{Path: slices.Collect(decoder.StackPointer().Tokens()), Err: err}
		}
		separator := rawToken[:bytes.IndexByte(rawToken, '"')]
		parsed.suffix = append(parsed.suffix, separator...)
		parsed.appendString(text)
	}
	parsed.stepNames = Union(parsed.stepNames)
	return &parsed, nil
}

// appendString adds the string value text to the end of j.
func (j *JSON) appendString(text *Text) {
	if literal, ok := text.Literal(); ok {
		j.suffix = append(j.suffix, jsonx.String(literal)...)
		return
	}

	nodes := text.tree.Root.Nodes
	action, isAction := nodes[0].(*parse.ActionNode)
	rendersJSON := len(nodes) == 1 && isAction && len(action.Pipe.Decl) == 0
	if rendersJSON {
		text.setPrinter(toJSON)
	}

	j.segments = append(j.segments, jsonSegment{prefix: j.suffix, text: text, rendersJSON: rendersJSON})
	j.suffix = nil
	j.stepNames = append(j.stepNames, text.stepNames...)
}

// Steps returns the sorted names of the steps that j reads. The result may include AllSteps.
func (j *JSON) Steps() []string { return slices.Clone(j.stepNames) }

// Render returns the compact JSON value for the job in scope. The caller must not modify it.
func (j *JSON) Render(scope *Scope) (json.RawMessage, error) {
	if len(j.segments) == 0 {
		return slices.Clip(j.suffix), nil
	}

	var output []byte
	for _, segment := range j.segments {
		text, err := segment.text.Render(scope)
		if err != nil {
			return nil, err
		}

		output = append(output, segment.prefix...)
		if segment.rendersJSON {
			output = append(output, text...)
		} else {
			output = append(output, jsonx.String(text)...)
		}
		if len(output)+len(j.suffix) > job.MaxBody {
			return nil, errTooLarge
		}
	}
	return append(output, j.suffix...), nil
}
