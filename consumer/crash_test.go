package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// newOrphanedJob returns an environment with the job "a", whose dispatch message is leased by a worker that has died.
func newOrphanedJob(t *testing.T) (*testenv.Environment, *store.StoredRecord) {
	t.Helper()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	env.Submit("a")
	env.LeaseMessage()
	return env, env.GetRecord("a")
}

func newFinishedStep(name string) record.StepRecord {
	return record.StepRecord{Name: name, State: job.StepDone, Output: record.Body{JSON: []byte(`"before"`)}}
}

// newTwoStepConfig returns a pipeline whose step "one" calls firstComponent, and whose step "two" calls secondComponent.
func newTwoStepConfig(firstComponent, secondComponent *testenv.Fake) holdfast.Config {
	workerConfig := testenv.NewConfig(secondComponent)
	workerConfig.Components["first"] = testenv.NewQuickComponent(firstComponent)
	workerConfig.Pipelines[testenv.Pipeline] = holdfast.Pipeline{Steps: []config.Step{
		{Name: "one", Use: []config.Choice{{Component: "first"}}},
		{Name: "two", Use: []config.Choice{{Component: testenv.Component}}},
	}}
	return workerConfig
}

// storeWrite is one write that a process completed before it crashed.
type storeWrite func(env *testenv.Environment, stored *store.StoredRecord) error

func commitDone(env *testenv.Environment, stored *store.StoredRecord) error {
	stored.Steps = []record.StepRecord{newFinishedStep(testenv.Pipeline)}
	stored.MarkTerminal(job.Done, time.Now())
	return env.Store.Commit(env.Ctx, store.Change{Record: stored})
}

func commitDead(env *testenv.Environment, stored *store.StoredRecord) error {
	stored.MarkDead(job.Error{Type: job.Rejected, Message: "no"}, time.Now())
	return env.Store.Commit(env.Ctx, store.Change{Record: stored})
}

func commitCancelled(env *testenv.Environment, stored *store.StoredRecord) error {
	stored.MarkTerminal(job.Cancelled, time.Now())
	return env.Store.Commit(env.Ctx, store.Change{Record: stored})
}

func commitRetry(env *testenv.Environment, stored *store.StoredRecord) error {
	stored.State = job.Waiting
	stored.Wait = &job.Wait{Until: time.Now().Add(2 * testenv.Lease)}
	return env.Store.Commit(env.Ctx, store.Change{Record: stored, EnqueueStage: store.StageResumed, EnqueueAt: stored.Wait.Until})
}

func finalizeJob(env *testenv.Environment, stored *store.StoredRecord) error {
	return env.Store.FinalizeJob(env.Ctx, stored)
}

func replayDeadLetters(env *testenv.Environment, _ *store.StoredRecord) error {
	_, err := env.Client.Replay(env.Ctx, dlq.Filter{}, dlq.ReplayOptions{})
	return err
}

func TestRecovery_CrashBetweenWritesFinalizesJobOnce(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct {
		writes          []storeWrite
		expectedState   job.State
		expectedEffects sideEffects
	}{
		"during the call": {
			expectedState: job.Done, expectedEffects: sideEffects{calls: 1, results: 1},
		},
		"done, after the result": {
			writes: []storeWrite{commitDone}, expectedState: job.Done, expectedEffects: sideEffects{results: 1},
		},
		"done, before the ack": {
			writes: []storeWrite{commitDone, finalizeJob}, expectedState: job.Done, expectedEffects: sideEffects{results: 1},
		},
		"retry, before the ack": {
			writes: []storeWrite{commitRetry}, expectedState: job.Done, expectedEffects: sideEffects{calls: 1, results: 1},
		},
		"dead, after the result": {
			writes: []storeWrite{commitDead}, expectedState: job.Dead, expectedEffects: sideEffects{deadLetters: 1, results: 1},
		},
		"dead, before the ack": {
			writes:        []storeWrite{commitDead, finalizeJob},
			expectedState: job.Dead, expectedEffects: sideEffects{deadLetters: 1, results: 1},
		},
		"dead, replayed before the ack": {
			writes:        []storeWrite{commitDead, finalizeJob, replayDeadLetters},
			expectedState: job.Done, expectedEffects: sideEffects{calls: 1, deadLetters: 1, results: 2},
		},
		"cancelled, after the result": {
			writes: []storeWrite{commitCancelled}, expectedState: job.Cancelled, expectedEffects: sideEffects{results: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env, stored := newOrphanedJob(t)
			for _, write := range testCase.writes {
				assert.NoError(t, write(env, stored))
			}

			component := testenv.NewFake(nil)
			env.StartWorker(testenv.NewConfig(component))

			env.WaitForJobs(testCase.expectedState, "a")
			assertSideEffects(t, env, component, testCase.expectedEffects)
			assert.Equal(t, "stale markers", env.CountMessages("JOBS", "_v.p.>"), 0)
			if stored.Wait != nil {
				calledAt := component.Calls("a")[0].At
				assert.Equal(t, "the stale message started the retry early", calledAt.Before(stored.Wait.Until), false)
			}
		})
	}
}

