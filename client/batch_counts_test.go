package client_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// listRowJobs returns the job of each row of batch "b".
func listRowJobs(t *testing.T, env *testenv.Environment) (jobs []job.Job) {
	t.Helper()
	assert.NoError(t, env.Client.BatchResults(env.Ctx, "b", func(_ job.Row, j job.Job) error {
		jobs = append(jobs, j)
		return nil
	}))
	return jobs
}

// formatRowStates counts the rows of batch "b" from their jobs, in the format of formatBatchStatus.
func formatRowStates(t *testing.T, env *testenv.Environment, batchState string) string {
	t.Helper()
	counts := map[job.State]int{}
	for _, j := range listRowJobs(t, env) {
		counts[j.State]++
	}
	return fmt.Sprintf("%s: %d done, %d failed, %d cancelled, %d pending",
		batchState, counts[job.Done], counts[job.Dead], counts[job.Cancelled], counts[job.Pending]+counts[job.Waiting])
}

func storeInputs(t *testing.T, env *testenv.Environment, inputs ...string) {
	t.Helper()
	_, err := submitInputs(env, client.BatchSpec{}, inputs...)
	assert.NoError(t, err)
}

func TestBatch_CountsEveryIdenticalRow(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	inputs := slices.Concat(slices.Repeat([]string{"1"}, 40), slices.Repeat([]string{"2"}, 7), []string{"3", "3", "4"})
	storeInputs(t, env, inputs...)
	assert.Equal(t, "stored", formatBatchStatus(t, env), "running: 0 done, 0 failed, 0 cancelled, 50 pending")

	jobs := listRowJobs(t, env)
	_, err := env.Client.Cancel(env.Ctx, jobs[40].ID)
	assert.NoError(t, err)
	assert.Equal(t, "one job cancelled", formatBatchStatus(t, env), "running: 0 done, 0 failed, 7 cancelled, 43 pending")

	dead := env.GetRecord(jobs[0].ID)
	dead.MarkDead(job.Error{Type: job.Rejected, Message: "bad input"}, time.Now().Add(-time.Minute))
	assert.NoError(t, env.Store.Commit(env.Ctx, store.Change{Record: dead}))
	env.StartWorker(testenv.NewConfig(testenv.NewFake(nil)))
	const expected = "done: 3 done, 40 failed, 7 cancelled, 0 pending"
	assert.WaitUntilEqual(t, "finished", func() string { return formatBatchStatus(t, env) }, expected)

	_, err = env.Client.Purge(env.Ctx, dlq.Filter{IDs: []string{dead.ID}}, false)
	assert.NoError(t, err)
	assert.Equal(t, "rows after a purge", formatRowStates(t, env, "done"), expected)
	assert.Equal(t, "status after a purge", formatBatchStatus(t, env), expected)
}

func TestBatch_DoesNotCountRemovedRows(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	storeInputs(t, env, "1", "2", "3", "4")
	storeInputs(t, env, "1", "5")
	assert.Equal(t, "status", formatBatchStatus(t, env), "running: 0 done, 0 failed, 0 cancelled, 2 pending")
}

func TestCancelBatch_CountsRowsThatFinishDuringTheCancelAsDone(t *testing.T) {
	t.Parallel()
	const rowCount = 1000
	env, _ := setUpIdleBatch(t, rowCount)
	// Every call returns when the first is cancelled, which is after the cancel has read all the records.
	firstCancel, signalCancel := context.WithCancel(t.Context())
	defer signalCancel()
	var callCount atomic.Int32
	component := testenv.NewFake(func(ctx context.Context, _ testenv.Call) error {
		callCount.Add(1)
		select {
		case <-ctx.Done():
			signalCancel()
		case <-firstCancel.Done():
		}
		return ctx.Err()
	})
	env.StartWorker(testenv.NewConfig(component), holdfast.WithConcurrency(rowCount))
	assert.WaitUntilEqual(t, "running calls", callCount.Load, rowCount)

	_, err := env.Client.CancelBatch(env.Ctx, "b")
	assert.NoError(t, err)
	assert.Equal(t, "status", formatBatchStatus(t, env), formatRowStates(t, env, "cancelled"))
}

