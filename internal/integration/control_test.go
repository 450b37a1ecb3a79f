package integration_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestCancel_InterruptsCallOnAnotherWorkerAndIsFinal(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	var isInterrupted atomic.Bool
	// The call of job "a" succeeds after its cancellation, which must not change the job's state.
	component := testenv.NewFake(func(ctx context.Context, call testenv.Call) error {
		if call.JobID == "a" {
			<-ctx.Done()
			isInterrupted.Store(errors.Is(ctx.Err(), context.Canceled))
		}
		return nil
	})
	firstWorker := env.StartWorker(testenv.NewConfig(component))
	env.Submit("a")
	assert.WaitUntilEqual(t, "calls", component.CallCount, 1)

	secondWorker := env.StartWorker(testenv.NewConfig(component))
	_, err := secondWorker.Client().Cancel(env.Ctx, "a")
	assert.NoError(t, err)
	assert.WaitUntilEqual(t, "the call is interrupted", isInterrupted.Load, true)
	firstWorker.Stop()

	env.Submit("a", "b")
	env.WaitForJobs(job.Done, "b")
	env.WaitUntilIdle()
	assert.Equal(t, "output", string(env.WaitForJobs(job.Cancelled, "a").Output), "")
	assert.Equal(t, "calls", len(component.Calls("a")), 1)
	assert.Equal(t, "results", env.CountResults(), 2)
}

func TestPause_SurvivesRestartAndStillExpiresDeadlines(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(nil)
	oldWorkers := env.StartWorkers(2, testenv.NewConfig(component))
	assert.NoError(t, env.Client.Pause(env.Ctx, testenv.Pipeline))
	waitForLogMessage(t, pipelinePausedMessage, 1, oldWorkers...)

	ids := testenv.NewIDs("j", 10)
	env.Submit(ids...)
	assertNoJobStarts(t, env, "before the restart")
	stopWorkers(oldWorkers)
	env.StartWorkers(2, testenv.NewConfig(component))
	assertNoJobStarts(t, env, "after the restart")
	assert.Equal(t, "calls while paused", component.CallCount(), 0)

	assert.NoError(t, env.Client.Resume(env.Ctx, testenv.Pipeline))
	assertDoneAtFirstAttempt(t, env, ids...)
}
