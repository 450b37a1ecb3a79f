package handlers

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/job"
)

const (
	userMessage  = `{"role":"user","content":"hi"}`
	oneTool      = `"tools":[{"type":"function","function":{"name":"f"}}]`
	closedSchema = `{"type":"object","properties":{"a":{"type":"string"}},"required":["a"],"additionalProperties":false}`
)

func newChatWithParams(params string) *Request {
	return newRequest(`{"messages":[` + userMessage + `],` + params + `}`)
}

func newChatWithMessages(messages string) *Request {
	return newRequest(`{"messages":[` + messages + `]}`)
}

// addStepSettings sets the step's arguments and schema, unless they are empty, and the invalid output to repair.
func addStepSettings(req *Request, with, schema string, invalidOutput *job.InvalidOutput) *Request {
	req.InvalidOutput = invalidOutput
	if with != "" {
		req.With = []byte(with)
	}
	if schema != "" {
		req.Schema = []byte(schema)
	}
	return req
}

// encodeRequestBody returns the body that handler would send for req. It makes no call.
func encodeRequestBody(t *testing.T, handler Handler, req *Request) string {
	t.Helper()
	client := openCaller(t, handler).(modelCaller).client
	chat, err := llm.NewChat(client.Defaults, req.toModelRequest())
	assert.NoError(t, err)
	body, err := client.Codec.EncodeRequest(chat)
	assert.NoError(t, err)
	if !json.Valid(body) {
		t.Errorf("actual body %s, expected valid JSON", body)
	}
	return string(body)
}

