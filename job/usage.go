package job

// Usage counts the tokens of one or more calls. CachedTokens and CacheWriteTokens are included in InputTokens.
type Usage struct {
	InputTokens      int64 `json:"input_tokens"`
	OutputTokens     int64 `json:"output_tokens"`
	CachedTokens     int64 `json:"cached_tokens,omitzero"`
	CacheWriteTokens int64 `json:"cache_write_tokens,omitzero"`
	// CacheWrite1hTokens is the part of CacheWriteTokens that was written to a cache with a one-hour lifetime.
	CacheWrite1hTokens int64 `json:"cache_write_1h_tokens,omitzero"`
	// ServiceTier is the tier that served one call. It is empty for the standard tier, and in a sum.
	ServiceTier string `json:"service_tier,omitzero"`
}

// Plus returns the sum of u and v.
func (u Usage) Plus(v Usage) Usage {
	return Usage{
		InputTokens:        u.InputTokens + v.InputTokens,
		OutputTokens:       u.OutputTokens + v.OutputTokens,
		CachedTokens:       u.CachedTokens + v.CachedTokens,
		CacheWriteTokens:   u.CacheWriteTokens + v.CacheWriteTokens,
		CacheWrite1hTokens: u.CacheWrite1hTokens + v.CacheWrite1hTokens,
	}
}

// IsStandardTier reports whether tier is one of the providers' names for the service tier that has the list price.
func IsStandardTier(tier string) bool {
	switch tier {
	case "", "auto", "default", "standard", "standard_only", "on_demand":
		return true
	}
	return false
}
