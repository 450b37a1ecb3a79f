//go:build linux

package faults

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestKill_JobsEndOnceUnderLoad(t *testing.T) {
	t.Parallel()
	for _, variant := range []struct {
		kind   historyKind
		layout serverLayout
	}{
		{kind: sqliteHistory, layout: embeddedServer},
		{kind: postgresHistory, layout: externalServer},
		{kind: noHistory, layout: externalServer},
	} {
		t.Run(string(variant.kind), func(t *testing.T) {
			t.Parallel()
			testKillsUnderLoad(t, variant.kind, variant.layout)
		})
	}
}

func testKillsUnderLoad(t *testing.T, kind historyKind, layout serverLayout) {
	api := startProvider(t, replyByPlan)
	s := newSystem(t, api.formatLoadConfig(getShortLeaseSetting())+getReclaimSettings())
	s.useHistory(kind, layout)
	s.startProcesses(layout, 64)
	monitor := s.startReclaimMonitor(api, kind)
	random := newSeededRandom(t)

	killCount := 0
	killAndRestart := func(target *node) {
		target.killProcess()
		target.requireKilled()
		target.restartProcess()
		killCount++
	}
	killWorker := func() { killAndRestart(s.worker) }
	killServer := func() { killAndRestart(cmp.Or(s.server, s.worker)) }
	faults := []func(){killWorker, killServer, killWorker, killWorker}
	if kind != noHistory {
		faults = []func(){
			killWorker,
			func() { monitor.waitForBacklog(); killWorker() },
			func() { monitor.waitForBacklog(); killServer() },
			func() { monitor.waitForReclaim(); killWorker() },
		}
	}
	if kind == postgresHistory {
		downtime := selectByForm(300*time.Millisecond, 3*time.Second)
		faults = append(faults,
			func() { monitor.waitForBacklog(); s.crashPostgres(downtime) },
			func() { monitor.waitForReclaim(); killServer() })
	}

	start := time.Now()
	stopProducers := s.startProducers(api, selectByForm(2, 4), selectByForm(20*time.Millisecond, 10*time.Millisecond))
	race := s.startCancelRace(api)
	for range getRoundCount(5) {
		for _, injectFault := range faults {
			api.waitForCalls(api.Count() + 50)
			sleepRandomly(random, selectByForm(400*time.Millisecond, 3*time.Second))
			injectFault()
		}
	}
	race.stopAfterBothOutcomes()
	monitor.waitForResubmits()
	stopProducers()
	loadDuration := measureElapsed(start)

	final := monitor.verifyAfterReclaim()
	countsByPlan := map[replyPlan]int{}
	acceptedByMethod := map[string]int{}
	var crashedCount, cancelledCount, repeatCount int
	for name, record := range final.records {
		if final.isAccepted[name] {
			method, _, _ := strings.Cut(name, "-")
			acceptedByMethod[method]++
		}
		repeatCount += api.countRepeatedCalls(record)

		// A job that happens to be running at several kills is indistinguishable from one that crashes its worker.
		if isDeadWithError(record, job.Crashed) {
			crashedCount++
			continue
		}
		if record.State == job.Cancelled {
			cancelledCount++
		} else if hasAutoID(name) {
			countsByPlan[getReplyPlan(name)]++
		}
		api.requirePlannedOutcome(record)
	}

	if crashedCount > killCount/4 {
		t.Errorf("jobs marked as crashed after %d kills: actual %d, expected at most %d", killCount, crashedCount, killCount/4)
	}
	assert.Equal(t, "reply plans in the load", len(countsByPlan), replyPlanCount)
	assert.Equal(t, fmt.Sprint("submit methods in ", acceptedByMethod), len(acceptedByMethod), submitMethodCount)
	if cancelledCount == 0 {
		t.Error("cancelled jobs: actual 0, expected at least 1")
	}

	t.Logf("%d kills in %s: %d jobs ended once, %d cancelled, %d as dead letters (%d crashed)",
		killCount, loadDuration, len(final.records), cancelledCount, len(final.deadLetters), crashedCount)
	t.Logf("accepted %v; %d calls, %d of them repeats; checked after %s",
		acceptedByMethod, api.Count(), repeatCount, measureElapsed(start))
}

func TestKill_JobsRestartWhenLeaseExpires(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var blockedCount int
	api := startProvider(t, func(string, int) fake.Reply {
		mu.Lock()
		shouldBlock := blockedCount < smallConcurrency
		if shouldBlock {
			blockedCount++
		}
		mu.Unlock()

		if shouldBlock {
			return blockUntilClosed(t, nil)
		}
		return fake.Reply{Delay: 50 * time.Millisecond}
	})

	// The first worker starts alone, so every blocked call is its own. It also leases jobs that it has not started.
	s := startSystem(t, externalServer, smallConcurrency, api.formatConfig("timeout: 10m")+getSteadyLeaseSetting())
	singleNames := newNames("single", smallConcurrency/2)
	autoIDNames := newNames(autoIDPrefix, 3*smallConcurrency/2)
	s.submitJobs(singleNames...)
	s.submitJobs(autoIDNames...)
	api.waitForCalls(smallConcurrency)

	// The backlog keeps the other workers busy for longer than the lease.
	s.startWorker(smallConcurrency)
	s.startWorker(smallConcurrency)
	s.submitJobs(newNames("backlog", selectByForm(1600, 6000))...)
	api.waitForCalls(selectByForm(100, 700))

	killTime := time.Now()
	s.worker.killProcess()
	records := s.verifyExactlyOnce().records
	for _, record := range records {
		api.requireDone(record)
	}
	assert.Equal(t, "repeated calls", api.Count()-len(records), smallConcurrency)

	var restartDelay time.Duration
	for _, name := range slices.Concat(singleNames, autoIDNames) {
		restartDelay = max(restartDelay, api.getLastCallTime(name).Sub(killTime))
	}
	lease := selectByForm(testenv.SteadyLease, 10*time.Second)
	t.Logf("with a lease of %s, the last of the killed worker's jobs restarted after %s", lease, restartDelay.Round(time.Millisecond))
	assertDurationAtMost(t, "time to restart the jobs", restartDelay, lease+2*time.Second)
}

