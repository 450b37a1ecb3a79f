package archiver_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/archiver"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestAttach_BackfillsJobsThatEndedWithoutHistory(t *testing.T) {
	t.Parallel()
	env := newStockEnvironment(t)
	worker := newRejectingWorker()
	worker.cfg.KeepResults = time.Second
	first := env.StartWorker(worker.cfg)
	waitForHistoryState(t, env, client.HistoryOff)
	env.Submit("dead-old")
	largeInput := strings.Repeat("x", 100<<10)
	submitBatch(t, env, "old", "x", "dead", largeInput)
	waitForBatchStatus(t, env, "old", "2 done, 1 failed, 0 pending")
	expectedJob := env.WaitForJobs(job.Dead, "dead-old")
	expectedRows := listBatchJobs(t, env, "old")
	env.WaitUntilReclaimed(4)

	// These jobs still have their results. The one with a large output also has a terminal record.
	env.Submit("dead-recent")
	submitBatch(t, env, "recent", "x", largeInput)
	waitForBatchStatus(t, env, "recent", "2 done, 0 failed, 0 pending")
	env.WaitForJobs(job.Dead, "dead-recent")
	first.Stop()
	env.StartWorker(worker.cfg, holdfast.WithHistory(newHistoryPath(t)))
	env.WaitUntilReclaimed(0)
	assert.NoError(t, env.Store.SweepBodies(env.Ctx, time.Now().Add(time.Hour)))

	assertJobIsUnchanged(t, env, expectedJob)
	assert.DeepEqual(t, "batch results", listBatchJobs(t, env, "old"), expectedRows)
	assert.Equal(t, "receipt", submitBatch(t, env, "recent", "x", largeInput), client.Receipt{Rows: 2, Kept: 2})
	assert.Equal(t, "jobs in the usage", countUsageJobs(t, env), 7)
}

// copyDatabase returns the path of a backup of the SQLite database at path.
func copyDatabase(t *testing.T, path string) string {
	t.Helper()
	database, err := sql.Open("sqlite", path)
	assert.NoError(t, err)
	defer database.Close()
	backupPath := newHistoryPath(t)
	_, err = database.ExecContext(t.Context(), "VACUUM INTO ?", backupPath)
	assert.NoError(t, err)
	return backupPath
}

func TestAttach_RefusesMismatchedDatabaseUnlessAdopted(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct {
		// createDatabase is called while the namespace's own database, at path, is empty.
		createDatabase func(t *testing.T, path string) string
		expectedText   string
	}{
		"lost":     {createDatabase: func(t *testing.T, _ string) string { return newHistoryPath(t) }, expectedText: "in another database"},
		"outdated": {createDatabase: copyDatabase, expectedText: "older than the streams"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := newStockEnvironment(t)
			component := testenv.NewFake(nil)
			cfg := newConfig(component)
			path := newHistoryPath(t)
			first := env.StartWorker(cfg, holdfast.WithHistory(path))
			mismatched := holdfast.WithHistory(testCase.createDatabase(t, path))
			env.RunJob(testenv.NewRequest("lost"))
			env.WaitUntilReclaimed(0)
			env.RunJob(testenv.NewRequest("recent"))
			first.Stop()
			first.Disconnect()

			_, err := holdfast.New(env.Ctx, env.Conn, cfg, mismatched)
			assert.ErrorIs(t, "New", err, archiver.ErrWrongHistory)
			assert.Contains(t, "error", fmt.Sprint(err), testCase.expectedText, "--adopt-history")
			_, err = env.Client.Submit(env.Ctx, testenv.NewRequest("lost"))
			assert.ErrorIs(t, "Submit while no worker has the history open", err, client.ErrUnavailable)

			env.StartWorker(cfg, mismatched, holdfast.WithAdoptedHistory())
			waitForHistoryState(t, env, client.HistoryOK)
			assertNotFound(t, env, "lost")
			env.WaitUntilReclaimed(0)
			env.WaitForJobs(job.Done, "recent")
			env.RunJob(testenv.NewRequest("lost"))
			assert.Equal(t, "calls", component.CallCount(), 3)
			env.StartWorker(cfg, mismatched)
		})
	}
}

func TestAttach_RefusesDatabaseOfOtherServerUnlessAdopted(t *testing.T) {
	t.Parallel()
	cfg := newConfig(testenv.NewFake(nil))
	historyOption := holdfast.WithHistory(newHistoryPath(t))
	other := newStockEnvironment(t)
	otherWorker := other.StartWorker(cfg, historyOption)
	other.RunJob(testenv.NewRequest("old"))
	assert.WaitUntilEqual(t, "jobs in the usage", func() int64 { return countUsageJobs(t, other) }, 1)
	otherWorker.Stop()

	env := newStockEnvironment(t)
	_, err := holdfast.New(env.Ctx, env.Conn, cfg, historyOption)
	assert.ErrorIs(t, "New", err, archiver.ErrWrongHistory)
	assert.Equal(t, "id of the history after a refusal", getArchiveState(t, env).HistoryID, "")

	env.StartWorker(cfg, historyOption, holdfast.WithAdoptedHistory())
	waitForHistoryState(t, env, client.HistoryOK)
	env.RunJob(testenv.NewRequest("new"))
	env.WaitUntilReclaimed(0)
	env.WaitForJobs(job.Done, "old", "new")
}

func TestEmbeddedServer_KeepsHistoryAndUsageAcrossRestart(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	component := testenv.NewFake(nil)
	for i, name := range []string{"first start", "second start"} {
		t.Run(name, func(t *testing.T) {
			env := startOnDirectory(t, directory)
			env.StartWorker(newConfig(component))

			ids := testenv.NewIDs("j", i+1)
			env.Submit(ids...)
			env.WaitForJobs(job.Done, ids...)
			assert.Equal(t, "calls", component.CallCount(), len(ids))
			assert.Equal(t, "jobs in the usage", countUsageJobs(t, env), int64(len(ids)))
			if i == 0 {
				env.WaitUntilReclaimed(0)
			}
		})
	}
}
