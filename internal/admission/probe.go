package admission

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/job"
)

// This file sends synthetic probes. A job can fail because of its own input, so its failure is weak evidence against a component.
// If the component accepts synthetic probes, they decide instead: before the breaker opens, while it is open, during a long
// pause, when calls hang (a stall), and when a dead letter waits for evidence of a recovery.

const (
	// minConfirmationTimeout is the shortest timeout of the probe that confirms a trip. New calls wait for that probe.
	minConfirmationTimeout = 5 * time.Second
	// stallThreshold is how long calls may be in flight without any success before a probe is sent.
	// Together with probeTimeout, it opens the breaker of a component that hangs within 50 s.
	stallThreshold = 20 * time.Second
	probeTimeout   = 30 * time.Second
	// confirmationsPerCooldown limits the rate of confirmations, to one per second at the default cooldown.
	confirmationsPerCooldown = 30
	// unsupportedCooldownCount is for how many cooldowns jobs serve as probes after the provider rejected a synthetic probe.
	unsupportedCooldownCount = 20
	// minProbeInterval keeps RunProbes from spinning while updates of the shared state fail.
	minProbeInterval = 10 * time.Millisecond
	// probeMaxOutputTokens is the output limit for which a synthetic probe reserves tokens.
	probeMaxOutputTokens = 16
)

// ProbeRequest describes one synthetic probe.
type ProbeRequest struct {
	Timeout time.Duration
	// IsCausedByCalls means that recent calls failed or hang. Such a probe is skipped if their budget cannot cover it.
	IsCausedByCalls bool
	isPauseProbe    bool
}

// probeState is a controller's state for synthetic probes. Controller.mu guards it.
type probeState struct {
	// confirmation is not nil while a trip is being confirmed. It is closed when the decision is stored.
	confirmation chan struct{}
	// lastProbeEnd is when the latest probe of this worker ended.
	lastProbeEnd time.Time
	// unansweredSince is when the number of calls in flight last rose from zero. It is zero if no call is in flight.
	unansweredSince time.Time
	// slowTimeout replaces probeTimeout, if it is longer, for a component that proved to be slow rather than to hang.
	slowTimeout time.Duration
	// maxRecentLatency is a decaying maximum of the latency of jobs' successful calls. It is zero before the first success.
	maxRecentLatency time.Duration
	// stalledAt is when the component was last found to hang.
	stalledAt time.Time
	// stalledCallCount counts the calls that started before stalledAt and are still in flight.
	stalledCallCount int
	// unsupportedUntil is when synthetic probes are tried again after the provider rejected one.
	unsupportedUntil time.Time
	// isRequested means that RequestProbe was called after the latest probe ended.
	isRequested bool
	// rescheduleRequests makes RunProbes recompute its schedule.
	rescheduleRequests signal
}

// observeLatency records the latency of a job's successful call. wasStalled means that the breaker had opened because of a stall.
func (s *probeState) observeLatency(latency time.Duration, wasStalled bool) {
	const decayDivisor = 10
	s.maxRecentLatency = max(latency, s.maxRecentLatency-s.maxRecentLatency/decayDivisor)
	if wasStalled {
		s.slowTimeout = 2 * latency
	} else {
		s.slowTimeout = min(s.slowTimeout, 2*latency)
	}
}

// probeReason is why RunProbes sends a probe.
type probeReason int

const (
	reasonOpenBreaker probeReason = iota
	reasonPause
	reasonStall
	reasonRequest
)

// usesSyntheticProbes reports false if only jobs can be probes at now. It requires c.mu.
func (c *Controller) usesSyntheticProbes(now time.Time) bool {
	return c.settings.SendProbe != nil && !now.Before(c.probes.unsupportedUntil)
}

// RequestProbe makes RunProbes send a probe while the breaker is closed, at most one per cooldown.
// It reports false if only a job can be the probe.
func (c *Controller) RequestProbe(now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.usesSyntheticProbes(now) {
		return false
	}
	c.probes.isRequested = true
	c.probes.rescheduleRequests.notifyLoop()
	return true
}

// CountStalledCalls counts this worker's calls that were in flight when the component was found to hang, and still are.
func (c *Controller) CountStalledCalls() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return min(c.probes.stalledCallCount, c.inFlightCount)
}

