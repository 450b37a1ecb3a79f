package openai

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/llm"
)

func TestStreamDecoder_PatternGivesSameResultAsParsing(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	choose := func(options ...string) string { // It prefers the first, so that chunks often share a pattern.
		return options[max(random.IntN(4*len(options))-3*len(options), 0)]
	}
	matchCount := 0
	for range 300 {
		var actual, expected streamDecoder
		padding := []string{"", `,"obfuscation":"x"`}[random.IntN(2)]
		for range 20 {
			content := []string{`"a"`, `" \"é\u00e9\n\\"`, `""`, `null`, `"b","refusal":"no"`, `"\x"`, `"open`}[random.IntN(7)]
			data := `{"id":"c","choices":[{"index":` + choose("0", "1") + `,"delta":{"content":` + content +
				choose("", `,"reasoning":"r"`) + `},"finish_reason":` + choose("null", `"stop"`) + `}]` +
				strings.Replace(padding, "x", choose("x", `y\"`, `z","error":"bad`), 1) + choose("}", `,"error":"bad"}`, "")
			if _, isMatch := actual.textPattern.matchChunk(data); isMatch {
				matchCount++
			}
			expected.textPattern = textChunkPattern{}
			assert.Equal(t, data, actual.DecodeEvent(data), expected.DecodeEvent(data))
		}

		const lastChunk = `{"choices":[{"index":0,"finish_reason":"stop"},{"index":1,"finish_reason":"stop"}]}`
		actual.DecodeEvent(lastChunk)
		expected.DecodeEvent(lastChunk)
		actualBody, _ := actual.BuildReply()
		expectedBody, _ := expected.BuildReply()
		assert.Equal(t, "reply", string(actualBody), string(expectedBody))
	}
	assert.Equal(t, "some chunks matched", matchCount > 50, true)
}

func TestStreamEncoder_SendsOnlyReasoningThatFollowsPrelude(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ prelude, whole, expected string }{
		{prelude: `"ab"`, whole: `"ab"`, expected: `{"provider_state":1}`},
		{prelude: `"ab"`, whole: `"ab, c"`, expected: `{"provider_state":1,"reasoning":", c"}`},
		{prelude: `[{"a":1}]`, whole: `[{"a":1},{"b":2}]`, expected: `{"provider_state":1,"reasoning":[{"b":2}]}`},
		{prelude: `"ab"`, whole: `"other"`, expected: `{}`},
	} {
		encoder := StreamEncoder{prelude: llm.Fields{"reasoning": []byte(test.prelude)}}
		message := llm.Fields{"reasoning": []byte(test.whole), llm.StateMember: []byte("1")}
		encoder.removePrelude(message)
		assert.Equal(t, "remainder of "+test.whole, string(message.Encode()), test.expected)
	}
}
