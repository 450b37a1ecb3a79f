package ratelimit

import "time"

const (
	historyInterval      = 100 * time.Millisecond
	historyIntervalCount = 100
	// minRateSample is the number of accepted calls from which a rate can be measured.
	minRateSample = 10
)

// callHistory counts the calls of all workers that a component accepted during the last 10 seconds.
type callHistory struct {
	// acceptedCounts is a ring buffer. Interval n, counted from the Unix epoch, is at index n % historyIntervalCount.
	acceptedCounts [historyIntervalCount]int64
	latestInterval int64
	lastSuccessAt  time.Time
}

// recordUsage advances the ring buffer to now, and adds the calls in usage that were not throttled.
func (h *callHistory) recordUsage(usage UsageCounters, now time.Time) {
	currentInterval := now.UnixNano() / int64(historyInterval)
	for interval := max(h.latestInterval, currentInterval-historyIntervalCount) + 1; interval <= currentInterval; interval++ {
		h.acceptedCounts[interval%historyIntervalCount] = 0
	}
	h.latestInterval = max(h.latestInterval, currentInterval)

	h.acceptedCounts[h.latestInterval%historyIntervalCount] += usage.Calls - usage.Throttled
	if usage.Answered > 0 {
		h.lastSuccessAt = now
	}
}

// getAcceptedRate returns the accepted calls per second over the last second, or over a longer period
// if that is needed to include minRateSample calls. It returns zero if the whole history has fewer.
func (h *callHistory) getAcceptedRate(now time.Time) float64 {
	h.recordUsage(UsageCounters{}, now)

	period := time.Duration(now.UnixNano() % int64(historyInterval))
	var callCount int64
	for age := range int64(historyIntervalCount) {
		callCount += h.acceptedCounts[(h.latestInterval-age)%historyIntervalCount]
		if period >= time.Second-historyInterval/2 && callCount >= minRateSample {
			return float64(callCount) / period.Seconds()
		}
		period += historyInterval
	}
	return 0
}
