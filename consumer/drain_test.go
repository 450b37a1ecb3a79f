package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// newLongLeaseConfig returns a lease so long that a job reaches another worker only by being requeued.
func newLongLeaseConfig(component *testenv.Fake) holdfast.Config {
	workerConfig := testenv.NewConfig(component)
	workerConfig.Lease = time.Hour
	return workerConfig
}

func TestDrain_FinishesRunningCallsAndRequeuesOtherJobs(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	slowComponent, releaseCalls := testenv.NewBlockingFake()
	worker := env.StartWorker(newLongLeaseConfig(slowComponent), holdfast.WithConcurrency(2), holdfast.WithGrace(0))
	ids := testenv.NewIDs("j", 16)
	env.Submit(ids...)
	assert.WaitUntilEqual(t, "calls", slowComponent.CallCount, 2)

	worker.Drain()
	assert.WaitUntilEqual(t, "ready", worker.Ready, false)

	otherComponent := testenv.NewFake(nil)
	env.StartWorker(newLongLeaseConfig(otherComponent))
	assert.WaitUntilEqual(t, "jobs done during the grace period", env.CountResults, 14)

	releaseCalls()
	worker.Stop()
	assert.Equal(t, "jobs done when Run returns", env.CountResults(), 16)
	assertSideEffects(t, env, otherComponent, sideEffects{calls: 14, results: 16})
	assert.Equal(t, "calls of the drained worker", slowComponent.CallCount(), 2)
}

func TestDrain_RequeuesCallAfterGracePeriodWithoutCountingAttempt(t *testing.T) {
	t.Parallel()
	cancellableComponent, _ := testenv.NewBlockingFake()
	uncancellableComponent := testenv.NewFake(func(context.Context, testenv.Call) error {
		<-t.Context().Done()
		return nil
	})
	for name, slowComponent := range map[string]*testenv.Fake{
		"observes its context": cancellableComponent,
		"ignores its context":  uncancellableComponent,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := testenv.New(t)
			worker := env.StartWorker(newLongLeaseConfig(slowComponent), holdfast.WithGrace(100*time.Millisecond))
			env.Submit("a")
			assert.WaitUntilEqual(t, "calls", slowComponent.CallCount, 1)

			worker.Stop()
			component := testenv.NewFake(nil)
			env.StartWorker(newLongLeaseConfig(component))
			assert.Equal(t, "attempts", env.WaitForJobs(job.Done, "a").Attempts, 1)
			assertSideEffects(t, env, component, sideEffects{calls: 1, results: 1})
		})
	}
}

func TestLeaseRenewal_PreventsDuplicateOfLongCall(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(func(context.Context, testenv.Call) error {
		time.Sleep(5 * testenv.SteadyLease / 2)
		return nil
	})
	workerConfig := testenv.NewConfig(component)
	workerConfig.Lease = testenv.SteadyLease
	env.StartWorker(workerConfig)
	env.StartWorker(workerConfig)
	ids := testenv.NewIDs("j", 3)
	env.Submit(ids...)
	env.WaitForJobs(job.Done, ids...)
	assertSideEffects(t, env, component, sideEffects{calls: 3, results: 3})
}

func TestDispatcher_RequeuesJobsThatGetNoSlot(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	slowComponent, _ := testenv.NewBlockingFake()
	env.StartWorker(newLongLeaseConfig(slowComponent), holdfast.WithConcurrency(2))
	env.Submit(testenv.NewIDs("j", 32)...)
	assert.WaitUntilEqual(t, "calls", slowComponent.CallCount, 2)
	env.StartWorker(newLongLeaseConfig(testenv.NewFake(nil)))
	assert.WaitUntilEqual(t, "jobs done", env.CountResults, 30)
	assert.Equal(t, "calls in two slots", slowComponent.CallCount(), 2)
}

func TestReclamation_DeletesAcknowledgedMessages(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.StartWorker(testenv.NewConfig(testenv.NewFake(failFirstCall), testenv.WithBackoff(300*time.Millisecond)))
	ids := testenv.NewIDs("j", 20)
	env.Submit(ids...)
	env.WaitForJobs(job.Done, ids...)
	assert.WaitUntilEqual(t, "messages in the job stream", func() int { return env.CountMessages("JOBS", ">") }, 20)
}

// The server redelivers a message whose first receiver has just unsubscribed, and a new worker defers every redelivery.
func TestDrain_PassesOnDeferredMessage(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	env.Submit("a")
	queue := store.GetQueue(&record.Record{Pipeline: testenv.Pipeline}, store.StageNew)
	reader, err := env.Store.NewQueueReader(queue, time.Hour)
	assert.NoError(t, err)
	defer reader.Close()
	messages, _, err := reader.Fetch(env.Ctx, 0)
	assert.NoError(t, err)
	messages[0].ReleaseLease()

	worker := env.StartWorker(newLongLeaseConfig(testenv.NewFake(nil)))
	assert.WaitUntilEqual(t, "redelivered messages", func() (count int) {
		for info := range env.GetStream("JOBS").ListConsumers(env.Ctx).Info() {
			count += info.NumRedelivered
		}
		return count
	}, 1)
	worker.Stop()

	env.StartWorker(newLongLeaseConfig(testenv.NewFake(nil)))
	env.WaitForJobs(job.Done, "a")
}
