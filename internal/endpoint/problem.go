package endpoint

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/inflight"
	"github.com/holdfast/holdfast/job"
)

// Problem is the error response of a failed request. Its JSON is the error body of Holdfast's own API.
type Problem struct {
	Detail Detail      `json:"error"`
	Status int         `json:"-"`
	Header http.Header `json:"-"`
}

// Detail describes a Problem.
type Detail struct {
	// Type is a stable code for programs, such as "not_found".
	Type string `json:"type"`
	// Message states the cause for people.
	Message string `json:"message"`
}

// InvalidRequest is the Detail.Type of a request that the caller must correct.
const InvalidRequest = "invalid_request"

// retryAfterSeconds is the Retry-After header of a request that was rejected for lack of memory or of the history.
const retryAfterSeconds = "5"

func (p *Problem) Error() string { return p.Detail.Message }

// WithHeader makes name the only header of p, and returns p.
func (p *Problem) WithHeader(name, value string) *Problem {
	p.Header = http.Header{}
	p.Header.Set(name, value)
	return p
}

// Problemf returns a Problem with a formatted message.
func Problemf(status int, errorType, format string, args ...any) *Problem {
	return &Problem{Detail: Detail{Type: errorType, Message: fmt.Sprintf(format, args...)}, Status: status}
}

// Invalidf returns a Problem with status 400 and type InvalidRequest.
func Invalidf(format string, args ...any) *Problem {
	return Problemf(http.StatusBadRequest, InvalidRequest, format, args...)
}

// errorMappings gives the status and type of each sentinel error. The first match applies.
var errorMappings = []struct {
	err       error
	status    int
	errorType string
}{
	{err: job.ErrTooLarge, status: http.StatusRequestEntityTooLarge, errorType: "too_large"},
	{err: job.ErrInvalid, status: http.StatusBadRequest, errorType: InvalidRequest},
	{err: client.ErrNotFound, status: http.StatusNotFound, errorType: "not_found"},
	{err: client.ErrUnknownPipeline, status: http.StatusNotFound, errorType: "unknown_pipeline"},
	{err: client.ErrConflict, status: http.StatusConflict, errorType: "conflict"},
	{err: client.ErrTerminal, status: http.StatusConflict, errorType: "already_ended"},
	{err: client.ErrFull, status: http.StatusInsufficientStorage, errorType: "disk_full"},
}

// NewProblem converts err to a Problem. An unrecognised error is assumed to come from NATS and to be transient,
// so it gets status 503.
func NewProblem(err error) *Problem {
	if problem, ok := errors.AsType[*Problem](err); ok {
		return problem
	}
	if errors.Is(err, inflight.ErrOverloaded) {
		problem := Problemf(http.StatusServiceUnavailable, "overloaded",
			"%v: send the request again in %s seconds", inflight.ErrOverloaded, retryAfterSeconds)
		return problem.WithHeader("Retry-After", retryAfterSeconds)
	}
	if errors.Is(err, client.ErrUnavailable) {
		return Problemf(http.StatusServiceUnavailable, "history_unavailable", "%v", err).WithHeader("Retry-After", retryAfterSeconds)
	}
	for _, mapping := range errorMappings {
		if errors.Is(err, mapping.err) {
			return Problemf(mapping.status, mapping.errorType, "%v", err)
		}
	}
	return Problemf(http.StatusServiceUnavailable, "unavailable", "%v", err)
}