func TestModelCall_EncodesRequest(t *testing.T) {
	const localURL = "http://127.0.0.1:1"
	gpt := OpenAI{Model: "gpt-4o"}
	claude := Anthropic{Model: "claude-sonnet-5"}
	compatible := OpenAI{URL: localURL, Model: "m"}
	withDefaults := OpenAI{URL: localURL, Model: "m", Params: []byte(`{"temperature":1,"seed":1,"top_p":1,"max_tokens":5}`)}
	invalidCalls := `{"role":"assistant","content":null,"tool_calls":[` +
		`{"id":"a:1","type":"function","function":{"name":"f","arguments":"{"}},` +
		`{"id":"b","type":"function","function":{"name":"f","arguments":"{}"}}]}`
	const limits = "[max_tokens,max_completion_tokens]|@flatten"
	for name, test := range map[string]struct {
		handler        Handler
		req            *Request
		path, expected string
	}{
		"string": {
			handler:  compatible,
			req:      newRequest(`"hi"`),
			path:     "@this",
			expected: `{"messages":[{"content":"hi","role":"user"}],"model":"m"}`,
		},
		"prompt": {
			handler:  compatible,
			req:      &Request{Input: []byte(`7`), Prompt: new("p"), With: []byte(`{"system":"s"}`)},
			path:     "messages",
			expected: `[{"content":"s","role":"system"},{"content":"p","role":"user"}]`,
		},
		"pass through": {
			handler:  compatible,
			req:      markWholeRequest(newChatWithParams(`"model":"x","stream":true,"stream_options":{},"x":1.50,"tools":[]`)),
			path:     "@this",
			expected: `{"messages":[{"content":"hi","role":"user"}],"model":"m","x":1.50}`,
		},
		"overrides": {
			handler: withDefaults,
			req: addStepSettings(newChatWithParams(`"temperature":0,"seed":2,"top_p":null,"max_completion_tokens":7`),
				`{"seed":3}`, "", nil),
			path:     "[temperature,seed,top_p,max_tokens,max_completion_tokens]",
			expected: `[0,3,7]`,
		},
		"limit for OpenAI": {
			handler:  gpt,
			req:      newChatWithParams(`"max_tokens":"7"`),
			path:     "{max_tokens,max_completion_tokens}",
			expected: `{"max_completion_tokens":7}`,
		},
		"limit for Ollama": {
			handler:  OpenAI{Server: "ollama", Model: "gpt-oss"},
			req:      newChatWithParams(`"max_completion_tokens":7`),
			path:     "{max_tokens,max_completion_tokens}",
			expected: `{"max_tokens":7}`,
		},
		"limit for old API": {
			handler:  OpenAI{URL: localURL + "/openai/deployments/d?api-version=2024-06-01", Model: "d"},
			req:      newChatWithParams(`"max_completion_tokens":7`),
			path:     "max_tokens",
			expected: `7`,
		},
		"reasoning model": {
			handler:  OpenAI{URL: localURL, Model: "o3"},
			req:      newChatWithParams(`"temperature":0,"max_tokens":7`),
			path:     "{temperature,max_completion_tokens}",
			expected: `{"max_completion_tokens":7}`,
		},
		"no limit is raised": {
			handler:  compatible,
			req:      addStepSettings(newRequest(`"hi"`), "", "", &job.InvalidOutput{Truncations: 1}),
			path:     limits,
			expected: `[]`,
		},
		"default limit": {handler: claude, req: newRequest(`"hi"`), path: "max_tokens", expected: `4096`},
		"default limit, raised": {
			handler:  claude,
			req:      addStepSettings(newRequest(`"hi"`), "", "", &job.InvalidOutput{Truncations: 2}),
			path:     "max_tokens",
			expected: `16384`,
		},
		"default limit, at most": {
			handler:  claude,
			req:      addStepSettings(newRequest(`"hi"`), "", "", &job.InvalidOutput{Truncations: 99}),
			path:     "max_tokens",
			expected: `21333`,
		},
		"the user's limit": {
			handler:  claude,
			req:      addStepSettings(newChatWithParams(`"max_completion_tokens":7`), "", "", &job.InvalidOutput{Truncations: 2}),
			path:     limits,
			expected: `[7]`,
		},

		"schema in the prompt": {
			handler:  compatible,
			req:      addStepSettings(newRequest(`"hi"`), "", `{"minimum":1}`, nil),
			path:     "[messages.#.content,response_format]",
			expected: `[["hi\n\nAnswer with JSON only, and no other text. It must meet this JSON Schema:\n{\"minimum\":1}"]]`,
		},
		"schema beside parts": {
			handler:  claude,
			req:      addStepSettings(newChatWithMessages(`{"role":"user","content":[{"type":"text","text":"a"}]}`), "", `{}`, nil),
			path:     "messages.0.content.#",
			expected: `2`,
		},
		"schema on any server": {
			handler:  OpenAI{URL: localURL, Model: "gpt-4o"},
			req:      addStepSettings(newRequest(`"hi"`), "", closedSchema, nil),
			path:     "response_format",
			expected: ``,
		},
		"schema on OpenAI": {
			handler:  gpt,
			req:      addStepSettings(newRequest(`"hi"`), "", closedSchema, nil),
			path:     "response_format.json_schema.schema",
			expected: closedSchema,
		},
		"schema on an old GPT": {
			handler:  OpenAI{Model: "gpt-4"},
			req:      addStepSettings(newRequest(`"hi"`), "", closedSchema, nil),
			path:     "response_format",
			expected: ``,
		},
		"schema on Anthropic": {
			handler:  claude,
			req:      addStepSettings(newRequest(`"hi"`), "", closedSchema, nil),
			path:     "output_config.format.schema",
			expected: closedSchema,
		},
		"schema on an old Claude": {
			handler:  Anthropic{Model: "claude-sonnet-4-20250514"},
			req:      addStepSettings(newRequest(`"hi"`), "", closedSchema, nil),
			path:     "output_config",
			expected: ``,
		},

		"repair": {
			handler:  compatible,
			req:      addStepSettings(newRequest(`"hi"`), "", "", &job.InvalidOutput{Output: "bad", Problem: "wrong"}),
			path:     `[messages.#.role,messages.1.content,messages.#(content%"*wrong*").role]`,
			expected: `[["user","assistant","user"],"bad","user"]`,
		},
		"repair blank": {
			handler:  claude,
			req:      addStepSettings(newRequest(`"hi"`), "", "", &job.InvalidOutput{Output: " \n"}),
			path:     "messages.1.content.0.text",
			expected: `"(no answer)"`,
		},
		"repair calls": {
			handler:  compatible,
			req:      addStepSettings(newChatWithParams(oneTool), "", "", &job.InvalidOutput{Output: invalidCalls}),
			path:     "[messages.1.tool_calls.#.function.arguments,messages.#.tool_call_id]",
			expected: `[["{}","{}"],["a:1","b"]]`,
		},
		"repair tool_use": {
			handler:  claude,
			req:      addStepSettings(newChatWithParams(oneTool), "", "", &job.InvalidOutput{Output: invalidCalls}),
			path:     "[messages.1.content.#.id,messages.2.content.#.tool_use_id]",
			expected: strings.ReplaceAll(`[[ID,"b"],[ID,"b"]]`, "ID", `"call_2b2c40a6706d9e5f320d5536"`),
		},
		"repair truncated calls": {
			handler:  claude,
			req:      addStepSettings(newChatWithParams(oneTool), "", "", &job.InvalidOutput{Output: invalidCalls[:90]}),
			path:     "messages.1.content.#.type",
			expected: `["text"]`,
		},

		"system": {
			handler: claude,
			req: newChatWithMessages(`{"role":"system","content":"a"},` + userMessage +
				`,{"role":"developer","content":[{"type":"text","text":"b"}]},{"role":"user","name":"Q","content":"c"}`),
			path:     "[system.#.text,messages.#.content.#.text]",
			expected: `[["a","b"],[["hi","Q:","c"]]]`,
		},
		"blank text": {
			handler: claude,
			req: newChatWithMessages(`{"role":"system","content":""},` + userMessage +
				`,{"role":"assistant","content":" \n\u00a0"},{"role":"user","content":"n"}`),
			path:     "[system,messages.#.content.#.text]",
			expected: `[[["hi","n"]]]`,
		},
		"sampling": {
			handler:  claude,
			req:      newChatWithParams(`"temperature":1,"top_p":1,"seed":1,"presence_penalty":1,"frequency_penalty":1,"n":1,"store":false`),
			path:     "@keys",
			expected: `["max_tokens","messages","model"]`,
		},
		"hints": {
			handler:  claude,
			req:      newChatWithParams(`"prompt_cache_key":"k","prompt_cache_retention":"24h","prediction":{"type":"content","content":"a"}`),
			path:     "@keys",
			expected: `["max_tokens","messages","model"]`,
		},
		"old sampling": {
			handler:  Anthropic{Model: "claude-sonnet-4-5", Version: "2023-06-01"},
			req:      newChatWithParams(`"temperature":1.5,"top_p":1`),
			path:     "{temperature,top_p}",
			expected: `{"temperature":1}`,
		},
		"new model": {
			handler:  Anthropic{Model: "claude-opus-4-7", Version: "2023-06-01"},
			req:      newChatWithParams(`"temperature":0`),
			path:     "temperature",
			expected: ``,
		},
		"stop": {
			handler:  claude,
			req:      newChatWithParams(`"stop":"x","user":"u","reasoning_effort":"high"`),
			path:     "[stop_sequences,metadata,output_config]",
			expected: `[["x"],{"user_id":"u"},{"effort":"high"}]`,
		},
		"configured params": {
			handler:  Anthropic{Model: "m", Params: []byte(`{"novel":1,"thinking":{"budget_tokens":5000}}`)},
			req:      newRequest(`"hi"`),
			path:     "[novel,max_tokens]",
			expected: `[1,9096]`,
		},
		"tools": {
			handler:  claude,
			req:      newChatWithParams(oneTool + `,"tool_choice":"required","parallel_tool_calls":false`),
			path:     "[tools,tool_choice]",
			expected: `[[{"input_schema":{"type":"object"},"name":"f"}],{"disable_parallel_tool_use":true,"type":"any"}]`,
		},
		"named tool": {
			handler:  claude,
			req:      newChatWithParams(oneTool + `,"tool_choice":{"type":"function","function":{"name":"f"}}`),
			path:     "tool_choice",
			expected: `{"name":"f","type":"tool"}`,
		},
		"results": {
			handler: claude,
			req: newChatWithMessages(userMessage +
				`,{"role":"assistant","tool_calls":[{"id":"c","function":{"name":"f","arguments":"{\"q\":1}"}}]},` +
				userMessage + `,{"role":"tool","tool_call_id":"c","content":""}`),
			path: "[messages.1.content.0.input,messages.2.content.#.type]", expected: `[{"q":1},["tool_result","text"]]`,
		},
		"images": {
			handler: claude,
			req: newChatWithMessages(`{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image\/png;base64,AA=="}},` +
				`{"type":"image_url","image_url":"https://example.com/a"}]}`),
			path:     "messages.0.content.#.source",
			expected: `[{"data":"AA==","media_type":"image/png","type":"base64"},{"type":"url","url":"https://example.com/a"}]`,
		},
		"format": {
			handler:  claude,
			req:      newChatWithParams(`"response_format":{"type":"json_schema","json_schema":{"schema":` + closedSchema + `}}`),
			path:     "output_config.format",
			expected: `{"schema":` + closedSchema + `,"type":"json_schema"}`,
		},
		"schemaless format": {
			handler:  claude,
			req:      newChatWithParams(`"response_format":{"type":"json_object"}`),
			path:     `[output_config,messages.0.content.#(text%"*JSON only*").type]`,
			expected: `["text"]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			originalInput := string(test.req.Input)
			body := encodeRequestBody(t, test.handler, test.req)
			assert.Equal(t, test.path+" in "+body, gjson.Get(body, test.path).Raw, test.expected)
			assert.Equal(t, "input after encoding", string(test.req.Input), originalInput)
		})
	}
}

func TestModelCall_FailsUnsendableRequestWithoutCalling(t *testing.T) {
	t.Parallel()
	server := startScriptedServer(t, newTextReply("ok"))
	newChatWithPart := func(part string) *Request { return newChatWithMessages(`{"role":"user","content":[` + part + `]}`) }
	for verdict, cases := range map[job.Verdict]map[string]*Request{
		job.Reject: {
			"give the step a prompt":   newRequest(`{"topic":"x"}`),
			"neither a string":         newRequest(`null`),
			"one or more":              newChatWithMessages(""),
			"must be a list":           newRequest(`{"messages":"hi"}`),
			`message 2 needs a "role"`: newChatWithMessages(userMessage + ",null"),
			"max_tokens must":          newChatWithParams(`"max_tokens":-1`),
			"system must":              newChatWithParams(`"system":1`),
			"one answer":               addStepSettings(newChatWithParams(`"n":2`), "", "{}", nil),
		},
		job.Fallback: {
			`"n"`:                            newChatWithParams(`"n":2`),
			`"logprobs"`:                     newChatWithParams(`"logprobs":true`),
			`"novel"`:                        markWholeRequest(newChatWithParams(`"novel":1`)),
			"no user text":                   newRequest(`" "`),
			"ends with an assistant message": newChatWithMessages(userMessage + `,{"role":"assistant","content":"a"}`),
			"input_audio":                    newChatWithPart(`{"type":"input_audio"}`),
			"image/png":                      newChatWithPart(`{"type":"image_url","image_url":{"url":"data:image/bmp;base64,AA=="}}`),
			"no URL":                         newChatWithPart(`{"type":"image_url","image_url":null}`),
			"custom":                         newChatWithParams(`"tools":[{"type":"custom"}]`),
			"tool_choice":                    newChatWithParams(`"tool_choice":"required"`),
			"grammar":                        newChatWithParams(`"response_format":{"type":"grammar"}`),
			"no pending tool call":           newChatWithMessages(`{"role":"tool","tool_call_id":"c"}`),
			`role "function"`:                newChatWithMessages(`{"role":"function"}`),
			"no result": newChatWithMessages(
				`{"role":"assistant","tool_calls":[{"id":"c","function":{"name":"f"}}]},` + userMessage),
			"not a JSON object": newChatWithMessages(
				`{"role":"assistant","tool_calls":[{"id":"c","function":{"name":"f","arguments":"["}}]}`),
		},
	} {
		for expectedPart, req := range cases {
			failure := requireFailure(t.Context(), t, openCaller(t, newModelHandler("anthropic", server.URL)), req)
			assertFailure(t, string(req.Input), failure, string(verdict), expectedPart)
		}
	}
	assert.Equal(t, "call count", server.Count(), 0)
}
