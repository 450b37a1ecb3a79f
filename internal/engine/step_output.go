package engine

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/schema"
	"github.com/holdfast/holdfast/job"
)

// These texts are sent to a model in a repair request.
const schemaMismatchPrefix = "the answer does not meet the schema: "

var errNotSchemaValue = errors.New("not what the schema asks for")

// validateOutput returns the compact output to store for the reply of entry. It returns a *job.Failure if the output
// is not valid JSON or does not match the step's schema.
func (s *step) validateOutput(entry *chainEntry, reply handlers.Reply) (json.RawMessage, error) {
	if len(reply.Output) == 0 {
		reply.Output = json.RawMessage("null")
	}
	// A custom handler can return any bytes, and a stored record cannot contain a line break outside a string.
	output, err := job.CompactOutput(reply.Output)
	if err != nil {
		return nil, &job.Failure{Verdict: job.Fallback, Message: "the output is " + err.Error(), Usage: reply.Usage}
	}
	if s.schema == nil {
		return output, nil
	}

	var text string
	if output[0] == '"' && jsonx.Unmarshal(output, &text) == nil {
		value, problem := s.validateText(text, output, entry.traits.Role)
		if problem != "" {
			return nil, &job.Failure{Verdict: job.Repair, Message: problem, Output: text, Usage: reply.Usage}
		}
		return value, nil
	}

	if err := s.schema.Validate(output); err != nil {
		problem := schemaMismatchPrefix + err.Error()
		return nil, &job.Failure{Verdict: job.Repair, Message: problem, Output: string(output), Usage: reply.Usage}
	}
	return output, nil
}

// validateText validates an output that is a JSON string. quoted is that string, and text its decoded content.
// It returns the JSON value in text if that matches the schema, and otherwise quoted if the text itself may and does
// match. If neither matches, problem describes why.
func (s *step) validateText(text string, quoted json.RawMessage, role job.Role) (output json.RawMessage, problem string) {
	// A schema that only lists required members accepts every string, which would let a model's prose pass as data.
	mayKeepText := role != job.RoleModel || s.expectsString

	value, err := s.extractValue(text)
	if err != nil {
		problem = "the answer is " + err.Error()
	} else {
		err = s.schema.Validate(value)
		if err == nil {
			return value, ""
		}
		problem = schemaMismatchPrefix + err.Error()
		// An invalid value of a declared type must not pass as text by counting its quotes or brackets as characters.
		if s.expectsString && s.declaresTypeOf(value) {
			mayKeepText = false
		}
	}

	if mayKeepText && s.schema.Validate(quoted) == nil {
		return quoted, ""
	}
	return nil, problem
}

// extractValue returns the JSON value that text contains. If the schema expects a string, a JSON string in a code
// block counts only if no prose surrounds it, because it could otherwise be a quotation within the answer.
func (s *step) extractValue(text string) (json.RawMessage, error) {
	value, err := schema.Extract(text)
	if s.expectsString && (err != nil || value[0] == '"' && !isWholeValue(text)) {
		return nil, errNotSchemaValue
	}
	return value, err
}

// isWholeValue reports whether text, which contains a JSON string, has no prose around that string.
func isWholeValue(text string) bool {
	text = strings.TrimSpace(text)
	return strings.HasPrefix(text, `"`) || strings.HasPrefix(text, "```") && strings.HasSuffix(text, "```")
}

// declaresTypeOf reports whether value is a string, or is an object or an array and the step's schema names that type.
func (s *step) declaresTypeOf(value json.RawMessage) bool {
	switch value[0] {
	case '"':
		return true
	case '{':
		return declaresType(s.schemaSource, "object")
	case '[':
		return declaresType(s.schemaSource, "array")
	}
	return false
}

// declaresType reports whether the schema in source, or one of its subschemas under anyOf, oneOf, allOf or a local
// $ref, names typeName. An enum or a const without a type counts as naming "string".
func declaresType(source json.RawMessage, typeName string) bool {
	const maxDepth = 4 // References can be cyclic.

	var searchSchema func(node gjson.Result, depth int) bool
	searchSchema = func(node gjson.Result, depth int) bool {
		keywords := node.Map()
		if keywords["type"].Exists() {
			return strings.Contains(keywords["type"].Raw, `"`+typeName+`"`)
		}
		if typeName == "string" && (keywords["enum"].Exists() || keywords["const"].Exists()) {
			return true
		}

		subschemas := slices.Concat(keywords["anyOf"].Array(), keywords["oneOf"].Array(), keywords["allOf"].Array())
		if path, ok := strings.CutPrefix(keywords["$ref"].Str, "#/"); ok {
			subschemas = append(subschemas, gjson.GetBytes(source, strings.ReplaceAll(path, "/", ".")))
		}
		return depth < maxDepth &&
			slices.ContainsFunc(subschemas, func(subschema gjson.Result) bool { return searchSchema(subschema, depth+1) })
	}
	return searchSchema(gjson.ParseBytes(source), 0)
}
