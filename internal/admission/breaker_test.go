package admission

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/policy"
)

func TestAcquire_OrdinaryCallsDoNoIO(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		worker := fleet.startWorker()
		assert.DeepEqual(t, "snapshot", worker.getSnapshot(), Snapshot{AvailablePermits: Unlimited})

		worker.makeCalls(failureThreshold-1, failureResult)
		isOpen := worker.makeCalls(100, successResult)

		state, failureCount := worker.GetBreakerState(time.Now())
		assert.Equal(t, "Release reports an open breaker", isOpen, false)
		assert.Equal(t, "state", state, breakers.Closed)
		assert.Equal(t, "failures", failureCount, failureThreshold-1)
		assert.DeepEqual(t, "last success", worker.GetLastSuccess(), time.Now())
		assert.Equal(t, "store updates", worker.updateCount.Load(), 0)
		assert.Equal(t, "usage notifications", worker.usageNotificationCount.Load(), 0)
	})
}

func TestRelease_OpensBreakerOnEveryWorkerAtThreshold(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		caller := fleet.startWorker()
		peer := fleet.startWorker()
		assert.Equal(t, "open below the threshold", caller.makeCalls(failureThreshold-1, failureResult), false)
		assert.Equal(t, "open at the threshold", caller.makeCalls(1, failureResult), true)

		now := time.Now()
		assert.DeepEqual(t, "stored status", fleet.breakers.getValue(), breakers.Status{
			State: breakers.Open, Generation: 1, Since: now, NextProbe: now.Add(cooldown),
			Failures: failureThreshold, Cause: "status 503",
		})
		for _, worker := range []*testWorker{caller, peer} {
			worker.assertRefusal("refusal", policy.Availability{State: policy.Down, Since: now, Until: now.Add(cooldown)})
		}
	})
}

func TestRelease_RefusesCallsWhileTripIsBeingStored(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		worker := fleet.startWorker()
		worker.storeLatency = time.Second
		worker.makeCalls(failureThreshold-1, failureResult)
		lastPermit := worker.acquirePermit()
		go worker.releasePermit(lastPermit, failureResult)
		synctest.Wait()

		fleet.assertStoredState("stored state during the write", breakers.Closed)
		worker.assertRefusal("refusal during the write", policy.Availability{State: policy.Down, Since: time.Now()})
		advanceTime(time.Second)
		assert.Equal(t, "stored state after the write", fleet.breakers.getValue().State, breakers.Open)
	})
}

func TestRelease_KeepsAdmittingIfTripCannotBeStored(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		worker := fleet.startWorker()
		worker.isDisconnected.Store(true)
		assert.Equal(t, "open after a failed write", worker.makeCalls(failureThreshold, failureResult), false)

		worker.isDisconnected.Store(false)
		assert.Equal(t, "open after the next failure", worker.makeCalls(1, failureResult), true)
	})
}

func TestRelease_IgnoresFailuresFromEarlierGeneration(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		slowWorker := fleet.startWorker()
		var slowPermits []*Permit
		for range failureThreshold {
			slowPermits = append(slowPermits, slowWorker.acquirePermit())
		}
		peer := fleet.startWorker()
		peer.makeCalls(failureThreshold, failureResult)
		advanceTime(cooldown)
		peer.makeCalls(1, successResult)

		for _, permit := range slowPermits {
			assert.Equal(t, "open after a late failure", slowWorker.releasePermit(permit, failureResult), false)
		}
		_, failureCount := slowWorker.GetBreakerState(time.Now())
		assert.Equal(t, "failures in the new generation", failureCount, 0)
	})
}

func TestAcquire_GrantsOneBreakerProbeAmongWorkers(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		workers := []*testWorker{fleet.startWorker(), fleet.startWorker(), fleet.startWorker()}
		workers[0].makeCalls(failureThreshold, failureResult)
		advanceTime(cooldown - time.Nanosecond)
		assert.Equal(t, "probe is due before the cooldown ends", workers[0].getSnapshot().IsProbe, false)
		advanceTime(time.Nanosecond)
		for _, worker := range workers {
			assert.Equal(t, "probe is due on "+worker.id, worker.getSnapshot().IsProbe, true)
		}

		permits, refusals := acquireConcurrently(workers)

		assert.DeepEqual(t, "refusals", refusals, []policy.AvailabilityState{policy.Down, policy.Down})
		assert.Equal(t, "IsProbe", permits[0].IsProbe, true)
		assert.Equal(t, "open after a successful probe", permits[0].Release(t.Context(), successResult, time.Now()), false)
		for _, worker := range workers {
			assert.Equal(t, "calls in flight on "+worker.id, worker.inFlightCount, 0)
			assert.Equal(t, "availability on "+worker.id, worker.getSnapshot().State, policy.Ready)
			// The first stored status is not reported as a transition.
			assert.DeepEqual(t, "transitions on "+worker.id, worker.transitions, []breakers.State{breakers.HalfOpen, breakers.Closed})
		}
	})
}

