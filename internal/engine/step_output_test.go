package engine

import (
	"testing"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/schema"
	"github.com/holdfast/holdfast/job"
)

// outputCase is a model's answer to a step with a schema. expected is the stored output, or empty if text is invalid.
type outputCase struct{ schema, text, expected string }

func assertValidatedOutputs(t *testing.T, tests []outputCase) {
	t.Helper()
	model := &chainEntry{component: &component{traits: handlers.Traits{Role: job.RoleModel}}}
	for _, test := range tests {
		source := []byte(test.schema)
		compiled, err := schema.Compile(source)
		assert.NoError(t, err)
		s := step{schema: compiled, schemaSource: source, expectsString: declaresType(source, "string")}

		actual, err := s.validateOutput(model, handlers.Reply{Output: jsonx.String(test.text)})
		if string(actual) != test.expected {
			t.Errorf("%q against %s: actual %s with error %v, expected %q", test.text, test.schema, actual, err, test.expected)
		}
	}
}

func TestValidateOutput_ReadsModelTextAsTheSchemaType(t *testing.T) {
	assertValidatedOutputs(t, []outputCase{
		{schema: `{"required":["a"]}`, text: "```json\n{\"a\": 1}\n```", expected: `{"a":1}`},
		{schema: `{"required":["a"]}`, text: "Sorry."},
		{schema: `{"type":"integer"}`, text: "42", expected: "42"},
		{schema: `{"type":"string"}`, text: "42", expected: `"42"`},
		{schema: `{"type":"string"}`, text: `"quoted"`, expected: `"quoted"`},
		{schema: `{"type":"string"}`, text: "Write ```\"x\"``` there.", expected: "\"Write ```\\\"x\\\"``` there.\""},
		{schema: `{"anyOf":[{"const":"yes"},{"const":"no"}]}`, text: "yes", expected: `"yes"`},
		{schema: `{"$ref":"#/$defs/a","$defs":{"a":{"enum":["yes"]}}}`, text: "yes", expected: `"yes"`},
		{schema: `{"enum":["yes"]}`, text: "maybe"},
	})
}

func TestValidateOutput_InvalidJSONValueIsNotAcceptedAsText(t *testing.T) {
	assertValidatedOutputs(t, []outputCase{
		{schema: `{"type":"string","minLength":4}`, text: `"abc"`},
		{schema: `{"type":"string","minLength":4}`, text: "```json\n\"abc\"\n```"},
		{schema: `{"type":"string","minLength":4}`, text: "```json\n\"abcd\"\n```", expected: `"abcd"`},
		{schema: `{"type":"string","pattern":"^[^a]"}`, text: `"abc"`},
		{schema: `{"anyOf":[{"type":"string"},{"type":"object","required":["b"]}]}`, text: `{"a":1}`},
		{schema: `{"type":["string","array"],"minItems":2}`, text: `[1]`},
		{schema: `{"type":"string"}`, text: `[1]`, expected: `"[1]"`},
	})
}