func TestArchiver_CompletesInterruptedTerminationBeforeJobIsDue(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	expiredJob := storeDelayedJob(t, env, "expired", time.Time{})
	expiredJob.MarkDead(job.Error{Type: job.Outage, Message: "down"}, time.Now())
	cancelledJob := storeDelayedJob(t, env, "cancelled", time.Time{})
	cancelledJob.MarkTerminal(job.Cancelled, time.Now())
	for _, stored := range []*store.StoredRecord{expiredJob, cancelledJob} {
		commitChange(t, env, store.Change{Record: stored})
	}

	component := testenv.NewFake(nil)
	env.StartWorker(testenv.NewConfig(component))

	assert.WaitUntilEqual(t, "dead letters", env.CountDeadLetters, 1)
	assertSideEffects(t, env, component, sideEffects{deadLetters: 1, results: 2})
}

// A deadline check is also redelivered without a crash, if another check in its dispatch message must be repeated.
func TestCheckDeadline_RedeliveryDoesNotEndTerminalJobAgain(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	stored := storeDelayedJob(t, env, "a", time.Now())
	env.LeaseMessageFrom(store.Queue{Pipeline: testenv.Pipeline, Class: store.DeadlineClass, Stage: store.StageNew})
	stored.MarkDead(job.Error{Type: job.Outage, Message: "down"}, time.Now())
	commitChange(t, env, store.Change{Record: stored})

	component := testenv.NewFake(nil)
	env.StartWorker(testenv.NewConfig(component))

	assert.WaitUntilEqual(t, "dead letters", env.CountDeadLetters, 1)
	assertSideEffects(t, env, component, sideEffects{deadLetters: 1, results: 1})
}

func TestRecovery_ResumesFromCheckpoint(t *testing.T) {
	t.Parallel()
	env, stored := newOrphanedJob(t)
	stored.Steps = []record.StepRecord{newFinishedStep("one"), {Name: "two", State: job.StepPending}}
	commitChange(t, env, store.Change{Record: stored})

	firstComponent := testenv.NewFake(nil)
	secondComponent := testenv.NewFake(nil)
	env.StartWorker(newTwoStepConfig(firstComponent, secondComponent))

	result := env.WaitForJobs(job.Done, "a")
	assertSideEffects(t, env, secondComponent, sideEffects{calls: 1, results: 1})
	assert.Equal(t, "calls of the finished step", firstComponent.CallCount(), 0)
	assert.Equal(t, "output of the finished step", string(result.Steps[0].Output), `"before"`)
}

func TestRecovery_ProducerCrashBeforeRecordLeavesIDFree(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(nil)
	env.StartWorker(testenv.NewConfig(component))

	_, err := env.JS.PublishMsg(env.Ctx, &nats.Msg{
		Subject: "holdfast._t.p.normal.fresh.2.x",
		Header:  nats.Header{"Holdfast-Early": {"1"}},
		Data:    []byte("unbatched 1\nbatched 2\n"),
	})
	assert.NoError(t, err)
	assertSideEffects(t, env, component, sideEffects{})
	_, err = env.Client.Get(env.Ctx, "unbatched")
	assert.ErrorIs(t, "Get of a job without a record", err, store.ErrNotFound)

	env.Submit("unbatched")
	env.Submit(append(testenv.NewIDs("j", 10), "batched")...)
	env.WaitForJobs(job.Done, "unbatched", "batched")
	assertSideEffects(t, env, component, sideEffects{calls: 12, results: 12})
}

func TestCommit_DoesNotOverwriteCancellationThatWasNotBroadcast(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component, releaseCalls := testenv.NewBlockingFake()
	env.StartWorker(testenv.NewConfig(component))
	env.Submit("a")
	assert.WaitUntilEqual(t, "calls", component.CallCount, 1)

	assert.NoError(t, commitCancelled(env, env.GetRecord("a")))
	releaseCalls()

	assertSideEffects(t, env, component, sideEffects{calls: 1, results: 1})
	assert.Equal(t, "output", string(env.WaitForJobs(job.Cancelled, "a").Output), "")
}

func TestRecovery_AnotherWorkerRunsJobsOfDisconnectedWorker(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	blockingComponent, _ := testenv.NewBlockingFake()
	disconnectedWorker := env.StartWorker(testenv.NewConfig(blockingComponent))
	ids := testenv.NewIDs("j", 8)
	env.Submit(ids...)
	assert.WaitUntilEqual(t, "calls", blockingComponent.CallCount, 8)

	disconnectedWorker.Disconnect()
	disconnectedWorker.Drain()
	component := testenv.NewFake(nil)
	env.StartWorker(testenv.NewConfig(component))

	env.WaitForJobs(job.Done, ids...)
	assertSideEffects(t, env, component, sideEffects{calls: 8, results: 8})
}

