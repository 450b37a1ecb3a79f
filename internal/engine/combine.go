package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// The calls of a handlers.Combiner are collected in groups. The first call of a group acquires the only permit, and later
// calls join until the group is full or no further call arrives. A call that has joined lends its slot to another job.

const (
	// joinTimeout is how long a group waits for its next call. It covers a fetch from a busy server.
	joinTimeout = 25 * time.Millisecond
	// synchronousJoinTimeout replaces it while the group's only job has a waiting caller.
	synchronousJoinTimeout = time.Millisecond
	// maxGroupAge is the longest that a group stays open.
	maxGroupAge = 500 * time.Millisecond
	// maxLentSlots bounds the memory that the jobs in groups take.
	maxLentSlots = 2048
	// groupsPerTokenLimit is how many full groups fit in a minute's token limit.
	groupsPerTokenLimit = 10
)

// combiner holds the open groups of one component.
type combiner struct {
	handlers.Combiner

	mu         sync.Mutex
	openGroups map[string]*callGroup // by Share.Key
}

// callGroup is the calls that share one request. combiner.mu guards it until it is closed.
type callGroup struct {
	key      string
	permit   *admission.Permit
	openedAt time.Time
	// timer sends the group's request.
	timer    *time.Timer
	requests []*handlers.Request
	fraction float64

	// waitingCount is the number of calls that have not been abandoned. At zero, cancelRequest is called.
	waitingCount  int
	ctx           context.Context
	cancelRequest context.CancelFunc

	// outcomes and isBreakerOpen are set before done is closed.
	outcomes      []handlers.CallOutcome
	isBreakerOpen bool
	done          chan struct{}
}

// CountLentSlots returns how many of this worker's running jobs share the request of another job.
func (e *Engine) CountLentSlots() int { return min(int(e.joinedCallCount.Load()), maxLentSlots) }

// adjustAvailability converts the permits in snapshot from requests to calls.
func (b *combiner) adjustAvailability(snapshot admission.Snapshot) admission.Snapshot {
	if snapshot.IsProbe || snapshot.State != policy.Ready && snapshot.State != policy.Limited {
		return snapshot
	}
	callCount := int64(snapshot.AvailablePermits) * int64(b.GetMaxCombined())

	b.mu.Lock()
	defer b.mu.Unlock()
	for _, group := range b.openGroups {
		callCount += int64(float64(len(group.requests)) * (1 - group.fraction) / group.fraction)
	}
	if callCount == 0 {
		return snapshot
	}
	return admission.Snapshot{AvailablePermits: int(min(callCount, admission.Unlimited))}
}

// getShare returns the share of c in a group. ok is false if c must be a request of its own.
func (c *call) getShare(estimate ratelimit.Estimate) (share handlers.Share, ok bool) {
	if c.entry.combiner == nil || c.failure != nil {
		return share, false
	}
	share, ok = c.entry.combiner.GetShare(c.request)
	if tokenLimit := c.entry.Limits.TPM; tokenLimit > 0 {
		share.Fraction = max(share.Fraction, groupsPerTokenLimit*float64(estimate.Input)/float64(tokenLimit))
	}
	return share, ok
}

// joinOrOpenGroup adds c to an open group that has capacity for it, or else to a new group for which it acquires a permit.
// If the controller refuses, c.group stays nil and the result is the controller's availability.
func (x *execution) joinOrOpenGroup(
	ctx context.Context, c *call, share handlers.Share, estimate ratelimit.Estimate, demand admission.Demand, now time.Time,
) (refusal policy.Availability) {
	const roundingTolerance = 1e-9
	target := c.entry.component
	b := target.combiner
	b.mu.Lock()
	defer b.mu.Unlock()

	timeout := joinTimeout
	group := b.openGroups[share.Key]
	if group != nil && group.fraction+share.Fraction <= 1+roundingTolerance {
		group.permit.AddInputTokens(estimate.Input, now)
		x.joinedCallCount.Add(1)
		x.onSlotLent()
	} else {
		// Acquire blocks only for a probe, and no group is open then.
		permit, availability := target.controller.Acquire(ctx, estimate, demand, now)
		if permit == nil {
			return availability
		}
		if group != nil {
			b.closeGroup(group)
		}
		group = x.openGroup(target, share.Key, permit, now)
		if x.rec.Synchronous {
			timeout = synchronousJoinTimeout
		}
	}

	c.group = group
	c.groupIndex = len(group.requests)
	c.isProbe = group.permit.IsProbe
	group.requests = append(group.requests, c.request)
	group.fraction += share.Fraction
	group.waitingCount++
	if group.fraction >= 1-roundingTolerance || c.isProbe {
		b.closeGroup(group)
	} else if group.timer.Stop() {
		group.timer.Reset(min(timeout, maxGroupAge-now.Sub(group.openedAt)))
	}
	return policy.Availability{}
}

