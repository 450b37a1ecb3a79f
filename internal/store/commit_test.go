package store_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestCommit_RecordRoundTrips(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	rec := newRecord("a\nb")
	rec.User = "ann"
	rec.Priority = job.High
	rec.Attempts = 2
	rec.Steps = []record.StepRecord{
		{Name: "one", State: job.StepDone, Output: record.Body{JSON: []byte(`"@not an object\n"`)}},
		{Name: "two", State: job.StepSkipped},
		{Name: "three", State: job.StepPending, AttemptStates: []record.AttemptState{
			{Component: "c", Attempts: 1, Cause: "line\nbreak"},
		}},
	}

	commitChange(t, env, store.Change{Record: rec})
	assert.DeepEqual(t, "stored record", env.GetRecord(rec.ID).Record, rec.Record)
}

func TestCommit_StaleWriteStoresNothing(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	commitChange(t, env, store.Change{Record: newRecord("a")})
	current := env.GetRecord("a")
	stale := env.GetRecord("a")
	current.Attempts = 1
	stale.Attempts = 2
	commitChange(t, env, store.Change{Record: current})

	for name, rec := range map[string]*store.StoredRecord{"stale record": stale, "second submit": newRecord("a")} {
		err := env.Store.Commit(env.Ctx, store.Change{Record: rec, EnqueueStage: store.StageNew})
		assert.ErrorIs(t, name, err, store.ErrSuperseded)
	}
	assert.Equal(t, "attempts", env.GetRecord("a").Attempts, 1)
	assert.Equal(t, "dispatch messages", env.CountMessages("JOBS", "_t.>"), 0)
}

func TestCommitAll_StoresEveryChangeWithoutConflict(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	ids := testenv.NewIDs("j", 1200)
	var earlierChanges, changes []store.Change
	var expectedIDs []string
	hasConflict := map[string]bool{}
	for i, id := range ids {
		rec := newRecord(id)
		switch {
		case i%7 == 0:
			earlierChanges = append(earlierChanges, store.Change{Record: newRecord(id)})
			hasConflict[id] = true
		case i == 100 || i == 1199:
			commitChange(t, env, store.Change{Record: rec})
			assert.NoError(t, env.GetStream("JOBS").DeleteMsg(env.Ctx, rec.Seq))
			hasConflict[id] = true
		default:
			expectedIDs = append(expectedIDs, id)
		}
		changes = append(changes, store.Change{Record: rec, EnqueueStage: store.StageNew})
	}
	commitChanges(t, env, earlierChanges)

	errs := env.Store.CommitAll(env.Ctx, changes)
	stored, err := env.Store.GetAll(env.Ctx, ids)
	assert.NoError(t, err)
	for i, err := range errs {
		if hasConflict[ids[i]] {
			assert.ErrorIs(t, "commit of "+ids[i], err, store.ErrSuperseded)
			continue
		}
		assert.NoError(t, err)
		assert.Equal(t, "sequence of "+ids[i], changes[i].Record.Seq, stored[i].Seq)
	}

	_, entries := fetchEntries(t, env, newQueueReader(t, env, store.StageNew), len(expectedIDs))
	var actualIDs []string
	for _, entry := range entries {
		actualIDs = append(actualIDs, entry.ID)
	}
	slices.Sort(actualIDs)
	slices.Sort(expectedIDs)
	assert.DeepEqual(t, "enqueued jobs", actualIDs, expectedIDs)
}

func TestCommit_ConcurrentWritersLoseNoUpdate(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	commitChange(t, env, store.Change{Record: newRecord("a")})
	const writerCount, updatesPerWriter = 6, 5

	runConcurrently(t, writerCount, func(writerIndex int) error {
		for updateCount := 0; updateCount < updatesPerWriter; {
			rec, err := env.Store.Get(env.Ctx, "a")
			if err != nil {
				return err
			}
			rec.Attempts++
			rec.User = fmt.Sprint(writerIndex)

			err = env.Store.Commit(env.Ctx, store.Change{Record: rec})
			if err == nil {
				updateCount++
			} else if !errors.Is(err, store.ErrSuperseded) {
				return err
			}
		}
		return nil
	})
	assert.Equal(t, "updates", env.GetRecord("a").Attempts, writerCount*updatesPerWriter)
}

func TestCommit_OnlyDoneAndCancelledJobsExpire(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	for id, expectedErr := range map[string]error{
		"pending": nil, "dead": nil, "batch": nil, "done": store.ErrNotFound, "cancelled": store.ErrNotFound,
	} {
		rec := newRecord(id)
		state := job.State(id)
		if id == "batch" {
			state = job.Done
			rec.Batch = "b"
		}
		commitChange(t, env, store.Change{Record: rec})
		if state.IsTerminal() {
			rec.MarkTerminal(state, time.Now().Add(-2*time.Hour))
		}
		commitChange(t, env, store.Change{Record: rec, Retention: time.Hour})

		_, err := env.Store.Get(env.Ctx, id)
		assert.ErrorIs(t, "Get of the job "+id, err, expectedErr)
	}
}

func TestCommitAll_StoresMoreDedicatedMessagesThanFitInOneAtomicBatch(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	changes := make([]store.Change, 3000)
	for i := range changes {
		changes[i] = store.Change{Record: newRecord(fmt.Sprint("job-", i)), EnqueueStage: store.StageNew, DedicatedMessage: true}
	}

	commitChanges(t, env, changes)
	assert.Equal(t, "records and dispatch messages", env.CountMessages("JOBS", ">"), 2*len(changes))
}
