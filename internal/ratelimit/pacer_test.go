package ratelimit

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

var epoch = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

const (
	simulationDuration = 2 * time.Minute
	// providerCapacity is how many calls a provider with a limit of 100 per second accepts in simulationDuration.
	providerCapacity = 12000
)

// simulatedProvider accepts or rejects a call at offset after epoch. retryAfter is the delay that a rejection requests, or zero.
type simulatedProvider func(offset time.Duration) (isAccepted bool, retryAfter time.Duration)

// newFixedWindowProvider accepts callLimit calls in each window. A rejection requests a delay until the next window.
func newFixedWindowProvider(callLimit int, window time.Duration) simulatedProvider {
	var windowIndex int64
	callCount := 0
	return func(offset time.Duration) (bool, time.Duration) {
		if int64(offset/window) != windowIndex {
			windowIndex = int64(offset / window)
			callCount = 0
		}
		callCount++
		if callCount <= callLimit {
			return true, 0
		}
		return false, window - offset%window
	}
}

// omitRetryAfter returns provider, except that its rejections request no delay.
func omitRetryAfter(provider simulatedProvider) simulatedProvider {
	return func(offset time.Duration) (bool, time.Duration) {
		isAccepted, _ := provider(offset)
		return isAccepted, 0
	}
}

// newTokenBucketProvider accepts 100 calls per second, with bursts of up to capacity calls.
func newTokenBucketProvider(capacity float64, retryAfter time.Duration) simulatedProvider {
	level := capacity
	var previousOffset time.Duration
	return func(offset time.Duration) (bool, time.Duration) {
		level = min(capacity, level+100*(offset-previousOffset).Seconds())
		previousOffset = offset
		if level < 1 {
			return false, retryAfter
		}
		level--
		return true, 0
	}
}

// simulateCalls calls provider in every millisecond of simulationDuration in which pacer allows it.
func simulateCalls(pacer *Pacer, provider simulatedProvider, estimate Estimate, usage job.Usage) (acceptedCount, rejectedCount int) {
	retry, _ := policy.Preset("llm")
	for offset := time.Duration(0); offset < simulationDuration; offset += time.Millisecond {
		now := epoch.Add(offset)
		permitCount, _ := pacer.GetAvailablePermits(now)
		if permitCount == 0 || now.Before(pacer.Throttle.Until) {
			continue
		}

		reservedTokens := pacer.Reserve(estimate, now)
		isAccepted, retryAfter := provider(offset)
		if isAccepted {
			acceptedCount++
			pacer.ReconcileUsage(estimate, reservedTokens, CallResult{Answered: true, Usage: usage}, now)
		} else {
			rejectedCount++
			pacer.ReconcileUsage(estimate, reservedTokens, CallResult{Throttled: true, Unbilled: true}, now)
			pacer.Throttle.Apply(pacer.NewRefusal(now, retryAfter, retry, now))
		}
	}
	return acceptedCount, rejectedCount
}

func TestPacer_AdaptsToUnconfiguredLimit(t *testing.T) {
	for name, provider := range map[string]simulatedProvider{
		"one-second window":                 newFixedWindowProvider(100, time.Second),
		"one-second window, no Retry-After": omitRetryAfter(newFixedWindowProvider(100, time.Second)),
		"one-minute window":                 newFixedWindowProvider(6000, time.Minute),
		"small bucket":                      newTokenBucketProvider(10, time.Second),
		"bucket, no Retry-After":            newTokenBucketProvider(100, 0),
		"bucket, short Retry-After":         newTokenBucketProvider(100, 10*time.Millisecond),
	} {
		acceptedCount, rejectedCount := simulateCalls(NewPacer(0, 0, epoch), provider, Estimate{}, job.Usage{})
		if acceptedCount < providerCapacity*8/10 || rejectedCount > acceptedCount/10 {
			t.Errorf("%s: %d calls accepted and %d rejected, expected at least 80%% of %d accepted and at most 10%% as many rejected",
				name, acceptedCount, rejectedCount, providerCapacity)
		}
	}
}

func TestPacer_AdaptiveRateExpiresAfterLimitIsRemoved(t *testing.T) {
	limitedProvider := newFixedWindowProvider(100, time.Second)
	provider := func(offset time.Duration) (bool, time.Duration) {
		if offset > 20*time.Second {
			return true, 0
		}
		return limitedProvider(offset)
	}
	pacer := NewPacer(0, 0, epoch)

	simulateCalls(pacer, provider, Estimate{}, job.Usage{})

	permitCount, _ := pacer.GetAvailablePermits(epoch.Add(simulationDuration))
	assert.Equal(t, "a ceiling was measured", pacer.Throttle.Ceiling != 0, true)
	assert.Equal(t, "available permits", permitCount, Unlimited)
}

func TestPacer_ReconcilesTokensWithReportedUsage(t *testing.T) {
	usage := job.Usage{InputTokens: 150, OutputTokens: 50}
	for _, estimate := range []Estimate{{Input: 10}, {Input: 900, MaxOutput: 16000}} {
		pacer := NewPacer(0, 6000*200, epoch)
		acceptedCount, rejectedCount := simulateCalls(pacer, newFixedWindowProvider(102, time.Second), estimate, usage)
		if acceptedCount < providerCapacity*95/100 || rejectedCount > acceptedCount/100 {
			t.Errorf("%+v: %d calls accepted and %d rejected, expected at least 95%% of %d accepted and at most 1%% as many rejected",
				estimate, acceptedCount, rejectedCount, providerCapacity)
		}
	}
}

func TestPacer_WorkersShareOneRateAcrossRestart(t *testing.T) {
	pacers := []*Pacer{NewPacer(60, 0, epoch), NewPacer(60, 0, epoch), NewPacer(60, 0, epoch)}
	var callOffsets []time.Duration
	for offset := time.Duration(0); offset < 30*time.Second; offset += time.Millisecond {
		now := epoch.Add(offset)
		if offset == 10500*time.Millisecond {
			pacers[1] = NewPacer(60, 0, now)
			pacers[1].ApplyDeficit(pacers[0].GetDeficit(now), now)
		}

		var callerRanks []int
		for rank, pacer := range pacers {
			pacer.UpdateRank(rank, len(pacers))
			permitCount, _ := pacer.GetAvailablePermits(now)
			if permitCount > 0 {
				pacer.Reserve(Estimate{}, now)
				callerRanks = append(callerRanks, rank)
				callOffsets = append(callOffsets, offset)
			}
		}
		for _, callerRank := range callerRanks {
			for rank, pacer := range pacers {
				if rank != callerRank {
					pacer.ApplyPeerUsage(fmt.Sprint(callerRank, offset), UsageCounters{Calls: 1}, UsageCounters{Calls: 1}, now)
				}
			}
		}
	}

	for i := 1; i < len(callOffsets); i++ {
		interval := callOffsets[i] - callOffsets[i-1]
		if interval < 900*time.Millisecond || interval > 1100*time.Millisecond {
			t.Fatalf("calls at %v, expected intervals between 900ms and 1.1s", callOffsets)
		}
	}
	if len(callOffsets) < 29 {
		t.Errorf("%d calls in 30s, expected at least 29", len(callOffsets))
	}
}
