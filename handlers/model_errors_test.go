package handlers

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

func TestModelCall_ClassifiesErrors(t *testing.T) {
	t.Parallel()
	withCode := func(code string) string {
		return `{"error":{"message":"no","type":"invalid_request_error","code":"` + code + `"}}`
	}
	withMessage := func(message string) string { return `{"error":{"message":"` + message + `","code":null}}` }
	withType := func(kind, code string) string {
		return `{"type":"error","error":{"type":"` + kind + `","message":"no","details":{"error_code":"` + code + `"}}}`
	}
	withGeminiStatus := func(status, message string) string {
		return `[{"error":{"status":"` + status + `","message":"` + message + `"}}]`
	}
	type reply struct {
		status int
		body   string
	}
	// Each key is a verdict summary, optionally followed by a colon and a part of the message.
	for expected, replies := range map[string][]reply{
		"retry unhealthy": {
			{status: 500},
			{status: 502, body: "<html>"},
			{status: 503, body: withMessage("Loading model")},
			{status: 504, body: `{"error":{"mess`},
			{status: 408},
			{status: 498},
			{status: 200, body: "<html>"},
			{status: 200, body: `{"choices":[{"message":{"content":"a"}}],"content":[]`},
			{status: 200},
			{status: 200, body: "null"},
			{status: 200, body: strings.Repeat("[", 1<<20)},
			{status: 429, body: withCode("server_is_overloaded")},
			{status: 500, body: withType("api_error", "")},
			{status: 504, body: withType("timeout_error", "")},
			{status: 529, body: withType("overloaded_error", "")},
			{status: 200, body: withType("overloaded_error", "")},
			{status: 200, body: `{"error":"upstream failed"}`},
			{status: 200, body: `{"error":{"code":502}}`},
			{status: 200, body: `{"choices":[{"message":{"content":"a"},"error":{"code":"503"}}]}`},
		},
		"retry": {{status: 409, body: withType("conflict_error", "")}},
		"throttled": {
			{status: 429},
			{status: 429, body: withCode("rate_limit_exceeded")},
			{status: 503, body: withCode("slow_down")},
			{status: 429, body: withType("rate_limit_error", "ramp_limit_exceeded")},
			{status: 429, body: withMessage("Rate limit: reduce the length of your prompts")},
			{status: 200, body: `{"error":{"code":429}}`},
			{
				status: 429,
				body: withGeminiStatus("RESOURCE_EXHAUSTED",
					"You exceeded your current quota, please check your plan and billing details."),
			},
		},
		"fallback unhealthy: credit or quota": {
			{status: 429, body: `{"error":{"type":"insufficient_quota"}}`},
			{status: 429, body: withCode("credit_balance_exhausted")},
			{status: 429, body: withCode("organization_spend_limit_exceeded")},
			{status: 429, body: withCode("project_spend_limit_exceeded")},
			{status: 429, body: withCode("organization_usage_limit_exceeded")},
			{status: 402, body: withType("billing_error", "")},
			{status: 400, body: withMessage("You have reached your specified API usage limits")},
			{status: 402, body: withMessage("Insufficient Balance")},
			{status: 200, body: `{"error":{"code":402}}`},
			{status: 429, body: `[{"error":{"details":[{"violations":[{"quotaId":"aPerMinute"},{"quotaId":"aPerDay"}]}]}}]`},
			{status: 429, body: withCode("billing_not_active")},
			{status: 429, body: `{"error":{"message":"no","code":"api_key_spend_limit_exceeded"}}`},
			{status: 429, body: withGeminiStatus("RESOURCE_EXHAUSTED", "Your prepayment credits are depleted.")},
			{status: 429, body: withGeminiStatus("RESOURCE_EXHAUSTED", "Your project has exceeded its monthly spending cap.")},
		},
		"fallback unhealthy: API key": {
			{status: 401, body: withCode("invalid_api_key")}, {status: 401, body: withType("authentication_error", "")},
			{status: 400, body: `[{"error":{"details":[{"reason":"API_KEY_INVALID"}]}}]`},
			{status: 400, body: "[" + withMessage("API key not valid.") + "]"},
		},
		"fallback unhealthy: model and url": {
			{status: 404, body: withCode("model_not_found")},
			{status: 404, body: withType("not_found_error", "")},
			{status: 404, body: "page not found"},
			{status: 400, body: withMessage("x is not a valid model ID")},
			{status: 404, body: withMessage("No endpoints found for x")},
		},
		"fallback unhealthy: Forbidden": {
			{status: 403, body: withCode("unsupported_country_region_territory")}, {status: 403, body: withType("permission_error", "")},
		},
		"fallback unhealthy: on hold": {{status: 400, body: withType("invalid_request_error", "organization_on_hold")}},
		"fallback unhealthy: location": {
			{status: 400, body: withGeminiStatus("FAILED_PRECONDITION", "User location is not supported")},
		},
		"fallback: cannot take": {
			{status: 404, body: withMessage("No endpoints found that support image input")},
			{status: 404, body: withMessage("No endpoints found that can handle the requested parameters")},
		},
		"fallback unhealthy: redirects": {{status: 308}},
		"fallback: larger than": {
			{status: 413, body: withCode("rate_limit_exceeded")},
			{status: 413, body: withType("request_too_large", "")},
			{status: 429, body: withMessage("Request too large for m")},
		},
		"fallback: too long for": {
			{status: 400, body: withCode("context_length_exceeded")},
			{status: 400, body: `{"object":"error","message":"This model's maximum context length is 8","code":400}`},
			{status: 400, body: withMessage("prompt is too long")},
			{status: 400, body: withMessage("Please reduce the length")},
			{status: 400, body: "[" + withMessage("The input token count exceeds") + "]"},
			{status: 400, body: `{"error":{"code":400,"type":"exceed_context_size_error"}}`},
		},
		"fallback": {
			{status: 400, body: withCode("unsupported_parameter")},
			{status: 400, body: withCode("unsupported_value")},
			{status: 422, body: withMessage("no")},
			{status: 400, body: withMessage("no")},
			{status: 418},
			{status: 400, body: `{"error":{"code":"empty_array","param":"messages[1].tool_calls"}}`},
		},
		"fallback refused": {
			{status: 400, body: withCode("content_filter")},
			{status: 403, body: `{"error":{"code":403,"message":"no","metadata":{"reasons":["x"]}}}`},
			{status: 400, body: withMessage("Output blocked by content filtering policy")},
			{status: 400, body: `{"error":{"code":"invalid_prompt","message":"flagged as potentially violating our usage policy"}}`},
		},
		"repair": {{status: 400, body: withCode("json_validate_failed")}, {status: 400, body: withCode("tool_use_failed")}},
		"reject": {{status: 400, body: withCode("empty_array")}},
	} {
		expectedSummary, expectedPart, _ := strings.Cut(expected, ": ")
		for _, reply := range replies {
			for _, kind := range []string{"openai", "anthropic"} {
				_, failure := callModel(t, kind, fake.Reply{Status: reply.status, Body: reply.body}, `"hi"`)
				description := fmt.Sprintf("%s, %d %.100s", kind, reply.status, reply.body)
				assertFailure(t, description, failure, expectedSummary, expectedPart)
				if reply.status != http.StatusOK {
					assert.Equal(t, description+": status", failure.Status, reply.status)
				}
			}
		}
	}

	_, failure := callModel(t, "openai", fake.Reply{Body: `{"error":{"code":429}}`}, `"hi"`)
	assert.Equal(t, "status for an error in a 200 reply", failure.Status, 429)

	const failedGeneration = `{"error":{"code":"tool_use_failed","failed_generation":"<f"}}`
	_, failure = callModel(t, "openai", fake.Reply{Status: 400, Body: failedGeneration}, `"hi"`)
	assert.Equal(t, "output of a failed generation", failure.Output, "<f")
}

