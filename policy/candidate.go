package policy

import (
	"time"

	"github.com/holdfast/holdfast/internal/record"
)

// AvailabilityState says whether a component accepts a call now.
type AvailabilityState int

const (
	// Ready means that the component accepts a call.
	Ready AvailabilityState = iota
	// Down means that the component's breaker is open, or that another job is its probe.
	Down
	// Paused means that the provider answered with a rate limit, and calls are suspended for a time.
	Paused
	// Limited means that Holdfast's own rate or concurrency limit for the component has been reached.
	Limited
)

// Availability is a component's state, with when that state began and when it may end. An unknown time is zero.
type Availability struct {
	State        AvailabilityState
	Since, Until time.Time
}

// Candidate is one component that could serve a step, with the job's failures on it so far.
type Candidate struct {
	Attempt record.AttemptState
	Retry   Retry
	// Availability is that of the component or of its agent, whichever is more restrictive.
	Availability

	// Cooldown is the cooldown of the component's breaker. Only Supervise reads it.
	Cooldown time.Duration
	// AgentTimeout is the timeout of the candidate's agent, or zero if there is none. Only Supervise reads it.
	AgentTimeout time.Duration
	// RemainingTime is the unused part of AgentTimeout. Supervise sets it.
	RemainingTime time.Duration

	// isAgentTimedOut means that Supervise found AgentTimeout used up.
	isAgentTimedOut bool
	// hasSharedFailure means that Supervise delayed the candidate, because its component failed for another agent.
	hasSharedFailure bool
}

// Name returns "component", or "agent/component" for a candidate in an agent's chain.
func (c Candidate) Name() string {
	if c.Attempt.Agent == "" {
		return c.Attempt.Component
	}
	return c.Attempt.Agent + "/" + c.Attempt.Component
}

// HasLongWait reports whether the candidate must wait longer than any backoff of its retry policy,
// or is delayed because its component failed for another agent.
func (c Candidate) HasLongWait(now time.Time) bool {
	longestBackoff := c.Retry.MaxWait + c.Retry.MaxWait/jitterDivisor + time.Millisecond
	hasLongPause := c.State == Paused && c.Until.Sub(now) > c.Retry.MaxWait
	hasLongRetryAfter := c.Attempt.NotBefore.Sub(now) > longestBackoff
	return hasLongPause || hasLongRetryAfter || c.hasSharedFailure && c.Attempt.NotBefore.After(now)
}

// isDownOrPaused reports whether the candidate is unavailable to every job.
func (c Candidate) isDownOrPaused() bool { return c.State == Down || c.State == Paused }

// isRepeatedlyThrottled reports whether this job has been throttled as many times as it has attempts.
func (c Candidate) isRepeatedlyThrottled() bool { return c.Attempt.Throttles >= c.Retry.Attempts }

// waitsPast reports whether the candidate's backoff or pause ends after deadline. A zero deadline means none.
func (c Candidate) waitsPast(deadline time.Time) bool {
	return !deadline.IsZero() && (c.Attempt.NotBefore.After(deadline) || c.State == Paused && c.Until.After(deadline))
}
