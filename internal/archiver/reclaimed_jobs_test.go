package archiver_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestReclaimedJob_SupportsEveryOperation(t *testing.T) {
	t.Parallel()
	runOnDeployments(t, historyDeployments, testOperationsOnReclaimedJobs)

	// The next generation of a job then finds an earlier result on its subject.
	t.Run("results kept", func(t *testing.T) {
		t.Parallel()
		worker := newRejectingWorker()
		worker.cfg.StreamResults = nil
		testOperations(t, testenv.New(t), worker, nil)
	})
}

func testOperationsOnReclaimedJobs(t *testing.T, env *testenv.Environment, options []holdfast.Option) {
	testOperations(t, env, newRejectingWorker(), options)
}

func testOperations(t *testing.T, env *testenv.Environment, worker *rejectingWorker, options []holdfast.Option) {
	env.StartWorker(worker.cfg, options...)
	env.Submit("done", "dead-replayed", "dead-resolved", "dead-purged")
	submitDelayedJobs(env, "cancelled")
	_, err := env.Client.Cancel(env.Ctx, "cancelled")
	assert.NoError(t, err)
	submitBatch(t, env, "complete", "x", "y", "x")
	submitBatch(t, env, "failed", "x", "dead1", "dead2")
	waitForBatchStatus(t, env, "complete", "3 done, 0 failed, 0 pending")
	waitForBatchStatus(t, env, "failed", "1 done, 2 failed, 0 pending")
	expectedJobs := []job.Job{
		env.WaitForJobs(job.Done, "done"),
		env.WaitForJobs(job.Dead, "dead-replayed", "dead-resolved", "dead-purged"),
		env.WaitForJobs(job.Cancelled, "cancelled"),
	}
	expectedRows := listBatchJobs(t, env, "complete")
	assert.WaitUntilEqual(t, "records", env.CountRecords, 0)
	if worker.cfg.StreamResults != nil {
		env.WaitUntilReclaimed(0)
	}
	worker.isRejecting.Store(false)
	worker.callCount.Store(0)

	for _, expected := range expectedJobs {
		assertJobIsUnchanged(t, env, expected)
	}
	assert.DeepEqual(t, "batch results", listBatchJobs(t, env, "complete"), expectedRows)
	assert.Equal(t, "receipt of a resubmit", submitBatch(t, env, "complete", "x", "y", "x"), client.Receipt{Rows: 3, Kept: 3})
	assert.Equal(t, "batch status", formatBatchStatus(t, env, "complete"), "3 done, 0 failed, 0 pending")
	fireSchedules(t, env)
	env.WaitUntilIdle()
	assert.Equal(t, "stale markers", env.CountMessages("JOBS", "_v.>"), 0)
	assert.Equal(t, "records after reads and resubmits", env.CountRecords(), 0)
	assert.Equal(t, "calls after reads and resubmits", worker.callCount.Load(), 0)

	assertDeadLetterOperations(t, env)
	assertBatchOperations(t, env)
	env.WaitUntilIdle()
	assert.Equal(t, "calls of one replay, one reused id and four rows", worker.callCount.Load(), 6)
	assert.Equal(t, "dead letters", env.CountDeadLetters(), 0)

	assert.WaitUntilEqual(t, "records of the second generations", env.CountRecords, 0)
	env.WaitForJobs(job.Done, "dead-replayed", "dead-resolved", "dead-purged")
	assert.Equal(t, "batch status", formatBatchStatus(t, env, "failed"), "3 done, 0 failed, 0 pending")
	assert.Equal(t, "state of a row of the recreated batch", listBatchJobs(t, env, "complete")[0].State, job.Done)
}

