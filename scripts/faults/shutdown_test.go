//go:build linux

package faults

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// drainScenario has a worker that has received one SIGTERM, with a call in every slot and more jobs queued.
type drainScenario struct {
	*system
	provider    *provider
	concurrency int
	// released unblocks the calls when it is closed.
	released chan struct{}
}

func startDrainScenario(t *testing.T, layout serverLayout, leaseSetting string) drainScenario {
	s := drainScenario{concurrency: selectByForm(8, 64), released: make(chan struct{})}
	s.provider = startProvider(t, func(name string, callNumber int) fake.Reply {
		blockUntilClosed(t, s.released)
		return replyByPlan(name, callNumber)
	})
	// The component's timeout is also the drain's grace period, which therefore exceeds getWaitTimeout.
	s.system = startSystem(t, layout, s.concurrency, s.provider.formatConfig(blockedCallSettings)+leaseSetting)

	// Half of the slots go to jobs with ids, and half to a dispatch message whose other jobs wait for a slot.
	s.submitJobs(findNamesWithEveryPlan("first", s.concurrency/2)...)
	s.provider.waitForCalls(s.concurrency / 2)
	autoIDNames := findNamesWithEveryPlan(autoIDPrefix, selectByForm(24, 500))
	s.submitJobs(autoIDNames...)
	s.provider.waitForCalls(s.concurrency)
	laterNames := newNames("job", selectByForm(16, 500))
	s.submitJobs(laterNames...)

	queuedNames := slices.DeleteFunc(autoIDNames, func(name string) bool { return s.provider.countCalls(name) > 0 })
	s.cancelJobs(queuedNames[0], queuedNames[len(queuedNames)-1], laterNames[0])

	s.worker.sendSIGTERM()
	ctx := newTimeoutContext(t)
	assert.NoError(t, s.worker.getProcess().PollWhileRunning(ctx, pollInterval, func() error {
		if err := proc.CheckURL(ctx, s.worker.readyURL); err == nil {
			return errors.New("the worker still reports that it is ready")
		}
		return nil
	}))
	return s
}

func TestShutdown_SIGTERMDrains(t *testing.T) { runInEachLayout(t, testSIGTERMDrains) }

func testSIGTERMDrains(t *testing.T, layout serverLayout) {
	s := startDrainScenario(t, layout, longLeaseSetting)
	start := time.Now()
	close(s.released)
	s.worker.requireSuccessfulExit()
	exitTime := time.Now()
	t.Logf("the worker exited %s after its %d calls were unblocked", measureElapsed(start), s.concurrency)
	assert.Equal(t, "calls that started during the drain", s.provider.Count()-s.concurrency, 0)

	// The drain must finish exactly those jobs whose call in progress was their last.
	isExpectedInDrain := map[string]bool{}
	for name := range s.copySubmissions().isAccepted {
		plan := getReplyPlan(name)
		isExpectedInDrain[name] = s.provider.countCalls(name) > 0 && (plan == alwaysSucceeds || plan == alwaysRejected)
	}

	s.worker.restartProcess()
	for name, record := range s.verifyExactlyOnce().records {
		s.provider.requireUninterrupted(record)
		if record.State != job.Cancelled {
			description := fmt.Sprintf("whether %s finished before the exit at %s", formatJob(record), exitTime)
			assert.Equal(t, description, record.EndedAt.Before(job.NormalizeTime(exitTime)), isExpectedInDrain[name])
		}
	}
}

func TestShutdown_SecondSignalExitsImmediately(t *testing.T) {
	t.Parallel()
	s := startDrainScenario(t, embeddedServer, getShortLeaseSetting())
	start := time.Now()
	s.worker.sendSIGTERM()
	assert.Equal(t, "exit status of an interrupted drain", s.worker.waitForExit().ExitCode(), 1)
	t.Logf("the worker exited %s after the second signal, with %d calls in progress", measureElapsed(start), s.concurrency)

	close(s.released)
	s.worker.restartProcess()
	repeatCount := 0
	for _, record := range s.verifyExactlyOnce().records {
		s.provider.requirePlannedOutcome(record)
		repeatCount += s.provider.countRepeatedCalls(record)
	}
	assert.Equal(t, "repeated calls", repeatCount, s.concurrency)
}
