package admission

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

func TestRelease_PausesEveryWorkerForRetryAfter(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		const retryAfter = 7 * time.Second
		caller := fleet.startWorker()
		peer := fleet.startWorker()
		assert.Equal(t, "open after a rate-limit reply", caller.makeCalls(1, newThrottledResult(retryAfter)), false)

		expected := policy.Availability{State: policy.Paused, Since: time.Now(), Until: time.Now().Add(retryAfter)}
		advanceTime(retryAfter - time.Nanosecond)
		caller.assertRefusal("refusal on the caller", expected)
		peer.assertRefusal("refusal on its peer", expected)

		advanceTime(time.Nanosecond)
		assert.Equal(t, "availability after the pause", peer.getSnapshot().State, policy.Ready)
	})
}

func TestAcquire_GrantsOnePauseProbeAmongWorkers(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		workers := []*testWorker{fleet.startWorker(), fleet.startWorker(), fleet.startWorker()}
		workers[0].makeCalls(1, newThrottledResult(time.Hour))
		assert.DeepEqual(t, "PauseProbeAt", workers[1].getSnapshot().PauseProbeAt, time.Now().Add(pauseProbeInterval))
		advanceTime(pauseProbeInterval)

		permits, refusals := acquireConcurrently(workers)

		assert.DeepEqual(t, "refusals", refusals, []policy.AvailabilityState{policy.Paused, policy.Paused})
		assert.Equal(t, "the pause probe is a breaker probe", permits[0].IsProbe, false)
		permits[0].Release(t.Context(), successResult, time.Now())
		for _, worker := range workers {
			assert.Equal(t, "availability on "+worker.id, worker.getSnapshot().State, policy.Ready)
		}
	})
}

func TestRelease_PauseProbeReplacesPauseUnlessAbandoned(t *testing.T) {
	runWithFleet(t, func(_ *testing.T, fleet *testFleet) {
		worker := fleet.startWorker()
		worker.makeCalls(1, newThrottledResult(time.Hour))
		pausedAt := time.Now()

		advanceTime(pauseProbeInterval)
		worker.makeCalls(1, Result{})
		expected := policy.Availability{State: policy.Paused, Since: pausedAt, Until: pausedAt.Add(time.Hour)}
		worker.assertRefusal("refusal after an abandoned probe", expected)

		advanceTime(pauseProbeInterval)
		worker.makeCalls(1, newThrottledResult(5*time.Second))
		expected.Until = time.Now().Add(5 * time.Second)
		worker.assertRefusal("refusal after a throttled probe", expected)
	})
}

func TestAcquire_ProbesPauseThatCouldNotBeStored(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		worker := fleet.startWorker()
		peer := fleet.startWorker()
		worker.isDisconnected.Store(true)
		worker.makeCalls(1, newThrottledResult(time.Hour))
		worker.isDisconnected.Store(false)
		assert.Equal(t, "availability on the caller", worker.getSnapshot().State, policy.Paused)
		assert.Equal(t, "availability on its peer", peer.getSnapshot().State, policy.Ready)

		advanceTime(pauseProbeInterval)
		worker.makeCalls(1, successResult)
		assert.Equal(t, "permits after the probe", worker.getSnapshot().AvailablePermits, Unlimited)
	})
}

func TestRunProbes_EndsLongPauseWithOneSyntheticProbe(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		prober := fleet.enableSyntheticProbes(successResult, time.Second)
		caller := fleet.startWorker()
		peer := fleet.startWorker()
		caller.makeCalls(1, newThrottledResult(time.Hour))

		advanceTime(pauseProbeInterval)
		assert.Equal(t, "availability for a job during the probe", peer.getSnapshot().State, policy.Paused)
		advanceTime(time.Second)
		assertProbeRequests(t, prober, ProbeRequest{Timeout: probeTimeout, isPauseProbe: true})
		assert.Equal(t, "availability after the probe", peer.getSnapshot().State, policy.Ready)
	})
}

func TestAcquire_PacesCallsOfAllWorkersAtRPM(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		fleet.settings.RPM = 60
		caller := fleet.startWorker()
		peer := fleet.startWorker()
		assert.Equal(t, "availability at startup", caller.getSnapshot().State, policy.Limited)
		advanceTime(time.Second)

		caller.makeCalls(1, successResult)
		assert.Equal(t, "usage notifications", caller.usageNotificationCount.Load(), 2)
		usage, _ := caller.TakeUsageDelta()
		assert.Equal(t, "usage delta", usage.Delta, ratelimit.UsageCounters{Calls: 1, Answered: 1})
		_, hasMoreUsage := caller.TakeUsageDelta()
		assert.Equal(t, "second TakeUsageDelta reports usage", hasMoreUsage, false)

		peer.ApplyUsageDelta(caller.id, usage, time.Now())
		assert.DeepEqual(t, "last success on the peer", peer.GetLastSuccess(), time.Now())
		newWorker := fleet.startWorker()
		newWorker.ApplyDeficit(caller.GetDeficit(time.Now()), time.Now())

		workers := []*testWorker{caller, peer, newWorker}
		advanceTime(900 * time.Millisecond)
		for _, worker := range workers {
			assert.Equal(t, "availability after 900ms on "+worker.id, worker.getSnapshot().State, policy.Limited)
		}
		advanceTime(200 * time.Millisecond)
		for _, worker := range workers {
			assert.Equal(t, "permits after 1.1s on "+worker.id, worker.getSnapshot().AvailablePermits, 1)
		}
	})
}

func TestRelease_ReconcilesReservedTokens(t *testing.T) {
	resultWithUsage := Result{Outcome: breakers.Healthy, Usage: job.Usage{InputTokens: 30, OutputTokens: 4}}
	for name, testCase := range map[string]struct {
		result         Result
		expectedTokens int64
	}{
		"reported usage": {result: resultWithUsage, expectedTokens: 34},
		"unknown usage":  {result: timeoutResult, expectedTokens: 300},
		"rejected call":  {result: failureResult, expectedTokens: 0},
	} {
		runWithFleet(t, func(t *testing.T, fleet *testFleet) {
			fleet.settings.TPM = 6000
			worker := fleet.startWorker()
			advanceTime(time.Second)

			permit, _ := worker.Acquire(t.Context(), ratelimit.Estimate{Input: 100, MaxOutput: 200}, Demand{}, time.Now())
			worker.releasePermit(permit, testCase.result)

			usage, _ := worker.TakeUsageDelta()
			assert.Equal(t, name+": tokens", usage.Total.Tokens, testCase.expectedTokens)
		})
	}
}
