package ratelimit

import "time"

const (
	// refillFraction is the fraction of a limit at which a bucket refills. It keeps the workers just under the limit,
	// because calls do not arrive at the provider as evenly as they are sent.
	refillFraction = 0.975
	// windowFraction is the fraction of a limit per second that may be consumed within one slidingWindow.
	windowFraction = refillFraction + 0.01
	// slidingWindow is the provider's one-second window, plus an allowance for network delay.
	slidingWindow = 1015 * time.Millisecond
	// maxBurst is the longest refill that the workers may accumulate, to compensate for a slow fetch.
	maxBurst = 66 * time.Millisecond
	// maxDelaySeconds keeps a computed delay from overflowing time.Duration.
	maxDelaySeconds = 1e6
)

// bucket is a token bucket: an allowance of calls or tokens that refills at a constant rate. A call of any cost may start whenever
// the level is not negative. So a large call is never starved, and the deficit that it causes delays the next call.
type bucket struct {
	level      float64
	refilledAt time.Time
	// window lists what was consumed during the last slidingWindow, oldest first. windowTotal is its sum.
	window      []consumption
	windowTotal float64
}

type consumption struct {
	at   time.Time
	cost float64
}

// refillUntil adds the allowance that has accrued by now, and expires old entries of the window.
// The level is capped at this worker's part of maxBurst, or at minCapacity if that is larger.
func (b *bucket) refillUntil(now time.Time, limitPerSecond, minCapacity float64, workerCount int) {
	if now.After(b.refilledAt) {
		b.level += limitPerSecond * refillFraction * now.Sub(b.refilledAt).Seconds()
		b.refilledAt = now
	}
	burstCapacity := limitPerSecond * maxBurst.Seconds() / float64(min(workerCount, 3))
	b.level = min(b.level, max(burstCapacity, minCapacity))

	for len(b.window) > 0 && now.Sub(b.window[0].at) >= slidingWindow {
		b.windowTotal -= b.window[0].cost
		b.window = b.window[1:]
	}
}

// consumeCost takes cost from the bucket. A negative cost is a refund.
func (b *bucket) consumeCost(cost float64, now time.Time) {
	b.level -= cost
	if cost > 0 {
		b.windowTotal += cost
		b.window = append(b.window, consumption{at: now, cost: cost})
	}

	// A refund reduces the latest entries. As an entry of its own it would expire after them, and windowTotal would be too low.
	remainingRefund := -cost
	for remainingRefund > 0 && len(b.window) > 0 {
		latest := &b.window[len(b.window)-1]
		refund := min(remainingRefund, latest.cost)
		b.windowTotal -= refund
		latest.cost -= refund
		remainingRefund -= refund
		if latest.cost == 0 {
			b.window = b.window[:len(b.window)-1]
		}
	}

	if len(b.window) == 0 { // discard rounding errors
		b.windowTotal = 0
	}
}

// countPermits returns how many calls that each cost callCost may start. If none may, delay is the time until one may.
func (b *bucket) countPermits(limitPerSecond, callCost float64, now time.Time) (permitCount int, delay time.Duration) {
	windowLimit := limitPerSecond * windowFraction
	switch {
	case b.level < 0:
		refillSeconds := min(-b.level/limitPerSecond/refillFraction, maxDelaySeconds)
		return 0, max(b.refilledAt.Sub(now), time.Nanosecond) + time.Duration(refillSeconds*float64(time.Second))
	case b.windowTotal >= windowLimit:
		return 0, b.window[0].at.Add(slidingWindow).Sub(now)
	default:
		return 1 + int(min(b.level/callCost, (windowLimit-b.windowTotal)/callCost, Unlimited-1)), 0
	}
}
