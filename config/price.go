package config

import (
	"cmp"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/job"
)

// Price is what a component charges, in USD.
type Price struct {
	// Input and Output are per million tokens.
	Input, Output float64
	// CachedInput and CacheWrite are per million input tokens that are read from the cache and written to it.
	// Nil means Input.
	CachedInput, CacheWrite *float64
	// CacheWrite1h replaces CacheWrite for a cache with a one-hour lifetime. Nil means twice Input, which is Anthropic's rate.
	CacheWrite1h *float64
	// Call is per call that succeeds.
	Call float64
	// ServiceTiers maps a service tier, such as "priority", to the multiplier that it applies to the token prices.
	// The cost of a call on a tier that is neither standard nor listed here is incomplete.
	ServiceTiers map[string]float64
	// MaxOutputTokens is the longest answer of a component that Holdfast cannot send a token limit to, such as an
	// HTTP endpoint. A budget reserves its price for a request without a limit. Zero means handlers.LargestAnswerTokens.
	MaxOutputTokens int
}

// ComputeCost returns the cost of usage in USD. A service tier without a multiplier is priced as the standard tier.
func (p *Price) ComputeCost(usage job.Usage) float64 {
	plainTokens := max(usage.InputTokens-usage.CachedTokens-usage.CacheWriteTokens, 0)
	microUSD := float64(plainTokens)*p.Input +
		float64(usage.CachedTokens)**cmp.Or(p.CachedInput, &p.Input) +
		float64(usage.CacheWriteTokens-usage.CacheWrite1hTokens)**cmp.Or(p.CacheWrite, &p.Input) +
		float64(usage.CacheWrite1hTokens)*p.getHourCacheRate() +
		float64(usage.OutputTokens)*p.Output
	multiplier, _ := p.GetTierMultiplier(usage.ServiceTier)
	return multiplier * microUSD / 1e6
}

// GetTierMultiplier returns the multiplier of a service tier. For an unknown tier it returns 1 and false.
func (p *Price) GetTierMultiplier(tier string) (multiplier float64, known bool) {
	if multiplier, ok := p.ServiceTiers[tier]; ok {
		return multiplier, true
	}
	return 1, job.IsStandardTier(tier)
}

// ChargesTokens reports whether the cost of a call depends on its usage.
func (p *Price) ChargesTokens() bool { return p.Input+p.Output > 0 }

func (p *Price) getHourCacheRate() float64 {
	if p.CacheWrite1h != nil {
		return *p.CacheWrite1h
	}
	return 2 * p.Input
}

// normalizePrice returns a copy of p with its defaults applied, or nil if p is nil.
func (v validator) normalizePrice(p *Price) *Price {
	if p == nil {
		return nil
	}
	normalized := *p
	normalized.CachedInput = new(*cmp.Or(p.CachedInput, &p.Input))
	normalized.CacheWrite = new(*cmp.Or(p.CacheWrite, &p.Input))
	normalized.ServiceTiers = maps.Clone(p.ServiceTiers)
	rates := []float64{p.Input, p.Output, *normalized.CachedInput, *normalized.CacheWrite, p.Call}
	if p.CacheWrite1h != nil {
		normalized.CacheWrite1h = new(*p.CacheWrite1h)
		rates = append(rates, *p.CacheWrite1h)
	}

	isOutOfRange := func(value float64) bool { return !(value >= 0 && value <= 1e6) }
	if slices.ContainsFunc(rates, isOutOfRange) {
		v.addProblemf(": a price must be between 0 and 1000000 USD")
	}
	for _, tier := range slices.Sorted(maps.Keys(p.ServiceTiers)) {
		if isOutOfRange(p.ServiceTiers[tier]) {
			v.atPath("service_tiers", tier).addProblemf(": the multiplier of service tier %s must be between 0 and 1000000, got %g",
				quoteValue(tier), p.ServiceTiers[tier])
		}
	}
	if p.MaxOutputTokens < 0 {
		v.atPath("max_output_tokens").addProblemf(": price.max_output_tokens must not be negative, got %d", p.MaxOutputTokens)
	}
	return &normalized
}
