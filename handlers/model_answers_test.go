package handlers

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

func TestModelCall_DecodesAndChecksAnswers(t *testing.T) {
	t.Parallel()
	const tools = `,"tools":[{"type":"function","function":{"name":"f",` +
		`"parameters":{"type":"object","properties":{"q":{"type":"string"}}}}}]`
	const toolCallOutput = `{"content":null,"role":"assistant",` +
		`"tool_calls":[{"id":"c","type":"function","function":{"name":"f","arguments":"{\"q\":\"x\"}"}}]}`
	buildChoice := func(message, finish string) string {
		return `{"choices":[{"message":` + message + `,"finish_reason":"` + finish + `"}]}`
	}
	buildToolCall := func(name, arguments string) string {
		return buildChoice(`{"tool_calls":[{"id":"c","function":{"name":"`+name+`","arguments":`+arguments+`}}]}`, "tool_calls")
	}
	buildBlocks := func(blocks, stop string) string { return `{"content":[` + blocks + `],"stop_reason":"` + stop + `"}` }
	for _, test := range []struct{ kind, params, reply, expected, expectedOutput string }{
		{kind: "openai", reply: "\n\n\n" + buildChoice(`{"content":"é\n"}`, "stop"), expected: "ok", expectedOutput: `"é\n"`},
		{
			kind:           "openai",
			reply:          buildChoice(`{"content":[{"type":"thinking"},{"type":"text","text":"a"}]}`, "stop"),
			expected:       "ok",
			expectedOutput: `"a"`,
		},
		{kind: "openai", reply: buildChoice(`{"content":"Par"}`, "length"), expected: "repair truncated", expectedOutput: "Par"},
		{kind: "openai", reply: buildChoice(`{"content":" "}`, "stop"), expected: "repair", expectedOutput: " "},
		{kind: "openai", reply: buildChoice(`{"content":"a"}`, "content_filter"), expected: "fallback refused", expectedOutput: ""},
		{kind: "openai", reply: buildChoice(`{"refusal":"No."}`, "stop"), expected: "fallback refused", expectedOutput: ""},
		{
			kind:           "openai",
			reply:          `{"choices":[{"finish_reason":"content_filter: PROHIBITED_CONTENT"}]}`,
			expected:       "fallback refused",
			expectedOutput: "",
		},
		{kind: "openai", reply: buildChoice(`{"content":"a"}`, "error"), expected: "retry unhealthy", expectedOutput: ""},
		{kind: "openai", reply: buildChoice(`{"content":"a"}`, "aborted"), expected: "retry unhealthy", expectedOutput: ""},
		{kind: "openai", reply: buildChoice(`{"content":"a a a"}`, "repetition"), expected: "repair", expectedOutput: ""},
		{
			kind:           "openai",
			params:         tools,
			reply:          `{"choices":[{"finish_reason":"function_call_filter: MALFORMED_FUNCTION_CALL"}]}`,
			expected:       "repair",
			expectedOutput: "",
		},
		{
			kind:           "openai",
			params:         `,"n":2`,
			reply:          `{"choices":[{"message":{"content":"a"}},{"message":{"content":"b"}}],"error":null}`,
			expected:       "ok",
			expectedOutput: `["a","b"]`,
		},
		{kind: "openai", params: `,"n":2`, reply: buildChoice(`{"content":"a"}`, "stop"), expected: "fallback", expectedOutput: ""},
		{kind: "openai", params: tools, reply: buildToolCall("f", `"{\"q\":\"x\"}"`), expected: "ok", expectedOutput: toolCallOutput},
		{kind: "openai", params: tools, reply: buildToolCall("f", `{"q":"x"}`), expected: "ok", expectedOutput: toolCallOutput},
		{
			kind:           "openai",
			params:         tools,
			reply:          buildToolCall("f", `"{\"q\":"`),
			expected:       "repair",
			expectedOutput: strings.Replace(toolCallOutput, `\"x\"}`, "", 1),
		},
		{
			kind:           "openai",
			params:         tools,
			reply:          buildToolCall("f", `"{\"q\":1}"`),
			expected:       "repair",
			expectedOutput: strings.Replace(toolCallOutput, `\"x\"`, "1", 1),
		},
		{
			kind:           "openai",
			params:         tools,
			reply:          buildToolCall("g", `"{\"q\":\"x\"}"`),
			expected:       "repair",
			expectedOutput: strings.Replace(toolCallOutput, `"f"`, `"g"`, 1),
		},
		{
			kind:           "openai",
			params:         tools + `,"tool_choice":"required"`,
			reply:          buildChoice(`{"content":"a"}`, "stop"),
			expected:       "repair",
			expectedOutput: "a",
		},
		{
			kind:           "openai",
			params:         tools + `,"tool_choice":"none"`,
			reply:          buildToolCall("f", `{"q":"x"}`),
			expected:       "repair",
			expectedOutput: toolCallOutput,
		},
		{
			kind:           "anthropic",
			reply:          buildBlocks(`{"type":"thinking","thinking":"hm"},{"type":"text","text":"a"},{"type":"text","text":"b"}`, "end_turn"),
			expected:       "ok",
			expectedOutput: `"ab"`,
		},
		{
			kind:           "anthropic",
			reply:          buildBlocks(`{"type":"text","text":"Par"}`, "max_tokens"),
			expected:       "repair truncated",
			expectedOutput: "Par",
		},
		{kind: "anthropic", reply: buildBlocks("", "end_turn"), expected: "repair", expectedOutput: ""},
		{kind: "anthropic", reply: buildBlocks("", "refusal"), expected: "fallback refused", expectedOutput: ""},
		{
			kind:           "anthropic",
			reply:          buildBlocks(`{"type":"text","text":"a"}`, "model_context_window_exceeded"),
			expected:       "fallback",
			expectedOutput: "",
		},
		{kind: "anthropic", reply: buildBlocks(`{"type":"text","text":"a"}`, "pause_turn"), expected: "retry", expectedOutput: ""},
		{
			kind:           "anthropic",
			params:         tools,
			reply:          buildBlocks(`{"type":"tool_use","id":"c","name":"f","input":{"q":"x"}}`, "tool_use"),
			expected:       "ok",
			expectedOutput: toolCallOutput,
		},
		{
			kind:           "anthropic",
			params:         tools,
			reply:          buildBlocks(`{"type":"tool_use","id":"c","name":"f","input":{"q":"x"}}`, "max_tokens"),
			expected:       "repair truncated",
			expectedOutput: toolCallOutput,
		},
		{
			kind:           "anthropic",
			params:         `,"response_format":{"type":"json_object"}`,
			reply:          newTextReply("```json\n{\"a\": 1}\n```").Body,
			expected:       "ok",
			expectedOutput: `"{\"a\":1}"`,
		},
		{
			kind:           "anthropic",
			params:         `,"response_format":{"type":"json_object"}`,
			reply:          newTextReply("Sure").Body,
			expected:       "repair",
			expectedOutput: "Sure",
		},
		{
			kind:           "anthropic",
			params:         `,"response_format":{"type":"json_schema","json_schema":{"schema":{"minimum":2}}}`,
			reply:          newTextReply("1").Body,
			expected:       "repair",
			expectedOutput: "1",
		},
	} {
		reply, failure := callModel(t, test.kind, fake.Reply{Body: test.reply}, `{"messages":[`+userMessage+`]`+test.params+`}`)
		description := test.kind + test.params + ": " + test.reply
		assertFailure(t, description, failure, test.expected)
		assert.Equal(t, description+": output", string(reply.Output)+failure.Output, test.expectedOutput)
	}
}

