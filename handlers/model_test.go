package handlers

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

const modelKey = "sk-proj-0123456789abcdefW7QZ"

func newModelHandler(kind, url string) Handler {
	if kind == "anthropic" {
		return Anthropic{URL: url, Model: "m", APIKey: modelKey}
	}
	return OpenAI{URL: url, Model: "m", APIKey: modelKey}
}

// newTextReply returns a reply with text, in the formats of both model kinds at once.
func newTextReply(text string) fake.Reply {
	return fake.Reply{Body: fmt.Sprintf(`{"choices":[{"message":{"content":%s},"finish_reason":"stop"}],`+
		`"content":[{"type":"text","text":%[1]s}],"stop_reason":"end_turn"}`, jsonx.String(text))}
}

// callModel calls a model of the given kind whose server sends reply. See callAndClassify for the results.
func callModel(t *testing.T, kind string, reply fake.Reply, input string) (Reply, *job.Failure) {
	t.Helper()
	return callAndClassify(t, openCaller(t, newModelHandler(kind, startScriptedServer(t, reply).URL)), newRequest(input))
}

func TestModelCall_SetsURLAndCredentialHeaders(t *testing.T) {
	t.Parallel()
	server := startScriptedServer(t, newTextReply("ok"))
	for _, test := range []struct {
		handler Handler
		// expected is the URI and the headers Authorization, Api-Key, X-Api-Key and Anthropic-Version.
		expected string
	}{
		{handler: OpenAI{URL: server.URL + "/v1/", Model: "m", APIKey: "k\r\n"}, expected: "/v1/chat/completions|Bearer k|||"},
		{
			handler:  OpenAI{URL: server.URL + "/v1beta/openai/chat/completions", Model: "m"},
			expected: "/v1beta/openai/chat/completions||||",
		},
		{
			handler:  OpenAI{URL: server.URL + "/openai/deployments/d?api-version=2024-10-21", Model: "m", APIKey: "k"},
			expected: "/openai/deployments/d/chat/completions?api-version=2024-10-21||k||",
		},
		{
			handler:  OpenAI{URL: server.URL, Model: "m", Headers: map[string]string{"authorization": "Bearer t"}},
			expected: "/chat/completions|Bearer t|||",
		},
		{handler: Anthropic{URL: server.URL + "/v1", Model: "m", APIKey: "k"}, expected: "/v1/messages|Bearer k|||2026-10-21"},
		{
			handler:  Anthropic{URL: server.URL + "/v1", Model: "m", APIKey: "k", Version: "2023-06-01"},
			expected: "/v1/messages|||k|2023-06-01",
		},
	} {
		requireOutput(t, openCaller(t, test.handler), newRequest(`"hi"`))
		call := server.Calls()[server.Count()-1]
		actual := call.URI
		for _, name := range []string{"Authorization", "Api-Key", "X-Api-Key", "Anthropic-Version"} {
			actual += "|" + call.Header.Get(name)
		}
		assert.Equal(t, "request", actual, test.expected)
	}
}

func TestOpenAI_DetectsServerFromURL(t *testing.T) {
	for url, expected := range map[string]string{
		"":                                     "openai",
		"https://r.openai.azure.com/openai/v1": "azure",
		"http://box:11434/v1":                  "ollama",
		"https://notapi.openai.com":            "compatible",
	} {
		assert.Equal(t, "server for "+url, OpenAI{URL: url}.getServer(), expected)
	}
}

func TestModelOpen_ValidatesSettings(t *testing.T) {
	for i, test := range []struct {
		handler  Handler
		expected string
	}{
		{handler: OpenAI{}, expected: "model"},
		{handler: OpenAI{Model: "m", URL: "localhost:11434"}, expected: "url"},
		{handler: OpenAI{Model: "m", URL: "http://h/{{.input}}"}, expected: "url"},
		{handler: OpenAI{Model: "m", Server: "olama"}, expected: "server"},
		{handler: OpenAI{Model: "m", APIKey: "Bearer " + modelKey}, expected: "api_key"},
		{handler: OpenAI{Model: "m", APIKey: modelKey, Headers: map[string]string{"authorization": "x"}}, expected: "api_key"},
		{handler: OpenAI{Model: "m", Params: []byte(`[1]`)}, expected: "params"},
		{handler: OpenAI{Model: "m", Params: []byte(`{"max_tokens":0}`)}, expected: "params"},
		{handler: OpenAI{Model: "m", Params: []byte(`{"model":"x"}`)}, expected: "params"},
		{handler: Anthropic{Model: "m", Version: "latest"}, expected: "version"},
		{handler: Anthropic{Model: "m", APIKey: modelKey, Headers: map[string]string{"x-api-key": "x"}}, expected: "api_key"},
	} {
		settingError := requireSettingError(t, test.handler)
		assert.Equal(t, fmt.Sprintf("invalid setting of case %d", i), settingError.Path[0], test.expected)
		assertOmits(t, "error", settingError.Error(), modelKey)
	}
}