func assertJobIsUnchanged(t *testing.T, env *testenv.Environment, expected job.Job) {
	t.Helper()
	actual, err := env.Client.Get(env.Ctx, expected.ID)
	assert.NoError(t, err)
	assert.DeepEqual(t, "Get", actual, expected)
	assert.DeepEqual(t, "Wait", env.WaitForJobs(expected.State, expected.ID), expected)
	input, err := env.Client.Input(env.Ctx, expected.ID)
	assert.NoError(t, err)
	assert.Equal(t, "Input", string(input), string(jsonx.String(expected.ID)))

	actual, err = env.Client.Cancel(env.Ctx, expected.ID)
	assert.Equal(t, fmt.Sprintf("error %v of Cancel is ErrTerminal", err), errors.Is(err, client.ErrTerminal), expected.State != job.Cancelled)
	assert.DeepEqual(t, "Cancel", actual, expected)

	request := testenv.NewRequest(expected.ID)
	actual, err = env.Client.Submit(env.Ctx, request)
	assert.NoError(t, err)
	assert.DeepEqual(t, "Submit of the same input", actual, expected)
	request.Input = jsonx.String("other")
	_, err = env.Client.Submit(env.Ctx, request)
	assert.ErrorIs(t, "Submit of another input", err, client.ErrConflict)
}

func assertDeadLetterOperations(t *testing.T, env *testenv.Environment) {
	t.Helper()
	_, err := env.Client.Replay(env.Ctx, dlq.Filter{IDs: []string{"dead-replayed"}}, dlq.ReplayOptions{})
	assert.NoError(t, err)
	replayed := env.WaitForJobs(job.Done, "dead-replayed")
	assert.Equal(t, "output of the replay", string(replayed.Output), `"dead-replayed"`)
	assert.Equal(t, "replays", replayed.Replays, 1)

	_, err = env.Client.Resolve(env.Ctx, "dead-resolved", jsonx.String("manual"))
	assert.NoError(t, err)
	assert.Equal(t, "resolved output", string(env.WaitForJobs(job.Done, "dead-resolved").Output), `"manual"`)

	_, err = env.Client.Purge(env.Ctx, dlq.Filter{IDs: []string{"dead-purged"}}, false)
	assert.NoError(t, err)
	assertNotFound(t, env, "dead-purged")
	reused := env.RunJob(job.Request{Pipeline: testenv.Pipeline, ID: "dead-purged", Input: jsonx.String("other")})
	assert.Equal(t, "output under a purged id", string(reused.Output), `"other"`)
}

func assertBatchOperations(t *testing.T, env *testenv.Environment) {
	t.Helper()
	_, err := env.Client.Purge(env.Ctx, dlq.Filter{IDs: []string{listBatchJobs(t, env, "failed")[1].ID}}, false)
	assert.NoError(t, err)
	assert.Equal(t, "batch status after a purge", formatBatchStatus(t, env, "failed"), "1 done, 2 failed, 0 pending")
	assert.Equal(t, "state of the purged row", listBatchJobs(t, env, "failed")[1].State, job.Dead)
	assert.Equal(t, "receipt", submitBatch(t, env, "failed", "x", "dead1", "dead2"), client.Receipt{Rows: 3, New: 1, Rerun: 1, Kept: 1})
	waitForBatchStatus(t, env, "failed", "3 done, 0 failed, 0 pending")

	rowID := listBatchJobs(t, env, "complete")[0].ID
	assert.NoError(t, env.Client.DeleteBatch(env.Ctx, "complete"))
	assertNotFound(t, env, rowID)
	assert.Equal(t, "receipt after a delete", submitBatch(t, env, "complete", "x", "y"), client.Receipt{Rows: 2, New: 2})
	waitForBatchStatus(t, env, "complete", "2 done, 0 failed, 0 pending")
}