func TestModelCall_AcceptsTruncationOnlyAtPassThroughLimit(t *testing.T) {
	t.Parallel()
	const truncatedOutput = `{"content":"Par","finish_reason":"length","role":"assistant"}`
	const limit = `"max_tokens":5`
	newPassThrough := func(params string) *Request {
		req := newChatWithParams(params)
		req.PassThrough = true
		return req
	}
	for kind, start := range map[string]func(fake.Responder) *fake.Server{"openai": fake.OpenAI, "anthropic": fake.Anthropic} {
		server := start(fake.Script(fake.Reply{Text: "Par", ToolCalls: []fake.ToolCall{{Name: "f"}}, CutOff: true}))
		t.Cleanup(server.Close)
		caller := openCaller(t, newModelHandler(kind, server.URL))
		for _, params := range []string{
			limit, `"max_completion_tokens":5,` + oneTool, limit + `,"response_format":{"type":"json_object"}`,
		} {
			assert.Equal(t, kind+": output for "+params, requireOutput(t, caller, newPassThrough(params)), truncatedOutput)
		}

		withPrompt := newPassThrough(limit)
		withPrompt.Prompt = new("p")
		for name, req := range map[string]*Request{
			"no limit":           newPassThrough(`"max_tokens":null`),
			"a prompt":           withPrompt,
			"not passed through": newChatWithParams(limit),
			"a schema":           addStepSettings(newPassThrough(limit), "", "{}", nil),
			"the step's limit":   addStepSettings(newPassThrough(limit), `{"max_tokens":3}`, "", nil),
		} {
			assertFailure(t, kind+", "+name, requireFailure(t.Context(), t, caller, req), "repair truncated")
		}
	}

	const twoChoices = `{"choices":[{"message":{"content":"a"},"finish_reason":"stop"},` +
		`{"message":{"content":"Par"},"finish_reason":"length"}]}`
	caller := openCaller(t, newModelHandler("openai", startScriptedServer(t, fake.Reply{Body: twoChoices}).URL))
	assert.Equal(t, "output of two choices", requireOutput(t, caller, newPassThrough(limit+`,"n":2`)), `["a",`+truncatedOutput+`]`)
}

