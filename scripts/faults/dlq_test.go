//go:build linux

package faults

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

func (s *system) countDeadLetters() int {
	s.t.Helper()
	stats, err := s.client.DeadLetterStats(newTimeoutContext(s.t))
	assert.NoError(s.t, err)
	return stats.Total
}

// waitForDeadLetterCount polls the number of dead letters until isExpected accepts it.
func (s *system) waitForDeadLetterCount(isExpected func(count int) bool) {
	s.t.Helper()
	assert.NoError(s.t, proc.Poll(newTimeoutContext(s.t), selectByForm(pollInterval, 300*time.Millisecond), func() error {
		count := s.countDeadLetters()
		if !isExpected(count) {
			return fmt.Errorf("the DLQ has %d dead letters", count)
		}
		return nil
	}))
}

func TestLargeDLQ_ServesQueriesAndReplays(t *testing.T) {
	t.Parallel()
	var hasRecovered atomic.Bool
	api := startProvider(t, func(string, int) fake.Reply {
		if hasRecovered.Load() {
			return fake.Reply{}
		}
		return fake.Reply{Status: http.StatusBadRequest}
	})
	s := startSystem(t, embeddedServer, 256, api.formatConfig(""))
	ids := newNames("job", selectByForm(3000, 300_000))
	for chunk := range slices.Chunk(ids, 10_000) {
		s.submitJobs(chunk...)
	}
	s.waitForDeadLetterCount(func(count int) bool { return count == len(ids) })

	initialMB := s.worker.readResidentMB()
	statusURL := "http://" + s.worker.httpAddress + "/status"
	for name, runQuery := range map[string]func(){
		"dlq stats":       func() { s.runWorkerCommand("dlq", "stats") },
		"a filtered page": func() { s.runWorkerCommand("dlq", "list", "--pipeline", pipelineName, "--error", "rejected") },
		"an empty page":   func() { s.runWorkerCommand("dlq", "list", "--error", "outage") },
		"GET /status":     func() { assert.NoError(t, proc.CheckURL(newTimeoutContext(t), statusURL)) },
	} {
		start := time.Now()
		runQuery()
		t.Logf("%s: %s, and %+d MB", name, measureElapsed(start), s.worker.readResidentMB()-initialMB)
	}

	hasRecovered.Store(true)
	replayCount := len(ids) / 10
	start := time.Now()
	s.runWorkerCommand("dlq", "replay", "--limit", strconv.Itoa(replayCount))
	t.Logf("%d replayed at %.0f a second", replayCount, float64(replayCount)/time.Since(start).Seconds())

	// Run two replays concurrently, kill one of them, and then run another.
	killedReplay := s.newWorkerCommand("dlq", "replay", "--limit", strconv.Itoa(replayCount), "--rate", strconv.Itoa(replayCount))
	assert.NoError(t, killedReplay.Start())
	s.waitForDeadLetterCount(func(count int) bool { return count < len(ids)-replayCount })
	s.runWorkerCommand("dlq", "replay", "--limit", strconv.Itoa(replayCount/2))
	_ = killedReplay.Process.Kill() // The command may already have exited.
	_ = killedReplay.Wait()
	s.runWorkerCommand("dlq", "replay", "--limit", strconv.Itoa(replayCount))
	s.waitUntilIdle()

	replayedCount := 0
	for _, id := range ids {
		callCount := api.countCalls(id)
		if callCount != 1 && callCount != 2 {
			t.Fatalf("calls of job %s: actual %d, expected 1 or 2", id, callCount)
		}
		replayedCount += callCount - 1
	}
	assert.Equal(t, "remaining dead letters", s.countDeadLetters(), len(ids)-replayedCount)
	if replayedCount < 2*replayCount {
		t.Errorf("replayed jobs: actual %d, expected at least %d", replayedCount, 2*replayCount)
	}
}
