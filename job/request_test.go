package job

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func newNestedArray(depth int) json.RawMessage {
	return json.RawMessage(strings.Repeat("[", depth) + strings.Repeat("]", depth))
}

// newJSONString returns a JSON string of byteCount bytes, including its quotes.
func newJSONString(byteCount int) json.RawMessage {
	return json.RawMessage(`"` + strings.Repeat("x", byteCount-2) + `"`)
}

func TestNormalize_RejectsInvalidRequests(t *testing.T) {
	validInput := json.RawMessage(`1`)
	for expectedMessage, request := range map[string]Request{
		"input is missing":         {},
		"not valid JSON":           {Input: json.RawMessage(`{"a":`)},
		"invalid UTF-8":            {Input: json.RawMessage("\"\xff\"")},
		"after top-level":          {Input: json.RawMessage(`1 2`)},
		"limit of 16 MiB":          {Input: newJSONString(MaxBody + 1)},
		"limit of 256 levels":      {Input: newNestedArray(MaxDepth + 1)},
		"id has 257 bytes":         {Input: validInput, ID: strings.Repeat("i", MaxID+1)},
		"not high, normal":         {Input: validInput, Priority: "urgent"},
		"negative, got delay -1ns": {Input: validInput, Delay: -1},
		"before the delay":         {Input: validInput, Delay: 2, Deadline: 1},
	} {
		request.Pipeline = "p"
		_, err := request.Normalize()
		assert.ErrorIs(t, expectedMessage, err, ErrInvalid)
		assert.Contains(t, "error", fmt.Sprint(err), expectedMessage)
	}
}

func TestNormalize_AcceptsRequestsAtTheLimits(t *testing.T) {
	bracketsInString := json.RawMessage(`"` + strings.Repeat("[", 999) + `"`)
	for _, input := range []json.RawMessage{newJSONString(MaxBody), newNestedArray(MaxDepth), bracketsInString} {
		_, err := Request{Pipeline: "p", Input: input, ID: strings.Repeat("i", MaxID)}.Normalize()
		assert.NoError(t, err)
	}
}

func TestCompactJSON_PreservesNumbersEscapesAndOrder(t *testing.T) {
	actual, err := CompactJSON([]byte("{\n \"b\": 1.50,\n \"a\": [12345678901234567890, \"<\\u00e9>\"]\n}\n"))
	assert.NoError(t, err)
	assert.Equal(t, "compact value", string(actual), `{"b":1.50,"a":[12345678901234567890,"<\u00e9>"]}`)
}