func TestModelCall_ReadsWaitHints(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		status                  int
		headers, body, expected string
	}{
		{status: 429, headers: "retry-after-ms=1.5 retry-after=9", expected: "throttled 1.5ms"},
		{status: 503, headers: "retry-after=0.5", expected: "retry 500ms"},
		{status: 429, headers: "retry-after=86400", expected: "throttled 24h0m0s"},
		{status: 400, headers: "x-should-retry=true retry-after=2", expected: "retry 2s"},
		{status: 429, headers: "x-should-retry=false", expected: "fallback 0s"},
		{status: 429, headers: "x-ratelimit-reset-requests=172ms x-ratelimit-remaining-requests=5 " +
			"x-ratelimit-reset-tokens=6m0s x-ratelimit-remaining-tokens=0", expected: "throttled 6m0s"},
		{status: 429, headers: "x-ratelimit-reset-requests=172ms x-ratelimit-reset-tokens=6m0s", expected: "throttled 172ms"},
		{
			status:   429,
			headers:  "x-ratelimit-reset-requests=172ms x-ratelimit-reset-tokens=9s",
			body:     `{"error":{"type":"tokens"}}`,
			expected: "throttled 9s",
		},
		{status: 429, headers: "x-ratelimit-reset-tokens=12", expected: "throttled 12s"},
		{status: 429, headers: "x-ratelimit-reset-tokens=0 x-ratelimit-remaining-tokens=-1", expected: "throttled 0s"},
		{status: 500, headers: "x-ratelimit-reset-tokens=6m0s", expected: "retry 0s"},
		{status: 429, headers: "anthropic-ratelimit-requests-reset=2027-01-01T00:00:01Z " +
			"anthropic-ratelimit-input-tokens-reset=2027-01-01T00:00:30Z anthropic-ratelimit-input-tokens-remaining=0",
			expected: "throttled 30s"},
		{
			status:   200,
			body:     `{"error":{"code":429,"metadata":{"headers":{"X-RateLimit-Reset":"1798761620000"}}}}`,
			expected: "throttled 20s",
		},
		{status: 200, body: `{"error":{"code":429,"metadata":{"headers":{"Retry-After":"4"}}}}`, expected: "throttled 4s"},
		{status: 429, body: `[{"error":{"details":[{},{"retryDelay":"9s"}]}}]`, expected: "throttled 9s"},
		{
			status:   429,
			headers:  "x-ratelimit-reset-tokens=59s",
			body:     `{"error":{"message":"Please try again in 1m2.5s."}}`,
			expected: "throttled 1m2.5s",
		},
		{status: 429, body: `{"error":{"message":"Please retry after 6 seconds."}}`, expected: "throttled 6s"},
	} {
		header := http.Header{"Date": {"Fri, 01 Jan 2027 00:00:00 GMT"}}
		for pair := range strings.FieldsSeq(test.headers) {
			name, value, _ := strings.Cut(pair, "=")
			header.Set(name, value)
		}
		_, failure := callModel(t, "openai", fake.Reply{Status: test.status, Header: header, Body: test.body}, `"hi"`)
		assert.Equal(t, "verdict and wait for "+test.headers+test.body, fmt.Sprint(failure.Verdict, " ", failure.Wait), test.expected)
	}
}