// listTokenCounts returns the input, output, cached and cache-write tokens of usage.
func listTokenCounts(usage job.Usage) [4]int64 {
	return [4]int64{usage.InputTokens, usage.OutputTokens, usage.CachedTokens, usage.CacheWriteTokens}
}

func TestModelCall_ReportsUsageOfSuccessAndFailure(t *testing.T) {
	t.Parallel()
	const complete = `"choices":[{"message":{"content":"a"}}]`
	const truncated = `"choices":[{"finish_reason":"length"}]`
	for _, test := range []struct {
		kind, otherMembers, usage string
		expected                  [4]int64
	}{
		{kind: "openai", otherMembers: complete, usage: `"prompt_tokens":100,"completion_tokens":70,"total_tokens":170,` +
			`"prompt_tokens_details":{"cached_tokens":60,"cache_write_tokens":10},` +
			`"completion_tokens_details":{"reasoning_tokens":64}`, expected: [4]int64{100, 70, 60, 10}},
		{
			kind:         "openai",
			otherMembers: truncated,
			usage:        `"prompt_tokens":100,"completion_tokens":5,"prompt_cache_hit_tokens":64`,
			expected:     [4]int64{100, 5, 64},
		},
		{
			kind:         "openai",
			otherMembers: complete,
			usage:        `"prompt_tokens":10,"completion_tokens":5,"total_tokens":115`,
			expected:     [4]int64{10, 105},
		},
		{
			kind:         "openai",
			otherMembers: `"error":{"code":502}`,
			usage:        `"prompt_tokens":10,"completion_tokens":-1,"prompt_cache_hit_tokens":64`,
			expected:     [4]int64{10, 0, 10},
		},
		{
			kind:         "anthropic",
			otherMembers: `"stop_reason":"refusal"`,
			usage:        `"input_tokens":10,"output_tokens":5,"cache_read_input_tokens":100,"cache_creation_input_tokens":20`,
			expected:     [4]int64{130, 5, 100, 20},
		},
	} {
		_, failure := callModel(t, test.kind, fake.Reply{Body: `{` + test.otherMembers + `,"usage":{` + test.usage + `}}`}, `"hi"`)
		assert.Equal(t, test.usage, listTokenCounts(failure.Usage), test.expected)
	}
}

// buildOllamaReply returns a successful reply of Ollama, which says that it read promptTokens of the prompt.
func buildOllamaReply(promptTokens int) string {
	const format = `{"system_fingerprint":"fp_ollama","choices":[{"message":{"content":"a"}}],"usage":{"prompt_tokens":%d}}`
	return fmt.Sprintf(format, promptTokens)
}

func TestModelCall_FallsBackIfOllamaTruncatesPrompt(t *testing.T) {
	t.Parallel()
	for readTokens, expected := range map[int]string{4096: "fallback", 9000: "ok"} {
		reply := buildOllamaReply(readTokens)
		_, failure := callModel(t, "openai", fake.Reply{Body: reply}, `"`+strings.Repeat("word ", 9000)+`"`)
		assertFailure(t, fmt.Sprintf("%d tokens read", readTokens), failure, expected)
	}
}

func TestModelCall_TimesOutWhileServerSendsPadding(t *testing.T) {
	t.Parallel()
	server := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		for tick := time.Tick(time.Millisecond); r.Context().Err() == nil; <-tick {
			_, _ = io.WriteString(w, "\n")
			_ = http.NewResponseController(w).Flush()
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	failure := requireFailure(ctx, t, openCaller(t, newModelHandler("openai", server.URL)), newRequest(`"hi"`))
	assert.Equal(t, "verdict", failure.Verdict, job.Retry)
	assert.Equal(t, "TimedOut", failure.TimedOut, true)
}