func TestRelease_FailedProbeRestartsCooldownAndAbandonedProbeDoesNot(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		worker := fleet.startWorker()
		worker.makeCalls(failureThreshold, failureResult)
		openedAt := time.Now()
		advanceTime(cooldown)

		assert.Equal(t, "open after an abandoned probe", worker.makeCalls(1, Result{}), true)
		assert.Equal(t, "open after a failed probe", worker.makeCalls(1, timeoutResult), true)
		worker.assertRefusal("refusal", policy.Availability{State: policy.Down, Since: openedAt, Until: time.Now().Add(cooldown)})
		assert.Equal(t, "cause", fleet.breakers.getValue().Cause, "timeout")

		advanceTime(cooldown)
		assert.Equal(t, "FailedProbes", worker.getSnapshot().FailedProbes, 1)
	})
}

func TestAcquire_TakesOverProbeOnlyAfterRenewalsStop(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		prober := fleet.startWorker()
		peer := fleet.startWorker()
		prober.makeCalls(failureThreshold, failureResult)
		advanceTime(cooldown)
		firstProbe := prober.acquirePermit()
		advanceTime(5 * lease)
		assert.Equal(t, "peer may probe while the lease is renewed", peer.getSnapshot().IsProbe, false)

		prober.isDisconnected.Store(true)
		advanceTime(lease)
		secondProbe := peer.acquirePermit()
		assert.Equal(t, "prober", fleet.breakers.getValue().Prober, peer.id)

		prober.isDisconnected.Store(false)
		prober.releasePermit(firstProbe, successResult)
		fleet.assertStoredState("state after the superseded probe", breakers.HalfOpen)
		peer.releasePermit(secondProbe, successResult)
		fleet.assertStoredState("state after the current probe", breakers.Closed)
	})
}

func TestAcquire_UntriedJobProbesTentativeBreakerOnceDuringCooldown(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		worker := fleet.startWorker()
		repeatFailure := failureResult
		repeatFailure.IsRepeatFailure = true
		worker.makeCalls(1, failureResult)
		worker.makeCalls(failureThreshold-1, repeatFailure)
		assert.Equal(t, "Tentative", fleet.breakers.getValue().Tentative, true)
		assert.Equal(t, "availability for a failed job", worker.getSnapshot().State, policy.Down)

		permit, refusal := worker.tryAcquire(Demand{IsUntried: true})
		if permit == nil || !permit.IsProbe {
			t.Fatalf("permit %+v and refusal %+v for an untried job, expected a probe", permit, refusal)
		}
		worker.releasePermit(permit, failureResult)

		_, refusal = worker.tryAcquire(Demand{IsUntried: true})
		assert.Equal(t, "availability for a second untried job", refusal.State, policy.Down)
	})
}

func TestRelease_ShortensCooldownIfPromotedJobClosedBreaker(t *testing.T) {
	for isPromoted, expectedCooldown := range map[bool]time.Duration{true: queueHeadCooldown, false: cooldown} {
		runWithFleet(t, func(t *testing.T, fleet *testFleet) {
			worker := fleet.startWorker()
			worker.makeCalls(failureThreshold, failureResult)
			advanceTime(cooldown)
			worker.makeCalls(1, Result{Outcome: breakers.Healthy, IsPromoted: isPromoted})

			worker.makeCalls(failureThreshold, failureResult)
			assert.Equal(t, "cooldown", time.Until(fleet.breakers.getValue().NextProbe), expectedCooldown)
		})
	}
}

func TestGetAvailability_RampsUpAfterBreakerCloses(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		worker := fleet.startWorker()
		worker.makeCalls(failureThreshold, failureResult)
		advanceTime(cooldown)
		worker.makeCalls(1, successResult)

		firstPermit := worker.acquirePermit()
		worker.acquirePermit()
		worker.assertRefusal("third call", policy.Availability{State: policy.Limited, Until: time.Now().Add(rampRecheckInterval)})

		worker.releasePermit(firstPermit, successResult)
		assert.Equal(t, "permits after one success", worker.getSnapshot().AvailablePermits, 2)
		advanceTime(500 * time.Millisecond)
		assert.Equal(t, "permits after 500ms", worker.getSnapshot().AvailablePermits, 8)
		advanceTime(4 * time.Second)
		assert.Equal(t, "permits after the ramp", worker.getSnapshot().AvailablePermits, Unlimited)
	})
}

func TestAcquire_ObeysForcedState(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		worker := fleet.startWorker()
		fleet.updateStatus(func(status *breakers.Status) bool { return status.Force(breakers.Closed, time.Time{}, time.Now()) })
		assert.Equal(t, "open while forced closed", worker.makeCalls(50, failureResult), false)

		forcedAt := time.Now()
		forcedUntil := forcedAt.Add(time.Hour)
		fleet.updateStatus(func(status *breakers.Status) bool { return status.Force(breakers.Open, forcedUntil, forcedAt) })
		advanceTime(time.Hour - time.Second)
		worker.assertRefusal("refusal while forced open", policy.Availability{State: policy.Down, Since: forcedAt, Until: forcedUntil})

		advanceTime(time.Second)
		assert.Equal(t, "probe is due when the forced state expires", worker.getSnapshot().IsProbe, true)
	})
}

func TestApplyStatus_IgnoresEarlierRevision(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		worker := fleet.startWorker()
		worker.ApplyStatus(breakers.Status{State: breakers.Open, NextProbe: time.Now().Add(cooldown)}, 5)
		worker.ApplyStatus(breakers.Status{State: breakers.Closed}, 4)
		worker.ApplyStatus(breakers.Status{State: breakers.Closed}, 5)

		state, _ := worker.GetBreakerState(time.Now())
		assert.Equal(t, "state", state, breakers.Open)
	})
}
