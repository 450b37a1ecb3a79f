package llm

import (
	"encoding/json/jsontext"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/redact"
	"github.com/holdfast/holdfast/job"
)

// readReply returns the output in response, or a failure that includes the usage that was billed.
func (x *exchange) readReply(response *httpclient.Response) (Reply, *job.Failure) {
	body, usage, failure := x.checkResponse(response)
	if failure != nil {
		return Reply{}, failure
	}

	answers, failure := x.route.Codec.DecodeReply(x.chat, body, usage)
	reply := Reply{Usage: usage}
	if failure == nil && !x.chat.isProbe && !answers[0].IsTruncated { // a short reply may end before its closing tag
		x.client.omitsOpeningTag.Store(x.chat.hasPromptOpenedReasoning(answers[0].Text))
	}
	if failure == nil {
		reply.Output, failure = x.chat.buildOutput(answers)
	}
	if failure == nil && x.chat.isPassedThrough {
		reply.Extras, failure = encodeExtras(answers)
	}
	if failure != nil {
		return Reply{}, x.completeFailure(failure, response, usage)
	}
	return reply, nil
}

// checkResponse returns the body of response as compact JSON, or a failure if it is an error or is not JSON.
func (x *exchange) checkResponse(response *httpclient.Response) (body string, usage job.Usage, failure *job.Failure) {
	text := jsontext.Value(response.DecodeText())
	err := text.Compact(jsontext.PreserveRawStrings(false)) // This also replaces unpaired surrogates.
	isJSON := err == nil
	body = string(text)
	if isJSON {
		usage = ParseUsage(text)
	}

	if isJSON && response.IsSuccess() && !strings.Contains(body, `"error"`) { // every form of an error has that string
		return body, usage, nil
	}

	reported := parseProviderError(body, isJSON)
	switch {
	case !response.IsSuccess() || reported.isPresent:
		failure = x.classifyError(response, reported, time.Now())
		failure.Usage = usage
		x.isKeyRejected = response.Status == http.StatusUnauthorized || response.Status == http.StatusForbidden
		if x.chat != nil {
			x.refusedFeature = reported.findRefusedFeature(response.Status, x.chat.usedFeatures)
		}
	case !isJSON:
		failure = x.completeFailure(NewBadReplyFailure("the reply is truncated or is not JSON: check the component's url"), response, usage)
	}
	return body, usage, failure
}

// completeFailure adds the status and the usage of response to failure, and redacts its message.
func (x *exchange) completeFailure(failure *job.Failure, response *httpclient.Response, usage job.Usage) *job.Failure {
	failure.Status = response.Status
	failure.Usage = usage
	failure.Message = job.TruncateString(x.redactAPIKey(failure.Message), 4*job.MaxReason)
	return failure
}

func (x *exchange) redactAPIKey(text string) string {
	return redact.RemoveKeyFragments(text, x.apiKey, httpclient.MaxErrorBodyBytes)
}

// NewBadReplyFailure returns the transient failure for a reply that a healthy server would not send.
func NewBadReplyFailure(message string) *job.Failure {
	return &job.Failure{Verdict: job.Retry, Unhealthy: true, Message: message}
}

// NewRefusalFailure returns the failure for a model that refused to answer. The explanation may be empty.
func NewRefusalFailure(explanation string) *job.Failure {
	message := "the model refused"
	excerpt := redact.Excerpt(explanation, nil)
	if excerpt != "" {
		message += ": " + excerpt
	}
	return &job.Failure{Verdict: job.Fallback, Refused: true, Message: message}
}

// newRejectFailure returns the failure for a request that is invalid for every model.
func newRejectFailure(message string) error {
	return &job.Failure{Verdict: job.Reject, Message: message}
}

// ParseHost returns the lower-case host and the port of baseURL. Both are empty if baseURL is malformed.
func ParseHost(baseURL string) (host, port string) {
	parsed, err := url.Parse(baseURL)
	if err != nil {
		return "", ""
	}
	return strings.ToLower(parsed.Hostname()), parsed.Port()
}
