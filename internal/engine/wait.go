package engine

import (
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
)

// markWaiting sets the job's state to waiting, given the decisions of its waiting steps.
// It returns the time of the deadline check to schedule, or the zero time if the job needs no new one.
func (x *execution) markWaiting(waits []stepDecision, now time.Time) (deadlineCheckAt time.Time) {
	rec := x.rec
	previous := rec.Wait
	for _, decision := range waits {
		progress := &rec.Steps[decision.stepIndex]
		progress.BlockedSince = job.NormalizeTime(decision.BlockedSince)

		isNewReason := previous == nil || !strings.Contains(previous.Reason, decision.Wait.Reason)
		if isNewReason {
			rec.AppendEvent(newWaitEvent(progress.Name, decision, now))
		}
	}

	merged := mergeWaits(waits)
	rec.State = job.Waiting
	rec.Wait = &merged

	// When a job waits for components, Until is when its max_wait expires, or zero if the wait has no limit.
	isCheckScheduled := previous != nil && len(previous.For) > 0 && previous.Until.Equal(merged.Until)
	if len(merged.For) == 0 || isCheckScheduled {
		return time.Time{}
	}
	return merged.Until
}

// mergeWaits combines the waits of several steps into the wait of their job. If any step waits until a time, the job
// waits until the earliest time. Otherwise it waits for any of the components that its steps wait for.
func mergeWaits(waits []stepDecision) job.Wait {
	hasTimedWait := slices.ContainsFunc(waits, isTimedWait)

	var merged job.Wait
	for _, decision := range waits {
		merged.Until = timeutil.Earliest(merged.Until, decision.Wait.Until)
		merged.Reason = joinReasons(merged.Reason, decision.Wait.Reason)
		for _, name := range decision.Wait.For {
			if !hasTimedWait && !slices.Contains(merged.For, name) {
				merged.For = append(merged.For, name)
			}
		}
	}
	return merged
}

// isTimedWait reports whether a step waits until a time, and not for a component to become available.
func isTimedWait(decision stepDecision) bool { return len(decision.Wait.For) == 0 }

// newWaitEvent returns the history event of a step that starts to wait. An ordinary backoff is recorded as a retry.
func newWaitEvent(stepName string, decision stepDecision, now time.Time) job.Event {
	if isTimedWait(decision) && decision.BlockedSince.IsZero() {
		backoff := decision.Wait.Until.Sub(now).Round(time.Millisecond)
		return job.Event{At: now, Kind: job.EventRetry, Step: stepName, Reason: "next call in " + backoff.String()}
	}
	return job.Event{At: now, Kind: job.EventWait, Step: stepName, Reason: decision.Wait.Reason}
}

// joinReasons joins two reasons with a semicolon. first may be empty.
func joinReasons(first, second string) string {
	return strings.TrimPrefix(first+"; "+second, "; ")
}
