// Package breakers is the state machine of a component's circuit breaker. It does no I/O and reads no clock: callers pass the time.
//
// A Window counts one worker's calls, and decides when the breaker should open, which is called a trip. A Status is the
// state that all workers share. After a cooldown, an open breaker admits one call, the probe, whose outcome decides whether it closes.
package breakers

import (
	"cmp"
	"time"
)

// Settings determine when a breaker opens, and for how long.
type Settings struct {
	// Failures is the minimum number of calls that must fail within Window. Zero means 5.
	Failures int
	// Window is how long a failure is counted. Zero means 60 s.
	Window time.Duration
	// Cooldown is the time from opening, or from a failed probe, to the next probe. Zero means 30 s.
	Cooldown time.Duration
}

// WithDefaults returns s with each zero field replaced by its default.
func (s Settings) WithDefaults() Settings {
	return Settings{
		Failures: cmp.Or(s.Failures, 5),
		Window:   cmp.Or(s.Window, time.Minute),
		Cooldown: cmp.Or(s.Cooldown, 30*time.Second),
	}
}

// State is the state of a breaker.
type State string

// A closed breaker admits every call, an open one none, and a half-open one a single probe.
const (
	Closed   State = "closed"
	Open     State = "open"
	HalfOpen State = "half_open"
)
