package admission

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// hangingLatency exceeds the timeout of every probe.
const hangingLatency = time.Hour

// unsupportedResult is the result of a synthetic probe that the provider rejects because of its form.
var unsupportedResult = Result{Failure: &job.Failure{Message: "status 400", Status: 400}}

func assertProbeRequests(t *testing.T, prober *fakeProber, expected ...ProbeRequest) {
	t.Helper()
	assert.DeepEqual(t, "probe requests", prober.listRequests(), expected, cmp.AllowUnexported(ProbeRequest{}))
}

func TestConfirmTrip_OpensBreakerOnlyIfProbeConfirmsFailure(t *testing.T) {
	for name, testCase := range map[string]struct {
		jobResult, probeResult Result
		probeLatency           time.Duration
		expectedOpen           bool
		expectedStalled        bool
	}{
		"probe succeeds":                  {jobResult: failureResult, probeResult: successResult},
		"probe is skipped":                {jobResult: failureResult, probeResult: Result{}},
		"probe is slow, jobs failed fast": {jobResult: failureResult, probeLatency: hangingLatency},
		"probe fails":                     {jobResult: failureResult, probeResult: failureResult, expectedOpen: true},
		"provider rejects the probe":      {jobResult: failureResult, probeResult: unsupportedResult, expectedOpen: true},
		"probe and jobs time out": {
			jobResult: timeoutResult, probeLatency: hangingLatency, expectedOpen: true, expectedStalled: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFleet(t, func(t *testing.T, fleet *testFleet) {
				prober := fleet.enableSyntheticProbes(testCase.probeResult, testCase.probeLatency)
				worker := fleet.startWorker()

				isOpen := worker.makeCalls(failureThreshold, testCase.jobResult)

				assertProbeRequests(t, prober, ProbeRequest{Timeout: minConfirmationTimeout, IsCausedByCalls: true})
				assert.Equal(t, "open", isOpen, testCase.expectedOpen)
				assert.Equal(t, "Stalled", fleet.breakers.getValue().Stalled, testCase.expectedStalled)
				_, failureCount := worker.GetBreakerState(time.Now())
				assert.Equal(t, "failures still counted", failureCount, 0)
			})
		})
	}
}

func TestConfirmTrip_BlocksNewCallsAndOtherFailuresUntilDecided(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		prober := fleet.enableSyntheticProbes(failureResult, time.Second)
		worker := fleet.startWorker()

		// The call in flight raises the threshold by one.
		concurrentPermit := worker.acquirePermit()
		worker.makeCalls(failureThreshold, failureResult)
		releaseResults := make(chan bool, 2)
		for _, permit := range []*Permit{worker.acquirePermit(), concurrentPermit} {
			go func() { releaseResults <- worker.releasePermit(permit, failureResult) }()
			synctest.Wait()
		}
		assert.Equal(t, "releases that returned during the confirmation", len(releaseResults), 0)
		worker.assertRefusal("refusal during the confirmation", policy.Availability{State: policy.Limited})

		advanceTime(time.Second)
		assert.Equal(t, "first release reports an open breaker", <-releaseResults, true)
		assert.Equal(t, "second release reports an open breaker", <-releaseResults, true)
		assert.Equal(t, "probes", prober.countRequests(), 1)
	})
}

func TestConfirmTrip_SendsAtMostOneProbePerSecond(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		prober := fleet.enableSyntheticProbes(successResult, 0)
		worker := fleet.startWorker()
		assert.Equal(t, "open", worker.makeCalls(100, failureResult), false)
		assert.Equal(t, "probes in the first second", prober.countRequests(), 1)

		advanceTime(time.Second)
		worker.makeCalls(100, failureResult)
		assert.Equal(t, "probes in two seconds", prober.countRequests(), 2)
	})
}

func TestRunProbes_SendsOneProbePerCooldownAmongWorkers(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		prober := fleet.enableSyntheticProbes(failureResult, time.Second)
		workers := []*testWorker{fleet.startWorker(), fleet.startWorker(), fleet.startWorker()}
		workers[0].makeCalls(failureThreshold, failureResult)
		openedAt := time.Now()

		advanceTime(cooldown + time.Second)
		assert.Equal(t, "probes after one cooldown, including the confirmation", prober.countRequests(), 2)
		workers[1].assertRefusal("refusal of a job", policy.Availability{State: policy.Down, Since: openedAt})

		prober.setResponse(successResult, time.Second)
		advanceTime(cooldown + time.Second)
		assert.Equal(t, "probes after two cooldowns", prober.countRequests(), 3)
		fleet.assertStoredState("state after a successful probe", breakers.Closed)
	})
}

