package engine

import (
	"cmp"
	"context"
	"sync"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// Budget enforces the cost limits of batches, across all workers.
type Budget interface {
	// Reserve reserves an amount for one call, and may wait briefly for other calls to finish. It calls getQuote only if
	// the batch has a budget, possibly several times. It returns false if the call must not start now.
	Reserve(ctx context.Context, batchKey string, getQuote func() Quote) (Reservation, bool)
	// Reconcile releases reservation and charges costUSD to the batch.
	Reconcile(batchKey string, reservation Reservation, costUSD float64)
}

// Quote is the range of amounts with which a call can start. A larger reservation allows a higher token limit.
type Quote struct {
	// TargetUSD and PreferredUSD are the usual lower and upper bounds of the reservation.
	// An amount down to MinimumUSD is granted only if it is all that remains of the budget.
	MinimumUSD, TargetUSD, PreferredUSD float64
	// IsSpeculative means that the answer's length is unknown, so the token limit may truncate it and waste the cost.
	IsSpeculative bool
	// IsOptional means that a refusal must not pause the batch.
	IsOptional bool
}

// Reservation is the most that one call may cost. It is zero in a batch without a budget.
type Reservation struct {
	USD float64
	// IsSpeculative is copied from the Quote.
	IsSpeculative bool
}

// callPricer converts between the token limit of one call and the upper bound on its cost.
type callPricer struct {
	// fixedUSD is the bound with a limit of zero, and usdPerToken what each token of the limit adds.
	// usdPerToken is zero if Holdfast does not choose the limit.
	fixedUSD, usdPerToken float64
	// largestLimit is the highest token limit that Holdfast may choose.
	largestLimit int64
}

// newCallPricer returns the pricer for sending request to c. All its bounds are zero if c has no price.
func (c *component) newCallPricer(request *handlers.Request) callPricer {
	price := c.Price
	if price == nil {
		return callPricer{}
	}

	// Without a TokenBounder, every input byte counts as one token.
	bound := handlers.TokenBound{InputTokens: int64(len(request.Input) + len(request.With)), OutputUnbounded: true}
	if bounder, ok := findOptionalInterface[handlers.TokenBounder](c.caller); ok {
		bound = bounder.GetTokenBound(request)
	}
	if bound.OutputUnbounded {
		bound.FixedOutputTokens = int64(cmp.Or(price.MaxOutputTokens, handlers.LargestAnswerTokens))
	}

	// The provider's account settings can select a tier that the request does not name.
	multiplier, _ := price.GetTierMultiplier(bound.ServiceTier)
	multiplier = max(1, multiplier*c.getTierBoundFactor(bound.ServiceTier))
	if job.IsStandardTier(bound.ServiceTier) {
		for _, configured := range price.ServiceTiers {
			multiplier = max(multiplier, configured)
		}
	}

	// Writing the input to the provider's cache can cost more than uncached input.
	uncached := job.Usage{InputTokens: bound.InputTokens, OutputTokens: bound.FixedOutputTokens}
	cacheWriting := uncached
	cacheWriting.CacheWriteTokens = bound.InputTokens
	if bound.WritesHourCache {
		cacheWriting.CacheWrite1hTokens = bound.InputTokens
	}
	return callPricer{
		fixedUSD:     multiplier*max(price.ComputeCost(uncached), price.ComputeCost(cacheWriting)) + price.Call,
		usdPerToken:  multiplier * price.ComputeCost(job.Usage{OutputTokens: bound.LimitedAnswerCount}),
		largestLimit: bound.LargestLimit,
	}
}

// getBoundUSD returns the most that the call can cost with tokenLimit.
func (p callPricer) getBoundUSD(tokenLimit int64) float64 {
	return p.fixedUSD + p.usdPerToken*float64(tokenLimit)
}

// getTokenLimit returns the limit that reservedUSD pays for, or zero if Holdfast sends no limit.
func (p callPricer) getTokenLimit(reservedUSD float64) int64 {
	if p.usdPerToken == 0 || reservedUSD == 0 {
		return 0
	}
	const roundingTolerance = 1e-6
	return min(int64((reservedUSD-p.fixedUSD)/p.usdPerToken+roundingTolerance), p.largestLimit)
}

// reserveBudget reserves the maximum cost of c in the job's batch, and sets the token limit that keeps c within that
// amount. It returns false if the call must not start now.
func (x *execution) reserveBudget(ctx context.Context, c *call, attempt record.AttemptState) (isReserved bool) {
	entry := c.entry
	getPricer := sync.OnceValue(func() callPricer {
		if c.failure != nil { // The request is invalid and will not be sent.
			return callPricer{}
		}
		return entry.newCallPricer(c.request)
	})
	getQuote := func() Quote {
		pricer := getPricer()
		limits := entry.answerSizes.getLimitRange(attempt, pricer.largestLimit)
		return Quote{
			MinimumUSD:    pricer.getBoundUSD(limits.minimum),
			TargetUSD:     pricer.getBoundUSD(limits.target),
			PreferredUSD:  pricer.getBoundUSD(limits.preferred),
			IsSpeculative: limits.isSpeculative && pricer.usdPerToken > 0,
		}
	}

	reservation, isReserved := x.Budget.Reserve(ctx, x.rec.Batch, getQuote)
	if !isReserved {
		return false
	}

	c.reservation = reservation
	if reservation.USD > 0 {
		c.largestTokenLimit = getPricer().largestLimit
		c.request.MaxOutputTokens = getPricer().getTokenLimit(reservation.USD)
		if attempt.TokenLimit.Refused > 0 && c.request.MaxOutputTokens > 0 {
			c.request.MaxOutputTokens = min(c.request.MaxOutputTokens, attempt.TokenLimit.Next)
		}
	}
	return true
}

// reconcileBudget replaces the reservation of a completed call with its cost.
// A call that failed and wasInterrupted counts as unanswered, because the provider may still bill it.
func (x *execution) reconcileBudget(c *call, wasInterrupted bool) {
	failure := c.failure
	if failure != nil && wasInterrupted {
		failure = &job.Failure{Unanswered: true, Usage: failure.Usage}
	}
	usage := c.reply.Usage
	if failure != nil {
		usage = failure.Usage
	}

	if c.request != nil && c.request.MaxOutputTokens > 0 {
		c.entry.answerSizes.observeCall(c.request.MaxOutputTokens, usage, failure)
	}
	x.Budget.Reconcile(x.rec.Batch, c.reservation, c.entry.computeBudgetCharge(usage, failure, c.reservation.USD))
}
