package handlers

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// sampleKey is the API key that the bodies in testdata quote.
const sampleKey = "sk-proj-0123456789abcdefTEST"

// sample is a provider's reply and its expected classification.
type sample struct {
	Name      string            `json:"name"`
	API       string            `json:"api"`
	Status    int               `json:"status"`
	Headers   map[string]string `json:"headers"`
	Body      string            `json:"body"`
	Verdict   job.Verdict       `json:"verdict"`
	Unhealthy bool              `json:"unhealthy"`
	WaitMS    int64             `json:"wait_ms"`
	input     string
}

// callServer calls a component whose server sends the sample. See callAndClassify for the results.
func (s sample) callServer(t *testing.T) (Reply, *job.Failure) {
	t.Helper()
	server := startServer(t, func(w http.ResponseWriter, _ *http.Request) {
		for name, value := range s.Headers {
			w.Header().Set(name, value)
		}
		w.WriteHeader(s.Status)
		_, _ = io.WriteString(w, s.Body)
	})
	handler := map[string]Handler{
		"openai":    OpenAI{URL: server.URL, Model: "m", APIKey: sampleKey},
		"anthropic": Anthropic{URL: server.URL, Model: "m", APIKey: sampleKey},
		"http":      HTTP{URL: server.URL},
	}[s.API]
	input := cmp.Or(s.input, `{"messages":[{"role":"user","content":"Hi"}],"tools":[{"type":"function","function":{"name":"lookup"}}]}`)
	return callAndClassify(t, openCaller(t, handler), newRequest(input))
}

func (s sample) assertClassification(t *testing.T) {
	t.Helper()
	_, failure := s.callServer(t)
	description := fmt.Sprintf("%s %d %.150s: ", s.API, s.Status, s.Body)
	assert.Equal(t, description+"verdict", failure.Verdict, s.Verdict)
	assert.Equal(t, description+"Unhealthy", failure.Unhealthy, s.Unhealthy)
	assert.Equal(t, description+"wait in ms", failure.Wait.Milliseconds(), s.WaitMS)
	assertOmits(t, description+"message", failure.Message, "TEST")
}

// The samples' verdicts are model-labelled.
func TestCall_ClassifiesSampleReplies(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile("testdata/provider-replies.jsonl")
	assert.NoError(t, err)
	assert.Equal(t, "file has samples", len(data) > 0, true)
	for line := range bytes.Lines(data) {
		var decoded sample
		assert.NoError(t, jsonx.Unmarshal(line, &decoded))
		decoded.assertClassification(t)
	}
}

