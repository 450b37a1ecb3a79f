package store_test

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// commitNewJob stores a pending job with a dispatch message.
func commitNewJob(t *testing.T, env *testenv.Environment, id string) *store.StoredRecord {
	t.Helper()
	rec := newRecord(id)
	commitChange(t, env, store.Change{Record: rec, EnqueueStage: store.StageNew})
	return rec
}

func markEnded(rec *store.StoredRecord, state job.State) {
	if state == job.Dead {
		rec.MarkDead(job.Error{Type: job.Rejected, Message: "no"}, time.Now())
	} else {
		rec.MarkTerminal(state, time.Now())
	}
}

func TestFinalizeJob_ConcurrentCallsWriteOnce(t *testing.T) {
	t.Parallel()
	for name, createRecord := range map[string]func(t *testing.T, env *testenv.Environment, id string) *store.StoredRecord{
		"ended by its result": commitNewJob,
		"stored dead":         func(_ *testing.T, _ *testenv.Environment, id string) *store.StoredRecord { return newRecord(id) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := testenv.New(t)
			env.RegisterPipelines(testenv.Pipeline, job.DeliveryPipeline(testenv.Pipeline))
			rec := createRecord(t, env, "a")
			markEnded(rec, job.Dead)
			commitChange(t, env, store.Change{Record: rec})

			recs := []*store.StoredRecord{rec, env.GetRecord("a"), env.GetRecord("a"), env.GetRecord("a")}
			runConcurrently(t, len(recs), func(i int) error { return env.Store.FinalizeJob(env.Ctx, recs[i]) })
			assert.Equal(t, "dead letter writes", env.CountDeadLetterWrites(), 1)
			assert.Equal(t, "result writes", env.GetStream("RESULTS").CachedInfo().State.LastSeq, 1)
			assert.Equal(t, "records of the job and of its webhook job", env.CountMessages("JOBS", "_j.>"), 2)
		})
	}
}
