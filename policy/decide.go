package policy

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/job"
)

// Rules holds the settings of a step that Decide needs.
type Rules struct {
	// Optional means that the step is skipped when it is blocked or its candidates are exhausted.
	Optional bool
	// MaxWait is how long a required step may stay blocked before its job becomes a dead letter.
	MaxWait time.Duration
}

// DecisionInput is the state of one step of one job at the time Now.
type DecisionInput struct {
	// Candidates is in order of preference.
	Candidates []Candidate
	Now        time.Time
	// Deadline is the job's deadline, or zero if it has none.
	Deadline time.Time
	// QueuedAt is the time since which the step could have run, if a worker had fetched the job.
	QueuedAt time.Time
	// BlockedSince is the BlockedSince of the previous Decision, or zero if the step has made an attempt since then.
	BlockedSince time.Time
}

// Action is the kind of a Decision.
type Action int

const (
	// Call means that the step calls a candidate. A fallback is a Call to a candidate after the first.
	Call Action = iota
	// Wait means that the step waits until a time, or for a component to become available.
	Wait
	// Skip means that an optional step ends without an output.
	Skip
	// DeadLetter means that the job cannot finish.
	DeadLetter
)

// Decision is what a step does next.
type Decision struct {
	Action Action
	// Candidate is the index of the candidate to call, if Action is Call.
	Candidate int
	// Wait says what the step waits for, if Action is Wait.
	Wait job.Wait
	// BlockedSince is when the step became blocked. It is zero in an ordinary backoff, a short pause or a wait for a limit.
	BlockedSince time.Time
	// Error is the cause, if Action is Skip or DeadLetter.
	Error job.Error
}

// Decide returns what a step does next. It uses the first candidate that is neither exhausted nor deferred.
func Decide(rules Rules, input DecisionInput) Decision {
	if !input.Deadline.IsZero() && !input.Now.Before(input.Deadline) {
		return Decision{Action: DeadLetter, Error: NewDeadlineError(input.Deadline)}
	}

	for _, candidate := range input.Candidates {
		if candidate.Attempt.Verdict == job.Reject {
			return decideRejected(rules, candidate)
		}
	}

	var deferredIndexes []int
	for index, candidate := range input.Candidates {
		switch {
		case candidate.Attempt.Exhausted:
		case input.isDeferred(candidate):
			deferredIndexes = append(deferredIndexes, index)
		default:
			return input.callOrWait(index, deferredIndexes)
		}
	}
	if len(deferredIndexes) == 0 {
		return failStep(rules, input.newExhaustedError())
	}
	return input.decideBlocked(rules, deferredIndexes)
}

// decideRejected decides for a step whose candidate has rejected the job. A rejection makes the job a dead letter
// even if the step is optional, unless the cause was an empty prompt.
func decideRejected(rules Rules, candidate Candidate) Decision {
	cause := job.Error{Type: job.Rejected, Component: candidate.Attempt.Component, Message: candidate.describeLastFailure()}
	if candidate.Attempt.EmptyPrompt {
		return failStep(rules, cause)
	}
	return Decision{Action: DeadLetter, Error: cause}
}

// failStep skips an optional step, and makes the job of a required step a dead letter.
func failStep(rules Rules, cause job.Error) Decision {
	if rules.Optional {
		return Decision{Action: Skip, Error: cause}
	}
	return Decision{Action: DeadLetter, Error: cause}
}

// isDeferred reports whether the step should prefer a later candidate to waiting for this one.
func (input DecisionInput) isDeferred(candidate Candidate) bool {
	return candidate.State == Down ||
		candidate.HasLongWait(input.Now) ||
		candidate.isRepeatedlyThrottled() ||
		candidate.waitsPast(input.Deadline)
}

