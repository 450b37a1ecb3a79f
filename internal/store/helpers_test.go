package store_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
)

// newRecord returns an unstored job of testenv.Pipeline whose input is its id.
func newRecord(id string) *store.StoredRecord {
	return &store.StoredRecord{Record: record.New(testenv.NewRequest(id), time.Now())}
}

func getDefaultQueue(stage store.Stage) store.Queue {
	return store.GetQueue(&record.Record{Pipeline: testenv.Pipeline}, stage)
}

// openSecondStore returns a store that shares no memory with env.Store, as that of another process would.
func openSecondStore(t *testing.T, env *testenv.Environment) *store.Store {
	t.Helper()
	second, err := store.Open(env.Ctx, env.Conn, store.DefaultNamespace)
	assert.NoError(t, err)
	t.Cleanup(second.Close)
	return second
}

func commitChange(t *testing.T, env *testenv.Environment, change store.Change) {
	t.Helper()
	assert.NoError(t, env.Store.Commit(env.Ctx, change))
}

func commitChanges(t *testing.T, env *testenv.Environment, changes []store.Change) {
	t.Helper()
	assert.NoError(t, errors.Join(env.Store.CommitAll(env.Ctx, changes)...))
}

func newQueueReader(t *testing.T, env *testenv.Environment, stage store.Stage) *store.QueueReader {
	t.Helper()
	reader, err := env.Store.NewQueueReader(getDefaultQueue(stage), time.Minute)
	assert.NoError(t, err)
	t.Cleanup(func() { reader.Close() })
	return reader
}

// fetchEntries fetches dispatch messages one at a time, until they hold at least minEntryCount entries.
func fetchEntries(
	t *testing.T, env *testenv.Environment, reader *store.QueueReader, minEntryCount int,
) (messages []*store.DispatchMessage, entries []store.Entry) {
	t.Helper()
	assert.WaitUntilEqual(t, "fetched entries", func() int {
		fetched, _, err := reader.Fetch(env.Ctx, 1)
		assert.NoError(t, err)
		for _, message := range fetched {
			messages = append(messages, message)
			entries = append(entries, message.Entries...)
		}
		return min(len(entries), minEntryCount)
	}, minEntryCount)
	return messages, entries
}

func countPendingJobs(t *testing.T, env *testenv.Environment, stage store.Stage) int {
	t.Helper()
	backlog, err := env.Store.GetQueueBacklog(env.Ctx, testenv.Pipeline, []store.Queue{getDefaultQueue(stage)}, 0)
	assert.NoError(t, err)
	return backlog.Pending
}

// runConcurrently calls operation on goroutineCount goroutines, and stops the test if any call fails.
func runConcurrently(t *testing.T, goroutineCount int, operation func(index int) error) {
	t.Helper()
	errs := make([]error, goroutineCount)
	var goroutines sync.WaitGroup
	for i := range errs {
		goroutines.Go(func() { errs[i] = operation(i) })
	}
	goroutines.Wait()
	assert.NoError(t, errors.Join(errs...))
}
