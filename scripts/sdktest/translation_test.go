package sdktest

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/openai/openai-go/v3"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

const (
	strictSchema = `{"type":"object","properties":{"a":{"type":"string"}},"required":["a"],"additionalProperties":false}`
	fullInput    = `{"model":"ignored","stream":true,"max_completion_tokens":50,"temperature":1.5,"seed":1,"stop":"END","tool_choice":"auto",
	"tools":[{"type":"function","function":{"name":"f","description":"d","parameters":` + strictSchema + `}}],
	"response_format":{"type":"json_schema","json_schema":{"name":"n","schema":` + strictSchema + `}},
	"messages":[{"role":"developer","content":"Be brief."},
		{"role":"user","content":[{"type":"text","text":"Look"},{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}]},
		{"role":"assistant","content":"","tool_calls":[{"id":"c1","type":"function","function":{"name":"f","arguments":"{\"a\":\"b\"}"}}]},
		{"role":"tool","tool_call_id":"c1","content":"42"}]}`
)

// callProvider makes one call. It returns what server received, which is the zero value if nothing was sent.
func callProvider(t *testing.T, server *fake.Server, handler handlers.Handler, req *handlers.Request) (fake.Call, *job.Failure) {
	t.Helper()
	caller, err := handler.Open(slog.New(slog.DiscardHandler))
	assert.NoError(t, err)
	defer caller.Close()

	previousCount := server.Count()
	_, err = caller.Call(t.Context(), req)
	failure, _ := errors.AsType[*job.Failure](err)
	if server.Count() == previousCount {
		return fake.Call{}, failure
	}
	return server.Calls()[previousCount], failure
}

func decodeJSON(t *testing.T, text string) (value any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("cannot decode %s: %v", text, err)
	}
	return value
}

// assertRoundTrip checks that body is unchanged after decoding into the SDK's type Params and encoding again.
// A member with a wrong name or type would be lost.
func assertRoundTrip[Params any](t *testing.T, body string) {
	t.Helper()
	body = strings.Replace(body, `,"stream":true`, "", 1) // The SDKs set it by the method that is called.
	var params Params
	assert.NoError(t, json.Unmarshal([]byte(body), &params))
	encoded, err := json.Marshal(params)
	assert.NoError(t, err)
	assert.DeepEqual(t, "body after a round trip through the SDK", decodeJSON(t, string(encoded)), decodeJSON(t, body))
}

func TestAnthropic_TranslatesRequest(t *testing.T) {
	server := fake.Anthropic(fake.Script(fake.Reply{Text: `{"a":"b"}`}))
	defer server.Close()
	handler := handlers.Anthropic{URL: server.URL, Model: "m", APIKey: "k"}
	call, failure := callProvider(t, server, handler, &handlers.Request{Input: []byte(fullInput)})
	expected := `{"model":"m","max_tokens":50,"stop_sequences":["END"],"tool_choice":{"type":"auto"},"stream":true,
	"system":[{"type":"text","text":"Be brief."}],
	"tools":[{"name":"f","description":"d","input_schema":` + strictSchema + `}],
	"output_config":{"format":{"type":"json_schema","schema":` + strictSchema + `}},
	"messages":[{"role":"user","content":[{"type":"text","text":"Look"},
			{"type":"image","source":{"type":"base64","media_type":"image/png","data":"AAAA"}}]},
		{"role":"assistant","content":[{"type":"tool_use","id":"c1","name":"f","input":{"a":"b"}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"c1","content":[{"type":"text","text":"42"}]}]}]}`
	assert.Equal(t, "failure", failure, nil)
	assert.DeepEqual(t, "body", decodeJSON(t, call.Body), decodeJSON(t, expected))
	// The SDK drops additionalProperties when it decodes the schema of a tool.
	body := strings.Replace(call.Body, `"input_schema":{"additionalProperties":false,`, `"input_schema":{`, 1)
	assertRoundTrip[anthropic.MessageNewParams](t, body)
	assert.Equal(t, "Authorization", call.Header.Get("Authorization"), "Bearer k")
	assert.Equal(t, "X-Api-Key", call.Header.Get("X-Api-Key"), "")
	assert.Equal(t, "has Idempotency-Key", call.Header.Get("Idempotency-Key") != "", true)

	const userMessage = `{"role":"user","content":"Hi"}`
	for _, input := range []string{
		`{"n":2,"messages":[` + userMessage + `]}`,
		`{"logprobs":true,"messages":[` + userMessage + `]}`,
		`{"messages":[` + userMessage + `,{"role":"assistant","content":"A"}]}`,
		`{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/bmp;base64,AA"}}]}]}`,
	} {
		call, failure := callProvider(t, server, handler, &handlers.Request{Input: []byte(input)})
		assert.Equal(t, "body sent for "+input, call.Body, "")
		if failure == nil || failure.Verdict != job.Fallback || failure.Unhealthy {
			t.Errorf("%s: actual %+v, expected a fallback that does not count against the breaker", input, failure)
		}
	}

	for choice, expected := range map[string]string{
		`"required"`: `{"type":"any"}`, `{"type":"function","function":{"name":"f"}}`: `{"name":"f","type":"tool"}`,
	} {
		input := strings.Replace(fullInput, `"auto"`, choice, 1)
		call, _ := callProvider(t, server, handler, &handlers.Request{Input: []byte(input)})
		assert.Contains(t, "body for the tool_choice "+choice, call.Body, expected)
	}
}

