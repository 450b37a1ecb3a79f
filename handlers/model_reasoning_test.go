package handlers

import (
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
)

func TestModelCall_RemovesReasoningFromContent(t *testing.T) {
	t.Parallel()
	for content, expected := range map[string]string{
		"<think>Could be ham.</think>\n\n\"spam\"":                `"spam"`,
		"\n<think>\n\n</think>\n\nempty block":                    "empty block",
		"<think>a</think>\n<think>b</think>two blocks":            "two blocks",
		"The template opened the block.\n</think>\n\nclosing tag": "closing tag",
		"The template opened the block.</think>no line break":     "no line break",
		"<thinking>a</thinking> thinking":                         "thinking",
		"<thought>a</thought>Gemini":                              "Gemini",
		"<reasoning>a</reasoning>Bedrock":                         "Bedrock",
		"[THINK]a[/THINK]Magistral":                               "Magistral",
		"◁think▷a◁/think▷Kimi":                                    "Kimi",
		"<seed:think>a</seed:think>Seed":                          "Seed",
		"<|channel>thought\na<channel|>Gemma":                     "Gemma",
		"<think>a</think>\n<answer>kept</answer>":                 "<answer>kept</answer>",
		`<think>Say {"t":"</think>"}.</think>{"t":"</think>"}`:    `{"t":"</think>"}`,

		"<|START_THINKING|>a<|END_THINKING|><|START_RESPONSE|>Command<|END_RESPONSE|>": "Command",

		"<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>oss<|return|>": "oss",
	} {
		for _, kind := range []string{"openai", "anthropic"} {
			reply, failure := callModel(t, kind, newTextReply(content), `"hi"`)
			assertFailure(t, kind+": "+content, failure, "ok")
			assert.Equal(t, kind+": output for "+content, llm.DecodeString(reply.Output), expected)
		}
	}
}

func TestModelCall_KeepsTagsThatAreData(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ prompt, content string }{
		{prompt: "hi", content: `{"text":"<think>a</think>b"}`},
		{prompt: "hi", content: `{"text":"a \"quote</think>b"}`},
		{prompt: "hi", content: `"a</think>b"`},
		{prompt: "hi", content: "Here:\n```json\n{\"text\": \"a</think>b\"}\n```"},
		{prompt: "hi", content: "It ends with:\n```\n</think>\n```"},
		{prompt: "hi", content: "The `</think>` tag ends it."},
		{prompt: "hi", content: "The </think> tag ends it."},
		{prompt: "hi", content: "Models write <think>a</think>\nfirst."},
		{prompt: "Explain in <reasoning> tags, then answer.", content: "<reasoning>a</reasoning>b"},
	} {
		reply, failure := callModel(t, "openai", newTextReply(test.content), string(jsonx.String(test.prompt)))
		assertFailure(t, test.content, failure, "ok")
		assert.Equal(t, "output", llm.DecodeString(reply.Output), test.content)
	}
}

func TestModelCall_ReasoningAloneIsAnEmptyAnswer(t *testing.T) {
	t.Parallel()
	for _, content := range []string{
		"<think>a</think>\n", "<think>never closed", "a\n</think>", "<|channel|>analysis<|message|>a<|end|>",
	} {
		_, failure := callModel(t, "openai", newTextReply(content), `"hi"`)
		assertFailure(t, content, failure, "repair")
		assert.Equal(t, "message for "+content, failure.Message, "the answer is empty")
	}
}
