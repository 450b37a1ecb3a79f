package admission

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/breakers"
)

// statusChange modifies a breaker's status, and reports whether it changed anything.
type statusChange = func(*breakers.Status) bool

// ApplyStatus records the breaker's stored status, unless the same or a later revision is known.
func (c *Controller) ApplyStatus(status breakers.Status, revision uint64) {
	now := time.Now()
	c.mu.Lock()
	if revision <= c.statusRevision {
		c.mu.Unlock()
		return
	}
	previous := c.status.At(now)
	isInitialStatus := c.statusRevision == 0
	if status.Stalled && !previous.Stalled {
		c.probes.stalledAt = now
		c.probes.stalledCallCount = c.inFlightCount
	}
	c.status = status
	c.statusRevision = revision
	c.mu.Unlock()

	c.probes.rescheduleRequests.notifyLoop()
	current := status.At(now)
	if current.State != previous.State && !isInitialStatus && c.shared.OnBreakerTransition != nil {
		c.shared.OnBreakerTransition(c.name, current.State)
	}
	switch {
	case previous.State == breakers.Closed && current.State != breakers.Closed:
		c.shared.Log.Warn("breaker opened", "component", c.name, "cause", current.Cause)
	case previous.State != breakers.Closed && current.State == breakers.Closed:
		c.shared.Log.Info("breaker closed", "component", c.name)
	}
	c.shared.OnAvailabilityChange()
}

// refreshStatus returns the breaker's status at now, and resets the failure counts if its generation has changed. It requires c.mu.
func (c *Controller) refreshStatus(now time.Time) breakers.Status {
	status := c.status.At(now)
	if status.Generation != c.windowGeneration {
		c.window = breakers.NewWindow(c.settings.Breaker)
		c.windowGeneration = status.Generation
		c.firstFailureStreak = 0
	}
	return status
}

// GetBreakerState returns the breaker's state for display, and the number of this worker's failures within the breaker's window.
func (c *Controller) GetBreakerState(now time.Time) (breakers.State, int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	status := c.refreshStatus(now)
	return status.GetDisplayState(now), c.window.CountFailures(now)
}

// GetLastSuccess returns when a call of this worker last succeeded, or another worker last reported a success.
func (c *Controller) GetLastSuccess() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lastSuccessAt
}

// storeTransition applies change to the stored status, and refuses calls until that is complete.
// isApplied means that this worker made the change. It is false if another worker's change came first, or after an error.
func (c *Controller) storeTransition(ctx context.Context, change statusChange) (status breakers.Status, isApplied bool) {
	c.mu.Lock()
	c.pendingTransitionCount++
	c.mu.Unlock()
	return c.storePendingTransition(ctx, change)
}

// storePendingTransition is storeTransition for a caller that has already incremented c.pendingTransitionCount,
// so that no call starts between its decision and the write.
func (c *Controller) storePendingTransition(ctx context.Context, change statusChange) (breakers.Status, bool) {
	isChanged := false
	status, err := updateSharedState(ctx, c, c.shared.Breakers, func(stored *breakers.Status) bool {
		isChanged = change(stored)
		return isChanged
	}, c.ApplyStatus)

	c.mu.Lock()
	c.pendingTransitionCount--
	c.mu.Unlock()
	c.shared.OnAvailabilityChange()
	return status, isChanged && err == nil
}

// openBreaker opens the breaker, unless it has left generation.
func (c *Controller) openBreaker(ctx context.Context, generation uint64, trip breakers.Trip) {
	c.storeTransition(ctx, func(stored *breakers.Status) bool { return stored.Open(generation, trip, time.Now()) })
}

// claimBreakerProbe assigns the probe of an open breaker to this worker, unless it is not due or another worker has it.
// After a successful claim it renews the probe's lease until stopRenewal is called.
func (c *Controller) claimBreakerProbe(ctx context.Context, demand Demand) (generation uint64, stopRenewal func(), isClaimed bool) {
	status, isClaimed := c.storeTransition(ctx, func(stored *breakers.Status) bool {
		now := time.Now()
		if demand.IsUntried {
			stored.SkipCooldown(now)
		}
		return stored.ClaimProbe(c.shared.WorkerID, c.shared.Lease, now)
	})
	if !isClaimed {
		return 0, nil, false
	}

	renewalCtx, stopRenewal := context.WithCancel(context.WithoutCancel(ctx))
	go c.runProbeLeaseRenewal(renewalCtx, status.Generation)
	return status.Generation, stopRenewal, true
}

// finishBreakerProbe stores the result of the probe that was claimed in generation.
func (c *Controller) finishBreakerProbe(ctx context.Context, generation uint64, result Result, now time.Time) {
	c.storeTransition(ctx, func(stored *breakers.Status) bool {
		isFinished := stored.FinishProbe(generation, result.Outcome, result.getCause(), c.settings.Breaker.Cooldown, now)
		if isFinished {
			stored.ClosedByPromotedJob = stored.State == breakers.Closed && result.IsPromoted
		}
		return isFinished
	})
}

// runProbeLeaseRenewal renews the lease of the probe that was claimed in generation, until ctx is cancelled.
func (c *Controller) runProbeLeaseRenewal(ctx context.Context, generation uint64) {
	ticker := time.NewTicker(c.shared.Lease / 3)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			renewLease := func(stored *breakers.Status) bool { return stored.RenewProbe(generation, c.shared.Lease, now) }
			// After an error the next tick retries. If the lease expires first, another worker can claim the probe.
			_, _ = updateSharedState(ctx, c, c.shared.Breakers, renewLease, c.ApplyStatus)
		}
	}
}