// newFakeBlockingJob returns a component whose calls for the job blockedID last until releaseCalls is called.
func newFakeBlockingJob(blockedID string) (component *testenv.Fake, releaseCalls func()) {
	released := make(chan struct{})
	component = testenv.NewFake(func(_ context.Context, call testenv.Call) error {
		if call.JobID == blockedID {
			<-released
		}
		return nil
	})
	return component, func() { close(released) }
}

// countUnacknowledgedNewMessages counts the undelivered and the unacknowledged messages in the queue of new jobs.
func countUnacknowledgedNewMessages(env *testenv.Environment) int {
	messageCount := 0
	for info := range env.GetStream("JOBS").ListConsumers(env.Ctx).Info() {
		if info.Config.FilterSubject == "holdfast._t.p.normal.fresh.>" {
			messageCount = int(info.NumPending) + info.NumAckPending
		}
	}
	return messageCount
}

func TestStaleEntry_LateScheduleChangesNoRecord(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	for _, id := range []string{"cancelled", "finished", "checkpointed"} {
		request := testenv.NewRequest(id)
		request.Delay = job.Duration(time.Hour)
		env.SubmitAll(request)
	}
	_, err := env.Client.Cancel(env.Ctx, "cancelled")
	assert.NoError(t, err)
	for _, id := range []string{"finished", "checkpointed"} {
		commitChange(t, env, store.Change{Record: env.GetRecord(id), EnqueueStage: store.StageResumed})
	}

	firstComponent := testenv.NewFake(nil)
	secondComponent, releaseCalls := newFakeBlockingJob("checkpointed")
	env.StartWorker(newTwoStepConfig(firstComponent, secondComponent))
	env.WaitForJobs(job.Done, "finished")
	assert.WaitUntilEqual(t, "calls of the second step", secondComponent.CallCount, 2)
	getRecordSequences := func() [3]uint64 {
		return [3]uint64{env.GetRecord("cancelled").Seq, env.GetRecord("finished").Seq, env.GetRecord("checkpointed").Seq}
	}
	expectedSequences := getRecordSequences()

	assert.NoError(t, env.Store.FireOverdueSchedules(env.Ctx, time.Time{}, time.Now().Add(2*time.Hour)))
	assert.Equal(t, "schedules", env.CountMessages("JOBS", "_s.>"), 0)
	assert.WaitUntilEqual(t, "unacknowledged late messages", func() int { return countUnacknowledgedNewMessages(env) }, 0)
	assert.Equal(t, "record sequences", getRecordSequences(), expectedSequences)

	releaseCalls()
	env.WaitForJobs(job.Done, "checkpointed")
	assertSideEffects(t, env, secondComponent, sideEffects{calls: 2, results: 3})
	assert.Equal(t, "calls of the first step", firstComponent.CallCount(), 2)
}

func TestRecovery_DeletedJetStreamConsumerLosesAndRepeatsNoJob(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component, releaseCalls := newFakeBlockingJob("running")
	env.StartWorker(testenv.NewConfig(component))
	env.Submit(testenv.NewIDs("before", 10)...)
	env.WaitUntilIdle()
	env.Submit("running")
	assert.WaitUntilEqual(t, "calls", component.CallCount, 11)

	for _, stream := range []string{"JOBS", "SUBMIT"} {
		for name := range env.GetStream(stream).ConsumerNames(env.Ctx).Name() {
			assert.NoError(t, env.GetStream(stream).DeleteConsumer(env.Ctx, name))
		}
	}
	laterIDs := testenv.NewIDs("after", 10)
	env.Submit(laterIDs...)
	env.Publish("submit.p", []byte(`{"id":"published","input":1}`))

	env.WaitForJobs(job.Done, laterIDs...)
	releaseCalls()
	assert.WaitUntilEqual(t, "result messages", env.CountResults, 22)
	assertSideEffects(t, env, component, sideEffects{calls: 22, results: 22})
}

// An in-process job has only a record and a deadline check, which is all that its dead worker leaves.
func TestInProcessJob_OfDeadWorkerEndsAtDeadlineWithoutCall(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	now := time.Now()
	orphan := &store.StoredRecord{
		Pipeline: testenv.Pipeline, State: job.Pending, Input: record.Body{JSON: []byte("1")}, Synchronous: true,
		CreatedAt: now, Deadline: now.Add(500 * time.Millisecond)}
	assert.NoError(t, env.Store.Commit(env.Ctx, store.Change{Record: orphan, DeadlineCheckAt: orphan.Deadline}))

	component := testenv.NewFake(nil)
	env.StartWorker(testenv.NewConfig(component))
	assert.Equal(t, "error", env.WaitForJobs(job.Dead, orphan.ID).Error.Type, job.DeadlineExceeded)
	assert.Equal(t, "calls", component.CallCount(), 0)
}