func TestModelCall_ClassifiesAnthropicErrorCodes(t *testing.T) {
	t.Parallel()
	errorTypes := map[int]string{
		400: "invalid_request_error", 403: "permission_error", 404: "not_found_error", 429: "rate_limit_error", 529: "overloaded_error",
	}
	for _, test := range []struct {
		status         int
		code, expected string
	}{
		{status: 429, code: "contract_spend_limit_reached", expected: "fallback unhealthy"},
		{status: 400, code: "cmek_key_disabled", expected: "fallback unhealthy"},
		{status: 400, code: "cmek_key_network_blocked", expected: "fallback unhealthy"},
		{status: 400, code: "cmek_not_approved", expected: "fallback unhealthy"},
		{status: 400, code: "claude_code_key_creator_not_member", expected: "fallback unhealthy"},
		{status: 400, code: "inference_geo_required", expected: "fallback unhealthy"},
		{status: 403, code: "organization_media_urls_disabled", expected: "fallback"},
		{status: 404, code: "file_expired", expected: "fallback"},
		{status: 404, code: "thread_not_found", expected: "fallback"},
		{status: 529, code: "compaction_unavailable", expected: "retry"},
	} {
		body := fmt.Sprintf(`{"type":"error","error":{"type":%q,"message":"no","details":{"error_code":%q}}}`,
			errorTypes[test.status], test.code)
		_, failure := callModel(t, "anthropic", fake.Reply{Status: test.status, Body: body}, `"hi"`)
		assertFailure(t, test.code, failure, test.expected)
	}
}

func TestModelCall_PlaceholderKeyDoesNotAlterErrors(t *testing.T) {
	t.Parallel()
	const message = "nothing matches anything"
	server := startScriptedServer(t, fake.Reply{Status: 400, Body: `{"error":{"message":"` + message + `"}}`})
	failure := requireFailure(t.Context(), t, openCaller(t, OpenAI{URL: server.URL, Model: "m", APIKey: "anything"}),
		newRequest(`"hi"`))
	assertHasSuffix(t, "message", failure.Message, message)
}
