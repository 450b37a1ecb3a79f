// Package ratelimit computes the limits on the calls that all workers together make to one component.
// It does no I/O and reads no clock: callers pass the time.
//
//   - Pacer enforces the configured requests and tokens per minute, and the adaptive rate.
//   - Throttle holds the pause after a rate-limit reply, and the adaptive rate that is derived from such replies.
//   - Shares divides a concurrency limit between workers.
//   - GetRampLimit limits the calls in flight just after a component has recovered.
//
// Every worker's Pacer refills at the whole rate, and is charged both for its own calls and for those that the other
// workers report. So the allowance goes to whichever worker has jobs, and a dead worker holds no part of it.
package ratelimit

import (
	"cmp"
	"math"
	"time"

	"github.com/holdfast/holdfast/job"
)

// Unlimited is the number of available permits when no limit applies.
const Unlimited = math.MaxInt32

const (
	// startupDelay postpones a new worker's first call until the other workers have had time to report their deficits.
	startupDelay = 100 * time.Millisecond
	// lagPerRank is how much later a worker's allowance accrues than that of the worker ranked before it.
	lagPerRank = 4 * time.Millisecond
	// rankRotationInterval is how long one worker has no lag before the order rotates.
	rankRotationInterval = 500 * time.Millisecond
	// defaultOutputTokens is the output assumed for a call without an output limit, until some call has reported its usage.
	defaultOutputTokens = 500
	// smoothingFactor is the weight of the latest call in the moving averages of usage.
	smoothingFactor = 0.1
)

// UsageCounters is one worker's cumulative usage of a component. Workers exchange totals, so a lost message is corrected by the next.
type UsageCounters struct {
	Calls int64 `json:"calls"`
	// Throttled counts the rate-limit replies, and Answered the successful calls.
	Throttled int64 `json:"throttled,omitzero"`
	Answered  int64 `json:"answered,omitzero"`
	// Tokens is the sum of the calls' reservations, corrected by their reported usage.
	Tokens int64 `json:"tokens,omitzero"`
}

func (u *UsageCounters) addUsage(delta UsageCounters) {
	u.Calls += delta.Calls
	u.Throttled += delta.Throttled
	u.Answered += delta.Answered
	u.Tokens += delta.Tokens
}

func (u *UsageCounters) getIncreaseSince(earlier UsageCounters) UsageCounters {
	return UsageCounters{
		Calls:     u.Calls - earlier.Calls,
		Throttled: u.Throttled - earlier.Throttled,
		Answered:  u.Answered - earlier.Answered,
		Tokens:    u.Tokens - earlier.Tokens,
	}
}

// Estimate is the size of a call before it is made.
type Estimate struct {
	// Input is the approximate number of input tokens.
	Input int64
	// MaxOutput is the call's limit on output tokens, or zero if it has none.
	MaxOutput int64
}

// CallResult is how a call ended.
type CallResult struct {
	Usage job.Usage
	// Answered means that the call succeeded, and Throttled that it received a rate-limit reply.
	Answered, Throttled bool
	// Unbilled means that the provider rejected the call, so its reservation is refunded if it reported no usage.
	Unbilled bool
}

// Deficit is how far the levels of a worker's call and token buckets are below zero.
type Deficit struct {
	Calls  float64 `json:"calls,omitzero"`
	Tokens float64 `json:"tokens,omitzero"`
}

// Pacer is one worker's view of a component's rate limits. It is not safe for concurrent use.
type Pacer struct {
	// Throttle is the state that all workers share, as this worker last received or changed it.
	Throttle Throttle

	// callsPerSecond and tokensPerSecond are the configured limits. Zero means no limit.
	callsPerSecond, tokensPerSecond float64
	// callBucket and tokenBucket enforce the configured limits, and adaptiveBucket the adaptive rate of Throttle.
	callBucket, tokenBucket, adaptiveBucket bucket

	// rank is this worker's zero-based index among workerCount workers.
	rank, workerCount int
	ownUsage          UsageCounters
	peerUsage         map[string]UsageCounters // by worker id
	history           callHistory

	// These moving averages convert an Estimate to a likely usage. inputRatio is actual input tokens
	// divided by estimated ones. meanOutputTokens is negative until some call has reported its usage.
	inputRatio, meanOutputTokens, meanTotalTokens float64
}

