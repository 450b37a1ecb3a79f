package client_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// setUpIdleBatch stores batch "b" with no worker running, and returns the ids of its jobs.
func setUpIdleBatch(t *testing.T, rowCount int) (env *testenv.Environment, ids []string) {
	t.Helper()
	env = testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	storeBatch(t, env, "b", rowCount)
	for _, j := range listRowJobs(t, env) {
		ids = append(ids, j.ID)
	}
	return env, ids
}

// formatBatchStatus returns the state and the row counts that Client.Batch reports for batch "b".
func formatBatchStatus(t *testing.T, env *testenv.Environment) string {
	t.Helper()
	b, err := env.Client.Batch(env.Ctx, "b")
	assert.NoError(t, err)
	return fmt.Sprintf("%s: %d done, %d failed, %d cancelled, %d pending", b.State, b.Done, b.Failed, b.Cancelled, b.Pending)
}

func TestCancelBatch_FinalizesJobsThatCrashedProcessesLeft(t *testing.T) {
	t.Parallel()
	env, ids := setUpIdleBatch(t, 4)
	endedAt := time.Now().Add(-time.Minute)
	done := env.GetRecord(ids[0])
	done.MarkTerminal(job.Done, endedAt)
	dead := env.GetRecord(ids[1])
	dead.MarkDead(job.Error{Type: job.Rejected, Message: "no"}, endedAt)
	cancelled := env.GetRecord(ids[2])
	cancelled.MarkTerminal(job.Cancelled, endedAt)
	changes := []store.Change{{Record: done}, {Record: dead}, {Record: cancelled}}
	for _, err := range env.Store.CommitAll(env.Ctx, changes) {
		assert.NoError(t, err)
	}

	_, err := env.Client.CancelBatch(env.Ctx, "b")
	assert.NoError(t, err)
	assert.Equal(t, "batch status", formatBatchStatus(t, env), "cancelled: 1 done, 1 failed, 2 cancelled, 0 pending")
	assert.Equal(t, "result messages", env.CountResults(), 4)
}

func TestCancelBatch_InterruptedCancelShowsAsPaused(t *testing.T) {
	t.Parallel()
	env, _ := setUpIdleBatch(t, 3)
	resultsConfig := env.GetStream("RESULTS").CachedInfo().Config
	rejectingConfig := resultsConfig
	rejectingConfig.MaxMsgSize = 1
	_, err := env.JS.UpdateStream(env.Ctx, rejectingConfig)
	assert.NoError(t, err)
	_, err = env.Client.CancelBatch(env.Ctx, "b")
	assert.Equal(t, "the cancel failed", err != nil, true)
	assert.Equal(t, "batch status", formatBatchStatus(t, env), formatRowStates(t, env, "paused"))

	_, err = env.JS.UpdateStream(env.Ctx, resultsConfig)
	assert.NoError(t, err)
	_, err = env.Client.CancelBatch(env.Ctx, "b")
	assert.NoError(t, err)
	assert.Equal(t, "batch status", formatBatchStatus(t, env), "cancelled: 0 done, 0 failed, 3 cancelled, 0 pending")
	assert.Equal(t, "result messages", env.CountResults(), 3)
}

func TestCancel_BatchRowCountsAsCancelledUntilResubmitted(t *testing.T) {
	t.Parallel()
	env, ids := setUpIdleBatch(t, 3)
	for range 2 {
		_, err := env.Client.Cancel(env.Ctx, ids[0])
		assert.NoError(t, err)
	}
	env.StartWorker(testenv.NewConfig(testenv.NewFake(nil)))
	getStatus := func() string { return formatBatchStatus(t, env) }
	assert.WaitUntilEqual(t, "batch status", getStatus, "done: 2 done, 0 failed, 1 cancelled, 0 pending")
	assert.WaitUntilEqual(t, "stale markers", func() int { return env.CountMessages("JOBS", "_v.p.>") }, 0)
	storeBatch(t, env, "b", 3)
	assert.WaitUntilEqual(t, "batch status", getStatus, "done: 3 done, 0 failed, 0 cancelled, 0 pending")
}

func TestStatus_BacklogExcludesRowsOfDeletedOrCancelledBatch(t *testing.T) {
	t.Parallel()
	for name, removeBatch := range map[string]func(*client.Client, context.Context, string) error{
		"deleted": (*client.Client).DeleteBatch,
		"cancelled": func(c *client.Client, ctx context.Context, name string) error {
			_, err := c.CancelBatch(ctx, name)
			return err
		},
	} {
		env, ids := setUpIdleBatch(t, 3)
		env.Submit("x", "y", "z")
		for _, id := range []string{ids[0], "z"} {
			_, err := env.Client.Cancel(env.Ctx, id)
			assert.NoError(t, err)
		}
		countPending := func() int {
			status, err := env.Client.Status(env.Ctx)
			assert.NoError(t, err)
			return status.Pipelines[0].Pending
		}
		assert.Equal(t, "pending", countPending(), 4)
		assert.NoError(t, removeBatch(env.Client, env.Ctx, "b"))
		assert.Equal(t, "pending once it is "+name, countPending(), 2)
	}
}
