package archiver_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/internal/testpostgres"
	"github.com/holdfast/holdfast/job"
)

func addWebhook(t *testing.T, cfg holdfast.Config, replies ...fake.Reply) *fake.Server {
	receiver := fake.HTTP(fake.Script(replies...))
	t.Cleanup(receiver.Close)
	pipeline := cfg.Pipelines[testenv.Pipeline]
	pipeline.Webhook = new(testenv.NewQuickComponent(handlers.Webhook{URL: receiver.URL, Secret: "whsec_MDEyMzQ1Njc4OWFiY2RlZg=="}))
	cfg.Pipelines[testenv.Pipeline] = pipeline
	return receiver
}

func TestFollow_WritesMissingDeadLetterAndWebhookJobOnce(t *testing.T) {
	t.Parallel()
	runOnDeployments(t, defaultDeployments, func(t *testing.T, env *testenv.Environment, _ []holdfast.Option) {
		component := testenv.NewFake(nil)
		cfg := newConfig(component)
		cfg.KeepResults = time.Second
		receiver := addWebhook(t, cfg, fake.Reply{Status: 204})
		env.StartWorkers(2, cfg)
		submitDelayedJobs(env, "dead", "cancelled")
		commitEnding(t, env, "dead", job.Dead)
		commitEnding(t, env, "cancelled", job.Cancelled)
		env.Submit("done")

		assert.NoError(t, receiver.Await(env.Ctx, 3))
		assert.WaitUntilEqual(t, "results", env.CountResults, 0)
		assert.WaitUntilEqual(t, "records other than those that never expire", func() int {
			return env.CountRecords() - env.CountMessages("JOBS", "_j.dead") - env.CountMessages("JOBS", "_j.cancelled")
		}, 0)
		fireSchedules(t, env)
		env.WaitUntilIdle()
		assert.Equal(t, "deliveries", receiver.Count(), 3)
		assert.Equal(t, "dead letter writes", env.CountDeadLetterWrites(), 1)
		assert.Equal(t, "calls", component.CallCount(), 1)
	})
}

func TestReclaimedWebhookJob_CanBeReplayed(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	cfg := newConfig(testenv.NewFake(nil))
	receiver := addWebhook(t, cfg, fake.Reply{Status: 500, Times: 3}, fake.Reply{Status: 204})
	env.StartWorker(cfg)
	env.Submit("a")
	assert.WaitUntilEqual(t, "dead letters", env.CountDeadLetters, 1)
	env.WaitUntilReclaimed(0)

	_, err := env.Client.Replay(env.Ctx, dlq.Filter{}, dlq.ReplayOptions{})
	assert.NoError(t, err)
	assert.NoError(t, receiver.Await(env.Ctx, 4))
	env.WaitUntilReclaimed(0)
	calls := receiver.Calls()
	assert.Equal(t, "deliveries", len(calls), 4)
	assert.Equal(t, "body of the replayed delivery", calls[3].Body, calls[0].Body)
	page, err := env.Client.Jobs(env.Ctx, client.JobFilter{Pipeline: job.DeliveryPipeline(testenv.Pipeline), State: job.Dead}, "")
	assert.NoError(t, err)
	assert.Equal(t, "dead webhook jobs", len(page.Jobs), 0)
	assert.Equal(t, "jobs in the usage", countUsageJobs(t, env), 1)
}

// databaseOutage makes server unusable until endOutage is called.
type databaseOutage func(t *testing.T, server *testpostgres.Server) (endOutage func())

func stopDatabase(t *testing.T, server *testpostgres.Server) (endOutage func()) {
	server.Stop(t)
	return func() { server.Restart(t) }
}

func lockTables(t *testing.T, server *testpostgres.Server) (endOutage func()) {
	conn, err := pgx.Connect(t.Context(), server.URL())
	assert.NoError(t, err)
	endOutage = func() { assert.NoError(t, conn.Close(context.WithoutCancel(t.Context()))) }
	t.Cleanup(endOutage)

	var tableNames string
	const query = `SELECT string_agg(format('%I.%I', schemaname, tablename), ', ') FROM pg_tables
		WHERE schemaname NOT IN ('pg_catalog', 'information_schema')`
	assert.NoError(t, conn.QueryRow(t.Context(), query).Scan(&tableNames))
	assert.WaitUntilNoError(t, assert.WaitTimeout, func() error { // NOWAIT avoids a deadlock with the archiver
		_, err := conn.Exec(t.Context(), "ROLLBACK; BEGIN; LOCK TABLE "+tableNames+" NOWAIT")
		return err
	})
	return endOutage
}

