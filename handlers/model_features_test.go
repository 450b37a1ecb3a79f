package handlers

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

const weatherTools = `"tools":[{"type":"function","function":{"name":"weather","parameters":{"type":"object"}}}]`

func TestModelCall_ResendsWithoutRefusedFeature(t *testing.T) {
	t.Parallel()
	const toolTurns = `{"role":"user","content":"Hi"},{"role":"assistant","tool_calls":[{"id":"c","type":"function",` +
		`"function":{"name":"weather","arguments":"{}"}}]},{"role":"tool","tool_call_id":"c","content":"sunny"}`
	for name, test := range map[string]struct {
		kind, refusal string
		request       *Request
		// isRefused reports whether the provider refuses a request with body.
		isRefused func(body gjson.Result) bool
	}{
		"stream": {
			kind: "openai", refusal: "Your organization must be verified to stream this model", request: newRequest(`"Hi"`),
			isRefused: func(body gjson.Result) bool { return body.Get("stream").Bool() },
		},
		"stream_options": {
			kind: "openai", refusal: "stream_options: extra inputs are not permitted", request: newRequest(`"Hi"`),
			isRefused: func(body gjson.Result) bool { return body.Get("stream_options").Exists() || !body.Get("stream").Bool() },
		},
		"missing reasoning_content": {
			kind: "openai", refusal: "The reasoning_content in the thinking mode must be passed back", request: newChatWithMessages(toolTurns),
			isRefused: func(body gjson.Result) bool { return !body.Get("messages.1.reasoning_content").Exists() },
		},
		"n of 1": {
			kind: "openai", refusal: "Unsupported parameter: 'n'", request: newChatWithParams(`"n":1`),
			isRefused: func(body gjson.Result) bool { return body.Get("n").Exists() },
		},
		"forced tool": {
			kind: "anthropic", refusal: "tool_choice: any is not supported", request: newChatWithParams(weatherTools + `,"tool_choice":"required"`),
			isRefused: func(body gjson.Result) bool { return body.Get("tool_choice.type").Str == "any" },
		},
		"disabled thinking": {
			kind: "anthropic", refusal: "thinking.type: disabled is not supported", request: newChatWithParams(`"reasoning_effort":"none"`),
			isRefused: func(body gjson.Result) bool { return body.Get("thinking.type").Str == "disabled" },
		},
		"effort": {
			kind: "anthropic", refusal: "This model does not support the effort parameter", request: newChatWithParams(`"reasoning_effort":"low"`),
			isRefused: func(body gjson.Result) bool { return body.Get("output_config.effort").Exists() },
		},
	} {
		t.Run(name, func(t *testing.T) {
			start := map[string]func(fake.Responder) *fake.Server{"openai": fake.OpenAI, "anthropic": fake.Anthropic}[test.kind]
			server := start(func(call fake.Call) fake.Reply {
				if test.isRefused(gjson.Parse(call.Body)) {
					return fake.Reply{Status: 400, Text: test.refusal}
				}
				if gjson.Get(call.Body, "tools").Exists() {
					return fake.Reply{Text: "accepted", ToolCalls: []fake.ToolCall{{Name: "weather"}}}
				}
				return fake.Reply{Text: "accepted"}
			})
			defer server.Close()
			assert.Contains(t, "output", requireOutput(t, openCaller(t, newModelHandler(test.kind, server.URL)), test.request), "accepted")
		})
	}
}

func TestModelCall_SendsToolsOfCurrentModelsToResponsesAPI(t *testing.T) {
	t.Parallel()
	server := fake.Responses(fake.Script(fake.Reply{ToolCalls: []fake.ToolCall{{Name: "weather"}}}))
	defer server.Close()
	for _, model := range []string{"gpt-5.6-sol", "gpt-6.2-sol", "gpt-7"} {
		caller := openCaller(t, OpenAI{URL: server.URL, Model: model, Server: "openai"})
		assert.Contains(t, model, requireOutput(t, caller, newChatWithParams(weatherTools)), `"name":"weather"`)
	}
	assert.Equal(t, "requests", server.Count(), 3)
}

func TestModelCall_ProviderEnforcesSchemaForUnknownModelNames(t *testing.T) {
	t.Parallel()
	const schema = `{"type":"object","properties":{"a":{"type":"string"}},"required":["a"],"additionalProperties":false}`
	server := fake.OpenAI(fake.Script(fake.Reply{Text: `{"a":"b"}`}))
	defer server.Close()
	for i, model := range []string{"gpt-5.6-sol", "gpt-6.3-astra", "future"} {
		requireOutput(t, openCaller(t, OpenAI{URL: server.URL, Model: model, Server: "openai"}), addStepSettings(newRequest(`"Hi"`), "", schema, nil))
		assert.Equal(t, model+": strict", gjson.Get(server.Calls()[i].Body, "response_format.json_schema.strict").Bool(), true)
	}
}

func TestContinuation_StaysWithinTokenLimit(t *testing.T) {
	t.Parallel()
	const sentText = "The digits of pi start with 3.14159 26535 89793 23846"
	server := fake.Anthropic(fake.Script(fake.Reply{Text: "start with 3.14159 265", CutOff: true}))
	defer server.Close()
	request := markWholeRequest(newChatWithParams(`"max_tokens":2000,"thinking":{"type":"enabled","budget_tokens":1999}`))
	request.SentText = sentText
	request.PassThrough = true

	output := requireOutput(t, openCaller(t, Anthropic{URL: server.URL, Model: "m"}), request)
	assert.Equal(t, "text of "+output, gjson.Get(output, "content").Str, sentText)
	assertOmits(t, "body", server.Calls()[0].Body, "budget_tokens")
}

func TestModelCall_RejectsReplyWhoseExtrasCannotBeStored(t *testing.T) {
	t.Parallel()
	body := `{"choices":[{"finish_reason":"stop","message":{"content":"a","audio":{"data":"` + strings.Repeat("A", 600<<10) + `"}}}]}`
	caller := openCaller(t, OpenAI{URL: startScriptedServer(t, fake.Reply{Body: body}).URL, Model: "m"})
	request := newRequest(`"Hi"`)
	request.PassThrough = true
	assertFailure(t, "failure", requireFailure(t.Context(), t, caller, request), "reject", "512 KiB")
}
