package archiver_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// waitUntilReclaimedWithoutGap is WaitUntilReclaimed, and meanwhile checks that each of doneIDs can always be read as done.
func waitUntilReclaimedWithoutGap(t *testing.T, env *testenv.Environment, remainingCount int, doneIDs []string) {
	t.Helper()
	assert.WaitUntilEqual(t, "records and results", func() [2]int {
		counts := [2]int{env.CountRecords(), env.CountResults()}
		recs, err := env.Store.GetAll(env.Ctx, doneIDs)
		assert.NoError(t, err)
		for i, rec := range recs {
			if rec == nil || rec.State != job.Done {
				t.Fatalf("job %s: actual %+v, expected a done job", doneIDs[i], rec)
			}
		}
		return counts
	}, [2]int{remainingCount, 0})
}

func TestReclaim_MovesRecordsOfUnfinishedJobsOutOfThePrefix(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	released, releaseCall := context.WithCancel(t.Context())
	defer releaseCall()
	component := testenv.NewFake(func(_ context.Context, call testenv.Call) error {
		if strings.HasPrefix(call.JobID, "running") && call.Number == 1 {
			<-released.Done()
		}
		if call.JobID == "running-retried" && call.Number == 1 {
			return errors.New("transient failure")
		}
		return nil
	})
	env.StartWorker(newConfig(component))
	unfinishedIDs := []string{"delayed", "running", "running-retried"}
	submitDelayedJobs(env, unfinishedIDs[0])
	env.Submit(unfinishedIDs[1:]...)
	lastSequence := env.GetRecord("running-retried").Seq
	doneIDs := testenv.NewIDs("j", 40)
	env.Submit(doneIDs...)
	env.WaitForJobs(job.Done, doneIDs...)

	waitUntilReclaimedWithoutGap(t, env, len(unfinishedIDs), doneIDs)
	for _, id := range unfinishedIDs {
		assert.Equal(t, "the record of "+id+" has moved", env.GetRecord(id).Seq > lastSequence, true)
	}

	releaseCall()
	assert.Equal(t, "attempts of the retried job", env.WaitForJobs(job.Done, unfinishedIDs[1:]...).Attempts, 2)
	_, err := env.Client.Cancel(env.Ctx, "delayed")
	assert.NoError(t, err)
	assert.Equal(t, "calls", component.CallCount(), len(doneIDs)+3)
	assert.Equal(t, "result writes", env.CountResultWrites(), len(doneIDs)+3)
}

func TestReclaim_RemovesSingleRecordsBehindManyUnfinishedJobs(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.StartWorker(newConfig(testenv.NewFake(nil)))
	delayedIDs := testenv.NewIDs("delayed", 600)
	submitDelayedJobs(env, delayedIDs...)
	expectedSequence := env.GetRecord(delayedIDs[0]).Seq
	doneIDs := testenv.NewIDs("j", 5)
	env.Submit(doneIDs...)
	env.WaitForJobs(job.Done, doneIDs...)

	waitUntilReclaimedWithoutGap(t, env, len(delayedIDs), doneIDs)
	assert.Equal(t, "sequence of the first record", env.GetRecord(delayedIDs[0]).Seq, expectedSequence)
}

func TestTrimResults_KeepsUnacknowledgedAndLatestResults(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	consumer, err := env.GetStream("RESULTS").CreateConsumer(env.Ctx, jetstream.ConsumerConfig{Durable: "user"})
	assert.NoError(t, err)
	acknowledgeResults := func(count int) {
		for range count {
			message, err := consumer.Next(jetstream.FetchContext(env.Ctx))
			assert.NoError(t, err)
			assert.NoError(t, message.DoubleAck(env.Ctx))
		}
	}
	cfg := newConfig(testenv.NewFake(nil))
	cfg.StreamResults = new(2)
	env.StartWorker(cfg)
	env.Submit(testenv.NewIDs("j", 10)...)
	env.WaitUntilIdle()

	acknowledgeResults(3)
	assert.WaitUntilEqual(t, "results while 7 are unacknowledged", env.CountResults, 7)
	acknowledgeResults(7)
	assert.WaitUntilEqual(t, "results once all are acknowledged", env.CountResults, 2)
}

func TestStalledWorker_NeitherEndsNorCallsReclaimedJob(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component, releaseCalls := testenv.NewBlockingFake()
	cfg := newConfig(component)
	cfg.Pipelines["two-steps"] = holdfast.Pipeline{Steps: []config.Step{
		testenv.NewStep("one", testenv.Component), testenv.NewStep("two", testenv.Component),
	}}
	env.StartWorker(cfg, holdfast.WithConcurrency(2))
	env.SubmitAll(job.Request{Pipeline: "two-steps", ID: "checkpointing", Input: []byte("1")})
	assert.WaitUntilEqual(t, "calls", component.CallCount, 1)
	env.Submit("ending", "prefetched")
	assert.WaitUntilEqual(t, "calls", component.CallCount, 2)
	ids := []string{"checkpointing", "ending", "prefetched"}
	for _, id := range ids {
		commitEnding(t, env, id, job.Cancelled)
	}
	env.WaitUntilReclaimed(0)

	releaseCalls()
	env.WaitUntilIdle()
	assert.Equal(t, "calls", component.CallCount(), 2)
	assert.Equal(t, "result writes", env.CountResultWrites(), len(ids))
	assert.Equal(t, "records", env.CountRecords(), 0)
	env.WaitForJobs(job.Cancelled, ids...)
}

func TestCommit_StaleWriterCannotChangeReclaimedOrReusedID(t *testing.T) {
	t.Parallel()
	runOnDeployments(t, defaultDeployments, func(t *testing.T, env *testenv.Environment, _ []holdfast.Option) {
		cfg := newConfig(testenv.NewFake(nil))
		cfg.KeepResults = time.Second
		env.StartWorker(cfg)
		ids := []string{"reclaimed", "reused"}
		submitDelayedJobs(env, ids...)
		var changes []store.Change
		for _, id := range ids {
			ended := env.GetRecord(id)
			ended.MarkTerminal(job.Done, time.Now())
			changes = append(changes,
				store.Change{Record: ended},
				store.Change{Record: env.GetRecord(id)},
				store.Change{Record: env.GetRecord(id), EnqueueStage: store.StageResumed})
			_, err := env.Client.Cancel(env.Ctx, id)
			assert.NoError(t, err)
		}
		env.WaitUntilReclaimed(0)
		submitDelayedJobs(env, "reused")

		for i, err := range env.Store.CommitAll(env.Ctx, changes) {
			assert.ErrorIs(t, fmt.Sprint("stale change ", i), err, store.ErrSuperseded)
		}
		assertNotFound(t, env, "reclaimed")
		assert.Equal(t, "state of the new job", env.GetRecord("reused").State, job.Waiting)
		assert.Equal(t, "result writes", env.CountResultWrites(), len(ids))
	})
}
