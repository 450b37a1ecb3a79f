package llm

import (
	"cmp"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/job"
)

// ParseUsage reads the usage of a reply in the format of OpenAI chat, OpenAI Responses or Anthropic Messages.
// The counts of a reply without usage are zero.
func ParseUsage(body []byte) job.Usage {
	usage := gjson.GetBytes(body, "usage")
	if !usage.IsObject() {
		return job.Usage{}
	}
	getCount := func(path string) int64 { return parseCount(usage.Get(path)) }

	// Anthropic's input_tokens excludes these two. OpenAI's input counts include their cached tokens.
	separateCacheReads := getCount("cache_read_input_tokens")
	separateCacheWrites := getCount("cache_creation_input_tokens")
	input := cmp.Or(getCount("prompt_tokens"), getCount("input_tokens")+separateCacheReads+separateCacheWrites)
	output := cmp.Or(getCount("completion_tokens"), getCount("output_tokens"))
	if input > 0 { // Gemini includes reasoning tokens only in the total.
		output = max(output, getCount("total_tokens")-input)
	}
	if input+output == 0 {
		return job.Usage{}
	}

	cacheReads := max(separateCacheReads, getCount("prompt_cache_hit_tokens"),
		getCount("prompt_tokens_details.cached_tokens"), getCount("input_tokens_details.cached_tokens"))
	cacheReads = min(cacheReads, input)
	cacheWrites := max(separateCacheWrites,
		getCount("prompt_tokens_details.cache_write_tokens"), getCount("input_tokens_details.cache_write_tokens"))
	cacheWrites = min(cacheWrites, input-cacheReads)
	tier := cmp.Or(getSpeedTier(usage.Get("speed").Str), usage.Get("service_tier").Str, gjson.GetBytes(body, "service_tier").Str)
	if job.IsStandardTier(tier) {
		tier = ""
	}
	return job.Usage{
		InputTokens:        input,
		OutputTokens:       output,
		CachedTokens:       cacheReads,
		CacheWriteTokens:   cacheWrites,
		CacheWrite1hTokens: min(getCount("cache_creation.ephemeral_1h_input_tokens"), cacheWrites),
		ServiceTier:        job.TruncateString(tier, 64),
	}
}

// getSpeedTier returns Anthropic's speed as a service tier, because it changes the price as a tier does.
func getSpeedTier(speed string) string {
	if job.IsStandardTier(speed) {
		return ""
	}
	return speed
}

// parseCount reads a count of tokens or answers. It returns 0 for an implausible one, which would exhaust any budget.
func parseCount(value gjson.Result) int64 {
	count := value.Float()
	if count > 0 && count < 1<<31 {
		return int64(count)
	}
	return 0
}
