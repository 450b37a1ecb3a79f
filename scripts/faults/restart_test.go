//go:build linux

package faults

import (
	"testing"
	"time"
)

func TestRollingRestart_RepeatsNoCall(t *testing.T) {
	t.Parallel()
	api := startProvider(t, newSlowReplyFunc(50*time.Millisecond))
	s, workers := startThreeWorkers(t, api.formatConfig(fastRetrySetting+closedBreakerSetting)+noRedriveSetting+longLeaseSetting)
	s.submitJobs(newNames("backlog", selectByForm(100, 1000))...)
	s.submitJobs(newNames(autoIDPrefix, selectByForm(100, 1000))...)
	stopProducers := s.startProducers(api, 1, selectByForm(50*time.Millisecond, 25*time.Millisecond))

	restartCount := selectByForm(1, 3) * len(workers)
	start := time.Now()
	for i := range restartCount {
		api.waitForCalls(api.Count() + selectByForm(50, 400))
		worker := workers[i%len(workers)]
		worker.sendSIGTERM()
		worker.requireSuccessfulExit()
		worker.restartProcess()
	}
	stopProducers()
	loadDuration := measureElapsed(start)

	records := s.verifyExactlyOnce().records
	for _, record := range records {
		api.requireUninterrupted(record)
	}
	t.Logf("%d restarts in %s: %d jobs, %d calls", restartCount, loadDuration, len(records), api.Count())
}
