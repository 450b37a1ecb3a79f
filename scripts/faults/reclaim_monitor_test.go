//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// reclaimMonitor records when jobs are reclaimed, and continuously submits the ids of reclaimed jobs again.
// Without a history nothing is reclaimed, and its methods check only what still applies.
type reclaimMonitor struct {
	*system
	provider   *provider
	hasHistory bool

	mu sync.Mutex
	// reclaimTimes holds, at the index of each result, a time by which its job had been reclaimed.
	reclaimTimes []time.Time
	// resubmitCount counts the resubmits that returned the job's result.
	resubmitCount atomic.Int64
	// stopPolling returns once the continuous resubmits have ended.
	stopPolling func()

	// The test's own goroutine uses the remaining fields.
	resumeTimes                          []time.Time
	backlogFaultCount, reclaimFaultCount int
}

func (s *system) startReclaimMonitor(api *provider, kind historyKind) *reclaimMonitor {
	s.t.Helper()
	s.followResults()
	m := &reclaimMonitor{system: s, provider: api, hasHistory: kind != noHistory}

	var poller sync.WaitGroup
	pollCtx, cancelPolling := context.WithCancel(s.t.Context())
	m.stopPolling = func() {
		cancelPolling()
		poller.Wait()
	}
	s.t.Cleanup(m.stopPolling)
	poller.Go(func() {
		random := rand.New(rand.NewPCG(*randomSeed, 0))
		for timeutil.Sleep(pollCtx, 5*pollInterval) {
			ctx, cancel := context.WithTimeout(s.t.Context(), producerTimeout)
			m.resubmitSome(ctx, random, m.pollReclaimedResults(ctx))
			cancel()
		}
	})
	return m
}

// pollReclaimedResults updates m.reclaimTimes, and returns the results of the jobs that are known to have been reclaimed.
func (m *reclaimMonitor) pollReclaimedResults(ctx context.Context) []job.Job {
	state, err := m.store.GetArchiveState(ctx)
	now := time.Now()
	results := m.results.getResults()

	m.mu.Lock()
	defer m.mu.Unlock()
	for err == nil && uint64(len(m.reclaimTimes)) < state.ReclaimedSequence {
		m.reclaimTimes = append(m.reclaimTimes, now)
	}
	return results[:min(len(results), len(m.reclaimTimes))]
}

// resubmitSome submits a few of the reclaimed jobs again through the Go client, and one on NATS.
// The submission log does not record them, so they cannot hide the loss of a job: each has a result already.
func (m *reclaimMonitor) resubmitSome(ctx context.Context, random *rand.Rand, reclaimed []job.Job) {
	var selected []job.Job
	for range min(len(reclaimed), 10) {
		// The latest results are those that are still being deleted, so they are chosen most often.
		age := random.IntN(1 + random.IntN(len(reclaimed)))
		if result := reclaimed[len(reclaimed)-1-age]; m.isSubmitted(result.ID) {
			selected = append(selected, result)
		}
	}
	if len(selected) == 0 {
		return
	}

	// A fault causes errors. If the message is ingested as a new job, the checker finds a second result.
	_ = m.resubmitJobs(ctx, selected)
	body, _ := jsonx.Marshal(newRequests([]string{selected[0].ID})[0])
	_, _ = m.js.Publish(ctx, "holdfast.submit."+pipelineName, body)
}

// resubmitJobs submits the jobs of results again, and marks the test as failed if a response differs from the result.
// It returns the errors of the submits that were not answered.
func (m *reclaimMonitor) resubmitJobs(ctx context.Context, results []job.Job) (err error) {
	ids := make([]string, len(results))
	for i, result := range results {
		ids[i] = result.ID
	}

	for i, submitted := range m.client.SubmitAll(ctx, newRequests(ids)) {
		switch {
		case submitted.Err == nil && isSameOutcome(submitted.Job, results[i]):
			m.resubmitCount.Add(1)
		case submitted.Err == nil || errors.Is(submitted.Err, client.ErrConflict):
			m.t.Errorf("resubmit of a reclaimed job: actual %s and error %v, expected %s",
				formatJob(submitted.Job), submitted.Err, formatJob(results[i]))
		default:
			err = submitted.Err
		}
	}
	return err
}

// waitForResubmits returns once the resubmit of a reclaimed job has been answered.
func (m *reclaimMonitor) waitForResubmits() {
	m.t.Helper()
	assert.WaitUntilNoError(m.t, getWaitTimeout(), func() error {
		if m.hasHistory && m.resubmitCount.Load() == 0 {
			return errors.New("no resubmit of a reclaimed job has been answered")
		}
		return nil
	})
}

// waitForBacklog returns when the history lacks some results. The caller injects a fault immediately.
func (m *reclaimMonitor) waitForBacklog() {
	m.t.Helper()
	assert.WaitUntilNoError(m.t, getWaitTimeout(), func() error {
		ctx, cancel := context.WithTimeout(m.t.Context(), 2*time.Second)
		defer cancel()
		status, err := m.client.History(ctx)
		if err == nil && (status.State != client.HistoryOK || status.Backlog == 0) {
			return fmt.Errorf("history status: actual %+v, expected state ok with a backlog", status)
		}
		return err
	})
	m.backlogFaultCount++
}