func TestModelCall_DoesNotLeakAPIKey(t *testing.T) {
	t.Parallel()
	redirectTarget := startScriptedServer(t, newTextReply("ok"))
	for _, kind := range []string{"openai", "anthropic"} {
		traits := newModelHandler(kind, redirectTarget.URL).Traits()
		assert.DeepEqual(t, kind+": secrets", traits.Secrets, []string{modelKey})
		assert.Equal(t, kind+": role", traits.Role, job.RoleModel)
		for _, status := range []int{200, 307, 400, 401, 403, 429, 500} {
			for _, echo := range []string{modelKey, "sk-proj-****W7QZ", "sk-...W7QZ.", "the key ending in W7QZ"} {
				server := startScriptedServer(t,
					fake.Reply{
						Status: status, Header: http.Header{"Location": {redirectTarget.URL}}, Body: `{"error":{"message":"bad: ` + echo + `"}}`,
					})
				failure := requireFailure(t.Context(), t, openCaller(t, newModelHandler(kind, server.URL)), newRequest(`"hi"`))
				assertOmits(t, fmt.Sprintf("%s: message for status %d", kind, status), failure.Message, "W7QZ", "sk-")
			}
		}
	}
	assert.Equal(t, "redirects followed", redirectTarget.Count(), 0)
}

func TestModelCall_RepairGetsNewIdempotencyKey(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"openai", "anthropic"} {
		server := startScriptedServer(t, newTextReply("ok"))
		caller := openCaller(t, newModelHandler(kind, server.URL))
		req := newRequest(`{"messages":[{"role":"user","content":"hi"}],"stop":"x","user":"u","max_tokens":9}`)
		requireOutput(t, caller, req)
		requireOutput(t, caller, req)
		req.InvalidOutput = &job.InvalidOutput{Problem: "empty"}
		requireOutput(t, caller, req)

		getKey := func(i int) string { return server.Calls()[i].Header.Get(httpclient.IdempotencyHeader) }
		assert.Equal(t, kind+": key of a repeat", getKey(1), getKey(0))
		if getKey(0) == "" || getKey(0) == getKey(2) {
			t.Errorf("%s: actual keys %q and %q, expected two different keys", kind, getKey(0), getKey(2))
		}
	}
}

func TestEstimate_CountsTextAndAttachments(t *testing.T) {
	text := strings.Repeat("word", 1000)
	image := `{"messages":[{"role":"user","content":[{"type":"text","text":"` + text + `"},` +
		`{"type":"image_url","image_url":{"url":"data:image/png;base64,` + strings.Repeat("A", 1<<20) +
		`"}}]}],"max_completion_tokens":50}`
	for _, test := range []struct {
		kind, input string
		expected    [2]int64
	}{
		{kind: "openai", input: `"` + text + `"`, expected: [2]int64{1004, 0}},
		{kind: "anthropic", input: `"` + text + `"`, expected: [2]int64{1004, 4096}},
		{kind: "openai", input: image, expected: [2]int64{2004, 50}},
		{kind: "anthropic", input: image, expected: [2]int64{2004, 50}},
		{kind: "openai", input: `7`, expected: [2]int64{}},
	} {
		input, output := openCaller(t,
			newModelHandler(test.kind, startScriptedServer(t).URL)).(Estimator).Estimate(newRequest(test.input))
		assert.Equal(t, fmt.Sprintf("%s: input and output tokens of %.30s", test.kind, test.input), [2]int64{input, output},
			test.expected)
	}
}

// stubTransport returns a fixed body without using the network, so that a benchmark measures only the handler.
type stubTransport string

func (s stubTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	_, err := io.Copy(io.Discard, r.Body)
	return &http.Response{
		StatusCode: http.StatusOK,
		Header:     http.Header{"Content-Type": {"application/json"}},
		Body:       io.NopCloser(strings.NewReader(string(s))),
	}, err
}

func BenchmarkModel(b *testing.B) {
	const line = "The tide comes in \"twice\" a day, or near enough.\n"
	for _, kind := range []string{"openai", "anthropic"} {
		for _, form := range []string{"prompt", "chat"} {
			for _, size := range []int{4 << 10, 256 << 10, 4 << 20} {
				b.Run(fmt.Sprintf("%s/%s/%dKB", kind, form, size>>10), func(b *testing.B) {
					caller := openCaller(b, newModelHandler(kind, startScriptedServer(b).URL))
					httpClient := caller.(modelCaller).client.HTTP.Retrier.HTTPClient
					httpClient.Transport = stubTransport(newTextReply(strings.Repeat(line, 5)).Body)
					text := strings.Repeat(line, size/len(line))
					req := &Request{Input: json.RawMessage(`{"messages":[{"role":"user","content":` + string(jsonx.String(text)) + `}]}`)}
					if form == "prompt" {
						req.Prompt = &text
					}
					b.SetBytes(int64(size))
					for b.Loop() {
						if _, err := caller.Call(b.Context(), req); err != nil {
							b.Fatal(err)
						}
					}
				})
			}
		}
	}
}
