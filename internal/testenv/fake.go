package testenv

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
)

// Call is one call to a Fake.
type Call struct {
	// JobID is the id of the job.
	JobID string
	// Number numbers the job's calls to this component, from 1.
	Number int
	At     time.Time
}

// Fake is a component that returns its input and records its calls. Several workers may share one.
type Fake struct {
	onCall func(context.Context, Call) error

	mu         sync.Mutex
	callsByJob map[string][]Call
	callCount  int
}

// NewFake returns a component whose calls fail with the error that onCall returns. If onCall is nil, no call fails.
func NewFake(onCall func(context.Context, Call) error) *Fake {
	return &Fake{onCall: onCall, callsByJob: map[string][]Call{}}
}

// NewFailingFake returns a component whose calls all fail with a retryable error that has the given message.
func NewFailingFake(message string) *Fake {
	return NewFake(func(context.Context, Call) error { return errors.New(message) })
}

// NewBlockingFake returns a component whose calls block until release is called or their context ends.
func NewBlockingFake() (component *Fake, release func()) {
	released := make(chan struct{})
	component = NewFake(func(ctx context.Context, _ Call) error {
		select {
		case <-released:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	return component, sync.OnceFunc(func() { close(released) })
}

// Traits implements handlers.Handler.
func (*Fake) Traits() handlers.Traits {
	return handlers.Traits{Kind: "fake", Preset: "tool_web", Timeout: assert.WaitTimeout}
}

// Open implements handlers.Handler.
func (f *Fake) Open(*slog.Logger) (handlers.Caller, error) { return f, nil }

// Close implements handlers.Caller.
func (*Fake) Close() error { return nil }

// Call implements handlers.Caller.
func (f *Fake) Call(ctx context.Context, request *handlers.Request) (handlers.Reply, error) {
	call := f.recordCall(request.JobID)
	if f.onCall != nil {
		if err := f.onCall(ctx, call); err != nil {
			return handlers.Reply{}, err
		}
	}
	return handlers.Reply{Output: slices.Clone(request.Input)}, nil
}

func (f *Fake) recordCall(jobID string) Call {
	f.mu.Lock()
	defer f.mu.Unlock()
	call := Call{JobID: jobID, Number: len(f.callsByJob[jobID]) + 1, At: time.Now()}
	f.callsByJob[jobID] = append(f.callsByJob[jobID], call)
	f.callCount++
	return call
}

// Calls returns the calls of one job, in order.
func (f *Fake) Calls(jobID string) []Call {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.callsByJob[jobID])
}

// CallCount returns how many calls have begun.
func (f *Fake) CallCount() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.callCount
}
