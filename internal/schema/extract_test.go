package schema

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/holdfast/holdfast/job"
)

func TestExtract_FindsTheOnlyJSONValue(t *testing.T) {
	// An empty expected value means an error.
	for text, expected := range map[string]string{
		" {\"a\": 1}\n":                              `{"a":1}`,
		"```json\n{\"a\": 1}\n```":                   `{"a":1}`,
		"Here it is:\r\n```JSON\r\n[1]\r\n```\r\nOK": `[1]`,
		"```{\"a\":1}```":                            `{"a":1}`,
		"```\n{\"code\": \"```go\\n```\"}\n```":      "{\"code\":\"```go\\n```\"}",
		"<think>{\"a\":0}</think>\n{\"a\":1}":        `{"a":1}`,
		"```json\n{\"a\": 1":                         "",
		"```json\n{\"a\":1}\n``` or ```json\n2\n```": "",
		"Sorry, I cannot.":                           "",
		"````":                                       "",
	} {
		actual, err := Extract(text)
		if string(actual) != expected || (err != nil) != (expected == "") {
			t.Errorf("%q: actual %s with error %v, expected %q", text, actual, err, expected)
		}
	}
}

// Extract returns only valid JSON, and finds any valid value inside each of the usual wrappers.
func FuzzExtract(f *testing.F) {
	for _, seed := range []string{
		`{"a": [1]}`, "\"```json\"", "5", `"</think>"`, "````", "Here:\n```json5\n[]\n```", "<think>```</think>null",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if value, err := Extract(text); err == nil && !json.Valid(value) {
			t.Fatalf("%q: actual %q, expected valid JSON", text, value)
		}

		expected, err := job.CompactJSON([]byte(text))
		if err != nil {
			return
		}
		for _, answer := range []string{
			text, "```\n" + text + "\n```", "Here:\r\n```JSON\r\n" + text + "\r\n```\r\nDone.", "<think>```</think>\n" + text,
		} {
			if actual, err := Extract(answer); err != nil || !bytes.Equal(actual, expected) {
				t.Fatalf("%q: actual %s with error %v, expected %s", answer, actual, err, expected)
			}
		}
	})
}
