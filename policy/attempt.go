package policy

import (
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

const (
	// maxInvalidOutputs is how many invalid outputs one component may return for one step, including the first.
	maxInvalidOutputs = 3
	// maxInvalidOutputBytes and maxProblemBytes limit the invalid output and its validation error in a record.
	maxInvalidOutputBytes = 64 << 10
	maxProblemBytes       = 4 * job.MaxReason
	// maxRetryAfter limits how long one job obeys the Retry-After of a transient failure.
	maxRetryAfter = time.Hour
)

// FailedCall is the failure of one call, with the state of its component's breaker.
type FailedCall struct {
	*job.Failure
	// IsProbe means that the call was the probe of a half-open breaker.
	IsProbe bool
	// IsBreakerOpen means that the breaker is open or half-open after the call.
	IsBreakerOpen bool
	// CannotRepair means that the component cannot be told what was wrong with its output, so another call would not help.
	CannotRepair bool
}

// CountsAsAttempt is false for a throttled call, and for a probe that found its component still unhealthy.
// A probe that timed out does count, because it may have been billed.
func (f FailedCall) CountsAsAttempt() bool {
	isUnbilledProbe := f.IsProbe && f.Unhealthy && !f.TimedOut
	return f.Verdict != job.Throttled && !isUnbilledProbe
}

// RecordFailure returns attempt updated with a call that failed at now. jitter is a random number in [0, 1).
func RecordFailure(attempt record.AttemptState, retry Retry, failed FailedCall, now time.Time, jitter float64) record.AttemptState {
	attempt.Verdict = failed.Verdict
	attempt.Cause = job.TruncateString(failed.Message, job.MaxReason)
	attempt.Unhealthy = failed.Unhealthy
	attempt.EmptyPrompt = failed.EmptyPrompt
	attempt.LastFailureAt = job.NormalizeTime(now)
	if attempt.FirstFailureAt.IsZero() {
		attempt.FirstFailureAt = attempt.LastFailureAt
	}

	wait := failed.Wait
	switch {
	case failed.Verdict == job.Throttled:
		attempt.Throttles++
	case !failed.CountsAsAttempt(): // A failed probe changes no counter.
	case failed.Verdict == job.Repair:
		attempt.Repairs++
		attempt.Exhausted = attempt.Repairs >= maxInvalidOutputs || failed.CannotRepair
		attempt.InvalidOutput = newInvalidOutput(attempt.InvalidOutput, failed.Failure)
	case failed.Verdict == job.Retry:
		attempt.Attempts++
		attempt.Exhausted = attempt.Attempts >= retry.Attempts
		wait = retry.Backoff(attempt.Attempts, failed.Wait, jitter)
	default:
		attempt.Attempts++
		attempt.Exhausted = true
	}

	// If the last attempt failed in an outage, the job waits for the component like the jobs queued behind it.
	// The attempt is refunded only once, so that the number of calls stays bounded.
	isOutage := failed.Unhealthy && failed.IsBreakerOpen && failed.Verdict != job.Reject
	if attempt.Exhausted && isOutage && !attempt.AttemptRefunded {
		attempt.Exhausted = false
		attempt.AttemptRefunded = true
	}

	attempt.NotBefore = time.Time{}
	if attempt.Exhausted {
		attempt.InvalidOutput = nil
	} else if wait > 0 {
		attempt.NotBefore = job.NormalizeTime(now.Add(wait + time.Microsecond)) // NormalizeTime rounds down.
	}
	return attempt
}

// newInvalidOutput returns what the next repair needs to know about failure. previous may be nil.
func newInvalidOutput(previous *job.InvalidOutput, failure *job.Failure) *job.InvalidOutput {
	invalid := &job.InvalidOutput{
		Output:  job.TruncateString(failure.Output, maxInvalidOutputBytes),
		Problem: job.TruncateString(failure.Message, maxProblemBytes),
	}
	if previous != nil {
		invalid.Truncations = previous.Truncations
	}
	if failure.Truncated {
		invalid.Truncations++
	}
	return invalid
}

// BoundWait returns attempt with NotBefore limited to the longest wait that a component can impose on one job.
// After a rate limit, a wait longer than retry.MaxWait is removed: the component's own pause enforces it, and a
// probe can end that pause early.
func BoundWait(attempt record.AttemptState, retry Retry) record.AttemptState {
	if attempt.NotBefore.IsZero() || attempt.LastFailureAt.IsZero() {
		return attempt
	}

	wait := attempt.NotBefore.Sub(attempt.LastFailureAt)
	longestWait := max(maxRetryAfter, 2*retry.MaxWait)
	switch {
	case attempt.Verdict == job.Throttled && wait > retry.MaxWait:
		attempt.NotBefore = time.Time{}
	case wait > longestWait:
		attempt.NotBefore = attempt.LastFailureAt.Add(longestWait)
	}
	return attempt
}

// isTransientFailure reports whether the same call as the last failed one in attempt may succeed later.
func isTransientFailure(attempt record.AttemptState) bool {
	return attempt.Unhealthy || attempt.Verdict == job.Retry
}
