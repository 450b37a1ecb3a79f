package store_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
)

var ignoreStoredAt = cmpopts.IgnoreFields(store.Entry{}, "StoredAt")

// commitDedicatedJobs stores jobCount new jobs, each with its own dispatch message.
func commitDedicatedJobs(t *testing.T, env *testenv.Environment, jobCount int) {
	t.Helper()
	var changes []store.Change
	for _, id := range testenv.NewIDs("j", jobCount) {
		changes = append(changes, store.Change{Record: newRecord(id), EnqueueStage: store.StageNew, DedicatedMessage: true})
	}
	commitChanges(t, env, changes)
}

func TestReclaim_DeletesNothingWithoutAcknowledgements(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	commitDedicatedJobs(t, env, 10)
	reader := newQueueReader(t, env, store.StageNew)

	assert.NoError(t, reader.Reclaim(env.Ctx))
	assert.Equal(t, "dispatch messages without a consumer", env.CountMessages("JOBS", "_t.>"), 10)

	fetchEntries(t, env, reader, 1)
	assert.NoError(t, reader.Reclaim(env.Ctx))
	assert.Equal(t, "dispatch messages without an acknowledgement", env.CountMessages("JOBS", "_t.>"), 10)
}

func TestReclaim_DeletesMessagesBeforeFirstUnacknowledged(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	commitChange(t, env, store.Change{Record: newRecord("other queue"), EnqueueStage: store.StageResumed})
	commitDedicatedJobs(t, env, 10)
	reader := newQueueReader(t, env, store.StageNew)
	reclaimAndCount := func() int {
		assert.NoError(t, reader.Reclaim(env.Ctx))
		return env.CountMessages("JOBS", "_t.p.normal.fresh.>")
	}

	messages, _ := fetchEntries(t, env, reader, 8)
	for i, message := range messages {
		if i != 5 {
			message.Ack()
		}
	}
	assert.WaitUntilEqual(t, "messages from the leased one onwards", reclaimAndCount, 5)
	messages[5].Ack()
	assert.WaitUntilEqual(t, "undelivered messages", reclaimAndCount, 2)

	// The eight jobs were acknowledged without having run, so Reclaim has requeued each of them.
	assert.Equal(t, "jobs in the resumed queue", countPendingJobs(t, env, store.StageResumed), 1+8)
	assert.Equal(t, "records", env.CountMessages("JOBS", "_j.>"), 11)
}

func TestFetch_RedeliversMessageAfterLeaseExpires(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	commitDedicatedJobs(t, env, 1)

	first := env.LeaseMessage()
	second := env.LeaseMessage()
	assert.Equal(t, "sequence of the second delivery", second.Seq, first.Seq)
	assert.Equal(t, "Redelivered of the first delivery", first.Redelivered, false)
	assert.Equal(t, "Redelivered of the second delivery", second.Redelivered, true)
}

func TestCommit_ScheduleDoesNotFireBeforeEnqueueAt(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	dueAt := time.Now().Add(700 * time.Millisecond)
	commitChange(t, env, store.Change{Record: newRecord("a"), EnqueueStage: store.StageResumed, EnqueueAt: dueAt})

	messages, entries := fetchEntries(t, env, newQueueReader(t, env, store.StageResumed), 1)
	if messages[0].Time.Before(dueAt) {
		t.Errorf("time of the dispatch message: actual %s, expected %s or later", messages[0].Time, dueAt)
	}
	assert.DeepEqual(t, "entry", entries[0], store.Entry{ID: "a", DispatchToken: env.GetRecord("a").DispatchToken}, ignoreStoredAt)
	assert.WaitUntilEqual(t, "schedules", func() int { return env.CountMessages("JOBS", "_s.>") }, 0)
}

func TestFireOverdueSchedules_FiresOnlyOverdueSchedulesOnce(t *testing.T) {
	t.Parallel()
	now := time.Now()
	for name, since := range map[string]time.Time{"all": {}, "recent": now.Add(55 * time.Minute)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := testenv.New(t)
			for id, delay := range map[string]time.Duration{"overdue": time.Hour, "later": 2 * time.Hour} {
				commitChange(t, env, store.Change{Record: newRecord(id), EnqueueStage: store.StageResumed, EnqueueAt: now.Add(delay)})
			}

			runConcurrently(t, 3, func(int) error { return env.Store.FireOverdueSchedules(env.Ctx, since, now.Add(65*time.Minute)) })
			assert.Equal(t, "dispatch messages", env.CountMessages("JOBS", "_t.>"), 1)
			assert.Equal(t, "schedules", env.CountMessages("JOBS", "_s.>"), 1)
			_, entries := fetchEntries(t, env, newQueueReader(t, env, store.StageResumed), 1)
			assert.DeepEqual(t, "entry", entries[0], store.Entry{ID: "overdue", DispatchToken: env.GetRecord("overdue").DispatchToken}, ignoreStoredAt)
		})
	}
}

func TestHasBeenAvailableFor_NewStoreCountsServerUptimeSinceLastDelivery(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	env.Submit("orphan")
	env.LeaseMessage()
	assert.WaitUntilEqual(t, "two lease periods have passed since the delivery", func() bool {
		info := <-env.GetStream("JOBS").ListConsumers(env.Ctx).Info()
		return info.TimeStamp.Sub(*info.Delivered.Last) > 2*testenv.Lease
	}, true)

	reader, err := openSecondStore(t, env).NewQueueReader(getDefaultQueue(store.StageNew), testenv.Lease)
	assert.NoError(t, err)
	defer reader.Close()
	_, _, err = reader.Fetch(env.Ctx, 1)
	assert.NoError(t, err)

	assert.Equal(t, "available for two lease periods", reader.HasBeenAvailableFor(env.Ctx, 2*testenv.Lease), true)
	assert.Equal(t, "available for an hour", reader.HasBeenAvailableFor(env.Ctx, time.Hour), false)
}
