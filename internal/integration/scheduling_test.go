package integration_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
)

func TestScheduling_SlowPipelineLeavesSlotsOnEveryWorker(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	slow, _ := testenv.NewBlockingFake()
	cfg := testenv.NewConfig(slow)
	cfg.Components["quick"] = testenv.NewQuickComponent(testenv.NewFake(nil))
	cfg.Pipelines["quick"] = holdfast.Chain("quick")
	env.StartWorkers(2, cfg, holdfast.WithConcurrency(4))
	env.Submit(testenv.NewIDs("slow", 60)...)
	assert.WaitUntilEqual(t, "slow calls", slow.CallCount, 6)

	for _, id := range testenv.NewIDs("quick", 10) {
		env.SubmitAll(job.Request{Pipeline: "quick", ID: id, Input: []byte("1")})
		env.WaitForJobs(job.Done, id)
	}
	assert.Equal(t, "slow calls", slow.CallCount(), 6)
}

// newPriorityRecorder returns a component, for one worker with one slot, that sends each call's priority to calledPriorities.
//
// A worker fills its slot with lower priorities while it fetches the next high-priority message. Calls that took no time
// would let any number of them run during that fetch, so the component bounds their number in two ways. Each call waits for
// the previous job's result, which takes a server round trip as a fetch does. Each call below high priority also
// multiplies the duration of the next calls, and each high one reduces it, so that calls adapt to outlast a slow fetch.
func newPriorityRecorder(env *testenv.Environment, calledPriorities chan<- job.Priority) *testenv.Fake {
	const minDuration, maxDuration = 100 * time.Microsecond, 100 * time.Millisecond
	var mu sync.Mutex
	var previousID string
	duration := minDuration

	return testenv.NewFake(func(ctx context.Context, call testenv.Call) (err error) {
		mu.Lock()
		defer mu.Unlock()
		priority := job.Priority(strings.TrimRight(call.JobID, "0123456789"))
		calledPriorities <- priority
		switch priority {
		case job.High:
			duration = max(duration*3/4, minDuration)
		case job.Normal:
			duration = min(2*duration, maxDuration)
		case job.Low:
			duration = min(16*duration, maxDuration)
		}

		timeutil.Sleep(ctx, duration)
		if previousID != "" {
			_, err = env.Client.Wait(ctx, previousID)
		}
		previousID = call.JobID
		return err
	})
}

func TestScheduling_PrefersHighPriorityWithoutStarvingLow(t *testing.T) {
	t.Parallel()
	// The weights are 64, 8 and 1, so each worker gives one call in 73 to low priority.
	// No priority runs out of jobs within the sample.
	const sampleSize, jobsPerPriority = 300, 600
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	var requests []job.Request
	for _, priority := range []job.Priority{job.Low, job.Normal, job.High} {
		for _, id := range testenv.NewIDs(string(priority), jobsPerPriority) {
			request := testenv.NewRequest(id)
			request.Priority = priority
			requests = append(requests, request)
		}
	}
	env.SubmitAll(requests...)
	messageCount := env.CountMessages("JOBS", "_t.>")
	if messageCount > len(requests)/16 {
		t.Fatalf("dispatch messages: actual %d, expected the %d jobs to share far fewer", messageCount, len(requests))
	}

	calledPriorities := make(chan job.Priority, len(requests))
	for range 2 {
		cfg := testenv.NewConfig(newPriorityRecorder(env, calledPriorities))
		cfg.Lease = time.Hour // No job is redelivered.
		env.StartWorker(cfg, holdfast.WithConcurrency(1))
	}

	assert.WaitUntilEqual(t, "the sample is complete", func() bool { return len(calledPriorities) >= sampleSize }, true)
	counts := map[job.Priority]int{}
	for range sampleSize {
		counts[<-calledPriorities]++
	}
	if counts[job.High] < sampleSize*3/4 || counts[job.Normal] <= counts[job.Low] || counts[job.Low] == 0 {
		t.Errorf("first %d calls: actual %v, expected at least 75%% high, and normal > low > 0", sampleSize, counts)
	}
}

func TestDelay_JobSurvivesWorkerRestartAndRunsOnce(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(nil)
	firstWorker := env.StartWorker(testenv.NewConfig(component), holdfast.WithConcurrency(1))
	soon := testenv.NewRequest("soon")
	soon.Delay = job.Duration(time.Second)
	never := testenv.NewRequest("never")
	never.Delay = job.Duration(time.Hour)
	env.SubmitAll(never, soon, testenv.NewRequest("now"))
	env.WaitForJobs(job.Done, "now")

	firstWorker.Stop()
	env.StartWorkers(2, testenv.NewConfig(component))
	result := env.WaitForJobs(job.Done, "soon")
	assertAtLeast(t, "delay", component.Calls("soon")[0].At.Sub(result.CreatedAt), time.Second)
	assert.Equal(t, "calls", component.CallCount(), 2)
}

func TestLease_ShortBackoffDoesNotRedeliverLongCall(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	provider := fake.HTTP(fake.Script(fake.Reply{Body: "1", Delay: 2 * testenv.SteadyLease}))
	t.Cleanup(provider.Close)
	cfg := testenv.NewConfig(handlers.HTTP{URL: provider.URL}, testenv.WithBackoff(testenv.Lease/5))
	cfg.Lease = testenv.SteadyLease
	env.StartWorkers(2, cfg)

	env.Submit("a")
	assertDoneAtFirstAttempt(t, env, "a")
	env.WaitUntilIdle()
	assert.Equal(t, "calls", provider.Count(), 1)
}
