//go:build linux

package faults

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

// maxCallsDuringOutage is the number of calls that three workers may make to a provider that is down.
const maxCallsDuringOutage = 100

// waitForCount polls getCount until it returns at least minimum.
func waitForCount[T int | int64](t *testing.T, description string, getCount func() T, minimum T) {
	t.Helper()
	assert.WaitUntilNoError(t, getWaitTimeout(), func() error {
		actual := getCount()
		if actual < minimum {
			return fmt.Errorf("%s: actual %d, expected at least %d", description, actual, minimum)
		}
		return nil
	})
}

// outageProvider is a provider that replies 503 while isDown is set.
type outageProvider struct {
	*provider
	isDown       atomic.Bool
	successCount atomic.Int64
	failureCount atomic.Int64
}

// startOutageProvider starts a provider that goes down once, after successesBeforeOutage successful calls.
func startOutageProvider(t *testing.T, successesBeforeOutage int64) *outageProvider {
	p := &outageProvider{}
	p.provider = startProvider(t, func(string, int) fake.Reply {
		if p.isDown.Load() {
			p.failureCount.Add(1)
			return newUnavailableReply()
		}
		successCount := p.successCount.Add(1)
		if successCount == successesBeforeOutage {
			p.isDown.Store(true)
		}
		return fake.Reply{Delay: 20 * time.Millisecond}
	})
	return p
}

// endOutage makes calls succeed again, and returns the time until work has resumed. A probe is not enough:
// it waits for one call for each slot of startThreeWorkers.
func (p *outageProvider) endOutage() (resumeDelay time.Duration) {
	p.t.Helper()
	expectedCount := p.successCount.Load() + 3*smallConcurrency
	start := time.Now()
	p.isDown.Store(false)
	waitForCount(p.t, "successful calls", p.successCount.Load, expectedCount)
	return measureElapsed(start)
}

func (p *outageProvider) assertFewFailedCalls() {
	p.t.Helper()
	actual := p.failureCount.Load()
	if actual > maxCallsDuringOutage {
		p.t.Errorf("calls during the outage: actual %d, expected at most %d", actual, maxCallsDuringOutage)
	}
}

func TestOutage_JobsWaitForRecovery(t *testing.T) {
	t.Parallel()
	jobCount := selectByForm(300, 3000)
	outageDuration := selectByForm(2*time.Second, 15*time.Second)
	api := startOutageProvider(t, int64(jobCount/3))
	s, _ := startThreeWorkers(t, api.formatConfig(selectByForm("breaker: {cooldown: 500ms}", "breaker: {cooldown: 2s}")))
	s.submitJobs(newNames("job", jobCount)...)

	waitForCount(t, "failed calls", api.failureCount.Load, 1)
	time.Sleep(outageDuration)
	resumeDelay := api.endOutage()
	resumeTime := time.Now()

	final := s.verifyExactlyOnce()
	for _, record := range final.records {
		api.requireDone(record)
	}
	t.Logf("%d jobs, down for %s: %d dead letters, %d calls during the outage, work resumed after %s, checked %s later",
		jobCount, outageDuration, final.deadLetterWriteCount, api.failureCount.Load(), resumeDelay, measureElapsed(resumeTime))
	api.assertFewFailedCalls()
	assertDurationAtMost(t, "time to resume", resumeDelay, 3*time.Second)
}

func TestOutage_WorkersAreIdleWithMillionJobsQueued(t *testing.T) {
	if !*isFullForm {
		t.Skip("needs -full")
	}
	const (
		jobCount       = 1_000_000
		jobsPerSubmit  = 10_000
		outageDuration = 15 * time.Second
	)
	api := startOutageProvider(t, 1000)
	s, workers := startThreeWorkers(t, api.formatConfig("breaker: {cooldown: 2s}"))
	assert.NoError(t, s.client.Pause(newTimeoutContext(t), pipelineName))
	start := time.Now()
	for i := range jobCount / jobsPerSubmit {
		s.submitJobs(newNames(fmt.Sprint("job-", i), jobsPerSubmit)...)
	}
	t.Logf("%d jobs were queued in %s", jobCount, measureElapsed(start))
	assert.NoError(t, s.client.Resume(newTimeoutContext(t), pipelineName))

	waitForCount(t, "failed calls", api.failureCount.Load, 1)
	initialWorkerCPU := sumCPUTime(t, workers...)
	initialServerCPU := sumCPUTime(t, s.server)
	time.Sleep(outageDuration)
	workerPercent := 100 * (sumCPUTime(t, workers...) - initialWorkerCPU).Seconds() / outageDuration.Seconds()
	serverPercent := 100 * (sumCPUTime(t, s.server) - initialServerCPU).Seconds() / outageDuration.Seconds()
	resumeDelay := api.endOutage()

	t.Logf("down for %s: the workers together used %.1f%% of a core and the server %.1f%%; %d failed calls, work resumed after %s",
		outageDuration, workerPercent, serverPercent, api.failureCount.Load(), resumeDelay)
	if workerPercent >= 5 {
		t.Errorf("CPU usage of the workers: actual %.1f%% of a core, expected under 5%%", workerPercent)
	}
	assert.Equal(t, "dead letters written", s.countStreamWrites(newTimeoutContext(t), deadLettersStream), 0)
	api.assertFewFailedCalls()
	assertDurationAtMost(t, "time to resume", resumeDelay, 3*time.Second)
}
