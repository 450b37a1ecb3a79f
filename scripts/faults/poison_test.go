//go:build linux

package faults

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

// A poison job is one that crashes the worker that runs it. Here the provider kills the worker during that job's call.
func TestPoisonJob_IsDeadAfterKillingWorkers(t *testing.T) { runInEachLayout(t, testPoisonJob) }

func testPoisonJob(t *testing.T, layout serverLayout) {
	const (
		poisonID     = "poison"
		maxKillCount = 6
		// A healthy job's call takes longer than killDelay, so the kill interrupts any call that starts with the poison job's.
		killDelay           = 30 * time.Millisecond
		healthyCallDuration = 150 * time.Millisecond
	)
	healthyIDs := newNames("healthy", selectByForm(5, 40))
	var worker atomic.Pointer[node]
	api := startProvider(t, func(name string, callNumber int) fake.Reply {
		if name != poisonID {
			return fake.Reply{Delay: healthyCallDuration, Hang: callNumber == 1}
		}
		if callNumber > 1 {
			target := worker.Load()
			time.Sleep(killDelay)
			target.killProcess()
		}
		return fake.Reply{Hang: true}
	})
	s := startSystem(t, layout, 64, api.formatConfig("timeout: 10m")+getShortLeaseSetting())
	worker.Store(s.worker)

	// The test makes the first kill itself, once every job has a call in progress.
	start := time.Now()
	s.submitJobs(slices.Insert(slices.Clone(healthyIDs), len(healthyIDs)/2, poisonID)...)
	api.waitForCalls(len(healthyIDs) + 1)
	s.worker.killProcess()

	var hasResult atomic.Bool
	ctx := newTimeoutContext(t)
	go func() {
		// Wait returns an error immediately if the server is down when it is called.
		for ctx.Err() == nil && !hasResult.Load() {
			_, err := s.client.Wait(ctx, poisonID)
			hasResult.Store(err == nil)
			time.Sleep(pollInterval)
		}
	}()
	killCount := 0
	assert.WaitUntilNoError(t, getWaitTimeout(), func() error {
		if s.worker.getExitState() != nil {
			s.worker.requireKilled()
			killCount++
			if killCount > maxKillCount {
				t.Fatalf("kills by the poison job: actual %d, expected at most %d", killCount, maxKillCount)
			}
			s.worker.startProcess()
		}
		if !hasResult.Load() {
			return fmt.Errorf("the poison job has no result after %d kills", killCount)
		}
		return nil
	})

	records := s.verifyExactlyOnce().records
	requireDead(t, records[poisonID], job.Crashed)
	for _, id := range healthyIDs {
		api.requireDone(records[id])
	}
	assert.Equal(t, "calls of the poison job", api.countCalls(poisonID), killCount)
	s.worker.assertRunning()
	t.Logf("marked as crashed after %d kills; %d healthy jobs finished with %d calls; checked after %s",
		killCount, len(healthyIDs), api.Count()-killCount, measureElapsed(start))
}
