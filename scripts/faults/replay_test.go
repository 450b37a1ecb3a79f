//go:build linux

package faults

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

func TestReplay_FinishesJobsThatExhaustedRetries(t *testing.T) {
	t.Parallel()
	const failingJobCount = 10
	ids := newNames("job", selectByForm(1000, 10_000))
	failsUntilRecovery := map[string]bool{}
	failsFirstCall := map[string]bool{}
	for rank, i := range newSeededRandom(t).Perm(len(ids)) {
		failsUntilRecovery[ids[i]] = rank < failingJobCount
		failsFirstCall[ids[i]] = rank < len(ids)/5
	}
	var hasRecovered atomic.Bool
	api := startProvider(t, func(name string, callNumber int) fake.Reply {
		if failsFirstCall[name] && callNumber == 1 || failsUntilRecovery[name] && !hasRecovered.Load() {
			return newUnavailableReply()
		}
		return fake.Reply{}
	})
	s := startSystem(t, embeddedServer, 64, api.formatConfig(selectByForm(fastRetrySetting, ""))+noRedriveSetting)

	start := time.Now()
	s.submitJobs(ids...)
	records := s.verifyExactlyOnce().records
	for _, id := range ids {
		record := records[id]
		expectedCount := 1
		if failsUntilRecovery[id] {
			expectedCount = maxAttempts
			requireDead(t, record, job.AllProvidersFailed)
		} else {
			api.requireDone(record)
			if failsFirstCall[id] {
				expectedCount = 2
			}
		}
		if api.countCalls(id) != expectedCount || record.Attempts != expectedCount {
			t.Fatalf("expected %d calls and attempts, actual %d calls for %s", expectedCount, api.countCalls(id), formatJob(record))
		}
	}
	var stats dlq.Stats
	assert.NoError(t, jsonx.Unmarshal(s.runWorkerCommand("dlq", "stats", "--json"), &stats))
	assert.Equal(t, "total of worker dlq stats", stats.Total, failingJobCount)
	t.Logf("%d done jobs and %d dead letters from %d calls, checked after %s",
		len(ids)-stats.Total, stats.Total, api.Count(), measureElapsed(start))

	hasRecovered.Store(true)
	start = time.Now()
	earlierCallCount := api.Count()
	s.runWorkerCommand("dlq", "replay", "--all")
	for _, record := range s.verifyExactlyOnce().records {
		api.requireDone(record)
	}
	assert.Equal(t, "calls made by the replay", api.Count()-earlierCallCount, failingJobCount)
	t.Logf("replayed the dead letters, checked after %s", measureElapsed(start))

	start = time.Now()
	earlierCallCount = api.Count()
	for _, existing := range s.submitJobs(ids...) {
		api.requireDone(existing)
	}
	s.verifyExactlyOnce()
	assert.Equal(t, "calls made by submitting every job again", api.Count()-earlierCallCount, 0)
	t.Logf("submitted every job again, checked after %s", measureElapsed(start))
}
