package admission

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/ratelimit"
)

// throttleChange modifies a component's throttle, and reports whether it changed anything.
type throttleChange = func(*ratelimit.Throttle) bool

// ApplyThrottle records the component's stored pause and adaptive rate, unless the same or a later revision is known.
func (c *Controller) ApplyThrottle(throttle ratelimit.Throttle, revision uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if revision <= c.throttleRevision {
		return
	}

	c.pacer.Throttle = throttle
	c.throttleRevision = revision
	c.probes.rescheduleRequests.notifyLoop()
	c.shared.OnAvailabilityChange()
}

// storeThrottleChange applies change, unless it is nil, to the stored throttle.
// After an error, the change is in effect only in this worker, which has applied it already.
func (c *Controller) storeThrottleChange(ctx context.Context, change throttleChange) {
	if change != nil {
		_, _ = updateSharedState(ctx, c, c.shared.Throttles, change, c.ApplyThrottle)
	}
}

// getPauseProbeInterval returns the longest time for which a pause is observed without a probe: one minute by default.
func (c *Controller) getPauseProbeInterval() time.Duration {
	return max(2*c.settings.Breaker.Cooldown, c.settings.Retry.MaxWait)
}

// claimPauseProbe assigns the probe of the current pause to this worker, unless it is not due or another worker has it.
func (c *Controller) claimPauseProbe(ctx context.Context) (isClaimed bool) {
	interval := c.getPauseProbeInterval()
	now := time.Now()
	c.mu.Lock()
	isClaimed = c.pacer.Throttle.ClaimProbe(interval, now)
	c.mu.Unlock()
	if !isClaimed {
		return false
	}

	_, err := updateSharedState(ctx, c, c.shared.Throttles, func(stored *ratelimit.Throttle) bool {
		if !now.Before(stored.Until) { // storing the pause had failed, so no other worker competes for its probe
			isClaimed = true
			return false
		}
		isClaimed = stored.ClaimProbe(interval, now)
		return isClaimed
	}, c.ApplyThrottle)
	return isClaimed && err == nil
}

// notifyUsage calls SharedState.OnUsage if a rate limit applies. It requires c.mu.
func (c *Controller) notifyUsage(now time.Time) {
	if c.pacer.IsPacing(now) {
		c.shared.OnUsage()
	}
}

// UsageDelta is one worker's usage of a component, as it is broadcast to the other workers.
type UsageDelta struct {
	// Total is the usage since the worker started.
	Total ratelimit.UsageCounters `json:"total"`
	// Delta is the usage since the worker's previous UsageDelta.
	Delta ratelimit.UsageCounters `json:"fresh"`
}

// TakeUsageDelta returns this worker's usage since the previous call, and reports whether there was any.
func (c *Controller) TakeUsageDelta() (UsageDelta, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	usage := UsageDelta{Total: c.pacer.GetUsage(), Delta: c.pacer.GetUsageSince(c.publishedUsage)}
	c.publishedUsage = usage.Total
	return usage, usage.Delta != ratelimit.UsageCounters{}
}

// ApplyUsageDelta counts another worker's usage against the rate limits.
func (c *Controller) ApplyUsageDelta(workerID string, usage UsageDelta, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pacer.ApplyPeerUsage(workerID, usage.Total, usage.Delta, now)
	if usage.Delta.Answered > 0 {
		c.lastSuccessAt = now
	}
	if usage.Delta.Tokens < 0 { // its calls used fewer tokens than they had reserved
		c.shared.OnAvailabilityChange()
	}
}

// RemoveWorker discards the usage totals of a worker that has stopped.
func (c *Controller) RemoveWorker(workerID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pacer.RemoveWorker(workerID)
}

// UpdateRank records this worker's zero-based rank among workerCount workers.
func (c *Controller) UpdateRank(rank, workerCount int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pacer.UpdateRank(rank, workerCount)
}

// GetDeficit returns how far the rate limits are overdrawn. A worker that has just started passes that to ApplyDeficit.
func (c *Controller) GetDeficit(now time.Time) ratelimit.Deficit {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pacer.GetDeficit(now)
}

// ApplyDeficit adopts the deficit that another worker reported, if it exceeds this worker's.
func (c *Controller) ApplyDeficit(deficit ratelimit.Deficit, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pacer.ApplyDeficit(deficit, now)
}
