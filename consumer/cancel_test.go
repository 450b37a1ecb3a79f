package consumer_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestCancel_RaceWithCompletionStoresAndPublishesOneResult(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	subscription, err := env.Conn.SubscribeSync("holdfast.results.>")
	assert.NoError(t, err)
	const jobCount = 100
	var cancels sync.WaitGroup
	var cancelledCount atomic.Int32
	component := testenv.NewFake(func(_ context.Context, call testenv.Call) error {
		// The record is read during the call, so that only the two writes race.
		rec, err := env.Store.Get(env.Ctx, call.JobID)
		if err != nil {
			return err
		}
		rec.MarkTerminal(job.Cancelled, time.Now())
		cancels.Go(func() {
			err := env.Store.Commit(env.Ctx, store.Change{Record: rec})
			if err == nil {
				cancelledCount.Add(1)
			} else {
				assert.ErrorIs(t, "losing cancel", err, store.ErrSuperseded)
			}
		})
		return nil
	})
	workerConfig := testenv.NewConfig(component)
	workerConfig.Lease = time.Minute
	env.StartWorker(workerConfig, holdfast.WithConcurrency(4))
	env.Submit(testenv.NewIDs("j", jobCount)...)
	env.WaitUntilIdle()
	cancels.Wait()
	assert.Equal(t, "result writes", env.CountResultWrites(), jobCount)

	// The result of this job follows every other one.
	storeDelayedJob(t, env, "last", time.Time{})
	assert.NoError(t, commitDone(env, env.GetRecord("last")))
	publishedCounts := map[job.State]int32{}
	for {
		message, err := subscription.NextMsgWithContext(env.Ctx)
		assert.NoError(t, err)
		var published job.Job
		assert.NoError(t, jsonx.Unmarshal(message.Data, &published))
		if published.ID == "last" {
			break
		}
		assert.Equal(t, "published state of "+published.ID, published.State, env.GetRecord(published.ID).State)
		publishedCounts[published.State]++
	}
	assert.Equal(t, "published cancels", publishedCounts[job.Cancelled], cancelledCount.Load())
	assert.Equal(t, "published completions", publishedCounts[job.Done], jobCount-cancelledCount.Load())
}

func TestCancel_LostNotificationStopsJobAtNextCheckpointOrRetry(t *testing.T) {
	t.Parallel()
	for name, callErr := range map[string]error{"checkpoint": nil, "retry": errTransient} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := testenv.New(t)
			firstComponent := testenv.NewFake(func(ctx context.Context, call testenv.Call) error {
				rec, err := env.Store.Get(ctx, call.JobID)
				if err == nil {
					err = commitCancelled(env, rec)
				}
				assert.ErrorIs(t, "cancel", err, nil)
				return callErr
			})
			secondComponent := testenv.NewFake(nil)
			env.StartWorker(newTwoStepConfig(firstComponent, secondComponent))
			env.Submit("a")

			env.WaitForJobs(job.Cancelled, "a")
			env.WaitUntilIdle()
			assert.WaitUntilEqual(t, "schedules", func() int { return env.CountMessages("JOBS", "_s.>") }, 0)
			assertSideEffects(t, env, secondComponent, sideEffects{results: 1})
			assert.Equal(t, "calls of the first step", firstComponent.CallCount(), 1)
			assert.Equal(t, "state", env.GetRecord("a").State, job.Cancelled)
		})
	}
}