// openGroup returns a new group, whose timer the caller must set. It requires combiner.mu.
func (e *Engine) openGroup(target *component, key string, permit *admission.Permit, now time.Time) *callGroup {
	group := &callGroup{key: key, permit: permit, openedAt: now, done: make(chan struct{})}
	group.ctx, group.cancelRequest = context.WithCancel(context.Background())
	group.timer = time.AfterFunc(maxGroupAge, func() { e.sendGroup(target, group) })
	target.combiner.openGroups[key] = group
	return group
}

// closeGroup accepts no further call in group, and has its request sent now. It requires b.mu.
func (b *combiner) closeGroup(group *callGroup) {
	if b.openGroups[group.key] == group {
		delete(b.openGroups, group.key)
	}
	if group.timer.Stop() {
		group.timer.Reset(0)
	}
}

// sendGroup makes the request of group, releases its permit, and then completes its calls.
func (e *Engine) sendGroup(target *component, group *callGroup) {
	target.combiner.mu.Lock()
	target.combiner.closeGroup(group)
	target.combiner.mu.Unlock()

	ctx, cancel := context.WithTimeout(group.ctx, target.Timeout)
	defer cancel()
	group.outcomes = target.combiner.CallCombined(ctx, group.requests)

	var result admission.Result
	if group.ctx.Err() == nil {
		result = e.summarizeOutcomes(target, group)
	}
	group.isBreakerOpen = group.permit.Release(context.WithoutCancel(ctx), result, time.Now())
	e.joinedCallCount.Add(-int64(len(group.requests) - 1))
	close(group.done)
}

// summarizeOutcomes returns the result of the request of group, which has succeeded if any of its calls has.
func (e *Engine) summarizeOutcomes(target *component, group *callGroup) (result admission.Result) {
	for _, outcome := range group.outcomes {
		result.Usage = result.Usage.Plus(outcome.Reply.Usage)
		if outcome.Err == nil {
			result.Outcome = breakers.Healthy
		}
	}
	if result.Outcome != breakers.Healthy {
		result.Failure = e.classifyError(group.outcomes[0].Err)
		target.applyVerdictOverrides(result.Failure)
		result.Outcome = classifyHealth(result.Failure, record.AttemptState{}, group.permit.IsProbe)
	}
	return result
}

// waitForGroup returns the outcome of c in its group. The group's request continues for as long as any call waits for it.
func (c *call) waitForGroup(ctx context.Context) (handlers.Reply, error) {
	group := c.group
	defer func() {
		c.entry.combiner.mu.Lock()
		defer c.entry.combiner.mu.Unlock()
		group.waitingCount--
		isTimedOut := errors.Is(ctx.Err(), context.DeadlineExceeded) // the request's own timeout counts against the breaker
		if group.waitingCount == 0 && !isTimedOut {
			c.entry.combiner.closeGroup(group)
			group.cancelRequest()
		}
	}()

	select {
	case <-group.done:
		outcome := group.outcomes[c.groupIndex]
		return outcome.Reply, outcome.Err
	case <-ctx.Done():
		return handlers.Reply{}, &job.Failure{Verdict: job.Retry, Message: ctx.Err().Error()}
	}
}

// releasePermit reports the result of c to its component's controller, unless its group does that.
// It returns whether the breaker is open or half-open afterwards.
func (c *call) releasePermit(ctx context.Context, result admission.Result) (isBreakerOpen bool) {
	if c.group == nil {
		return c.permit.Release(ctx, result, c.endedAt)
	}
	select {
	case <-c.group.done:
		return c.group.isBreakerOpen
	default:
		return false
	}
}
