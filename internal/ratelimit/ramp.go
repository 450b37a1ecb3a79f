package ratelimit

import "time"

const (
	rampDuration         = 4 * time.Second
	rampDoublingInterval = 250 * time.Millisecond
)

// GetRampLimit returns how many calls may be in flight at timeSinceRecovery after a component recovered, if successCount calls
// have succeeded since. The limit starts at 2 and doubles with each round of successes. It also doubles with time, so that a slow
// component is not limited for long. After rampDuration it is Unlimited.
func GetRampLimit(timeSinceRecovery time.Duration, successCount int) int {
	if timeSinceRecovery < 0 || timeSinceRecovery >= rampDuration {
		return Unlimited
	}
	return 2<<(timeSinceRecovery/rampDoublingInterval) + successCount
}
