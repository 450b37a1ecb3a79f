package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/job"
)

// NewDeadlineError returns the error of a job whose deadline has passed.
func NewDeadlineError(deadline time.Time) job.Error {
	message := "the job had not ended by its deadline, " + deadline.UTC().Format(time.RFC3339)
	return job.Error{Type: job.DeadlineExceeded, Message: message}
}

// newExhaustedError returns the error of a step whose candidates are all exhausted.
// Its type is job.OutputValidation only if every candidate that failed returned invalid output.
func (input DecisionInput) newExhaustedError() job.Error {
	cause := job.Error{Type: job.OutputValidation, Message: input.describeFailures()}
	for _, candidate := range input.Candidates {
		attempt := candidate.Attempt
		if attempt.Verdict == "" { // Supervise excluded the candidate before any call.
			continue
		}
		if attempt.Verdict != job.Repair {
			cause.Type = job.AllProvidersFailed
		}

		// A redrive waits for cause.Component to recover, so a component with a transient failure takes precedence.
		isTransient := isTransientFailure(attempt)
		if isTransient || !cause.Transient {
			cause.Component = attempt.Component
			cause.Transient = isTransient
		}
	}
	if cause.Component == "" {
		cause.Type = job.AllProvidersFailed
	}
	return cause
}

// newOutageError returns the error of a step that has been blocked for the duration waited, which may be zero.
func (input DecisionInput) newOutageError(deferredIndexes []int, waited time.Duration) job.Error {
	message := "nothing to call"
	if waited > 0 {
		message += " for " + waited.String()
	}
	return job.Error{
		Type:      job.Outage,
		Component: input.Candidates[deferredIndexes[0]].Attempt.Component,
		Transient: true,
		Message:   message + ": " + input.describeFailures(),
	}
}

// describeFailures says for each candidate why it cannot be called, and what its last failure was.
func (input DecisionInput) describeFailures() string {
	var parts []string
	for _, candidate := range input.Candidates {
		isUnavailable := !candidate.Attempt.Exhausted && candidate.isDownOrPaused()
		hasFailed := candidate.Attempt.Cause != ""
		switch {
		case isUnavailable && hasFailed:
			parts = append(parts, candidate.describeUnavailability()+", last with "+candidate.Attempt.Cause)
		case isUnavailable:
			parts = append(parts, candidate.describeUnavailability())
		case hasFailed:
			parts = append(parts, candidate.describeLastFailure())
		}
	}
	return strings.Join(parts, "; ")
}

// describeOutageWait returns the reason of a wait for the candidates in indexes, which are all down or paused.
// It omits their last failures, so that a failed probe does not change the reason and add an event to the history.
func (input DecisionInput) describeOutageWait(indexes []int) string {
	var parts []string
	for _, index := range indexes {
		parts = append(parts, input.Candidates[index].describeUnavailability())
	}
	return strings.Join(parts, "; ")
}

// describeUnavailability describes a candidate that is down or paused.
func (c Candidate) describeUnavailability() string {
	if c.State == Down {
		return c.Name() + " is down (its breaker is open)"
	}
	return c.describeRateLimit()
}

func (c Candidate) describeRateLimit() string { return c.Name() + " is rate-limited" }

func (c Candidate) describeLastFailure() string { return c.Name() + ": " + c.Attempt.Cause }

// describeBackoff returns the reason of a wait until c.Attempt.NotBefore.
func (c Candidate) describeBackoff() string {
	switch {
	case c.Attempt.Verdict == job.Throttled:
		return c.describeRateLimit()
	case c.hasSharedFailure:
		return c.describeLastFailure()
	}
	return fmt.Sprintf("%s failed %d of %d attempts: %s", c.Name(), c.Attempt.Attempts, c.Retry.Attempts, c.Attempt.Cause)
}

// DescribeFallback says why the agents and components ahead of candidates[chosenIndex] did not answer.
// It returns "" if chosenIndex is 0. The text contains no error message, so it can be shown to an end user.
func DescribeFallback(candidates []Candidate, chosenIndex int) string {
	var parts, describedNames []string
	for _, candidate := range candidates[:chosenIndex] {
		name, reason := candidate.describeBypass(candidates, candidates[chosenIndex].Attempt.Agent)
		if !slices.Contains(describedNames, name) {
			parts = append(parts, name+" "+reason)
			describedNames = append(describedNames, name)
		}
	}
	return strings.Join(parts, ", ")
}

// describeBypass says why c did not answer. name is that of its component, or of its agent if that is not chosenAgent.
func (c Candidate) describeBypass(candidates []Candidate, chosenAgent string) (name, reason string) {
	const unavailable = "was unavailable"
	attempt := c.Attempt
	if attempt.Agent != chosenAgent {
		switch {
		case c.isAgentTimedOut:
			return attempt.Agent, "timed out"
		case HasAgentFailed(candidates, attempt.Agent):
			return attempt.Agent, "failed"
		}
		return attempt.Agent, unavailable
	}

	switch {
	case attempt.Exhausted && attempt.Verdict == job.Repair:
		return attempt.Component, "gave no usable answer"
	case attempt.Exhausted && attempt.Verdict == job.Fallback && !attempt.Unhealthy:
		return attempt.Component, "could not serve this request"
	}
	return attempt.Component, unavailable
}
