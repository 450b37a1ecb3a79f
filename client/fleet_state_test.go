package client

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/internal/store"
)

func TestIsRateLimited_IgnoresShortAndEndedPauses(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	addSeconds := func(seconds int) time.Time { return now.Add(time.Duration(seconds) * time.Second) }
	// The times are in seconds from now.
	newThrottle := func(since, at, until, pauseCount int) ratelimit.Throttle {
		return ratelimit.Throttle{Since: addSeconds(since), At: addSeconds(at), Until: addSeconds(until), ConsecutivePauses: pauseCount}
	}
	betweenPauses := newThrottle(-30, -3, -2, 20)

	for name, test := range map[string]struct {
		throttle    ratelimit.Throttle
		lastSuccess time.Time
		expected    bool
	}{
		"never paused":     {expected: false},
		"short pause":      {throttle: newThrottle(0, 0, 2, 1), expected: false},
		"long pause":       {throttle: newThrottle(0, 0, 60, 1), expected: true},
		"long pause ended": {throttle: newThrottle(-61, -61, -1, 1), expected: false},
		"series":           {throttle: newThrottle(-30, 0, 1, 20), expected: true},
		"between pauses":   {throttle: betweenPauses, lastSuccess: addSeconds(-31), expected: true},
		"series ended":     {throttle: betweenPauses, lastSuccess: addSeconds(-1), expected: false},
		"series expired":   {throttle: newThrottle(-90, -21, -20, 20), expected: false},
	} {
		state := fleetState{now: now, reports: []store.Report{{LastSuccesses: map[string]time.Time{"model": test.lastSuccess}}}}
		actual := state.isRateLimited("model", test.throttle)
		assert.Equal(t, name, actual, test.expected)
	}
}
