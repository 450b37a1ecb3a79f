package admission

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// queueHeadCooldown replaces the first cooldown if the jobs at the head of the queue open the breaker just after a promoted
// job closed it. It is only long enough for workers to requeue the jobs that they hold, so that the newest job can probe again.
const queueHeadCooldown = 250 * time.Millisecond

// Permit allows one call. The caller must call Release exactly once.
type Permit struct {
	// IsProbe means that the call decides whether the breaker closes.
	IsProbe bool

	controller *Controller
	// isPauseProbe means that the call decides whether a long pause ends early.
	isPauseProbe   bool
	startedAt      time.Time
	estimate       ratelimit.Estimate
	reservedTokens int64
	// generation is the breaker's generation in which the call started.
	generation uint64
	// window counts the call as windowCall. It is nil if IsProbe is set.
	window     *breakers.Window
	windowCall breakers.Call
	// stopRenewal stops renewing the lease of the probe. It is nil unless IsProbe is set.
	stopRenewal func()
}

// Result is how a call ended. The zero value describes a call that was abandoned or never sent.
type Result struct {
	Outcome breakers.Outcome
	// Failure is nil if the call succeeded or was abandoned.
	Failure *job.Failure
	Usage   job.Usage
	// IsRepeatFailure means that the same job had failed on this component before.
	IsRepeatFailure bool
	// IsPromoted means that the job was taken out of queue order to be the probe.
	IsPromoted bool
}

func (r Result) isSuccess() bool { return r.Failure == nil && r.Outcome == breakers.Healthy }

func (r Result) isThrottled() bool { return r.Failure != nil && r.Failure.Verdict == job.Throttled }

func (r Result) getCause() string {
	if r.Failure == nil {
		return ""
	}
	return job.TruncateString(r.Failure.Message, job.MaxReason)
}

// Acquire returns a permit for a call of the estimated size. If no call may start, it returns nil and the reason.
// It blocks only to claim a probe.
func (c *Controller) Acquire(
	ctx context.Context, estimate ratelimit.Estimate, demand Demand, now time.Time,
) (*Permit, policy.Availability) {
	demand.HasQueuedJobs = true
	c.mu.Lock()
	snapshot := c.getAvailabilityLocked(now, demand)
	if snapshot.AvailablePermits == 0 {
		c.mu.Unlock()
		return nil, snapshot.Availability
	}
	permit := &Permit{controller: c, startedAt: now, estimate: estimate, generation: c.windowGeneration}
	c.inFlightCount++
	c.share.peakInFlight = max(c.share.peakInFlight, c.inFlightCount)

	if snapshot.IsProbe {
		status := c.refreshStatus(now)
		throttle := c.pacer.Throttle
		c.mu.Unlock()
		refusal, isClaimed := permit.claimProbes(ctx, status, throttle, demand)
		c.mu.Lock()
		if !isClaimed {
			c.inFlightCount--
			c.mu.Unlock()
			return nil, refusal
		}
	}

	if !permit.IsProbe {
		permit.window = c.window
		permit.windowCall = c.window.StartCall(now)
	}
	if c.probes.unansweredSince.IsZero() {
		c.probes.unansweredSince = now
	}
	permit.reservedTokens = c.pacer.Reserve(estimate, now)
	c.notifyUsage(now)
	c.mu.Unlock()
	return permit, snapshot.Availability
}

// claimProbes makes p the only probe among all workers of the pause, the open breaker or both, whichever apply.
func (p *Permit) claimProbes(
	ctx context.Context, status breakers.Status, throttle ratelimit.Throttle, demand Demand,
) (refusal policy.Availability, isClaimed bool) {
	if p.startedAt.Before(throttle.Until) {
		p.isPauseProbe = p.controller.claimPauseProbe(ctx)
		if !p.isPauseProbe {
			return policy.Availability{State: policy.Paused, Since: throttle.Since, Until: throttle.Until}, false
		}
	}
	if status.State != breakers.Closed {
		p.generation, p.stopRenewal, p.IsProbe = p.controller.claimBreakerProbe(ctx, demand)
		if !p.IsProbe {
			return policy.Availability{State: policy.Down, Since: status.Since}, false
		}
	}
	return policy.Availability{}, true
}

// Release records the result of the call, and reports whether the breaker is open or half-open afterwards.
// It blocks while it stores a change of the shared state, and while a synthetic probe confirms a trip.
func (p *Permit) Release(ctx context.Context, result Result, now time.Time) (isOpen bool) {
	c := p.controller
	c.mu.Lock()
	p.releaseCapacity(result, now)
	changeThrottle := p.updateLocalThrottle(result, now)
	updateBreaker := p.planBreakerUpdate(ctx, result, now)
	isOpen = c.refreshStatus(now).State != breakers.Closed || c.pendingTransitionCount > 0
	c.mu.Unlock()

	c.storeThrottleChange(ctx, changeThrottle)
	if updateBreaker == nil {
		return isOpen
	}
	updateBreaker()

	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refreshStatus(time.Now()).State != breakers.Closed
}

