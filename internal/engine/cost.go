package engine

import (
	"net/http"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// unknownTierMultiplier is what a budget assumes for a service tier without a configured multiplier:
// the highest that a provider charges, which is for Anthropic's fast mode.
const unknownTierMultiplier = 6

// statusCloudflareTimeout means that the origin server received the request and did not answer in time.
const statusCloudflareTimeout = 524

// callCost is the cost of one completed call.
type callCost struct {
	usd float64
	// isPriced means that usd was computed from a price. isIncomplete means that the provider may bill another amount.
	isPriced, isIncomplete bool
}

// computeCost returns the cost of a call to c. failure is nil for a call that succeeded.
func (c *component) computeCost(usage job.Usage, failure *job.Failure) callCost {
	hasUsage := usage != job.Usage{}
	if failure != nil && !hasUsage && !mayBeBilled(failure) {
		return callCost{}
	}
	price := c.Price
	if price == nil {
		return callCost{isIncomplete: hasUsage || c.traits.Role == job.RoleModel}
	}

	_, isTierKnown := price.GetTierMultiplier(usage.ServiceTier)
	cost := callCost{usd: price.ComputeCost(usage), isPriced: true}
	if failure == nil {
		cost.usd += price.Call
	}
	if price.ChargesTokens() {
		cost.isIncomplete = !hasUsage || !isTierKnown
	} else {
		cost.isIncomplete = failure != nil && failure.Status/100 != 2 && price.Call > 0
	}
	return cost
}

// mayBeBilled reports whether the provider may have done the work of a failed call.
func mayBeBilled(failure *job.Failure) bool {
	return failure.TimedOut || failure.Unanswered || failure.Status/100 == 2 ||
		failure.Status == http.StatusGatewayTimeout || failure.Status == statusCloudflareTimeout
}

// computeBudgetCharge returns what a completed call is charged to its batch. A call without usage that may have
// been billed counts at reservedUSD, which is zero for a batch without a budget.
func (c *component) computeBudgetCharge(usage job.Usage, failure *job.Failure, reservedUSD float64) float64 {
	cost := c.computeCost(usage, failure)
	switch {
	case !cost.isPriced || !cost.isIncomplete || reservedUSD == 0:
		return cost.usd
	case usage == job.Usage{}:
		return reservedUSD
	}
	return cost.usd * c.getTierBoundFactor(usage.ServiceTier)
}

// getTierBoundFactor returns the factor that converts the result of Price.ComputeCost for tier to an upper bound.
func (c *component) getTierBoundFactor(tier string) float64 {
	_, isKnown := c.Price.GetTierMultiplier(tier)
	if isKnown || tier == "flex" || tier == "batch" { // These two never cost more than the standard tier.
		return 1
	}
	return unknownTierMultiplier
}

// recordCost adds a call's tokens and cost to its event and to its job.
func (c *component) recordCost(rec *record.Record, event *job.Event, usage job.Usage, failure *job.Failure) {
	event.Usage = usage
	rec.Usage = rec.Usage.Plus(usage)
	cost := c.computeCost(usage, failure)
	if cost.isIncomplete {
		c.markCostIncomplete(rec)
	}
	if !cost.isPriced || cost.isIncomplete && cost.usd == 0 {
		return
	}

	if rec.Cost == nil {
		rec.Cost = &record.Cost{}
	}
	if failure != nil {
		rec.Cost.Retry = job.AddUSD(rec.Cost.Retry, cost.usd)
	}
	rec.Cost.Total = job.AddUSD(rec.Cost.Total, cost.usd)
	event.CostUSD = new(job.AddUSD(0, cost.usd))
}

// markCostIncomplete records that the job may have been billed for a call to c whose cost is unknown.
func (c *component) markCostIncomplete(rec *record.Record) {
	if c.Price != nil && rec.Cost == nil {
		rec.Cost = &record.Cost{}
	}
	rec.CostIncomplete = true
}

// isBillable reports whether a call to c can cost money.
func (c *component) isBillable() bool {
	if c.Price == nil {
		return c.traits.Role == job.RoleModel
	}
	return c.Price.ChargesTokens() || c.Price.Call > 0
}
