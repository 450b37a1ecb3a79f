package policy

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// maxAgentsPerStep is the maximum number of agents to which one step of a job is assigned.
const maxAgentsPerStep = 3

// Supervise prepares the candidates of a step that asks for a capability. candidates is the concatenated chains of the
// agents that have it, and failedAgents names the agents that have already failed this job.
//
// Supervise marks as exhausted the candidates of every agent that must not get the step, so that Decide chooses the
// first remaining agent. Its changes apply to one decision only, and must not be stored.
func Supervise(candidates []Candidate, failedAgents []string) {
	storedAttempts := make([]record.AttemptState, len(candidates))
	elapsedByAssignedAgent := map[string]time.Duration{}
	for i, candidate := range candidates {
		storedAttempts[i] = candidate.Attempt
		if candidate.hasAttempts() {
			elapsedByAssignedAgent[candidate.Attempt.Agent] += time.Duration(candidate.Attempt.ElapsedTime)
		}
	}

	for i := range candidates {
		candidate := &candidates[i]
		elapsed, isAssigned := elapsedByAssignedAgent[candidate.Attempt.Agent]
		candidate.RemainingTime = candidate.AgentTimeout - elapsed
		switch {
		case candidate.AgentTimeout > 0 && candidate.RemainingTime <= 0:
			candidate.Attempt.Exhausted = true
			candidate.isAgentTimedOut = true
		case !isAssigned && slices.Contains(failedAgents, candidate.Attempt.Agent):
			candidate.Attempt.Exhausted = true
			candidate.Attempt.Cause = "the agent has already failed this job"
		case !isAssigned && len(elapsedByAssignedAgent) >= maxAgentsPerStep:
			candidate.Attempt.Exhausted = true
		case !candidate.hasAttempts():
			candidate.applySharedFailures(storedAttempts)
		}
	}
}

// hasAttempts reports whether the job has made a call to the candidate that counts as an attempt or a repair.
func (c Candidate) hasAttempts() bool { return c.Attempt.Attempts+c.Attempt.Repairs > 0 }

// applySharedFailures handles a candidate whose component another agent has exhausted. After a permanent failure the
// candidate is exhausted too, and after a transient one it is delayed by the breaker's cooldown. Invalid output is
// ignored, because its cause is the other agent's prompt.
func (c *Candidate) applySharedFailures(attempts []record.AttemptState) {
	for _, other := range attempts {
		isShared := other.Component == c.Attempt.Component && other.Agent != c.Attempt.Agent
		if !isShared || !other.Exhausted || other.Verdict == job.Repair {
			continue
		}
		c.Attempt.Cause = "shared with " + other.Agent + ", for which it failed: " + other.Cause
		c.Attempt.Verdict = other.Verdict
		c.Attempt.Unhealthy = other.Unhealthy

		cooldownEnd := other.LastFailureAt.Add(c.Cooldown)
		switch {
		case !isTransientFailure(other):
			c.Attempt.Exhausted = true
		case cooldownEnd.After(c.Attempt.NotBefore):
			c.Attempt.NotBefore = cooldownEnd
			c.hasSharedFailure = true
		}
	}
}

// ChargeAgentTime adds callDuration and the following backoff to the time that attempt has used of its agent's timeout.
// remainingTime is what was left of that timeout before the call. If the backoff does not fit in it, the result is
// exhausted, so that the agent's next component gets the rest of the time.
func ChargeAgentTime(attempt record.AttemptState, callDuration, remainingTime time.Duration, now time.Time) record.AttemptState {
	attempt.ElapsedTime += job.Duration(callDuration)

	backoff := max(attempt.NotBefore.Sub(now), 0)
	if callDuration+backoff < remainingTime {
		attempt.ElapsedTime += job.Duration(backoff)
		return attempt
	}

	attempt.Exhausted = true
	attempt.NotBefore = time.Time{}
	attempt.InvalidOutput = nil
	return attempt
}

// HasAgentFailed reports whether every candidate of agentName is exhausted. Supervise must have been applied to candidates.
func HasAgentFailed(candidates []Candidate, agentName string) bool {
	return !slices.ContainsFunc(candidates, func(candidate Candidate) bool {
		return candidate.Attempt.Agent == agentName && !candidate.Attempt.Exhausted
	})
}
