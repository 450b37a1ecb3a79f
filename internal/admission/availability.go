package admission

import (
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/policy"
)

// rampRecheckInterval is how soon a caller should check again while the ramp after a recovery limits the calls in flight.
const rampRecheckInterval = 50 * time.Millisecond

// Snapshot is the availability of a component at one instant.
type Snapshot struct {
	policy.Availability
	// AvailablePermits is how many calls could start.
	AvailablePermits int
	// IsProbe means that the one call which may start is a probe, which has been due since ProbeSince.
	IsProbe    bool
	ProbeSince time.Time
	// FailedProbes counts the probes that have failed since the breaker opened.
	FailedProbes int
	// PauseProbeAt is when a job may probe the current pause. It is zero if no job will.
	PauseProbeAt time.Time
}

// Demand describes the jobs for which a caller checks the availability.
type Demand struct {
	// HasQueuedJobs makes the worker request a larger share of the concurrency limit if its share is in full use.
	HasQueuedJobs bool
	// IsUntried means that the jobs have not failed on the component, so one of them may probe
	// a breaker whose status is Tentative before its cooldown ends.
	IsUntried bool
}

// GetAvailability reports whether a call could start at now, without acquiring a permit.
func (c *Controller) GetAvailability(now time.Time, demand Demand) Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.getAvailabilityLocked(now, demand)
}

func (c *Controller) getAvailabilityLocked(now time.Time, demand Demand) Snapshot {
	status := c.refreshStatus(now)
	jobsAreProbes := !c.usesSyntheticProbes(now)
	if demand.IsUntried && jobsAreProbes {
		status.SkipCooldown(status.Since)
	}

	isOpen := status.State != breakers.Closed
	switch {
	case c.pendingTransitionCount > 0 && !isOpen:
		return newRefusal(policy.Down, now, time.Time{})
	case c.pendingTransitionCount > 0:
		return newRefusal(policy.Down, status.Since, time.Time{})
	case isOpen && status.Forced:
		return newRefusal(policy.Down, status.Since, status.ForcedUntil)
	case isOpen && !jobsAreProbes:
		return newRefusal(policy.Down, status.Since, time.Time{})
	case isOpen && !status.IsProbeDue(now):
		return newRefusal(policy.Down, status.Since, status.NextProbe)
	case c.probes.confirmation != nil: // Limited makes jobs wait for the confirmation instead of falling back
		return newRefusal(policy.Limited, time.Time{}, time.Time{})
	case now.Before(c.pacer.Throttle.Until):
		return c.getAvailabilityDuringPause(now, jobsAreProbes)
	}

	permitCount, recheckAt := c.countPermits(status, now, demand)
	switch {
	case permitCount > 0 && isOpen:
		snapshot := newProbeSnapshot(status.Since, status.NextProbe)
		snapshot.FailedProbes = status.FailedProbes
		return snapshot
	case permitCount > 0:
		return Snapshot{AvailablePermits: permitCount}
	case isOpen:
		return newRefusal(policy.Down, status.Since, recheckAt)
	default:
		return newRefusal(policy.Limited, time.Time{}, recheckAt)
	}
}

// newRefusal returns a snapshot without permits. since and until are zero if they are unknown.
func newRefusal(state policy.AvailabilityState, since, until time.Time) Snapshot {
	return Snapshot{State: state, Since: since, Until: until}
}

// newProbeSnapshot returns a snapshot whose only permit is for a probe.
func newProbeSnapshot(unavailableSince, probeDueAt time.Time) Snapshot {
	return Snapshot{
		Since:            unavailableSince,
		AvailablePermits: 1,
		IsProbe:          true,
		ProbeSince:       probeDueAt,
	}
}

// getAvailabilityDuringPause admits one job as a probe after each getPauseProbeInterval,
// however long a pause the component requested. It requires c.mu.
func (c *Controller) getAvailabilityDuringPause(now time.Time, jobsAreProbes bool) Snapshot {
	throttle := c.pacer.Throttle
	snapshot := newRefusal(policy.Paused, throttle.Since, throttle.Until)
	if !jobsAreProbes {
		return snapshot
	}

	snapshot.PauseProbeAt = throttle.GetProbeTime(c.getPauseProbeInterval())
	if now.Before(snapshot.PauseProbeAt) {
		return snapshot
	}
	return newProbeSnapshot(throttle.Since, snapshot.PauseProbeAt)
}

// countPermits returns how many calls the rate limits, the ramp after a recovery and the concurrency share allow to start.
// If that is zero, recheckAt is when to check again, or zero if no time is known. It requires c.mu.
func (c *Controller) countPermits(status breakers.Status, now time.Time, demand Demand) (permitCount int, recheckAt time.Time) {
	permitCount, delay := c.pacer.GetAvailablePermits(now)
	if permitCount == 0 {
		return 0, now.Add(delay)
	}

	rampLimit := c.refreshRampLimit(status, now)
	if rampLimit != Unlimited && status.State == breakers.Closed {
		permitCount = min(permitCount, max(rampLimit-c.inFlightCount, 0))
		recheckAt = now.Add(rampRecheckInterval)
	}
	if c.settings.Concurrency > 0 {
		permitCount = min(permitCount, c.countSharePermits(now, demand))
	}
	return permitCount, recheckAt
}

// refreshRampLimit returns the limit on calls in flight that applies shortly after a recovery, or Unlimited. It restarts
// the ramp at each new recovery: when the breaker closes, or when the last of several consecutive pauses ends. It requires c.mu.
func (c *Controller) refreshRampLimit(status breakers.Status, now time.Time) int {
	recoveredAt := status.Since
	throttle := &c.pacer.Throttle
	if throttle.ConsecutivePauses > 1 && throttle.Until.After(recoveredAt) {
		recoveredAt = throttle.Until
	}
	if !recoveredAt.Equal(c.rampStart) {
		c.rampStart = recoveredAt
		c.rampSuccessCount = 0
	}
	return ratelimit.GetRampLimit(now.Sub(recoveredAt), c.rampSuccessCount)
}