func TestOpenAI_AdaptsRequestToServer(t *testing.T) {
	server := fake.OpenAI(fake.Script(fake.Reply{Text: `{"a":"b"}`}))
	defer server.Close()
	for _, test := range []struct{ server, model, keyHeader, included, omitted string }{
		{server: "openai", model: "gpt-4o", keyHeader: "Authorization", included: `"temperature":1.5`, omitted: `"max_tokens"`},
		{server: "openai", model: "o3", keyHeader: "Authorization", included: `"max_completion_tokens":50`, omitted: `"temperature"`},
		{server: "azure", model: "gpt-4o", keyHeader: "Api-Key", included: `"top_p":0.5`, omitted: `"ignored"`},
		{server: "ollama", model: "llama3", keyHeader: "Authorization", included: `"max_tokens":50`, omitted: `"max_completion_tokens"`},
	} {
		handler := handlers.OpenAI{
			URL: server.URL, Model: test.model, Server: test.server, APIKey: "k", Params: []byte(`{"temperature":0,"top_p":0.5}`),
		}
		call, failure := callProvider(t, server, handler, &handlers.Request{Input: []byte(fullInput)})
		description := test.model + " on " + test.server + ": "
		assert.Equal(t, description+"failure", failure, nil)
		assert.Contains(t, description+"body", call.Body, test.included)
		assert.Equal(t, fmt.Sprintf("%s%s is in %s", description, test.omitted, call.Body),
			strings.Contains(call.Body, test.omitted), false)
		assert.Contains(t, description+test.keyHeader, call.Header.Get(test.keyHeader), "k")
		assertRoundTrip[openai.ChatCompletionNewParams](t, call.Body)
	}
}

func TestAnthropic_SendsValidRepair(t *testing.T) {
	const input = `{"messages":[{"role":"user","content":"Hi"}],` +
		`"tools":[{"type":"function","function":{"name":"f","parameters":{"required":["a"]}}}]}`
	for name, invalidReply := range map[string]fake.Reply{
		"two invalid tool calls": {ToolCalls: []fake.ToolCall{{ID: "t1", Name: "f"}, {ID: "t2", Name: "f", Arguments: `{"b":1}`}}},
		"empty text":             {Body: `{"content":[{"type":"text","text":" "}],"stop_reason":"end_turn"}`},
		"truncated text":         {Text: "Par", CutOff: true},
	} {
		server := fake.Anthropic(fake.Script(invalidReply, fake.Reply{Text: "Paris"}))
		t.Cleanup(server.Close)
		handler := handlers.Anthropic{URL: server.URL, Model: "m", APIKey: "k"}
		req := &handlers.Request{Input: []byte(input)}
		_, failure := callProvider(t, server, handler, req)
		if failure == nil || failure.Verdict != job.Repair {
			t.Fatalf("%s: actual %+v, expected the verdict repair", name, failure)
		}

		req.InvalidOutput = &job.InvalidOutput{Output: failure.Output, Problem: failure.Message}
		expectedLimit := `"max_tokens":4096`
		if failure.Truncated {
			req.InvalidOutput.Truncations = 1
			expectedLimit = `"max_tokens":8192`
		}
		call, failure := callProvider(t, server, handler, req)
		assert.Equal(t, name+": failure of the repair", failure, nil)
		assert.Equal(t, name+": tool results in "+call.Body, strings.Count(call.Body, `"tool_result"`), len(invalidReply.ToolCalls))
		assert.Contains(t, name+": body", call.Body, expectedLimit)
		assertRoundTrip[anthropic.MessageNewParams](t, call.Body)
	}
}
