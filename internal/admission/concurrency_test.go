package admission

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/policy"
)

// acquireAll acquires permits until the controller refuses, which also records unmet demand.
func (w *testWorker) acquireAll() []*Permit {
	var permits []*Permit
	for {
		permit, _ := w.tryAcquire(Demand{})
		if permit == nil {
			synctest.Wait()
			return permits
		}
		permits = append(permits, permit)
	}
}

func TestMaintainShare_SingleWorkerUsesWholeLimit(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		fleet.settings.Concurrency = 5
		worker := fleet.startWorker()
		advanceTime(10 * lease)

		permits := worker.acquireAll()
		assert.Equal(t, "permits", len(permits), 5)
		worker.assertRefusal("refusal at the limit", policy.Availability{State: policy.Limited})

		worker.releasePermit(permits[0], successResult)
		assert.Equal(t, "permits after one release", worker.getSnapshot().AvailablePermits, 1)
	})
}

func TestMaintainShare_TransfersSlotsOnlyAsCallsEnd(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		fleet.settings.Concurrency = 4
		busyWorker := fleet.startWorker()
		busyPermits := busyWorker.acquireAll()
		newWorker := fleet.startWorker()
		assert.Equal(t, "permits of the new worker while 4 calls are in flight", len(newWorker.acquireAll()), 0)

		for _, permit := range busyPermits[:2] {
			busyWorker.releasePermit(permit, successResult)
			assert.Equal(t, "permits of the worker that is above its share", len(busyWorker.acquireAll()), 0)
			assert.Equal(t, "permits of the new worker", len(newWorker.acquireAll()), 1)
		}

		busyWorker.releasePermit(busyPermits[2], successResult)
		assert.Equal(t, "permits of the new worker at its share", len(newWorker.acquireAll()), 0)
		assert.Equal(t, "permits of the worker that is below its share", len(busyWorker.acquireAll()), 1)
	})
}

func TestMaintainShare_IdleWorkerYieldsItsShare(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		fleet.settings.Concurrency = 6
		idleWorker := fleet.startWorker()
		busyWorker := fleet.startWorker()
		assert.Equal(t, "permits of the even share", len(busyWorker.acquireAll()), 3)
		assert.Equal(t, "further permits after unmet demand", len(busyWorker.acquireAll()), 3)
		assert.Equal(t, "permits of the idle worker", idleWorker.getSnapshot().AvailablePermits, 0)
	})
}

func TestMaintainShare_DeletesClaimAtShutdown(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		fleet.settings.Concurrency = 6
		stoppingWorker := fleet.startWorker()
		remainingWorker := fleet.startWorker()

		stoppingWorker.stopLoops()
		synctest.Wait()
		assert.Equal(t, "stored claims", len(fleet.shares.getValue()), 1)
		assert.Equal(t, "permits of the remaining worker", remainingWorker.getSnapshot().AvailablePermits, 6)
	})
}

func TestMaintainShare_DisconnectedWorkerLosesShareAfterLease(t *testing.T) {
	runWithFleet(t, func(t *testing.T, fleet *testFleet) {
		fleet.settings.Concurrency = 6
		disconnectedWorker := fleet.startWorker()
		peer := fleet.startWorker()
		disconnectedWorker.isDisconnected.Store(true)

		advanceTime(lease - time.Nanosecond)
		assert.Equal(t, "permits of the disconnected worker during its lease", disconnectedWorker.getSnapshot().AvailablePermits, 3)
		assert.Equal(t, "permits of its peer during the lease", peer.getSnapshot().AvailablePermits, 3)

		advanceTime(time.Nanosecond)
		assert.Equal(t, "permits of the disconnected worker after its lease", disconnectedWorker.getSnapshot().AvailablePermits, 0)
		assert.Equal(t, "permits of its peer after the lease", peer.getSnapshot().AvailablePermits, 6)
	})
}

func TestAcquire_NeverExceedsConcurrencyLimitAmongWorkers(t *testing.T) {
	for seed := range uint64(10) {
		runWithFleet(t, func(t *testing.T, fleet *testFleet) {
			random := rand.New(rand.NewPCG(seed, 0))
			limit := 1 + random.IntN(8)
			fleet.settings.Concurrency = limit
			workers := []*testWorker{fleet.startWorker(), fleet.startWorker(), fleet.startWorker()}

			var inFlight []*Permit
			peakInFlight := 0
			for range 200 {
				inFlight = append(inFlight, workers[random.IntN(len(workers))].acquireAll()...)
				peakInFlight = max(peakInFlight, len(inFlight))

				random.Shuffle(len(inFlight), func(i, j int) { inFlight[i], inFlight[j] = inFlight[j], inFlight[i] })
				keptCount := random.IntN(len(inFlight) + 1)
				for _, permit := range inFlight[keptCount:] {
					permit.Release(t.Context(), successResult, time.Now())
				}
				inFlight = inFlight[:keptCount]
				advanceTime(time.Duration(random.IntN(300)) * time.Millisecond)
			}
			if peakInFlight != limit {
				t.Errorf("seed %d: at most %d calls were in flight, expected the limit %d", seed, peakInFlight, limit)
			}
		})
	}
}
