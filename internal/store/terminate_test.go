package store_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestTerminateJob_WritesResultOnceDespiteInterruptionAndLateFinalization(t *testing.T) {
	t.Parallel()
	for _, state := range []job.State{job.Cancelled, job.Dead} {
		for _, isInterrupted := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, interrupted %t", state, isInterrupted), func(t *testing.T) {
				t.Parallel()
				env := testenv.New(t)
				rec := commitNewJob(t, env, "a")
				markEnded(rec, state)
				if isInterrupted {
					commitChange(t, env, store.Change{Record: rec})
				} else {
					assert.NoError(t, env.Store.TerminateJob(env.Ctx, rec, job.Pending, 0))
				}
				loaded := env.GetRecord("a")
				assert.NoError(t, openSecondStore(t, env).FinalizeJob(env.Ctx, loaded))
				assert.Equal(t, "has one dead letter write", env.CountDeadLetterWrites() == 1, state == job.Dead)

				_, err := env.Client.Purge(env.Ctx, dlq.Filter{}, false)
				assert.NoError(t, err)
				assert.NoError(t, openSecondStore(t, env).FinalizeJob(env.Ctx, loaded))
				assert.Equal(t, "dead letters after a purge and a late finalization", env.CountDeadLetters(), 0)
				assert.Equal(t, "result writes", env.GetStream("RESULTS").CachedInfo().State.LastSeq, 1)
			})
		}
	}
}

func TestTerminateJob_LosingTerminationLeavesBacklogCorrect(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	env.Submit("a", "b", "c")
	for i, rec := range []*store.StoredRecord{env.GetRecord("a"), env.GetRecord("a")} {
		rec.MarkTerminal(job.Cancelled, time.Now().Add(time.Duration(i)*time.Second))
		err := env.Store.TerminateJob(env.Ctx, rec, job.Pending, 0)
		assert.ErrorIs(t, fmt.Sprint("termination ", i), err, []error{nil, store.ErrSuperseded}[i])

		pipeline, err := env.Client.Pipeline(env.Ctx, testenv.Pipeline)
		assert.NoError(t, err)
		assert.Equal(t, fmt.Sprint("pending jobs after termination ", i), pipeline.Pending, 2)
	}
}
