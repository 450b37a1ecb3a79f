package job

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/jsonx"
)

const (
	// MaxBody is the maximum size of an input or an output, in bytes.
	MaxBody = 16 << 20
	// MaxDepth is the maximum nesting depth of an input or an output.
	MaxDepth = jsonx.MaxDepth
	// MaxID is the maximum length of a job's id or user, in bytes.
	MaxID = 256
	// MaxDelay is the maximum of a job's delay and of its deadline.
	MaxDelay = 10 * 365 * 24 * time.Hour
)

var (
	// ErrInvalid is wrapped by every error about a malformed job.
	ErrInvalid = errors.New("invalid job")
	// ErrTooLarge is wrapped by the error for an input or an output that is larger than MaxBody.
	ErrTooLarge = errors.New("over the limit of 16 MiB")
)

// Priority orders the jobs of a pipeline. The zero value means Normal.
type Priority string

// The priorities.
const (
	High   Priority = "high"
	Normal Priority = "normal"
	Low    Priority = "low"
)

// Request is a job as a producer submits it.
type Request struct {
	Pipeline string          `json:"pipeline"`
	Input    json.RawMessage `json:"input"`
	// ID makes submitting idempotent. If it is empty, a random id is generated.
	ID       string   `json:"id,omitzero"`
	User     string   `json:"user,omitzero"`
	Priority Priority `json:"priority,omitzero"`
	// Delay is how long after submission the job may start.
	Delay Duration `json:"delay,omitzero"`
	// Deadline is how long after submission an unfinished job becomes a dead letter. Zero means no deadline.
	Deadline Duration `json:"deadline,omitzero"`
	// TraceParent is the producer's W3C trace context, which becomes the parent of the job's spans.
	// A malformed value is ignored.
	TraceParent string `json:"traceparent,omitzero"`
	// Stream makes the text of the last step's answer available while a model generates it, as StreamDelta events.
	Stream bool `json:"stream,omitzero"`
	// Synchronous means that a caller is waiting, and has no use for a later answer: the job is never redriven.
	// The model APIs under /v1 set it, so a model is sent every field of such a job's chat request.
	Synchronous bool `json:"-"`
}

// ParseRequest decodes the JSON of a request. Its error messages are phrased to follow "the body".
func ParseRequest(body []byte) (Request, error) {
	var request Request
	err := jsonx.ParseObject(body, &request, `{"pipeline": "chat", "input": "Hello"}`)
	if errors.Is(err, jsonx.ErrUnknownField) {
		err = fmt.Errorf("%w: a job has pipeline, input, id, user, priority, delay, deadline, traceparent and stream", err)
	}
	return request, err
}

// Normalize validates r and returns it with its input compacted. Its errors wrap ErrInvalid.
func (r Request) Normalize() (Request, error) {
	err := r.validateFields()
	if err != nil {
		return r, fmt.Errorf("%w: %w", ErrInvalid, err)
	}

	r.Input, err = CompactJSON(r.Input)
	if err != nil {
		return r, fmt.Errorf("%w: input is %w", ErrInvalid, err)
	}
	return r, nil
}

func (r Request) validateFields() error {
	switch {
	case r.Pipeline == "":
		return errors.New("pipeline is missing")
	case len(r.Input) == 0:
		return errors.New("input is missing")
	case len(r.ID) > MaxID:
		return fmt.Errorf("id has %d bytes, over the limit of %d", len(r.ID), MaxID)
	case len(r.User) > MaxID:
		return fmt.Errorf("user has %d bytes, over the limit of %d", len(r.User), MaxID)
	case !utf8.ValidString(r.ID) || !utf8.ValidString(r.User):
		return errors.New("id and user must be UTF-8 text")
	case r.Priority != "" && r.Priority != High && r.Priority != Normal && r.Priority != Low:
		return fmt.Errorf("priority %q is not high, normal or low", TruncateString(string(r.Priority), 40))
	case r.Delay < 0 || r.Deadline < 0:
		return fmt.Errorf("delay and deadline cannot be negative, got delay %s and deadline %s", r.Delay, r.Deadline)
	case max(r.Delay, r.Deadline) > Duration(MaxDelay):
		return fmt.Errorf("delay and deadline cannot be over the limit of 10 years, got delay %s and deadline %s", r.Delay, r.Deadline)
	case r.Deadline > 0 && r.Deadline <= r.Delay:
		return fmt.Errorf("the deadline (%s) would pass before the delay (%s) ends", r.Deadline, r.Delay)
	}
	return nil
}