func TestModelCall_ClassifiesProviderFailures(t *testing.T) {
	t.Parallel()
	withCode := func(code string) string { return `{"error":{"message":"no","code":"` + code + `"}}` }
	withType := func(kind string) string { return `{"type":"error","error":{"message":"no","type":"` + kind + `"}}` }
	withMessage := func(text string) string {
		return `{"error":{"message":"` + text + `","type":"invalid_request_error","code":null}}`
	}
	withFinishReason := func(reason string) string {
		return `{"choices":[{"message":{"content":"x"},"finish_reason":"` + reason + `"}]}`
	}
	withStopReason := func(reason string) string {
		return `{"content":[{"type":"text","text":"x"}],"stop_reason":"` + reason + `"}`
	}
	type reply struct {
		api    string
		status int
		body   string
	}
	for _, group := range []struct {
		verdict   job.Verdict
		unhealthy bool
		replies   []reply
	}{
		{verdict: job.Retry, unhealthy: true, replies: []reply{
			{api: "openai", status: 500},
			{api: "openai", status: 502, body: "<html>"},
			{api: "openai", status: 504},
			{api: "openai", status: 408},
			{api: "openai", status: 200, body: "<html>"},
			{api: "openai", status: 200, body: `{"choices":[{"mess`},
			{api: "openai", status: 503, body: withMessage("Loading model")},
			{api: "anthropic", status: 500, body: withType("api_error")},
			{api: "anthropic", status: 504, body: withType("timeout_error")},
			{api: "openai", status: 200, body: withFinishReason("error")},
			{api: "openai", status: 200, body: withFinishReason("aborted")},
			{api: "openai", status: 200, body: `{"error":{"code":502,"message":"upstream"}}`},
		}},
		{
			verdict:   job.Retry,
			unhealthy: false,
			replies: []reply{
				{api: "anthropic", status: 409, body: withType("conflict_error")},
				{api: "anthropic", status: 200, body: withStopReason("pause_turn")},
			},
		},
		{
			verdict:   job.Throttled,
			unhealthy: false,
			replies: []reply{
				{api: "openai", status: 429, body: withCode("slow_down")},
				{api: "anthropic", status: 429, body: withType("ramp_limit_exceeded")},
				{api: "openai", status: 429},
			},
		},
		{verdict: job.Fallback, unhealthy: true, replies: []reply{
			{api: "openai", status: 429, body: withCode("credit_balance_exhausted")},
			{api: "openai", status: 429, body: withCode("organization_spend_limit_exceeded")},
			{api: "openai", status: 429, body: withCode("project_spend_limit_exceeded")},
			{api: "openai", status: 429, body: withCode("organization_usage_limit_exceeded")},
			{api: "anthropic", status: 402, body: withType("billing_error")},
			{api: "anthropic", status: 400, body: withMessage("You have reached your specified API usage limits")},
			{api: "openai", status: 402, body: withMessage("Insufficient Balance")},
			{api: "openai", status: 403, body: withCode("unsupported_country_region_territory")},
			{api: "anthropic", status: 401, body: withType("authentication_error")},
			{api: "anthropic", status: 403, body: withType("permission_error")},
			{api: "anthropic", status: 404, body: withType("not_found_error")},
			{api: "openai", status: 400, body: `[{"error":{"code":400,"message":"API key not valid.","status":"INVALID_ARGUMENT"}}]`},
			{
				api:    "anthropic",
				status: 400,
				body:   `{"error":{"type":"invalid_request_error","details":{"error_code":"organization_on_hold"}}}`,
			},
			{api: "openai", status: 307},
		}},
		{verdict: job.Fallback, unhealthy: false, replies: []reply{
			{api: "openai", status: 413, body: withCode("rate_limit_exceeded")},
			{api: "anthropic", status: 413, body: withType("request_too_large")},
			{api: "openai", status: 400, body: withCode("unsupported_value")},
			{api: "openai", status: 422, body: withMessage("no")},
			{api: "openai", status: 400, body: withMessage("no")},
			{api: "openai", status: 418},
			{api: "openai", status: 403, body: withMessage("requires moderation")},
			{api: "openai", status: 403, body: withMessage("blocked by guardrail")},
			{api: "anthropic", status: 400, body: withMessage("Output blocked by content filtering policy")},
			{api: "openai", status: 400, body: `{"object":"error","message":"maximum context length is 4096","code":400}`},
			{api: "openai", status: 400, body: withMessage("Please reduce the length")},
			{api: "openai", status: 400, body: withMessage("The input token count exceeds")},
			{api: "openai", status: 400, body: withType("exceed_context_size_error")},
			{api: "openai", status: 400, body: `{"error":{"message":"Invalid schema for function 'api usage limits'","param":"tools[0]"}}`},
			{api: "openai", status: 200, body: withFinishReason("content_filter")},
			{api: "openai", status: 200, body: `{"choices":[{"finish_reason":"content_filter: PROHIBITED_CONTENT"}]}`},
			{api: "openai", status: 200, body: `{"choices":[{"message":{"refusal":"No."}}]}`},
			{api: "anthropic", status: 200, body: withStopReason("model_context_window_exceeded")},
		}},
		{
			verdict:   job.Repair,
			unhealthy: false,
			replies: []reply{
				{api: "openai", status: 400, body: withCode("tool_use_failed")},
				{api: "openai", status: 200, body: withFinishReason("length")},
				{api: "anthropic", status: 200, body: `{"content":[],"stop_reason":"end_turn"}`},
			},
		},
		{
			verdict:   "ok",
			unhealthy: false,
			replies: []reply{
				{api: "openai", status: 200, body: "\n\n\n" + withFinishReason("stop")},
				{api: "anthropic", status: 200, body: `{"content":[{"type":"thinking"},{"type":"text","text":"x"}]}`},
			},
		},
	} {
		for _, reply := range group.replies {
			sample{
				API: reply.api, Status: reply.status, Body: reply.body, Verdict: group.verdict, Unhealthy: group.unhealthy,
			}.assertClassification(t)
		}
	}
	longInput := `"` + strings.Repeat("word ", 5000) + `"`
	truncatedPromptReply := `{"system_fingerprint":"fp_ollama","usage":{"prompt_tokens":2048},` + withFinishReason("stop")[1:]
	sample{API: "openai", Status: 200, Body: truncatedPromptReply, input: longInput, Verdict: job.Fallback}.assertClassification(t)
	sample{API: "openai", Status: 400, Headers: map[string]string{"x-should-retry": "true"}, Verdict: job.Retry}.assertClassification(t)
	sample{
		API:     "openai",
		Status:  200,
		Body:    withFinishReason("stop"),
		Verdict: job.Repair,
		input:   `{"messages":[{"role":"user","content":"Hi"}],"response_format":{"type":"json_object"}}`,
	}.assertClassification(t)
	sample{
		API:     "openai",
		Status:  200,
		Body:    `{"choices":[{"message":{"tool_calls":[{"function":{"name":"f"}}]}}]}`,
		Verdict: job.Repair,
		input:   `"Hi"`,
	}.assertClassification(t)
}