func TestRunProbes_UsesJobsAsProbesAfterProviderRejectsProbe(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		prober := fleet.enableSyntheticProbes(unsupportedResult, 0)
		worker := fleet.startWorker()
		worker.makeCalls(failureThreshold, failureResult)

		advanceTime(cooldown)
		assert.Equal(t, "a job may probe", worker.getSnapshot().IsProbe, true)
		assert.Equal(t, "RequestProbe", worker.RequestProbe(time.Now()), false)
		assert.Equal(t, "synthetic probes", prober.countRequests(), 1)

		prober.setResponse(successResult, 0)
		advanceTime((unsupportedCooldownCount - 1) * cooldown)
		assert.Equal(t, "synthetic probes after unsupportedCooldownCount cooldowns", prober.countRequests(), 2)
		fleet.assertStoredState("state", breakers.Closed)
	})
}

func TestRunProbes_SendsNoProbeWhileForcedOpen(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		prober := fleet.enableSyntheticProbes(successResult, 0)
		fleet.startWorker()
		fleet.updateStatus(func(status *breakers.Status) bool { return status.Force(breakers.Open, time.Time{}, time.Now()) })
		advanceTime(time.Hour)
		assert.Equal(t, "probes", prober.countRequests(), 0)
	})
}

func TestRunProbes_OpensBreakerOfHangingComponentUntilCallSucceeds(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		prober := fleet.enableSyntheticProbes(successResult, hangingLatency)
		worker := fleet.startWorker()
		slowPermit := worker.acquirePermit()
		worker.acquirePermit()

		advanceTime(stallThreshold - time.Nanosecond)
		assert.Equal(t, "probes before stallThreshold", prober.countRequests(), 0)
		advanceTime(time.Nanosecond + probeTimeout)
		assertProbeRequests(t, prober, ProbeRequest{Timeout: probeTimeout, IsCausedByCalls: true})
		fleet.assertStoredState("state after the probe timed out", breakers.Open)
		assert.Equal(t, "stalled calls", worker.CountStalledCalls(), 2)

		assert.Equal(t, "open after a success", worker.releasePermit(slowPermit, successResult), false)
		assert.Equal(t, "stalled calls after a success", worker.CountStalledCalls(), 1)
	})
}

func TestRunProbes_DoublesTimeoutWhileStalled(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		prober := fleet.enableSyntheticProbes(successResult, hangingLatency)
		worker := fleet.startWorker()
		worker.makeCalls(failureThreshold, timeoutResult)

		advanceTime(5*cooldown + (1+2+4+8)*probeTimeout)

		var timeoutFactors []int
		for _, request := range prober.listRequests()[1:] { // the first request is the confirmation
			timeoutFactors = append(timeoutFactors, int(request.Timeout/probeTimeout))
		}
		assert.DeepEqual(t, "timeouts as multiples of probeTimeout", timeoutFactors, []int{1, 2, 4, 8, 1})
	})
}

func TestRunProbes_KeepsBreakerClosedIfCallSucceedsDuringStallProbe(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		prober := fleet.enableSyntheticProbes(successResult, hangingLatency)
		worker := fleet.startWorker()
		permit := worker.acquirePermit()
		advanceTime(stallThreshold + time.Second)
		worker.releasePermit(permit, successResult)

		advanceTime(probeTimeout)
		assert.Equal(t, "probes", prober.countRequests(), 1)
		fleet.assertStoredState("state", breakers.Closed)
	})
}

func TestRunProbes_WaitsForKnownLatencyAtConcurrencyLimit(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		const latency = 5 * time.Minute
		fleet.settings.Concurrency = 1
		prober := fleet.enableSyntheticProbes(successResult, 0)
		worker := fleet.startWorker()
		firstPermit := worker.acquirePermit()
		advanceTime(latency)
		assert.Equal(t, "probes while no latency is known", prober.countRequests(), 0)

		worker.releasePermit(firstPermit, successResult)
		worker.acquirePermit()
		advanceTime(3*latency - time.Second)
		assert.Equal(t, "probes before three times the latency", prober.countRequests(), 0)
		advanceTime(time.Second)
		assert.Equal(t, "probes at three times the latency", prober.countRequests(), 1)
	})
}

func TestRequestProbe_SendsAtMostOneProbePerCooldown(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		assert.Equal(t, "RequestProbe without SendProbe", fleet.startWorker().RequestProbe(time.Now()), false)

		prober := fleet.enableSyntheticProbes(successResult, 0)
		worker := fleet.startWorker()
		assert.Equal(t, "RequestProbe", worker.RequestProbe(time.Now()), true)
		synctest.Wait()
		assertProbeRequests(t, prober, ProbeRequest{Timeout: probeTimeout})
		assert.DeepEqual(t, "last success", worker.GetLastSuccess(), time.Now())

		worker.RequestProbe(time.Now())
		advanceTime(cooldown - time.Nanosecond)
		assert.Equal(t, "probes within one cooldown", prober.countRequests(), 1)
		advanceTime(time.Hour)
		assert.Equal(t, "probes for two requests", prober.countRequests(), 2)
	})
}