func TestDatabaseOutage_RunsJobsAndReclaimsNothingUntilRecovery(t *testing.T) {
	t.Parallel()
	for name, beginOutage := range map[string]databaseOutage{"stopped": stopDatabase, "blocked": lockTables} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testpostgres.Start(t)
			env := newStockEnvironment(t)
			component := testenv.NewFake(nil)
			env.StartWorker(newConfig(component), holdfast.WithHistory(server.URL()))
			submitDelayedJobs(env, "dead")
			waitForHistoryState(t, env, client.HistoryOK)

			endOutage := beginOutage(t, server)
			startedAt := time.Now()
			result := env.RunJob(job.Request{Pipeline: testenv.Pipeline, Input: []byte("1")})
			assert.Equal(t, "state of a job without an id", result.State, job.Done)
			commitEnding(t, env, "dead", job.Dead)
			_, err := env.Client.Submit(env.Ctx, testenv.NewRequest("refused"))
			assert.ErrorIs(t, "Submit with an id", err, client.ErrUnavailable)
			status := waitForHistoryState(t, env, client.HistoryUnavailable)
			assert.Equal(t, "backlog", status.Backlog, 2)
			assert.Equal(t, "the reason has the password", strings.Contains(status.Reason, testpostgres.Password), false)
			assert.WaitUntilEqual(t, "dead letters", env.CountDeadLetters, 1)

			assert.WaitUntilEqual(t, "the outage has lasted for twice reclaim_after", func() bool { return time.Since(startedAt) > 8*time.Second }, true)
			assert.Equal(t, "records and results", [2]int{env.CountRecords(), env.CountResults()}, [2]int{2, 2})

			endOutage()
			waitForHistoryState(t, env, client.HistoryOK)
			assertNotFound(t, env, "refused")
			env.WaitUntilReclaimed(0)
			assert.DeepEqual(t, "archived job", env.WaitForJobs(job.Done, result.ID), result)
			assert.Equal(t, "jobs in the usage", countUsageJobs(t, env), 2)
			assert.Equal(t, "state of the resubmitted job", env.RunJob(testenv.NewRequest("refused")).State, job.Done)
			assert.Equal(t, "calls", component.CallCount(), 2)
		})
	}
}

func TestFollow_ArchivesNoJobThatWasDeletedBeforeItsRound(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	worker := newRejectingWorker()
	env.StartWorker(worker.cfg)
	const roundCount = 5
	for i := range roundCount {
		name := fmt.Sprint("b", i)
		submitBatch(t, env, name, "x", "dead")
		waitForBatchStatus(t, env, name, "1 done, 1 failed, 0 pending")
		assert.NoError(t, env.Client.DeleteBatch(env.Ctx, name))
		env.RunJob(testenv.NewRequest("dead"))
		_, err := env.Client.Purge(env.Ctx, dlq.Filter{}, false)
		assert.NoError(t, err)
		assert.Equal(t, "jobs in the usage", countUsageJobs(t, env), int64(3*(i+1)))
	}

	env.WaitUntilReclaimed(0)
	page, err := env.Client.Jobs(env.Ctx, client.JobFilter{}, "")
	assert.NoError(t, err)
	assert.Equal(t, "listed jobs", len(page.Jobs), 0)
	assert.Equal(t, "dead letters", env.CountDeadLetters(), 0)
}

func TestReclaim_CompletesInterruptedResolve(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.StartWorker(newRejectingWorker().cfg)
	env.RunJob(testenv.NewRequest("dead"))
	rec := env.GetRecord("dead")
	rec.Resolve(jsonx.String("manual"), time.Now())
	assert.NoError(t, env.Store.Commit(env.Ctx, store.Change{Record: rec}))

	env.WaitUntilReclaimed(0)
	assert.Equal(t, "result writes", env.CountResultWrites(), 2)
	assert.Equal(t, "output", string(env.WaitForJobs(job.Done, "dead").Output), `"manual"`)
}

func TestBacklog_ExcludesCancelledJobsBeforeAndAfterTheyAreReclaimed(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(nil)
	env.RegisterPipelines(testenv.Pipeline)
	assert.NoError(t, env.Client.Pause(env.Ctx, testenv.Pipeline))
	env.StartWorker(newConfig(component))
	env.Submit("pending", "cancelled0", "cancelled1")
	submitDelayedJobs(env, "waiting0", "waiting1", "cancelled2")
	for _, id := range slices.Repeat(testenv.NewIDs("cancelled", 3), 2) {
		_, err := env.Client.Cancel(env.Ctx, id)
		assert.NoError(t, err)
	}
	getBacklog := func() [2]int {
		pipeline, err := env.Client.Pipeline(env.Ctx, testenv.Pipeline)
		assert.NoError(t, err)
		return [2]int{pipeline.Pending, pipeline.Waiting}
	}
	assert.Equal(t, "pending and waiting jobs", getBacklog(), [2]int{1, 2})
	env.WaitUntilReclaimed(3)
	assert.Equal(t, "pending and waiting jobs after reclaiming", getBacklog(), [2]int{1, 2})

	assert.NoError(t, env.Client.Resume(env.Ctx, testenv.Pipeline))
	fireSchedules(t, env)
	env.WaitUntilIdle()
	assert.Equal(t, "calls", component.CallCount(), 3)
	assert.Equal(t, "stale markers", env.CountMessages("JOBS", "_v.>"), 0)
	submitDelayedJobs(env, "later")
	assert.Equal(t, "pending and waiting jobs at the end", getBacklog(), [2]int{0, 1})
}
