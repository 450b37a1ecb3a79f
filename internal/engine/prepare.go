package engine

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/policy"
)

// prepareCall builds the request for decision, reserves its cost if the job belongs to a batch, and acquires its permits.
//
// It returns nil if the call cannot start. It has then either set x.isInterrupted, because the budget refused the call,
// or added the chain entry to x.refusals, because a controller did. If the request is invalid, it returns a call that
// has its failure set, so that the failure is recorded like any other.
func (x *execution) prepareCall(ctx context.Context, decision stepDecision, now time.Time) *call {
	entry := decision.entries[decision.Candidate]
	poolStart, _ := findPoolBounds(decision.entries, decision.Candidate)
	candidate := &decision.candidates[decision.Candidate]
	c := &call{
		stepIndex:          decision.stepIndex,
		entry:              entry,
		fallbackReason:     policy.DescribeFallback(decision.candidates, poolStart),
		remainingAgentTime: candidate.RemainingTime,
	}
	c.request, c.failure = x.buildRequest(c.stepIndex, entry, candidate.Attempt.InvalidOutput)
	if c.failure == nil {
		x.connectTextStream(c.request, entry)
		c.failure = x.checkPromptNotEmpty(entry, c.request)
	}
	estimate := c.estimateTokens()

	isInBatch := x.rec.Batch != ""
	if isInBatch {
		isReserved := x.reserveBudget(ctx, c, candidate.Attempt)
		if !isReserved {
			x.isInterrupted = true
			return nil
		}
		now = time.Now() // The reservation may have waited for other calls.
	}

	refusal := x.acquirePermits(ctx, c, estimate, admission.Demand{IsUntried: !candidate.Attempt.Unhealthy}, now)
	if c.permit == nil && c.group == nil {
		x.abandonCall(ctx, c, refusal, now)
		return nil
	}
	if entry.traits.AcceptsProbe {
		entry.lastCaller.setBatch(x.rec.Batch, now)
	}
	return c
}

// estimateTokens returns the tokens that c is expected to use. It returns zero unless the component has a token rate limit.
func (c *call) estimateTokens() (estimate ratelimit.Estimate) {
	if c.entry.Limits.TPM <= 0 || c.failure != nil {
		return estimate
	}
	if estimator, ok := findOptionalInterface[handlers.Estimator](c.entry.caller); ok {
		estimate.Input, estimate.MaxOutput = estimator.Estimate(c.request)
	}
	return estimate
}

// acquirePermits sets c.agentPermit if the entry has an agent, and then c.permit or c.group.
// If either controller refuses, those two stay nil and the result is that controller's availability.
func (x *execution) acquirePermits(
	ctx context.Context, c *call, estimate ratelimit.Estimate, demand admission.Demand, now time.Time,
) (refusal policy.Availability) {
	if c.entry.agent != nil {
		c.agentPermit, refusal = c.entry.agent.controller.Acquire(ctx, ratelimit.Estimate{}, demand, now)
		if c.agentPermit == nil {
			return refusal
		}
	}
	if share, ok := c.getShare(estimate); ok {
		return x.joinOrOpenGroup(ctx, c, share, estimate, demand, now)
	}
	c.permit, refusal = c.entry.controller.Acquire(ctx, estimate, demand, now)
	c.isProbe = c.permit != nil && c.permit.IsProbe
	return refusal
}

// abandonCall releases the reservation and the agent's permit of a refused call, and keeps refusal for the next decision.
func (x *execution) abandonCall(ctx context.Context, c *call, refusal policy.Availability, now time.Time) {
	if x.rec.Batch != "" {
		x.Budget.Reconcile(x.rec.Batch, c.reservation, 0)
	}
	if c.agentPermit != nil {
		c.agentPermit.Release(ctx, admission.Result{}, now)
	}

	if x.refusals == nil {
		x.refusals = map[*chainEntry]policy.Availability{}
	}
	x.refusals[c.entry] = refusal
}