func TestKeepResults_FreesIDsOfDoneJobsAndKeepsDeadJobsAndBatchRows(t *testing.T) {
	t.Parallel()
	runOnDeployments(t, defaultDeployments, func(t *testing.T, env *testenv.Environment, _ []holdfast.Option) {
		worker := newRejectingWorker()
		worker.cfg.KeepResults = time.Second
		env.StartWorker(worker.cfg)
		env.Submit("early", "late", "dead")
		submitBatch(t, env, "b", "x", "dead")
		waitForBatchStatus(t, env, "b", "1 done, 1 failed, 0 pending")
		expectedJob := env.WaitForJobs(job.Dead, "dead")
		expectedRows := listBatchJobs(t, env, "b")
		reuseID := func(id string) {
			assert.WaitUntilEqual(t, id+" has expired", func() bool {
				_, err := env.Client.Get(env.Ctx, id)
				return errors.Is(err, client.ErrNotFound)
			}, true)
			env.SubmitAll(job.Request{Pipeline: testenv.Pipeline, ID: id, Input: jsonx.String("dead again")})
			env.WaitForJobs(job.Dead, id)
		}

		reuseID("early")
		assert.WaitUntilEqual(t, "results", env.CountResults, 0)
		assert.Equal(t, "records of the expired job", env.CountMessages("JOBS", "_j.late"), 0)
		reuseID("late")

		env.WaitForJobs(job.Dead, "early")
		assertJobIsUnchanged(t, env, expectedJob)
		assert.DeepEqual(t, "batch results", listBatchJobs(t, env, "b"), expectedRows)
		assert.Equal(t, "calls", worker.callCount.Load(), 7)

		page, err := env.Client.Jobs(env.Ctx, client.JobFilter{State: job.Dead, Limit: 1}, "")
		assert.NoError(t, err)
		assert.Equal(t, "newest dead job", page.Jobs[0].ID, "late")

		worker.isRejecting.Store(false)
		assert.Equal(t, "receipt", submitBatch(t, env, "b", "x", "dead"), client.Receipt{Rows: 2, Rerun: 1, Kept: 1})
		waitForBatchStatus(t, env, "b", "2 done, 0 failed, 0 pending")
	})
}

func TestReclaimedJob_KeepsLargeBodiesAfterTheirObjectsAreSwept(t *testing.T) {
	t.Parallel()
	deployments := map[string]deployment{"embedded": deployEmbedded, "stock": func(t *testing.T) (*testenv.Environment, []holdfast.Option) {
		return newStockEnvironment(t), []holdfast.Option{holdfast.WithHistory(newHistoryPath(t))}
	}}
	runOnDeployments(t, deployments, func(t *testing.T, env *testenv.Environment, options []holdfast.Option) {
		worker := newRejectingWorker()
		env.StartWorker(worker.cfg, options...)
		requests := map[string]job.Request{}
		for id, size := range map[string]int{"inline": 40 << 10, "object": 100 << 10, "omitted": 1200 << 10, "dead": 1200 << 10} {
			requests[id] = job.Request{Pipeline: testenv.Pipeline, ID: id, Input: jsonx.String(id + strings.Repeat("é", size/2))}
			env.RunJob(requests[id])
		}
		env.WaitUntilReclaimed(0)
		assert.NoError(t, env.Store.SweepBodies(env.Ctx, time.Now().Add(time.Hour)))
		bucket, err := env.JS.ObjectStore(env.Ctx, "HOLDFAST_BODIES")
		assert.NoError(t, err)
		objects, err := bucket.List(env.Ctx)
		assert.NoError(t, err)
		assert.Equal(t, "objects, of which the dead letter references one", len(objects), 1)

		page, err := env.Client.Jobs(env.Ctx, client.JobFilter{State: job.Done}, "")
		assert.NoError(t, err)
		assert.Equal(t, "listed jobs", len(page.Jobs), 3)
		for _, listed := range page.Jobs {
			expected := record.GetPrefix(requests[listed.ID].Input)
			assert.Equal(t, "previews", [2]string{listed.InputPreview, listed.OutputPreview}, [2]string{expected, expected})
			assert.Equal(t, "bytes of whole bodies in a list", len(listed.Input)+len(listed.Output), 0)
		}

		worker.isRejecting.Store(false)
		_, err = env.Client.Replay(env.Ctx, dlq.Filter{}, dlq.ReplayOptions{})
		assert.NoError(t, err)
		for id, request := range requests {
			assert.Equal(t, "the output of "+id+" is intact", bytes.Equal(env.RunJob(request).Output, request.Input), true)
			input, err := env.Client.Input(env.Ctx, id)
			assert.NoError(t, err)
			assert.Equal(t, "the input of "+id+" is intact", bytes.Equal(input, request.Input), true)
		}
		assert.Equal(t, "calls", worker.callCount.Load(), 5)
	})
}
