package httpclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/holdfast/holdfast/job"
)

// Tavily uses these nonstandard statuses.
const (
	statusPlanLimit     = 432
	statusSpendingLimit = 433
)

// ClassifyError returns the transient failure for a call that returned err and no reply.
// If the worker cancelled ctx, the failure does not count against the component's breaker.
func ClassifyError(ctx context.Context, err error) *job.Failure {
	networkError, isNetworkError := errors.AsType[net.Error](err)
	return &job.Failure{
		Verdict:   job.Retry,
		Message:   err.Error(),
		Unhealthy: !errors.Is(ctx.Err(), context.Canceled),
		TimedOut:  errors.Is(ctx.Err(), context.DeadlineExceeded) || isNetworkError && networkError.Timeout(),
	}
}

// ClassifyTransportError is ClassifyError with a message that starts with prefix and omits the request's URL.
func ClassifyTransportError(ctx context.Context, prefix string, err error) *job.Failure {
	if urlError, ok := errors.AsType[*url.Error](err); ok {
		err = urlError.Err
	}

	failure := ClassifyError(ctx, err)
	switch {
	case failure.TimedOut:
		failure.Message = "timed out"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		failure.Message = "the connection was closed"
	}
	failure.Message = prefix + ": " + failure.Message
	return failure
}

// ClassifyStatus returns the failure for the status and headers of a response. Its message omits the body.
func ClassifyStatus(response *Response, now time.Time) *job.Failure {
	status := response.Status
	failure := &job.Failure{
		Verdict: job.Fallback,
		Message: strings.TrimSpace(fmt.Sprintf("HTTP %d %s", status, http.StatusText(status))),
		Status:  status,
		Wait:    ParseWaitHint(response.Header, now),
	}

	switch {
	case status == http.StatusBadRequest, status == http.StatusUnprocessableEntity:
		failure.Verdict = job.Reject
	case status == http.StatusTooManyRequests:
		failure.Verdict = job.Throttled
	case status == http.StatusConflict:
		failure.Verdict = job.Retry
	case status == http.StatusRequestTimeout, status >= 500:
		failure.Verdict = job.Retry
		failure.Unhealthy = true
	case status == http.StatusUnauthorized, status == http.StatusPaymentRequired, status == http.StatusProxyAuthRequired,
		status == statusPlanLimit, status == statusSpendingLimit:
		failure.Unhealthy = true
	case status/100 == 3:
		failure.Message += " (redirects are not followed)"
	}
	return failure
}

// NewRenderFailure returns the failure for a job from which the template of setting cannot be rendered.
func NewRenderFailure(setting string, err error) error {
	return &job.Failure{Verdict: job.Reject, Message: fmt.Sprintf("cannot render the %s: %v", setting, err)}
}
