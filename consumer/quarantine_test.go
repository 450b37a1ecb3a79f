package consumer_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// simulateCrashDuringCall stores the record of a job that was running when its worker died, after previousCrashCount earlier crashes.
func simulateCrashDuringCall(t *testing.T, env *testenv.Environment, id string, previousCrashCount int) {
	t.Helper()
	stored := env.GetRecord(id)
	stored.InProgress = true
	stored.Crashes = previousCrashCount
	commitChange(t, env, store.Change{Record: stored})
}

func TestQuarantine_FourthCrashDeadLettersOnlyThatJob(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	env.Submit("poison", "unrelated")
	simulateCrashDuringCall(t, env, "poison", 3)
	simulateCrashDuringCall(t, env, "unrelated", 1)

	component := testenv.NewFake(nil)
	env.StartWorker(testenv.NewConfig(component))

	assert.Equal(t, "error type", env.WaitForJobs(job.Dead, "poison").Error.Type, job.Crashed)
	env.WaitForJobs(job.Done, "unrelated")
	assertSideEffects(t, env, component, sideEffects{calls: 1, deadLetters: 1, results: 2})
	assert.Equal(t, "crash count of the unrelated job", env.GetRecord("unrelated").Crashes, 0)
}

func TestQuarantine_ThirdCrashRunsJobExclusivelyAndMarkedInProgress(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	ids := slices.Concat(testenv.NewIDs("before", 20), []string{"candidate"}, testenv.NewIDs("after", 20))
	env.Submit(ids...)
	simulateCrashDuringCall(t, env, "candidate", 2)

	var runningCount atomic.Int32
	component := testenv.NewFake(func(ctx context.Context, call testenv.Call) error {
		runningAtStart := runningCount.Add(1)
		defer runningCount.Add(-1)
		stored, err := env.Store.Get(ctx, call.JobID)
		if err == nil && call.JobID == "candidate" {
			assert.Equal(t, "InProgress of the candidate", stored.InProgress, true)
			assert.Equal(t, "running calls at the start of the candidate's", runningAtStart, 1)
			assert.Equal(t, "running calls at the end of the candidate's", runningCount.Load(), 1)
		}
		return err
	})
	env.StartWorker(testenv.NewConfig(component), holdfast.WithConcurrency(8))

	env.WaitForJobs(job.Done, ids...)
	assertSideEffects(t, env, component, sideEffects{calls: 41, results: 41})
}
