package job

import "encoding/json"

// StreamEventKind is the type of a StreamEvent.
type StreamEventKind string

const (
	// StreamStep reports a step that is done, skipped or failed.
	StreamStep StreamEventKind = "step"
	// StreamDelta continues the text of the job's answer.
	StreamDelta StreamEventKind = "delta"
	// StreamReset means that the text so far is void, as it is after a replay. The next delta starts the answer again.
	StreamReset StreamEventKind = "reset"
	// StreamEnd is the last event, and has the job in its terminal state.
	StreamEnd StreamEventKind = "end"
)

// StreamEvent is one event in the live progress of a job.
type StreamEvent struct {
	Kind StreamEventKind
	// ID is the position after this event, from which the events can be resumed.
	ID string

	// Text is set for StreamDelta, Step for StreamStep and Job for StreamEnd.
	Text string
	Step *Step
	Job  *Job

	// IsRemainder marks the delta with the part of a done job's answer that was not sent while the job ran.
	IsRemainder bool
	// Prelude is what the provider sent before the first delta, such as its reasoning, in the form of Job.Extras.
	Prelude json.RawMessage
}