// NewPacer returns a pacer for rpm requests and tpm tokens per minute. Zero means no limit.
func NewPacer(rpm, tpm int, now time.Time) *Pacer {
	// The negligible deficit blocks calls until the bucket starts to refill.
	initialBucket := bucket{level: -1e-9, refilledAt: now.Add(startupDelay)}
	return &Pacer{
		callsPerSecond:   float64(rpm) / 60,
		tokensPerSecond:  float64(tpm) / 60,
		callBucket:       initialBucket,
		tokenBucket:      initialBucket,
		workerCount:      1,
		peerUsage:        map[string]UsageCounters{},
		inputRatio:       1,
		meanOutputTokens: -1,
		meanTotalTokens:  1,
	}
}

// IsPacing reports whether any rate applies at now. If so, the other workers must be told of each call immediately.
func (p *Pacer) IsPacing(now time.Time) bool {
	return p.callsPerSecond+p.tokensPerSecond+p.Throttle.getAdaptiveRate(now) > 0
}

// GetAvailablePermits returns how many calls may start at now. If none may, delay is the time until one may.
func (p *Pacer) GetAvailablePermits(now time.Time) (permitCount int, delay time.Duration) {
	permitCount = Unlimited
	p.refillAndVisitBuckets(now, func(limiter *bucket, limitPerSecond, callCost float64) {
		bucketPermitCount, bucketDelay := limiter.countPermits(limitPerSecond, callCost, p.getLaggedTime(now))
		permitCount = min(permitCount, bucketPermitCount)
		delay = max(delay, bucketDelay)
	})
	return permitCount, delay
}

// UpdateRank records this worker's zero-based rank among workerCount workers.
func (p *Pacer) UpdateRank(rank, workerCount int) {
	p.rank = rank
	p.workerCount = workerCount
}

// getLaggedTime returns the time up to which this worker's allowance has accrued at now. Each worker lags behind the
// one before it, so that it learns of that worker's call before it would spend the same allowance.
func (p *Pacer) getLaggedTime(now time.Time) time.Time {
	rotatedRank := (int64(p.rank) + now.UnixNano()/int64(rankRotationInterval)) % int64(p.workerCount)
	return now.Add(-time.Duration(rotatedRank) * lagPerRank)
}

// refillAndVisitBuckets refills each bucket whose limit applies at now, and passes it to visit with the cost of a typical call.
func (p *Pacer) refillAndVisitBuckets(now time.Time, visit func(limiter *bucket, limitPerSecond, callCost float64)) {
	if p.callsPerSecond > 0 {
		p.callBucket.refillUntil(p.getLaggedTime(now), p.callsPerSecond, 0, p.workerCount)
		visit(&p.callBucket, p.callsPerSecond, 1)
	}
	if p.tokensPerSecond > 0 {
		// The minimum capacity lets the bucket keep the refund of one call.
		p.tokenBucket.refillUntil(p.getLaggedTime(now), p.tokensPerSecond, p.meanTotalTokens, p.workerCount)
		visit(&p.tokenBucket, p.tokensPerSecond, p.meanTotalTokens)
	}

	adaptiveRate := p.Throttle.getAdaptiveRate(now)
	if adaptiveRate > 0 {
		if p.adaptiveBucket.refilledAt.Before(p.Throttle.Until) { // nothing accrues during a pause
			p.adaptiveBucket = bucket{refilledAt: p.Throttle.Until}
		}
		p.adaptiveBucket.refillUntil(p.getLaggedTime(now), adaptiveRate, 0, p.workerCount)
		visit(&p.adaptiveBucket, adaptiveRate, 1)
	}
}

// chargeUsage takes the usage of any worker from the buckets. With zero usage it only refills them.
func (p *Pacer) chargeUsage(usage UsageCounters, now time.Time) {
	p.refillAndVisitBuckets(now, func(limiter *bucket, _, _ float64) {
		if limiter == &p.tokenBucket {
			limiter.consumeCost(float64(usage.Tokens), now)
		} else {
			limiter.consumeCost(float64(usage.Calls), now)
		}
	})
	p.history.recordUsage(usage, now)
}

// Reserve counts a call that starts at now, and returns the tokens reserved for it.
func (p *Pacer) Reserve(estimate Estimate, now time.Time) (reservedTokens int64) {
	if p.tokensPerSecond > 0 {
		reservedTokens = p.predictTokens(estimate)
	}
	usage := UsageCounters{Calls: 1, Tokens: reservedTokens}
	p.ownUsage.addUsage(usage)
	p.chargeUsage(usage, now)
	return reservedTokens
}

