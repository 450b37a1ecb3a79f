package handlers

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/job"
)

// Func returns a component that calls fn, which must be safe for concurrent use and return when its context ends.
//
// In is decoded from the step's arguments, or else the job's input, and Out is encoded, both by the rules of
// encoding/json. A job that does not decode is rejected, unless a later component may take it.
// An error is transient and counts against the breaker, unless it wraps one from RetryAfter, Fallback or Reject.
func Func[In, Out any](fn func(context.Context, In) (Out, error)) Handler {
	return funcHandler[In, Out](fn)
}

// funcHandler is both the Handler and the Caller of a function.
type funcHandler[In, Out any] func(context.Context, In) (Out, error)

func (funcHandler[In, Out]) Traits() Traits {
	return Traits{Kind: "func", Preset: "tool_web", Timeout: 30 * time.Second}
}

func (f funcHandler[In, Out]) Open(*slog.Logger) (Caller, error) {
	if f == nil {
		return nil, errors.New("the function is nil")
	}
	return f, nil
}

func (funcHandler[In, Out]) Close() error { return nil }

// Call uses encoding/json because users write their types for it: a field without a tag matches in any letter case.
func (f funcHandler[In, Out]) Call(ctx context.Context, req *Request) (Reply, error) {
	var input In
	if err := json.Unmarshal(req.toCall().GetArguments(), &input); err != nil {
		message := "the input does not fit the function's parameter type: " + err.Error()
		return Reply{}, &job.Failure{Verdict: job.Reject, UnsupportedInput: true, Message: message}
	}

	result, err := f(ctx, input)
	if err != nil {
		failure := *httpclient.ClassifyError(ctx, err)
		if classified, ok := errors.AsType[*job.Failure](err); ok {
			failure = *classified
		}
		failure.Message = err.Error()
		return Reply{}, &failure
	}

	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(result); err != nil {
		return Reply{}, &job.Failure{Verdict: job.Fallback, Message: "the function's result cannot be encoded: " + err.Error()}
	}
	output, err := job.CompactOutput(bytes.TrimSpace(encoded.Bytes()))
	if err != nil {
		return Reply{}, &job.Failure{Verdict: job.Fallback, Message: "the function's result is " + err.Error()}
	}
	return Reply{Output: output}, nil
}

// RetryAfter marks err as transient, like any plain error, and asks that the next attempt wait at least delay.
// Like Fallback and Reject, it returns nil if err is nil.
func RetryAfter(err error, delay time.Duration) error {
	return wrapWithFailure(err, job.Failure{Verdict: job.Retry, Unhealthy: true, Wait: min(max(delay, 0), job.MaxDelay)})
}

// Fallback marks err as meaning that this component cannot serve this job. The chain's next component is tried at once.
func Fallback(err error) error { return wrapWithFailure(err, job.Failure{Verdict: job.Fallback}) }

// Reject marks err as meaning that the job is invalid for every component. It becomes a dead letter at once.
func Reject(err error) error { return wrapWithFailure(err, job.Failure{Verdict: job.Reject}) }

// wrapWithFailure returns an error that wraps both err and failure, or nil if err is nil.
func wrapWithFailure(err error, failure job.Failure) error {
	if err == nil {
		return nil
	}
	failure.Message = err.Error()
	return &classifiedError{failure: &failure, cause: err}
}

type classifiedError struct {
	failure *job.Failure
	cause   error
}

func (e *classifiedError) Error() string   { return e.failure.Message }
func (e *classifiedError) Unwrap() []error { return []error{e.failure, e.cause} }