// waitForReclaim returns when the archiver sends a request that purges records, which it does before it stores its progress.
// The caller injects a fault immediately.
func (m *reclaimMonitor) waitForReclaim() {
	m.t.Helper()
	subscription, err := m.nc.SubscribeSync(jetstream.DefaultAPIPrefix + "STREAM.PURGE." + jobsStream)
	assert.NoError(m.t, err)
	defer func() { _ = subscription.Unsubscribe() }()

	ctx := newTimeoutContext(m.t)
	for {
		message, err := subscription.NextMsgWithContext(ctx)
		if err != nil {
			m.t.Fatalf("waiting for a purge of records: %v", err)
		}
		if isRecordPurge(message) {
			m.reclaimFaultCount++
			return
		}
	}
}

// isRecordPurge distinguishes a request that purges records from one that purges only dispatch messages or markers.
func isRecordPurge(message *nats.Msg) bool {
	var request jetstream.StreamPurgeRequest
	err := jsonx.Unmarshal(message.Data, &request)
	return err == nil && (request.Subject == "" || request.Subject == recordSubjectPrefix+">")
}

// allowInterruptedCalls precedes the SIGCONT of a worker under load. SIGSTOP can stop a worker after it has checked a job and
// before it has sent the request, which no design can prevent. So findLateCalls ignores the calls of the next second.
func (m *reclaimMonitor) allowInterruptedCalls() { m.resumeTimes = append(m.resumeTimes, time.Now()) }

// verifyAfterReclaim is verifyExactlyOnce for a system whose finished jobs must all leave the jobs stream. After they have,
// it submits every job with an id again, and stops the test unless only those that had never been stored make a call.
func (m *reclaimMonitor) verifyAfterReclaim() snapshot {
	m.t.Helper()
	m.stopPolling()
	m.waitUntilQueuesEmpty()
	ended := m.verifyExactlyOnce()
	if m.hasHistory {
		m.waitUntilReclaimed()
	}
	resubmitsUnderLoad := m.resubmitCount.Load()

	var results []job.Job
	var unconfirmedNames []string
	for name, isAccepted := range ended.isAccepted {
		if !hasAutoID(name) && ended.results[name] != nil {
			results = append(results, ended.results[name][0])
		}
		if !hasAutoID(name) && !isAccepted {
			unconfirmedNames = append(unconfirmedNames, name)
		}
	}
	resubmitTime := time.Now()
	for chunk := range slices.Chunk(results, 1000) {
		assert.NoError(m.t, m.resubmitJobs(newTimeoutContext(m.t), chunk))
	}
	m.submitJobs(unconfirmedNames...)

	m.waitUntilQueuesEmpty()
	final := m.verifyExactlyOnce()
	lateNames, interruptedCount := m.findLateCalls(final)
	for name := range ended.results {
		if m.provider.getLastCallTime(name).After(resubmitTime) {
			lateNames = append(lateNames, name)
		}
	}
	if len(lateNames) > 0 {
		m.t.Fatalf("%d jobs made a call after they were reclaimed or resubmitted, such as %s",
			len(lateNames), formatJob(final.records[slices.Min(lateNames)]))
	}

	m.t.Logf("%d faults hit while the history had a backlog, and %d during a reclaim; %d calls were interrupted by SIGSTOP and sent late",
		m.backlogFaultCount, m.reclaimFaultCount, interruptedCount)
	m.t.Logf("%d ids of reclaimed jobs were resubmitted under load and %d ids at the end, without a call; %d unconfirmed submits were retried",
		resubmitsUnderLoad, len(results), len(unconfirmedNames))
	return final
}

// waitUntilReclaimed waits until the jobs stream has no record of a job that has a result.
func (m *reclaimMonitor) waitUntilReclaimed() {
	m.t.Helper()
	resultsByID := m.results.groupByID()
	ctx := newTimeoutContext(m.t)
	assert.NoError(m.t, proc.Poll(ctx, 10*pollInterval, func() error {
		ids, err := m.listRecordIDs(ctx)
		ids = slices.DeleteFunc(ids, func(id string) bool { return resultsByID[id] == nil })
		if len(ids) > 0 {
			return fmt.Errorf("%d of %d finished jobs still have a record, such as %s", len(ids), len(resultsByID), ids[0])
		}
		return err
	}))
}

// waitUntilResultsDeleted waits until the results stream is empty.
func (m *reclaimMonitor) waitUntilResultsDeleted() {
	m.t.Helper()
	assert.WaitUntilNoError(m.t, getWaitTimeout(), func() error {
		state, err := m.getStreamState(m.t.Context(), resultsStream)
		if state.Msgs > 0 {
			return fmt.Errorf("stream %s still has %d messages", resultsStream, state.Msgs)
		}
		return err
	})
}

// findLateCalls returns the names of the jobs that made a call after they were reclaimed.
// It only counts those that allowInterruptedCalls covers.
func (m *reclaimMonitor) findLateCalls(final snapshot) (names []string, interruptedCount int) {
	reclaimTimesByID := map[string]time.Time{}
	reclaimed := m.pollReclaimedResults(newTimeoutContext(m.t))
	m.mu.Lock()
	for i, result := range reclaimed {
		reclaimTimesByID[result.ID] = m.reclaimTimes[i]
	}
	m.mu.Unlock()

	for name, results := range final.results {
		reclaimTime, isReclaimed := reclaimTimesByID[results[0].ID]
		callTime := m.provider.getLastCallTime(name)
		followsResume := func(resumeTime time.Time) bool {
			return callTime.After(resumeTime) && callTime.Sub(resumeTime) < time.Second
		}
		switch {
		case !isReclaimed || callTime.Before(reclaimTime):
		case slices.ContainsFunc(m.resumeTimes, followsResume):
			interruptedCount++
		default:
			names = append(names, name)
		}
	}
	return names, interruptedCount
}
