package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

type backlog struct{ pending, waiting int }

// newBacklogReader returns a function that reads the backlog of the first pipeline.
func newBacklogReader(t *testing.T, env *testenv.Environment) func() backlog {
	return func() backlog {
		t.Helper()
		pipelines, err := env.Client.Pipelines(env.Ctx)
		assert.NoError(t, err)
		return backlog{pending: pipelines[0].Pending, waiting: pipelines[0].Waiting}
	}
}

func cancelJobs(t *testing.T, env *testenv.Environment, ids ...string) {
	t.Helper()
	for _, id := range ids {
		_, err := env.Client.Cancel(env.Ctx, id)
		assert.NoError(t, err)
	}
}

func TestPipelines_CountsJobsFromSubmitToResult(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline, "quiet")
	readBacklog := newBacklogReader(t, env)
	assert.Equal(t, "empty", readBacklog(), backlog{})

	env.Submit(testenv.NewIDs("j", 1237)...)
	var delayedRequests []job.Request
	for _, id := range testenv.NewIDs("delayed", 11) {
		request := testenv.NewRequest(id)
		request.Delay = job.Duration(time.Hour)
		request.Priority = job.Low
		delayedRequests = append(delayedRequests, request)
	}
	urgent := testenv.NewRequest("urgent")
	urgent.Priority = job.High
	urgent.Deadline = job.Duration(time.Hour)
	env.SubmitAll(append(delayedRequests, urgent)...)
	assert.Equal(t, "queued", readBacklog(), backlog{pending: 1238, waiting: 11})

	cancelJobs(t, env, "j3", "j1200", "delayed4")
	assert.Equal(t, "after cancels", readBacklog(), backlog{pending: 1236, waiting: 10})
	pipelines, err := env.Client.Pipelines(env.Ctx)
	assert.NoError(t, err)
	assert.Equal(t, "Oldest is zero", pipelines[0].Oldest.IsZero(), false)
	assert.Equal(t, "jobs in the other pipeline", pipelines[1].Pending+pipelines[1].Waiting, 0)

	component, release := testenv.NewBlockingFake()
	cfg := testenv.NewConfig(component)
	cfg.Lease = time.Minute
	env.StartWorker(cfg, holdfast.WithConcurrency(100))
	env.StartWorker(cfg, holdfast.WithConcurrency(100))
	assert.WaitUntilEqual(t, "calls", component.CallCount, 200)
	assert.WaitUntilEqual(t, "running and queued", readBacklog, backlog{pending: 1236, waiting: 10})
	release()
	env.WaitUntilIdle()
	assert.Equal(t, "finished", readBacklog(), backlog{pending: 0, waiting: 10})
}

func TestPipelines_CountsOnlyUnfinishedJobsOfDispatchMessage(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(func(ctx context.Context, call testenv.Call) error {
		switch call.JobID {
		case "j0", "j1", "j2":
			<-ctx.Done()
		case "j3", "j4":
			return errors.New("flaky")
		}
		return ctx.Err()
	})
	env.StartWorker(testenv.NewConfig(component, testenv.WithBackoff(time.Hour)))
	env.Submit(testenv.NewIDs("j", 16)...)
	readBacklog := newBacklogReader(t, env)
	assert.WaitUntilEqual(t, "running and backing off", readBacklog, backlog{pending: 3, waiting: 2})
	cancelJobs(t, env, "j0", "j3")
	assert.WaitUntilEqual(t, "after cancels", readBacklog, backlog{pending: 2, waiting: 1})
}

func TestCircuits_ReportsOutageWhileJobIsBlocked(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(func(context.Context, testenv.Call) error { return errors.New("down") })
	env.StartWorker(testenv.NewConfig(component, func(settings *holdfast.Component) {
		settings.Breaker = breakers.Settings{Failures: 2, Cooldown: time.Hour}
	}))
	env.Submit("a")
	assert.WaitUntilEqual(t, "blocked", newBacklogReader(t, env), backlog{pending: 0, waiting: 1})
	circuits, err := env.Client.Circuits(env.Ctx)
	assert.NoError(t, err)
	assert.Equal(t, "state", circuits[0].State, breakers.Open)
	assert.Equal(t, "failures", circuits[0].FailureCount, 2)
	assert.Equal(t, "cause", circuits[0].Cause, "down")
	cancelJobs(t, env, "a")
	assert.WaitUntilEqual(t, "cancelled", newBacklogReader(t, env), backlog{})
}

func TestPipelines_SendsNoRequestsForIdlePipelines(t *testing.T) {
	t.Parallel()
	countRequests := func(idleCount int) uint64 {
		env := testenv.New(t)
		env.RegisterPipelines(append(testenv.NewIDs("quiet", idleCount), testenv.Pipeline)...)
		later := testenv.NewRequest("later")
		later.Delay = job.Duration(time.Hour)
		env.SubmitAll(testenv.NewRequest("now"), later)
		initialCount := env.Conn.Stats().OutMsgs
		assert.Equal(t, "jobs", newBacklogReader(t, env)(), backlog{pending: 1, waiting: 1})
		return env.Conn.Stats().OutMsgs - initialCount
	}
	assert.Equal(t, "requests with 30 idle pipelines, as with 2", countRequests(30), countRequests(2))
}

func TestPipelines_CountsMoreDispatchMessagesThanOneListingReturns(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline, "quiet")
	requests := []job.Request{testenv.NewRequest("now")}
	for i, id := range testenv.NewIDs("j", 2100) { // Each job has a different due time, and so a dispatch message of its own.
		request := testenv.NewRequest(id)
		request.Delay = job.Duration(time.Hour + time.Duration(i)*time.Second)
		requests = append(requests, request)
	}
	env.SubmitAll(requests...)
	cancelJobs(t, env, "j7")
	assert.Equal(t, "jobs", newBacklogReader(t, env)(), backlog{pending: 1, waiting: 2099})
}
