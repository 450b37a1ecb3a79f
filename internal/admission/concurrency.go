package admission

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/ratelimit"
)

const (
	// shareAdjustInterval is how often a worker measures its use of its share.
	shareAdjustInterval = 250 * time.Millisecond
	// unmetDemandDuration is how long a worker requests the whole limit after a job found its share in full use.
	unmetDemandDuration = 4 * shareAdjustInterval
)

// shareState is this worker's share of a component's concurrency limit. Controller.mu guards it.
type shareState struct {
	// claims holds the stored claims of all workers, as of revision.
	claims   ratelimit.Shares
	revision uint64
	// usableSlots is how many calls may be in flight. It falls before the stored claim does and rises after it,
	// so it never exceeds that claim.
	usableSlots int
	// hasSurplus means that the claim exceeds the worker's fair share only because of calls that are still in flight.
	hasSurplus bool
	// lastUnmetDemandAt is when a queued job last found no free slot in the share.
	lastUnmetDemandAt time.Time
	// peakInFlight is the highest number of calls in flight during the current shareAdjustInterval.
	peakInFlight int
	// adjustRequests makes MaintainShare adjust the claim immediately.
	adjustRequests signal
}

func (s *shareState) hasUnmetDemand(now time.Time) bool {
	return now.Sub(s.lastUnmetDemandAt) < unmetDemandDuration
}

// countSharePermits returns the number of free slots in this worker's share.
// If there is none for queued jobs, it records the unmet demand. It requires c.mu.
func (c *Controller) countSharePermits(now time.Time, demand Demand) int {
	share := &c.share
	permitCount := max(share.usableSlots-c.inFlightCount, 0)
	if !share.claims[c.shared.WorkerID].Until.After(now) { // the claim has expired, so other workers may have taken its slots
		permitCount = 0
	}

	if permitCount == 0 && demand.HasQueuedJobs {
		if !share.hasUnmetDemand(now) {
			share.adjustRequests.notifyLoop()
		}
		share.lastUnmetDemandAt = now
	}
	return permitCount
}

// ApplyShares records the stored claims of all workers, unless the same or a later revision is known.
func (c *Controller) ApplyShares(claims ratelimit.Shares, revision uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if revision <= c.share.revision {
		return
	}
	c.share.claims = claims
	c.share.revision = revision
	c.share.adjustRequests.notifyLoop()
}

// MaintainShare renews and adjusts this worker's claim on the component's concurrency limit.
// When ctx is cancelled, it deletes the claim and returns.
func (c *Controller) MaintainShare(ctx context.Context) {
	if c.settings.Concurrency == 0 {
		return
	}
	ticker := time.NewTicker(shareAdjustInterval)
	defer ticker.Stop()

	recentPeak := 0
	for {
		c.adjustShare(ctx, recentPeak)
		select {
		case <-c.share.adjustRequests:
		case <-ticker.C:
			c.mu.Lock()
			recentPeak = c.share.peakInFlight
			c.share.peakInFlight = c.inFlightCount
			c.mu.Unlock()
		case <-ctx.Done():
			c.deleteClaim(ctx)
			return
		}
	}
}

func (c *Controller) deleteClaim(ctx context.Context) {
	// After an error, the claim expires at the end of its lease.
	_, _ = updateSharedState(ctx, c, c.shared.Shares, func(claims *ratelimit.Shares) bool {
		delete(*claims, c.shared.WorkerID)
		return true
	}, c.ApplyShares)
}

// adjustShare moves this worker's claim towards its fair share, given that it recently had recentPeak calls in flight.
func (c *Controller) adjustShare(ctx context.Context, recentPeak int) {
	share := &c.share
	var fairShare int
	rebalanceClaims := func(claims *ratelimit.Shares) bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		now := time.Now()
		request := c.newShareRequest(recentPeak, now)
		fairShare = claims.GetFairShare(request, now)
		isChanged := claims.Rebalance(request, now)

		claimedSlots := (*claims)[request.WorkerID].Slots
		share.usableSlots = min(share.usableSlots, fairShare, claimedSlots)
		share.hasSurplus = claimedSlots > fairShare
		return isChanged
	}

	// A trial on the known claims avoids I/O if nothing would change. Rebalance replaces the map and does not write to it.
	c.mu.Lock()
	claims := share.claims
	c.mu.Unlock()
	needsUpdate := rebalanceClaims(&claims)
	if needsUpdate {
		var err error
		claims, err = updateSharedState(ctx, c, c.shared.Shares, rebalanceClaims, c.ApplyShares)
		if err != nil {
			return
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	share.usableSlots = min(fairShare, claims[c.shared.WorkerID].Slots)
	c.shared.OnAvailabilityChange() // this also makes the dispatcher report any unmet demand again
}

// newShareRequest requires c.mu.
func (c *Controller) newShareRequest(recentPeak int, now time.Time) ratelimit.ShareRequest {
	request := ratelimit.ShareRequest{
		WorkerID: c.shared.WorkerID,
		Limit:    c.settings.Concurrency,
		Demand:   recentPeak,
		InFlight: c.inFlightCount,
		Lease:    c.shared.Lease,
	}
	if c.share.hasUnmetDemand(now) {
		request.Demand = request.Limit
	}
	return request
}