func TestModelCall_ReadsProviderWaitHeaders(t *testing.T) {
	t.Parallel()
	serverTime := time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
	for _, test := range []struct {
		name, value, body string
		expectedMS        int64
	}{
		{name: "retry-after", value: "0.25", expectedMS: 250},
		{name: "retry-after", value: serverTime.Add(time.Minute).Format(http.TimeFormat), expectedMS: 60_000},
		{name: "x-ratelimit-reset-requests", value: "172ms", expectedMS: 172},
		{name: "x-ratelimit-reset-tokens", value: "6m0s", expectedMS: 360_000},
		{name: "x-ratelimit-reset-tokens", value: "7", expectedMS: 7000},
		{name: "x-ratelimit-reset-tokens", value: "0"},
		{name: "anthropic-ratelimit-tokens-reset", value: "2027-01-02T12:00:30Z", expectedMS: 30_000},
		{
			name:       "x-other",
			body:       `{"error":{"metadata":{"headers":{"X-RateLimit-Reset":"` + strconv.FormatInt(serverTime.UnixMilli()+5000, 10) + `"}}}}`,
			expectedMS: 5000,
		},
	} {
		headers := map[string]string{test.name: test.value, "date": serverTime.Format(http.TimeFormat)}
		sample{
			API: "openai", Status: 429, Headers: headers, Body: test.body, Verdict: job.Throttled, WaitMS: test.expectedMS,
		}.assertClassification(t)
	}
}

func TestModelCall_ReadsProviderUsage(t *testing.T) {
	t.Parallel()
	const answer = `{"choices":[{"message":{"content":"x"}}],"content":[{"type":"text","text":"x"}],"usage":`
	for _, test := range []struct {
		api, usage string
		expected   [4]int64
	}{
		{
			api:      "openai",
			usage:    `{"prompt_tokens":100,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":60,"cache_write_tokens":10}}`,
			expected: [4]int64{100, 7, 60, 10},
		},
		{
			api:      "openai",
			usage:    `{"prompt_tokens":100,"completion_tokens":7,"prompt_cache_hit_tokens":60}`,
			expected: [4]int64{100, 7, 60, 0},
		},
		{api: "openai", usage: `{"prompt_tokens":100,"completion_tokens":7,"total_tokens":150}`, expected: [4]int64{100, 50, 0, 0}},
		{
			api:      "anthropic",
			usage:    `{"input_tokens":30,"output_tokens":7,"cache_read_input_tokens":60,"cache_creation_input_tokens":10}`,
			expected: [4]int64{100, 7, 60, 10},
		},
	} {
		reply, _ := sample{API: test.api, Status: 200, Body: answer + test.usage + "}"}.callServer(t)
		assert.Equal(t, test.usage, listTokenCounts(reply.Usage), test.expected)
	}
}