func TestFrozenWorker_FinishesNoJobTwice(t *testing.T) {
	t.Parallel()
	const (
		jobsPerSubmit = 8
		concurrency   = 3 * jobsPerSubmit
	)
	released := make(chan struct{})
	api := startProvider(t, func(name string, callNumber int) fake.Reply {
		if callNumber == 1 {
			return blockUntilClosed(t, released)
		}
		return replyByPlan(name, callNumber-1)
	})
	s := startSystem(t, externalServer, concurrency, api.formatConfig(blockedCallSettings)+getShortLeaseSetting())

	// When the frozen worker resumes, it tries to write results, retries and dead letters for jobs that have ended.
	namesBySubmit := [][]string{
		findNamesWithEveryPlan("job", jobsPerSubmit),
		findNamesWithEveryPlan(autoIDPrefix+"-mixed", jobsPerSubmit),
		findNamesWithPlans(autoIDPrefix+"-succeeding", jobsPerSubmit, alwaysSucceeds),
	}
	for _, names := range namesBySubmit {
		s.submitJobs(names...)
	}
	api.waitForCalls(concurrency)

	s.worker.freezeProcess()
	for _, names := range namesBySubmit {
		s.cancelJobs(names[0])
	}
	start := time.Now()
	s.startWorker(concurrency)
	close(released)
	s.verifyExactlyOnce()
	t.Logf("another worker finished the frozen worker's jobs, checked after %s", measureElapsed(start))

	// A drain ends only when the worker has processed the replies that arrived while it was frozen.
	s.worker.unfreezeProcess()
	s.worker.sendSIGTERM()
	s.worker.waitForExit()
	final := s.verifyExactlyOnce()
	assert.Equal(t, "jobs", len(final.records), concurrency)
	for _, record := range final.records {
		api.requirePlannedOutcome(record)
		if record.State != job.Done {
			continue
		}
		callNumber := api.requireDone(record)
		if callNumber == 1 {
			t.Errorf("expected the output of the second worker's call, actual the frozen worker's: %s", formatJob(record))
		}
	}
}

// Once a job's record and result have been deleted, no conditional write protects it from a worker that still holds it.
func TestFrozenWorker_NeitherCallsNorEndsReclaimedJobs(t *testing.T) {
	t.Parallel()
	const jobsPerKind = 8
	released := make(chan struct{})
	api := startProvider(t, func(name string, callNumber int) fake.Reply {
		if strings.HasPrefix(name, "retrying") && callNumber == 1 {
			return newUnavailableReply()
		}
		return blockUntilClosed(t, released)
	})
	// The backoff is short enough to elapse inside the worker.
	componentSettings := "timeout: 10m\n    retry: {attempts: 3, min_wait: 240ms, max_wait: 240ms}" + closedBreakerSetting
	s := newSystem(t, api.formatConfig(componentSettings)+getShortLeaseSetting()+getReclaimSettings())
	s.useHistory(sqliteHistory, externalServer)
	s.startProcesses(externalServer, 4*jobsPerKind)
	monitor := s.startReclaimMonitor(api, sqliteHistory)

	// The worker is frozen with some jobs in a call, and the others in a backoff.
	s.submitJobs(newNames("calling", jobsPerKind)...)
	api.waitForCalls(jobsPerKind)
	retryingNames := newNames("retrying", jobsPerKind)
	s.submitJobs(retryingNames...)
	assert.WaitUntilNoError(t, getWaitTimeout(), func() error {
		records, err := s.store.GetAll(t.Context(), retryingNames)
		if slices.ContainsFunc(records, func(record *store.StoredRecord) bool { return record == nil || record.Attempts == 0 }) {
			return errors.New("the first attempt of a job has not been stored")
		}
		return err
	})
	s.worker.freezeProcess()

	s.startWorker(4 * jobsPerKind)
	close(released)
	monitor.verifyAfterReclaim()
	monitor.waitUntilResultsDeleted()
	earlierCallCount := api.Count()

	s.worker.unfreezeProcess()
	assert.WaitUntilNoError(t, getWaitTimeout(), func() error {
		reports, err := s.store.CollectReports(t.Context())
		if len(reports) < 2 || slices.ContainsFunc(reports, func(report store.Report) bool { return report.LeasedJobs[pipelineName] > 0 }) {
			return fmt.Errorf("expected 2 workers that hold no job, actual reports %+v", reports)
		}
		return err
	})
	assert.Equal(t, "calls after the worker resumed", api.Count()-earlierCallCount, 0)
	for _, record := range monitor.verifyAfterReclaim().records {
		api.requireDone(record)
	}
}
