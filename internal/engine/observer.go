package engine

import (
	"time"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// Observer is notified of a worker's calls and terminal jobs, for metrics and traces.
// Its methods are called concurrently. They must not block, and must not keep rec after they return.
type Observer interface {
	// OnCall is called after a call has been written to rec.
	OnCall(rec *record.Record, event CallEvent)
	// OnTerminal is called after this worker has committed the terminal state of rec.
	OnTerminal(rec *record.Record)
}

// CallEvent describes one completed call.
type CallEvent struct {
	// Event is the call's event in the job's history. Event.At is when the call started.
	job.Event
	End    time.Time
	Traits handlers.Traits
	// IsProbe marks a synthetic probe. It belongs to no job, so its record has no id.
	IsProbe bool
	// IsRetry means that the step had called this chain entry before: the call was a retry or a repair.
	IsRetry bool
	// IsFallback means that the call was the step's first to a chain entry other than its first choice.
	IsFallback bool
	// Unhealthy means that the call failed because of the component, and not because of the job.
	Unhealthy bool
	// Backoff is how long the job must wait before it calls this chain entry again, or zero.
	Backoff time.Duration
}

// Observers is an Observer that notifies each of its elements in order.
type Observers []Observer

// OnCall implements Observer.
func (observers Observers) OnCall(rec *record.Record, event CallEvent) {
	for _, observer := range observers {
		observer.OnCall(rec, event)
	}
}

// OnTerminal implements Observer.
func (observers Observers) OnTerminal(rec *record.Record) {
	for _, observer := range observers {
		observer.OnTerminal(rec)
	}
}

// TerminalObserver is an Observer that calls a function for each job that reaches a terminal state, and ignores calls.
type TerminalObserver func(rec *record.Record)

// OnCall implements Observer.
func (TerminalObserver) OnCall(*record.Record, CallEvent) {}

// OnTerminal implements Observer.
func (observe TerminalObserver) OnTerminal(rec *record.Record) { observe(rec) }