// RunProbes sends every synthetic probe except those that confirm a trip, until ctx is cancelled.
func (c *Controller) RunProbes(ctx context.Context) {
	if c.settings.SendProbe == nil {
		return
	}
	timer := time.NewTimer(0)
	defer timer.Stop()

	for ctx.Err() == nil {
		now := time.Now()
		reason, dueAt := c.scheduleProbe(now)
		if !dueAt.After(now) {
			c.runProbe(ctx, reason)
			dueAt = time.Now().Add(minProbeInterval)
		}

		timer.Reset(time.Until(dueAt))
		select {
		case <-ctx.Done():
		case <-timer.C:
		case <-c.probes.rescheduleRequests:
		}
	}
}

// scheduleProbe returns the reason and the due time of the next probe.
// If no probe is planned, it returns reasonStall and a future time at which to call it again.
func (c *Controller) scheduleProbe(now time.Time) (reason probeReason, dueAt time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	status := c.refreshStatus(now)
	throttle := c.pacer.Throttle
	recheckAt := now.Add(stallThreshold) // a call that starts at now cannot be stalled earlier

	switch {
	case !c.usesSyntheticProbes(now):
		return reasonStall, c.probes.unsupportedUntil
	case status.Forced && status.ForcedUntil.IsZero():
		return reasonStall, recheckAt
	case status.Forced:
		return reasonStall, status.ForcedUntil
	case now.Before(throttle.Until):
		probeAt := throttle.GetProbeTime(c.getPauseProbeInterval())
		if probeAt.Before(throttle.Until) {
			return reasonPause, probeAt
		}
		return reasonStall, throttle.Until
	case status.State != breakers.Closed:
		return reasonOpenBreaker, status.NextProbe
	}

	stallProbeAt := recheckAt
	threshold, canDetectStall := c.getStallThreshold()
	if canDetectStall && !c.probes.unansweredSince.IsZero() {
		stallProbeAt = getLatest(c.probes.unansweredSince, c.lastSuccessAt, c.probes.lastProbeEnd, throttle.Until).Add(threshold)
	}
	requestedProbeAt := c.probes.lastProbeEnd.Add(c.settings.Breaker.Cooldown)
	if c.probes.isRequested && requestedProbeAt.Before(stallProbeAt) {
		return reasonRequest, requestedProbeAt
	}
	return reasonStall, stallProbeAt
}

// getStallThreshold returns how long calls may be unanswered before a probe is sent. A server whose concurrency limit is in
// full use may queue the probe, so in that case only calls that far exceed the known latency are evidence. It requires c.mu.
func (c *Controller) getStallThreshold() (threshold time.Duration, canDetectStall bool) {
	isAtConcurrencyLimit := c.settings.Concurrency > 0 && c.inFlightCount >= c.share.usableSlots
	if !isAtConcurrencyLimit {
		return stallThreshold, true
	}
	return max(stallThreshold, 3*c.probes.maxRecentLatency), c.probes.maxRecentLatency > 0
}

func getLatest(times ...time.Time) time.Time {
	var latest time.Time
	for _, candidate := range times {
		if candidate.After(latest) {
			latest = candidate
		}
	}
	return latest
}

// runProbe sends the probe that is due for reason, unless another worker claims it first, and applies its result.
func (c *Controller) runProbe(ctx context.Context, reason probeReason) {
	c.mu.Lock()
	status := c.refreshStatus(time.Now())
	timeout := max(probeTimeout, c.probes.slowTimeout)
	c.mu.Unlock()

	switch reason {
	case reasonOpenBreaker:
		if status.Stalled { // the component may only be slow, so the timeout cycles through 1, 2, 4 and 8 times its value
			timeout <<= status.FailedProbes % 4
		}
		c.probeOpenBreaker(ctx, timeout)
	case reasonPause:
		isClaimed := c.claimPauseProbe(ctx)
		if isClaimed {
			c.sendProbe(ctx, ProbeRequest{Timeout: timeout, isPauseProbe: true})
		}
	case reasonStall:
		c.probeStall(ctx, status.Generation, timeout)
	case reasonRequest:
		c.sendProbe(ctx, ProbeRequest{Timeout: timeout})
	}
}