func TestDeleteBatch_InterruptedDeleteShowsNoRowsAndAllowsResubmit(t *testing.T) {
	t.Parallel()
	env, _ := setUpIdleBatch(t, 3)
	deadLetterConfig := env.GetStream("DLQ").CachedInfo().Config
	assert.NoError(t, env.JS.DeleteStream(env.Ctx, deadLetterConfig.Name))
	err := env.Client.DeleteBatch(env.Ctx, "b")
	assert.Equal(t, "the delete failed", err != nil, true)
	_, err = env.JS.CreateStream(env.Ctx, deadLetterConfig)
	assert.NoError(t, err)
	assert.Equal(t, "after the interruption", formatBatchStatus(t, env), "paused: 0 done, 0 failed, 0 cancelled, 0 pending")

	storeBatch(t, env, "b", 2)
	assert.Equal(t, "after a resubmit", formatBatchStatus(t, env), "running: 0 done, 0 failed, 0 cancelled, 2 pending")
}

func TestBatch_BudgetReasonNamesTheRefusedCall(t *testing.T) {
	t.Parallel()
	env, _ := setUpIdleBatch(t, 1)
	_, err := env.Store.Batches().Update(env.Ctx, "b", func(b *store.Batch) bool {
		b.Paused = true
		b.BudgetExhausted = true
		b.Budget = 5
		b.Spent = 4.25
		b.RefusedCallUSD = 0.9600000000000001
		return true
	})
	assert.NoError(t, err)
	b, err := env.Client.Batch(env.Ctx, "b")
	assert.NoError(t, err)
	assert.Equal(t, "reason", b.Reason, "$4.25 of its budget of $5 is spent, and the next call may cost up to $0.96")
}

func TestBatch_CountsIdenticalRowsOfABatchStoredWithoutAJobCount(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	storeInputs(t, env, "1", "1", "1", "2")
	_, err := env.Store.Batches().Update(env.Ctx, "b", func(b *store.Batch) bool {
		*b = store.Batch{Key: b.Key, Pipeline: b.Pipeline, Created: b.Created, Manifest: b.Manifest, Rows: b.Rows}
		return true
	})
	assert.NoError(t, err)
	assert.Equal(t, "status", formatBatchStatus(t, env), "running: 0 done, 0 failed, 0 cancelled, 4 pending")
}

func TestCancel_InterruptedCancelOfOneRowIsCountedOnlyIfItsResultIsStored(t *testing.T) {
	t.Parallel()
	env, ids := setUpIdleBatch(t, 3)
	resultsConfig := env.GetStream("RESULTS").CachedInfo().Config
	rejectingConfig := resultsConfig
	rejectingConfig.MaxMsgSize = 1
	_, err := env.JS.UpdateStream(env.Ctx, rejectingConfig)
	assert.NoError(t, err)
	_, err = env.Client.Cancel(env.Ctx, ids[0])
	assert.Equal(t, "the cancel failed", err != nil, true)
	assert.Equal(t, "status without the result", formatBatchStatus(t, env), "running: 0 done, 0 failed, 0 cancelled, 3 pending")

	_, err = env.JS.UpdateStream(env.Ctx, resultsConfig)
	assert.NoError(t, err)
	rec := env.GetRecord(ids[0])
	rec.MarkTerminal(job.Cancelled, time.Now())
	assert.NoError(t, env.Store.Commit(env.Ctx, store.Change{Record: rec}))
	assert.Equal(t, "status with the result", formatBatchStatus(t, env), "running: 0 done, 0 failed, 1 cancelled, 2 pending")
}
