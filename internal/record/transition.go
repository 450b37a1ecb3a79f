package record

import (
	"encoding/json"
	"time"

	"github.com/holdfast/holdfast/job"
)

// These notices can be shown to an end user.
const (
	deadNotice     = "This request could not be completed. It has been saved, so that it can be tried again or answered by a person."
	resolvedNotice = "This request could not be completed automatically; a person answered."
)

// MarkTerminal sets the job's state to state, which must be terminal.
func (r *Record) MarkTerminal(state job.State, now time.Time) {
	r.State = state
	r.EndedAt = job.NormalizeTime(now)
	r.Wait = nil
	r.InProgress = false
}

// MarkDead sets the job's state to dead, and records cause in its error and its history.
func (r *Record) MarkDead(cause job.Error, now time.Time) {
	r.MarkTerminal(job.Dead, now)
	r.Error = &cause
	r.Degradation.Level = job.Emergency
	r.Degradation.Notice = deadNotice
	r.AppendEvent(job.Event{At: now, Kind: job.EventDead, Step: cause.Step, Reason: cause.Message})
}

// ResetForReplay makes a dead job pending, with its attempt states reset and no deadline.
// Finished steps keep their checkpoints unless fromStart is true.
func (r *Record) ResetForReplay(fromStart bool, now time.Time) {
	r.beginGeneration()
	r.State = job.Pending
	r.EndedAt = time.Time{}
	r.Deadline = time.Time{}
	r.Error = nil
	r.Breakers = nil
	r.Degradation = Degradation{}
	r.Crashes = 0
	r.FailedAgents = nil
	r.WillRetry = false
	r.Replays++

	for i, step := range r.Steps {
		isFinished := step.State == job.StepDone || step.SkipIsFinal
		if fromStart || !isFinished {
			r.Steps[i] = StepRecord{Name: step.Name, State: job.StepPending}
		}
	}
	r.AppendEvent(job.Event{At: now, Kind: job.EventReplay})
}

// Resolve makes a dead job done, with output, an operator's answer, as the output of its last step.
// Its other unfinished steps become skipped.
func (r *Record) Resolve(output json.RawMessage, now time.Time) {
	r.beginGeneration()
	if len(r.Steps) == 0 {
		r.Steps = []StepRecord{{Name: r.Pipeline}}
	}
	for i, step := range r.Steps {
		if step.State != job.StepDone {
			r.Steps[i] = StepRecord{Name: step.Name, State: job.StepSkipped, Error: step.Error}
		}
	}
	lastStep := &r.Steps[len(r.Steps)-1]
	*lastStep = StepRecord{Name: lastStep.Name, State: job.StepDone, Provider: string(job.Manual), Output: Body{JSON: output}}

	r.MarkTerminal(job.Done, now)
	r.Error = nil
	r.Breakers = nil
	r.Degradation = Degradation{Level: job.Minimal, Quality: job.Manual, Fallback: true, Notice: resolvedNotice}
	r.AppendEvent(job.Event{At: now, Kind: job.EventResolve})
}

// EndElapsedWait makes a job pending if its delay or backoff has ended by now.
// A worker rewrites the record only after the job's next call, so the record can still show the wait.
func (r *Record) EndElapsedWait(now time.Time) {
	if r.Wait != nil && len(r.Wait.For) == 0 && r.Wait.Until.Before(now) {
		r.State = job.Pending
		r.Wait = nil
	}
}

// beginGeneration prepares a terminal job to get another result, which must not be taken for a duplicate of the last.
func (r *Record) beginGeneration() {
	r.Generation = 0
	r.DispatchToken = 0
	r.ExpiresAt = time.Time{}
	r.AwaitsResult = false
	r.HasWebhook = false

	r.Reported = &Reported{Usage: r.Usage}
	if r.Cost != nil {
		r.Reported.Cost = *r.Cost
	}
}

// AdoptLaterProgress copies the steps and the usage of checkpoint to r, a cancelled or dead job, if checkpoint has more
// finished steps. That happens if a worker stored it while another process was ending the job. It reports whether it did.
func (r *Record) AdoptLaterProgress(checkpoint *Record) (isChanged bool) {
	if r.State == job.Done || checkpoint.countDoneSteps() <= r.countDoneSteps() {
		return false
	}

	r.Steps = checkpoint.Steps
	r.PlanVersion = checkpoint.PlanVersion
	r.Attempts = checkpoint.Attempts
	r.Usage = checkpoint.Usage
	r.Cost = checkpoint.Cost
	r.CostIncomplete = checkpoint.CostIncomplete
	return true
}

func (r *Record) countDoneSteps() (doneCount int) {
	for i := range r.Steps {
		if r.Steps[i].State == job.StepDone {
			doneCount++
		}
	}
	return doneCount
}
