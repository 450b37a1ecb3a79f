package archiver_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/internal/testpostgres"
	"github.com/holdfast/holdfast/job"
)

// startOnDirectory returns the default namespace of an embedded server on directory, which stops when the test ends.
func startOnDirectory(t *testing.T, directory string) *testenv.Environment {
	t.Helper()
	server, err := embedded.Start(embedded.Options{Dir: directory, Listen: "off", Logger: slog.New(slog.DiscardHandler)})
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return testenv.NewOnServer(t, func() *nats.Conn {
		conn, err := server.Connect()
		assert.NoError(t, err)
		t.Cleanup(conn.Close)
		return conn
	}, store.DefaultNamespace)
}

// A retry replaces a job's record. A server that rebuilds its index, as after a crash, finds the replaced record again.
func TestReclaimedJob_StaysFinishedAfterServerRebuildsItsIndex(t *testing.T) {
	t.Parallel()
	for name, delayedCount := range map[string]int{"purged": 1, "behind unfinished jobs": 600} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			directory := t.TempDir()
			doneIDs := testenv.NewIDs("j", 5)
			component := testenv.NewFake(func(_ context.Context, call testenv.Call) error {
				if call.Number == 1 {
					return errors.New("transient failure")
				}
				return nil
			})
			t.Run("before", func(t *testing.T) {
				env := startOnDirectory(t, directory)
				env.StartWorker(newConfig(component))
				submitDelayedJobs(env, testenv.NewIDs("delayed", delayedCount)...)
				for _, id := range doneIDs {
					env.RunJob(testenv.NewRequest(id))
				}
				env.WaitUntilReclaimed(delayedCount)
			})

			assert.NoError(t, os.Remove(filepath.Join(directory, "jetstream", "$G", "streams", "HOLDFAST_JOBS", "msgs", "index.db")))
			env := startOnDirectory(t, directory)
			env.StartWorker(newConfig(component))

			for _, id := range doneIDs {
				assert.Equal(t, "state of "+id, env.GetRecord(id).State, job.Done)
			}
			env.Submit(doneIDs...)
			env.WaitUntilReclaimed(delayedCount)
			assert.Equal(t, "calls", component.CallCount(), 2*len(doneIDs))
		})
	}
}

func TestAttach_ArchivesResultsOfRestoredStreamsAfterDatabaseOutage(t *testing.T) {
	t.Parallel()
	database := testpostgres.Start(t)
	historyOption := holdfast.WithHistory(database.URL())
	cfg := newConfig(testenv.NewFake(nil))
	directory := t.TempDir()
	backupDirectory := filepath.Join(t.TempDir(), "backup")
	runJobs := func(env *testenv.Environment, ids []string) {
		env.StartWorker(cfg, historyOption)
		env.Submit(ids...)
		env.WaitForJobs(job.Done, ids...)
	}
	t.Run("before the backup", func(t *testing.T) { runJobs(startOnDirectory(t, directory), testenv.NewIDs("a", 2)) })
	assert.NoError(t, os.CopyFS(backupDirectory, os.DirFS(directory)))
	t.Run("after the backup", func(t *testing.T) { runJobs(startOnDirectory(t, directory), testenv.NewIDs("b", 5)) })

	endOutage := stopDatabase(t, database)
	env := startOnDirectory(t, backupDirectory)
	env.StartWorker(cfg, historyOption)
	var ids []string
	for range 8 {
		ids = append(ids, env.RunJob(testenv.NewRequest("")).ID)
	}
	assert.WaitUntilEqual(t, "followed sequence", func() uint64 { return getArchiveState(t, env).FollowedSequence }, 10)
	endOutage()

	waitForHistoryState(t, env, client.HistoryOK)
	env.WaitUntilReclaimed(0)
	env.WaitForJobs(job.Done, ids...)
}
