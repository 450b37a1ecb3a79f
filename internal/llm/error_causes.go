package llm

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/job"
)

// statusCapacityExceeded is a nonstandard status that Groq uses.
const statusCapacityExceeded = 498

// errorCause is the classification of a provider's error for which the HTTP status alone would give the wrong verdict.
type errorCause struct {
	verdict                job.Verdict
	isUnhealthy, isRefusal bool
	// description precedes the provider's message, and may be empty.
	description string
	// hidesMessage drops the provider's message, which may contain part of a key.
	hidesMessage bool
}

// findCause returns the first cause that matches the error's codes, its message or status.
func (e providerError) findCause(status int) (cause errorCause, isKnown bool) {
	isClientError := status/100 == 4 && status != http.StatusTooManyRequests
	// An error about a parameter quotes the job, whose text must not be mistaken for a problem with the account.
	mayConcernAccount := isClientError && e.members.Get("param").Str == ""
	switch {
	case status == http.StatusUnauthorized, e.hasCode("invalid_api_key", "authentication_error", "api_key_invalid"),
		mayConcernAccount && e.hasPhrase("api key not valid", "valid api key", "api key expired", "incorrect api key"):
		return errorCause{
			verdict: job.Fallback, isUnhealthy: true, hidesMessage: true, description: "the provider did not accept the API key",
		}, true
	case e.hasCode("json_validate_failed", "tool_use_failed"):
		return errorCause{verdict: job.Repair, description: "the answer is malformed"}, true
	case e.hasCode("context_length_exceeded", "exceed_context_size_error"),
		isClientError && e.hasPhrase("maximum context length", "prompt is too long", "reduce the length", "input token count"):
		return errorCause{verdict: job.Fallback, description: "the prompt is too long for the model"}, true
	case e.hasCode("content_filter", "content_policy_violation"), isClientError && e.hasPhrase("content filtering policy"),
		e.hasCode("invalid_prompt") && e.hasPhrase("usage policy", "safety"),
		status == http.StatusForbidden &&
			(e.members.Get("metadata.reasons").Exists() || e.hasPhrase("moderation", "flagged", "guardrail")):
		return errorCause{verdict: job.Fallback, isRefusal: true, description: "a content filter refused"}, true
	case status == http.StatusRequestEntityTooLarge, e.hasCode("request_too_large"), status/100 == 4 && e.hasPhrase("request too large"):
		return errorCause{verdict: job.Fallback, description: "the request is larger than the provider's size limit"}, true
	case e.hasCode("in_flight_budget_exhausted"):
		return errorCause{verdict: job.Throttled}, true
	case status == http.StatusPaymentRequired, strings.Contains(e.members.Get("details.#.violations.#.quotaId").Raw, "PerDay"),
		e.hasCode("insufficient_quota", "credit_balance_exhausted", "organization_spend_limit_exceeded", "project_spend_limit_exceeded",
			"api_key_spend_limit_exceeded", "organization_usage_limit_exceeded", "billing_error", "billing_hard_limit_reached",
			"billing_not_active", "enforced_spend_limit_reached", "contract_spend_limit_reached"),
		e.hasCode("resource_exhausted") && e.hasPhrase("credits are depleted", "spending cap"),
		mayConcernAccount && e.hasPhrase("your credit balance is too low", "api usage limits", "reached your specified",
			"your spend limit"):
		return errorCause{verdict: job.Fallback, isUnhealthy: true, description: "the account's credit or quota is exhausted"}, true
	case e.hasCode("organization_on_hold"):
		return errorCause{verdict: job.Fallback, isUnhealthy: true, description: "the account is on hold"}, true
	case e.hasCode("cmek_key_disabled", "cmek_key_network_blocked", "cmek_not_approved", "claude_code_key_creator_not_member",
		"claude_code_version_too_old", "inference_geo_required"):
		return errorCause{verdict: job.Fallback, isUnhealthy: true, description: "the account's settings block every request"}, true
	case e.hasCode("organization_media_urls_disabled", "organization_url_fetch_disabled", "file_expired", "thread_not_found",
		"skill_read_blocked_undecryptable"):
		return errorCause{verdict: job.Fallback, description: "the provider cannot use a resource that this request refers to"}, true
	case e.hasCode("compaction_unavailable"): // This affects only the requests that ask for compaction.
		return errorCause{verdict: job.Retry}, true
	// Gemini sends failed_precondition for an unsupported region or an account without billing.
	case status == http.StatusForbidden, e.hasCode("permission_error", "failed_precondition"):
		return errorCause{verdict: job.Fallback, isUnhealthy: true}, true
	// OpenRouter sends these phrases if no upstream supports a feature of the request.
	case status == http.StatusNotFound && e.hasPhrase("no endpoints found that support", "no endpoints found that can handle"):
		return errorCause{verdict: job.Fallback, description: "the model cannot take this request"}, true
	case status == http.StatusNotFound, status == http.StatusMethodNotAllowed,
		e.hasCode("model_not_found", "model_decommissioned", "not_found_error"),
		mayConcernAccount && e.hasPhrase("not a valid model", "model not exist"):
		return errorCause{verdict: job.Fallback, isUnhealthy: true, description: "check the component's model and url"}, true
	case e.hasCode("rate_limit_exceeded", "slow_down", "rate_limit_error", "ramp_limit_exceeded"):
		return errorCause{verdict: job.Throttled}, true
	case status == statusCapacityExceeded, e.hasCode("server_is_overloaded", "overloaded_error"):
		return errorCause{verdict: job.Retry, isUnhealthy: true}, true
	case e.hasCode("empty_array") && cmp.Or(e.members.Get("param").Str, "messages") == "messages":
		return errorCause{verdict: job.Reject}, true
	}
	return errorCause{}, false
}