// ReserveInput counts tokenCount estimated input tokens that are added to a call, and returns the tokens reserved for them.
func (p *Pacer) ReserveInput(tokenCount int64, now time.Time) (reservedTokens int64) {
	if p.tokensPerSecond == 0 {
		return 0
	}
	usage := UsageCounters{Tokens: int64(float64(tokenCount) * p.inputRatio)}
	p.ownUsage.addUsage(usage)
	p.chargeUsage(usage, now)
	return usage.Tokens
}

// predictTokens returns the likely total usage of a call.
func (p *Pacer) predictTokens(estimate Estimate) int64 {
	outputTokens := p.meanOutputTokens
	if outputTokens < 0 {
		outputTokens = float64(cmp.Or(estimate.MaxOutput, defaultOutputTokens))
	}
	if estimate.MaxOutput > 0 {
		outputTokens = min(outputTokens, float64(estimate.MaxOutput))
	}

	// The provider rejects a call that exceeds a minute's allowance, so such a call must not delay the others for longer.
	return int64(min(float64(estimate.Input)*p.inputRatio+outputTokens, 60*p.tokensPerSecond))
}

// ReconcileUsage replaces the reservedTokens of a call by its reported usage. If the usage is unknown, the reservation remains.
func (p *Pacer) ReconcileUsage(estimate Estimate, reservedTokens int64, result CallResult, now time.Time) {
	usedTokens := result.Usage.InputTokens + result.Usage.OutputTokens
	if usedTokens > 0 {
		p.updateAverages(estimate, result.Usage)
	} else if result.Answered && reservedTokens > 0 {
		p.meanTotalTokens = float64(reservedTokens)
	}

	var correction UsageCounters
	if p.tokensPerSecond > 0 && (usedTokens > 0 || result.Unbilled) {
		correction.Tokens = usedTokens - reservedTokens
	}
	if result.Answered {
		correction.Answered = 1
	} else if result.Throttled {
		correction.Throttled = 1
	}
	p.ownUsage.addUsage(correction)
	p.chargeUsage(correction, now)
}

func (p *Pacer) updateAverages(estimate Estimate, usage job.Usage) {
	weight := smoothingFactor
	if p.meanOutputTokens < 0 { // the first sample replaces the initial values
		weight = 1
	}
	p.meanOutputTokens += weight * (float64(usage.OutputTokens) - p.meanOutputTokens)
	p.meanTotalTokens += weight * (float64(usage.InputTokens+usage.OutputTokens) - p.meanTotalTokens)
	if estimate.Input > 0 {
		p.inputRatio += weight * (float64(usage.InputTokens)/float64(estimate.Input) - p.inputRatio)
	}
}

// GetUsage returns this worker's totals.
func (p *Pacer) GetUsage() UsageCounters { return p.ownUsage }

// GetUsageSince returns this worker's usage since GetUsage returned earlier.
func (p *Pacer) GetUsageSince(earlier UsageCounters) UsageCounters {
	return p.ownUsage.getIncreaseSince(earlier)
}

// ApplyPeerUsage charges the increase in another worker's total.
// For the first report of a worker it charges only delta, because the rest of total is old.
func (p *Pacer) ApplyPeerUsage(workerID string, total, delta UsageCounters, now time.Time) {
	if previousTotal, ok := p.peerUsage[workerID]; ok {
		delta = total.getIncreaseSince(previousTotal)
	}
	p.peerUsage[workerID] = total
	p.chargeUsage(delta, now)
}

// RemoveWorker discards the totals of a worker that has stopped.
func (p *Pacer) RemoveWorker(workerID string) { delete(p.peerUsage, workerID) }

// GetDeficit returns the deficit at now. A worker that has just started passes it to ApplyDeficit.
func (p *Pacer) GetDeficit(now time.Time) Deficit {
	p.chargeUsage(UsageCounters{}, now)
	return Deficit{Calls: max(-p.callBucket.level, 0), Tokens: max(-p.tokenBucket.level, 0)}
}

// ApplyDeficit adopts the deficit that another worker reported, if it exceeds this worker's.
func (p *Pacer) ApplyDeficit(deficit Deficit, now time.Time) {
	p.chargeUsage(UsageCounters{}, now)
	if deficit.Calls > 0 {
		p.callBucket.level = min(p.callBucket.level, -deficit.Calls)
	}
	if deficit.Tokens > 0 {
		p.tokenBucket.level = min(p.tokenBucket.level, -deficit.Tokens)
	}
}