// planBreakerUpdate counts result in the breaker's window. It returns the blocking operation that must follow
// after Controller.mu is unlocked, or nil if there is none. It requires Controller.mu.
func (p *Permit) planBreakerUpdate(ctx context.Context, result Result, now time.Time) func() {
	c := p.controller
	status := c.refreshStatus(now)
	if p.IsProbe {
		p.stopRenewal()
		return func() { c.finishBreakerProbe(ctx, p.generation, result, now) }
	}

	shouldTrip := p.window.EndCall(p.windowCall, result.Outcome, now)
	if result.Outcome == breakers.Unhealthy {
		c.firstFailureStreak++
		if result.IsRepeatFailure {
			c.firstFailureStreak = 0
		}
	}
	if result.isSuccess() {
		c.probes.observeLatency(now.Sub(p.startedAt), status.Stalled)
	}

	confirmation := c.probes.confirmation
	switch {
	case status.Stalled && result.isSuccess():
		return c.planTransition(ctx, func(stored *breakers.Status) bool { return stored.CloseStalled(now) })
	case confirmation != nil && result.Outcome == breakers.Unhealthy:
		return func() { <-confirmation }
	case !shouldTrip || p.window != c.window || c.pendingTransitionCount > 0 || status.Forced:
		return nil
	}

	trip := c.newTrip(status, result, now)
	switch {
	case !c.usesSyntheticProbes(now):
		return c.planTransition(ctx, func(stored *breakers.Status) bool { return stored.Open(p.generation, trip, now) })
	case c.isConfirmationDue(now):
		c.probes.confirmation = make(chan struct{})
		return func() { c.confirmTrip(ctx, p.generation, trip, result.Failure, now.Sub(p.startedAt)) }
	default:
		return nil
	}
}

// planTransition stops admitting calls, and returns the operation that stores change and resumes admission. It requires c.mu.
func (c *Controller) planTransition(ctx context.Context, change statusChange) func() {
	c.pendingTransitionCount++
	return func() { c.storePendingTransition(ctx, change) }
}

// newTrip describes the failures in c.window, of which result is the latest. It requires c.mu.
func (c *Controller) newTrip(status breakers.Status, result Result, now time.Time) breakers.Trip {
	settings := c.settings.Breaker
	trip := breakers.Trip{
		Failures:  c.window.CountFailures(now),
		Cause:     result.getCause(),
		Cooldown:  settings.Cooldown,
		Tentative: c.firstFailureStreak < settings.Failures, // the failures may come from a few jobs that fail repeatedly
	}
	if status.ClosedByPromotedJob && now.Sub(status.Since) < settings.Window {
		trip.Cooldown = min(trip.Cooldown, queueHeadCooldown)
		trip.Tentative = false
	}
	return trip
}

// releaseCapacity stops counting the call as in flight, and replaces its token reservation by its usage. It requires Controller.mu.
func (p *Permit) releaseCapacity(result Result, now time.Time) {
	c := p.controller
	if result.isSuccess() {
		c.lastSuccessAt = now
		c.rampSuccessCount++
	}

	c.inFlightCount--
	if p.startedAt.Before(c.probes.stalledAt) {
		c.probes.stalledCallCount = max(c.probes.stalledCallCount-1, 0)
	}
	if c.inFlightCount == 0 {
		c.probes.unansweredSince = time.Time{}
	}
	if c.share.hasSurplus {
		c.share.adjustRequests.notifyLoop()
	}

	callResult := ratelimit.CallResult{
		Usage:     result.Usage,
		Answered:  result.isSuccess(),
		Throttled: result.isThrottled(),
		Unbilled:  result.Failure != nil && result.Failure.Status >= 400,
	}
	c.pacer.ReconcileUsage(p.estimate, p.reservedTokens, callResult, now)
	c.notifyUsage(now)
}

// updateLocalThrottle starts or extends a pause after a rate-limit reply, and ends one after a conclusive pause probe.
// It returns the same change for storeThrottleChange, or nil if nothing changed. It requires Controller.mu.
func (p *Permit) updateLocalThrottle(result Result, now time.Time) throttleChange {
	isThrottled := result.isThrottled()
	endsPause := p.isPauseProbe && result.Outcome != breakers.Unknown
	if !isThrottled && !endsPause {
		return nil
	}

	c := p.controller
	var refusal ratelimit.Refusal
	if isThrottled {
		refusal = c.pacer.NewRefusal(p.startedAt, result.Failure.Wait, c.settings.Retry, now)
	}
	change := func(throttle *ratelimit.Throttle) bool {
		isShortened := endsPause && throttle.EndPause(p.startedAt)
		isExtended := isThrottled && throttle.Apply(refusal)
		return isShortened || isExtended
	}

	isChanged := change(&c.pacer.Throttle)
	if !isChanged {
		return nil
	}
	return change
}

// AddInputTokens counts further input of the call against the token rate limit. It must not run beside Release.
func (p *Permit) AddInputTokens(tokenCount int64, now time.Time) {
	c := p.controller
	c.mu.Lock()
	defer c.mu.Unlock()
	p.estimate.Input += tokenCount
	p.reservedTokens += c.pacer.ReserveInput(tokenCount, now)
	c.notifyUsage(now)
}

// CountInFlight returns the number of this worker's calls that have a permit.
func (c *Controller) CountInFlight() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.inFlightCount
}
