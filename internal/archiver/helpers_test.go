package archiver_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/internal/testpostgres"
	"github.com/holdfast/holdfast/job"
)

// deployment returns an empty environment, and the options of its workers.
type deployment func(t *testing.T) (*testenv.Environment, []holdfast.Option)

func newStockEnvironment(t *testing.T) *testenv.Environment {
	return testenv.NewOnServer(t, testenv.StartStockServer(t), store.DefaultNamespace)
}

func deployEmbedded(t *testing.T) (*testenv.Environment, []holdfast.Option) {
	return testenv.New(t), nil
}

func deployWithoutHistory(t *testing.T) (*testenv.Environment, []holdfast.Option) {
	return newStockEnvironment(t), nil
}

func deployWithPostgres(t *testing.T) (*testenv.Environment, []holdfast.Option) {
	url := testpostgres.Start(t).URL()
	return newStockEnvironment(t), []holdfast.Option{holdfast.WithHistory(url)}
}

func newHistoryPath(t *testing.T) string { return filepath.Join(t.TempDir(), "history.db") }

// runOnDeployments runs test as a parallel subtest on each of deployments.
func runOnDeployments(t *testing.T, deployments map[string]deployment, test func(*testing.T, *testenv.Environment, []holdfast.Option)) {
	for name, deploy := range deployments {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env, options := deploy(t)
			test(t, env, options)
		})
	}
}

var (
	historyDeployments = map[string]deployment{"SQLite": deployEmbedded, "PostgreSQL": deployWithPostgres}
	defaultDeployments = map[string]deployment{"SQLite": deployEmbedded, "no history": deployWithoutHistory}
)

// newConfig has a lease that does not expire on a busy machine, because the tests count calls.
func newConfig(handler handlers.Handler) holdfast.Config {
	cfg := testenv.WithFastReclaim(testenv.NewConfig(handler))
	cfg.Lease = time.Minute
	return cfg
}

// newRejectingFunc returns a handler that echoes its input. While isRejecting is true, it rejects an input that begins with "dead".
func newRejectingFunc(isRejecting *atomic.Bool, callCount *atomic.Int32) handlers.Handler {
	return handlers.Func(func(_ context.Context, input string) (string, error) {
		callCount.Add(1)
		if isRejecting.Load() && strings.HasPrefix(input, "dead") {
			return "", handlers.Reject(errors.New("rejected"))
		}
		return input, nil
	})
}

// rejectingWorker is the configuration and the state of a worker whose component is newRejectingFunc.
type rejectingWorker struct {
	cfg         holdfast.Config
	isRejecting atomic.Bool
	callCount   atomic.Int32
}

func newRejectingWorker() *rejectingWorker {
	worker := &rejectingWorker{}
	worker.isRejecting.Store(true)
	worker.cfg = newConfig(newRejectingFunc(&worker.isRejecting, &worker.callCount))
	return worker
}

func submitBatch(t *testing.T, env *testenv.Environment, name string, inputs ...string) client.Receipt {
	t.Helper()
	rows := func(yield func(job.Row, error) bool) {
		for _, input := range inputs {
			if !yield(job.Row{Input: jsonx.String(input)}, nil) {
				return
			}
		}
	}
	receipt, err := env.Client.SubmitBatch(env.Ctx, client.BatchSpec{Name: name, Pipeline: testenv.Pipeline}, rows, nil)
	assert.NoError(t, err)
	return receipt
}

func formatBatchStatus(t *testing.T, env *testenv.Environment, name string) string {
	t.Helper()
	batch, err := env.Client.Batch(env.Ctx, name)
	assert.NoError(t, err)
	return fmt.Sprintf("%d done, %d failed, %d pending", batch.Done, batch.Failed, batch.Pending)
}

func waitForBatchStatus(t *testing.T, env *testenv.Environment, name, expected string) {
	t.Helper()
	assert.WaitUntilEqual(t, "status of batch "+name, func() string { return formatBatchStatus(t, env, name) }, expected)
}

func listBatchJobs(t *testing.T, env *testenv.Environment, name string) (jobs []job.Job) {
	t.Helper()
	assert.NoError(t, env.Client.BatchResults(env.Ctx, name, func(_ job.Row, rowJob job.Job) error {
		jobs = append(jobs, rowJob)
		return nil
	}))
	return jobs
}

func submitDelayedJobs(env *testenv.Environment, ids ...string) {
	requests := make([]job.Request, len(ids))
	for i, id := range ids {
		requests[i] = testenv.NewRequest(id)
		requests[i].Delay = job.Duration(time.Hour)
	}
	env.SubmitAll(requests...)
}

// fireSchedules makes the jobs of submitDelayedJobs due.
func fireSchedules(t *testing.T, env *testenv.Environment) {
	t.Helper()
	assert.NoError(t, env.Store.FireOverdueSchedules(env.Ctx, time.Time{}, time.Now().Add(2*time.Hour)))
}

// commitEnding stores the result of job id and does nothing else, like a process that dies after that write.
func commitEnding(t *testing.T, env *testenv.Environment, id string, state job.State) {
	t.Helper()
	rec := env.GetRecord(id)
	rec.MarkTerminal(state, time.Now())
	if state == job.Dead {
		rec.MarkDead(job.Error{Type: job.Rejected, Message: "rejected"}, time.Now())
	}
	assert.NoError(t, env.Store.Commit(env.Ctx, store.Change{Record: rec}))
}

func assertNotFound(t *testing.T, env *testenv.Environment, id string) {
	t.Helper()
	_, err := env.Client.Get(env.Ctx, id)
	assert.ErrorIs(t, "Get of "+id, err, client.ErrNotFound)
}

// countUsageJobs returns the number of jobs that Usage reports.
func countUsageJobs(t *testing.T, env *testenv.Environment) (jobCount int64) {
	t.Helper()
	totals, err := env.Client.Usage(env.Ctx, client.UsageQuery{By: client.ByPipeline})
	assert.NoError(t, err)
	for _, total := range totals {
		jobCount += total.Jobs
	}
	return jobCount
}

func waitForHistoryState(t *testing.T, env *testenv.Environment, expected client.HistoryState) (status client.HistoryStatus) {
	t.Helper()
	assert.WaitUntilEqual(t, "state of the history", func() client.HistoryState {
		var err error
		status, err = env.Client.History(env.Ctx)
		assert.NoError(t, err)
		return status.State
	}, expected)
	return status
}

func getArchiveState(t *testing.T, env *testenv.Environment) store.ArchiveState {
	t.Helper()
	state, err := env.Store.GetArchiveState(env.Ctx)
	assert.NoError(t, err)
	return state
}
