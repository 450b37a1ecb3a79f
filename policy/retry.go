package policy

import (
	"maps"
	"slices"
	"time"
)

// jitterDivisor limits the jitter to one tenth of a backoff.
const jitterDivisor = 10

// Retry sets how many times a step calls one component after transient failures, and the backoff between the calls.
type Retry struct {
	// Attempts is the maximum number of calls, including the first.
	Attempts int
	// MinWait is the first backoff. Each later backoff is twice the previous one, up to MaxWait.
	MinWait time.Duration
	MaxWait time.Duration
}

var presets = map[string]Retry{
	"llm":        {Attempts: 3, MinWait: 2 * time.Second, MaxWait: 30 * time.Second},
	"mcp_server": {Attempts: 2, MinWait: time.Second, MaxWait: 10 * time.Second},
	"tool_web":   {Attempts: 3, MinWait: time.Second, MaxWait: 15 * time.Second},
	"tool_db":    {Attempts: 2, MinWait: 500 * time.Millisecond, MaxWait: 5 * time.Second},
	"patient":    {Attempts: 5, MinWait: time.Second, MaxWait: time.Minute},
}

// Preset returns the built-in retry policy with the given name, and reports whether it exists.
func Preset(name string) (Retry, bool) {
	retry, ok := presets[name]
	return retry, ok
}

// PresetNames returns the names of the built-in retry policies, sorted.
func PresetNames() []string { return slices.Sorted(maps.Keys(presets)) }

// Backoff returns the wait after failureCount failures. It is never less than retryAfter, the wait that the component
// asked for. jitter is a random number in [0, 1), and adds up to one tenth.
func (r Retry) Backoff(failureCount int, retryAfter time.Duration, jitter float64) time.Duration {
	wait := r.MinWait
	for i := 1; i < failureCount && wait > 0 && wait < r.MaxWait; i++ {
		wait *= 2
	}
	wait = max(min(wait, r.MaxWait), retryAfter)
	return wait + time.Duration(float64(wait)*jitter/jitterDivisor)
}