func (c *Controller) probeOpenBreaker(ctx context.Context, timeout time.Duration) {
	generation, stopRenewal, isClaimed := c.claimBreakerProbe(ctx, Demand{})
	if !isClaimed {
		return
	}
	result := c.sendProbe(ctx, ProbeRequest{Timeout: timeout})
	stopRenewal()
	c.finishBreakerProbe(ctx, generation, result, time.Now())
}

// probeStall opens the breaker if a probe times out and no other call succeeds meanwhile.
func (c *Controller) probeStall(ctx context.Context, generation uint64, timeout time.Duration) {
	startedAt := time.Now()
	result := c.sendProbe(ctx, ProbeRequest{Timeout: timeout, IsCausedByCalls: true})

	hasTimedOut := result.Outcome == breakers.Unhealthy && result.Failure.TimedOut
	if hasTimedOut && !c.GetLastSuccess().After(startedAt) {
		trip := breakers.Trip{Failures: 1, Cause: result.getCause(), Cooldown: c.settings.Breaker.Cooldown, Stalled: true}
		c.openBreaker(ctx, generation, trip)
	}
}

// sendProbe sends one synthetic probe, which counts against the component's limits like any other call.
func (c *Controller) sendProbe(ctx context.Context, request ProbeRequest) Result {
	permit := &Permit{controller: c, startedAt: time.Now(), isPauseProbe: request.isPauseProbe}
	c.mu.Lock()
	c.inFlightCount++
	permit.reservedTokens = c.pacer.Reserve(ratelimit.Estimate{MaxOutput: probeMaxOutputTokens}, permit.startedAt)
	c.mu.Unlock()

	result := c.settings.SendProbe(ctx, request)

	now := time.Now()
	c.mu.Lock()
	permit.releaseCapacity(result, now)
	changeThrottle := permit.updateLocalThrottle(result, now)
	c.probes.lastProbeEnd = now
	c.probes.isRequested = false
	if result.isSuccess() {
		c.probes.slowTimeout = 2 * now.Sub(permit.startedAt)
	}
	if result.Outcome == breakers.Unknown && result.Failure != nil { // the provider rejected the probe's form
		c.probes.unsupportedUntil = now.Add(unsupportedCooldownCount * c.settings.Breaker.Cooldown)
	}
	c.mu.Unlock()

	c.storeThrottleChange(ctx, changeThrottle)
	c.shared.OnAvailabilityChange()
	return result
}

// confirmTrip opens the breaker if a synthetic probe fails too, and otherwise discards the counted failures.
// jobFailure and jobLatency describe the call that caused trip. The caller must have set c.probes.confirmation.
func (c *Controller) confirmTrip(
	ctx context.Context, generation uint64, trip breakers.Trip, jobFailure *job.Failure, jobLatency time.Duration,
) {
	timeout := min(max(minConfirmationTimeout, 2*jobLatency), probeTimeout)
	result := c.sendProbe(ctx, ProbeRequest{Timeout: timeout, IsCausedByCalls: true})

	wasSkipped := result.Outcome == breakers.Unknown && result.Failure == nil
	trip.Stalled = result.Failure != nil && result.Failure.TimedOut
	// A probe that lasts much longer than the job's failure is being processed. If it really hangs, probeStall opens the breaker.
	isOnlySlow := trip.Stalled && timeout >= 2*jobLatency && (jobFailure == nil || !jobFailure.TimedOut)
	isConfirmed := result.Outcome != breakers.Healthy && !wasSkipped && !isOnlySlow
	if isConfirmed {
		trip.Tentative = trip.Tentative && result.Outcome == breakers.Unknown
		c.openBreaker(ctx, generation, trip)
	}

	c.mu.Lock()
	if !isConfirmed {
		c.window = breakers.NewWindow(c.settings.Breaker)
	}
	close(c.probes.confirmation)
	c.probes.confirmation = nil
	c.mu.Unlock()
	c.shared.OnAvailabilityChange()
}

// isConfirmationDue reports whether enough time has passed since the last probe to confirm another trip. It requires c.mu.
func (c *Controller) isConfirmationDue(now time.Time) bool {
	return now.Sub(c.probes.lastProbeEnd) >= min(c.settings.Breaker.Cooldown/confirmationsPerCooldown, time.Second)
}