// classifyError returns the failure for a response whose status is not 2xx, or whose body reports an error.
func (x *exchange) classifyError(response *httpclient.Response, reported providerError, now time.Time) *job.Failure {
	status := response.Status
	statusInBody := reported.members.Get("code").Int()
	if response.IsSuccess() && statusInBody >= 400 && statusInBody < 600 {
		status = int(statusInBody)
	}

	cause, isKnown := reported.findCause(status)
	message := x.redactAPIKey(reported.message)
	switch {
	case cause.hidesMessage:
		message = cause.description
	case cause.description != "":
		message = cause.description + ": " + message
	}

	failure := x.route.Endpoint.ClassifyResponse(x.request, &httpclient.Response{Status: status, Body: []byte(message)})
	switch {
	case isKnown:
		failure.Verdict = cause.verdict
		failure.Refused = cause.isRefusal
		failure.Unhealthy = cause.isUnhealthy && (cause.verdict == job.Retry || !x.route.Endpoint.HasJobCredentials)
	case status/100 == 2 && !reported.hasCode("invalid_request_error"):
		failure.Verdict = job.Retry
		failure.Unhealthy = true
	case status/100 == 3:
		failure.Unhealthy = true
	case failure.Verdict == job.Reject: // Another model may accept a request that this one calls invalid.
		failure.Verdict = job.Fallback
	}

	isTransient := failure.Verdict == job.Retry || failure.Verdict == job.Throttled
	shouldRetry := strings.ToLower(response.Header.Get("X-Should-Retry"))
	switch {
	case isTransient && shouldRetry == "false":
		failure.Verdict = job.Fallback
	case isTransient:
		failure.Wait = reported.getWaitHint(response.Header, failure.Verdict == job.Throttled, now)
	case failure.Verdict == job.Fallback && shouldRetry == "true":
		failure.Verdict = job.Retry
		failure.Wait = reported.getWaitHint(response.Header, false, now)
	case failure.Verdict == job.Repair:
		failure.Output = reported.members.Get("failed_generation").String()
	}
	return failure
}
