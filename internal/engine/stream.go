package engine

import (
	"encoding/json"
	"sync"
	"time"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// TextStream receives the answer of a job's last step while a model generates it. Text that it has received cannot be
// taken back, so every later call of the step must continue that text. Its methods must not block.
type TextStream interface {
	// GetText returns all text so far, including that of earlier executions.
	GetText() string
	AppendText(text string)
	// SetPrelude receives what the provider sent before the first text, in the form of job.Job.Extras.
	SetPrelude(extras json.RawMessage)
}

// getSentText returns the part of the answer of a step that clients may have received.
func (x *execution) getSentText(stepIndex int) string {
	if x.textStream == nil || stepIndex != len(x.rec.Steps)-1 {
		return ""
	}
	return x.textStream.GetText()
}

// connectTextStream makes the call for request send its text to x.textStream, if the job streams that step.
func (x *execution) connectTextStream(request *handlers.Request, entry *chainEntry) {
	if x.textStream == nil || !request.IsLastStep || !entry.traits.Streams {
		return
	}

	redactor := sync.OnceValue(x.redactor.NewStream) // by the first text, it has the key that the call has sent
	request.SentText = x.textStream.GetText()
	request.OnText = func(text string) {
		if redacted := redactor().RedactPart(text); redacted != "" {
			x.textStream.AppendText(redacted)
		}
	}
	request.OnPrelude = func(extras json.RawMessage) {
		redacted, _ := x.redactor.RedactJSON(extras)
		x.textStream.SetPrelude(redacted)
	}
}

// excludeIfUnableToContinue marks candidate as exhausted if its entry cannot continue the text that a step has sent.
func excludeIfUnableToContinue(candidate *policy.Candidate, entry *chainEntry) {
	if !entry.traits.Streams {
		candidate.Attempt.Exhausted = true
		candidate.Attempt.Cause = "it cannot continue an answer that has been partly sent"
	}
}

// newInterruptionDecision returns the decision for a step whose stream has broken and must not be continued.
func newInterruptionDecision(candidates []policy.Candidate) policy.Decision {
	cause := job.Error{Type: job.StreamInterrupted, Message: "the worker stopped during the answer"}
	var lastFailureAt time.Time
	for _, candidate := range candidates {
		if attempt := candidate.Attempt; attempt.LastFailureAt.After(lastFailureAt) {
			lastFailureAt = attempt.LastFailureAt
			cause.Component = attempt.Component
			cause.Message = candidate.Name() + ": " + attempt.Cause
		}
	}
	cause.Message += "; a part of the answer had been sent, and on_stream_failure is error"
	return policy.Decision{Action: policy.DeadLetter, Error: cause}
}
