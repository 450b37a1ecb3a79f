package fake_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

const userMessage = `{"role":"user","content":"hi"}`

// checkValidation checks that a model rejects each body in reasonsByBody with that reason, and that neither
// a rejection nor an outage advances its script. It returns the model's server.
func checkValidation(
	t *testing.T, startModel func(fake.Responder) *fake.Server, path, validBody string, reasonsByBody map[string]string,
) *fake.Server {
	t.Helper()
	provider := startModel(fake.Script(fake.Reply{Text: "first"}, fake.Reply{Text: "second"}))
	t.Cleanup(provider.Close)
	sendBody := func(path, body string) response {
		actual, err := sendPost(t.Context(), provider.URL+path, body, http.Header{"Anthropic-Version": {"2026-10-21"}})
		assert.NoError(t, err)
		return actual
	}

	for body, expectedReason := range reasonsByBody {
		actual := sendBody(path, body)
		assert.Equal(t, "status for "+body, actual.status, 400)
		assert.Contains(t, "response to "+body, actual.body, "invalid_request_error")
		assert.Contains(t, "reason for "+body, provider.Calls()[provider.Count()-1].Invalid, expectedReason)
	}

	provider.SetDown(true)
	actual := sendBody(path, validBody)
	assert.Equal(t, "status during an outage", actual.status, 503)
	assert.Contains(t, "response during an outage", actual.body, `"message":"the provider is down"`)

	provider.SetDown(false)
	actual = sendBody(path, validBody)
	assert.Equal(t, "status", actual.status, 200)
	assert.Contains(t, "response", actual.body, `"first"`, `_tokens":2,`)
	assert.Equal(t, "status for another path", sendBody("/other", validBody).status, 404)
	return provider
}

func TestOpenAI_RejectsInvalidRequests(t *testing.T) {
	t.Parallel()
	buildBody := func(messages ...string) string {
		return `{"model":"m","messages":[` + strings.Join(messages, ",") + `]}`
	}
	const toolCall = `{"role":"assistant","tool_calls":[{"id":"a"}]}`
	const otherResult = `{"role":"tool","tool_call_id":"b","content":"x"}`

	checkValidation(t, fake.OpenAI, "/chat/completions", buildBody(userMessage), map[string]string{
		`{`:                                  "cannot be read",
		`{"messages":[` + userMessage + `]}`: "model is required",
		buildBody():                          "at least one",
		buildBody(`{"role":"robot","content":"x"}`):   "unknown role",
		buildBody(`{"role":"user","content":null}`):   "content is required",
		buildBody(userMessage, toolCall):              "has no result",
		buildBody(userMessage, toolCall, userMessage): "has no result",
		buildBody(userMessage, toolCall, otherResult): "answers no tool call",
	})
}

func TestAnthropic_RejectsInvalidRequests(t *testing.T) {
	t.Parallel()
	buildBody := func(messages ...string) string {
		return `{"model":"m","max_tokens":9,"messages":[` + strings.Join(messages, ",") + `]}`
	}
	const toolUse = `{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"n","input":{}}]}`
	const toolResult = `{"role":"user","content":[{"type":"tool_result","tool_use_id":"a"}]}`
	invalidToolUse := strings.Replace(toolUse, `"a"`, `"a.1"`, 1)

	provider := checkValidation(t, fake.Anthropic, "/messages", buildBody(userMessage, toolUse, toolResult), map[string]string{
		`{"model":"m","messages":[` + userMessage + `]}`:                   "max_tokens",
		`{"temperature":0,` + buildBody(userMessage)[1:]:                   "temperature",
		`{"system":" ",` + buildBody(userMessage)[1:]:                      "blank",
		buildBody(`{"role":"user","content":[{"type":"text","text":""}]}`): "blank",
		buildBody(`{"role":"system","content":"x"}`, userMessage):          "unexpected role",
		buildBody(userMessage, `{"role":"assistant","content":"x"}`):       "end with a user turn",
		buildBody(userMessage, toolUse, userMessage):                       "has no tool_result",
		buildBody(toolResult):                                              "answers no tool_use",
		buildBody(userMessage, invalidToolUse, toolResult):                 "needs an id",
	})

	actual, err := sendPost(t.Context(), provider.URL+"/messages", buildBody(userMessage), nil)
	assert.NoError(t, err)
	assert.Contains(t, "response to a request without a version", actual.body, "anthropic-version")
}
