package consumer_test

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestJobOfLaterReaderVersion_IsRequeuedWithoutCall(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(nil)
	worker := env.StartWorker(testenv.NewConfig(component))
	for id, minReader := range map[string]int{"current": record.ReaderVersion, "later": record.ReaderVersion + 1} {
		stored := &store.StoredRecord{Record: record.New(testenv.NewRequest(id), time.Now())}
		stored.MinReader = minReader
		commitChange(t, env, store.Change{Record: stored, EnqueueStage: store.StageNew})
	}

	env.WaitForJobs(job.Done, "current")
	assertSideEffects(t, env, component, sideEffects{calls: 1, results: 1})
	assert.Equal(t, "schedules", env.CountMessages("JOBS", "_s.>"), 1)
	assert.Equal(t, "min_reader", env.GetRecord("later").MinReader, record.ReaderVersion+1)
	assert.Contains(t, "log", worker.Log(), "upgrade")
}
