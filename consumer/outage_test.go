package consumer_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// withSensitiveBreaker makes a component's breaker open after two failures.
func withSensitiveBreaker(cooldown time.Duration) func(*holdfast.Component) {
	return func(settings *holdfast.Component) {
		settings.Breaker = breakers.Settings{Failures: 2, Cooldown: cooldown}
	}
}

func TestOutage_JobsWaitWhileOneJobProbes(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	const cooldown = 300 * time.Millisecond
	var callCount, blockedProbeCount atomic.Int32
	recovered := make(chan struct{})
	// Two calls open the breaker, two probes fail, and the third lasts until the component recovers.
	component := testenv.NewFake(func(ctx context.Context, _ testenv.Call) error {
		callNumber := callCount.Add(1)
		if callNumber <= 4 {
			return errTransient
		}
		blockedProbeCount.Add(1)
		select {
		case <-recovered:
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	workerConfig := testenv.NewConfig(component, withSensitiveBreaker(cooldown))
	workerConfig.Lease = testenv.SteadyLease
	env.StartWorker(workerConfig, holdfast.WithConcurrency(4))
	env.Submit("first")
	assert.WaitUntilEqual(t, "the breaker has opened", func() bool { return getBreakerState(t, env) != breakers.Closed }, true)
	env.StartWorker(workerConfig, holdfast.WithConcurrency(4))
	ids := testenv.NewIDs("j", 30)
	env.Submit(ids...)

	assert.WaitUntilEqual(t, "probes in flight", blockedProbeCount.Load, 1)
	claimedAt := time.Now()
	assert.WaitUntilEqual(t, "the probe has outlasted its first lease", func() bool {
		row, err := env.Store.Breakers().Get(env.Ctx, testenv.Component)
		assert.NoError(t, err)
		return row.Value.NextProbe.After(claimedAt.Add(2 * workerConfig.Lease))
	}, true)
	assert.Equal(t, "calls", component.CallCount(), 5)
	assert.Equal(t, "breaker", getBreakerState(t, env), breakers.HalfOpen)

	close(recovered)
	for _, id := range ids {
		assert.Equal(t, "attempts of "+id, env.WaitForJobs(job.Done, id).Attempts, 1)
	}
	assert.Equal(t, "attempts of the first job", env.WaitForJobs(job.Done, "first").Attempts, 3)
	assertSideEffects(t, env, component, sideEffects{calls: 4 + 31, results: 31})
	assert.Equal(t, "breaker", getBreakerState(t, env), breakers.Closed)
}

func TestOutage_DeadLettersJobsAfterMaxWait(t *testing.T) {
	t.Parallel()
	for _, maxWait := range []time.Duration{0, 600 * time.Millisecond} {
		t.Run(maxWait.String(), func(t *testing.T) {
			t.Parallel()
			env := testenv.New(t)
			component := testenv.NewFake(failEveryCall)
			workerConfig := testenv.NewConfig(component, withSensitiveBreaker(time.Hour))
			steps := holdfast.Chain(testenv.Component).Steps
			workerConfig.Pipelines[testenv.Pipeline] = holdfast.Pipeline{Steps: steps, MaxWait: &maxWait}
			env.StartWorker(workerConfig)

			env.Submit("first")
			assert.WaitUntilEqual(t, "breaker", func() breakers.State { return getBreakerState(t, env) }, breakers.Open)
			env.Submit("queued")
			env.WaitForJobs(job.Dead, "first", "queued")
			env.Submit("late")
			for id, expectedAttempts := range map[string]int{"first": 2, "queued": 0, "late": 0} {
				result := env.WaitForJobs(job.Dead, id)
				assert.Equal(t, "error type of "+id, result.Error.Type, job.Outage)
				assert.Equal(t, "attempts of "+id, result.Attempts, expectedAttempts)
				assert.Equal(t, id+" expired before max_wait", result.EndedAt.Sub(result.CreatedAt) < maxWait, false)
			}

			assert.WaitUntilEqual(t, "result messages", env.CountResults, 3)
			deadLetter, err := env.Client.DeadLetter(env.Ctx, "queued")
			assert.NoError(t, err)
			assert.Equal(t, "breaker state in the dead letter", deadLetter.Breakers[testenv.Component], "open")
			assert.Equal(t, "calls: two by the first job, and one probe by the queued job", component.CallCount(), 3)
			assert.WaitUntilEqual(t, "jobs counted as unfinished", func() int {
				pipelines, err := env.Client.Pipelines(env.Ctx)
				assert.NoError(t, err)
				return pipelines[0].Pending + pipelines[0].Waiting
			}, 0)
		})
	}
}

func TestDispatcher_SlowAndFailingPipelinesBlockNoOther(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	slowComponent, _ := testenv.NewBlockingFake()
	workerConfig := testenv.NewConfig(testenv.NewFake(nil))
	failingComponent := testenv.NewQuickComponent(testenv.NewFake(failEveryCall))
	withSensitiveBreaker(time.Hour)(&failingComponent)
	workerConfig.Components["slow"] = testenv.NewQuickComponent(slowComponent)
	workerConfig.Components["down"] = failingComponent
	workerConfig.Pipelines["slow"] = holdfast.Chain("slow")
	workerConfig.Pipelines["down"] = holdfast.Chain("down")
	env.StartWorker(workerConfig, holdfast.WithConcurrency(8))

	var requests []job.Request
	for _, pipeline := range []string{"down", "slow"} {
		for _, id := range testenv.NewIDs(pipeline, 40) {
			requests = append(requests, job.Request{Pipeline: pipeline, ID: id, Input: []byte("1")})
		}
	}
	env.SubmitAll(requests...)
	assert.WaitUntilEqual(t, "slow calls", slowComponent.CallCount, 6)

	ids := testenv.NewIDs("j", 20)
	env.Submit(ids...)
	env.WaitForJobs(job.Done, ids...)
}