// callOrWait calls the candidate at index, or waits for its pause, backoff or limit.
// A wait for a pause or a limit also ends when one of the earlier candidates in deferredIndexes recovers.
func (input DecisionInput) callOrWait(index int, deferredIndexes []int) Decision {
	candidate := input.Candidates[index]

	var wait job.Wait
	switch {
	case candidate.State == Paused:
		wait = job.Wait{For: input.listAwaitedNames(append(deferredIndexes, index)), Reason: candidate.describeRateLimit()}
	case candidate.Attempt.NotBefore.After(input.Now):
		wait = job.Wait{Until: candidate.Attempt.NotBefore, Reason: candidate.describeBackoff()}
	case candidate.State == Limited:
		wait = job.Wait{For: input.listAwaitedNames(append(deferredIndexes, index)), Reason: candidate.Name() + " is at its limit"}
	default:
		return Decision{Action: Call, Candidate: index}
	}
	return Decision{Action: Wait, Wait: wait}
}

// listAwaitedNames returns the names of the candidates in indexes whose recovery would let the job continue.
// The last one is always included. An earlier one is omitted if it is deferred because of this job's own failures:
// its availability would only cause the job to be fetched and to wait again.
func (input DecisionInput) listAwaitedNames(indexes []int) []string {
	lastIndex := indexes[len(indexes)-1]
	isLastLimited := input.Candidates[lastIndex].State == Limited

	var names []string
	for _, index := range indexes {
		candidate := input.Candidates[index]
		isDeferredForThisJob := !candidate.isDownOrPaused() || candidate.isRepeatedlyThrottled() && isLastLimited
		if (index == lastIndex || !isDeferredForThisJob) && !slices.Contains(names, candidate.Name()) {
			names = append(names, candidate.Name())
		}
	}
	return names
}

// decideBlocked decides for a step whose remaining candidates, those in deferredIndexes, are all deferred.
func (input DecisionInput) decideBlocked(rules Rules, deferredIndexes []int) Decision {
	if rules.Optional {
		return failStep(rules, input.newOutageError(deferredIndexes, 0))
	}

	blockedSince := input.getBlockedSince()
	maxWaitEnd := blockedSince.Add(rules.MaxWait)
	earliestIndex, hasAvailable := input.findEarliestAvailable(deferredIndexes)
	isBackoffOver := hasAvailable && !input.Candidates[earliestIndex].Attempt.NotBefore.After(input.Now)

	var decision Decision
	switch {
	case isBackoffOver:
		decision = input.callOrWait(earliestIndex, nil)
	case !input.Now.Before(maxWaitEnd):
		return failStep(rules, input.newOutageError(deferredIndexes, rules.MaxWait))
	case hasAvailable:
		decision = input.callOrWait(earliestIndex, nil)
		if decision.Wait.Until.After(maxWaitEnd) {
			decision.Wait.Until = maxWaitEnd
		}
	default:
		decision = Decision{Action: Wait, Wait: job.Wait{
			Until:  job.NormalizeTime(maxWaitEnd),
			For:    input.listAwaitedNames(deferredIndexes),
			Reason: input.describeOutageWait(deferredIndexes),
		}}
	}
	decision.BlockedSince = blockedSince
	return decision
}

// getBlockedSince returns the time from which a blocked step's MaxWait counts. For a step that has just become blocked,
// that is now if the job has had a failure, and otherwise the later of QueuedAt and the start of the outage.
func (input DecisionInput) getBlockedSince() time.Time {
	if !input.BlockedSince.IsZero() {
		return input.BlockedSince
	}

	blockedSince := input.QueuedAt
	for _, candidate := range input.Candidates {
		if candidate.Attempt.Cause != "" {
			blockedSince = input.Now
		} else if candidate.Since.After(blockedSince) {
			blockedSince = candidate.Since
		}
	}
	return blockedSince
}

// findEarliestAvailable returns the candidate in indexes whose backoff ends first, among those neither down nor paused.
func (input DecisionInput) findEarliestAvailable(indexes []int) (earliestIndex int, found bool) {
	for _, index := range indexes {
		candidate := input.Candidates[index]
		if candidate.isDownOrPaused() {
			continue
		}
		if !found || candidate.Attempt.NotBefore.Before(input.Candidates[earliestIndex].Attempt.NotBefore) {
			earliestIndex = index
			found = true
		}
	}
	return earliestIndex, found
}
