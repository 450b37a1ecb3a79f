package client_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// waitUntilHealth waits until Health and Status both report expected: the level, followed by "pipeline:type" for
// each reason. It returns the reasons' messages.
func waitUntilHealth(t *testing.T, env *testenv.Environment, expected string) (messages string) {
	t.Helper()
	summarize := func(health client.Health) string {
		encoded, err := jsonx.Marshal(health)
		assert.NoError(t, err)
		summary := string(health.Level)
		for _, reason := range gjson.GetBytes(encoded, "reasons").Array() {
			summary += " " + reason.Get("pipeline").Str + ":" + reason.Get("type").Str
		}
		messages = gjson.GetBytes(encoded, "reasons.#.message").Raw
		return summary
	}
	assert.WaitUntilEqual(t, "Health and Status", func() [2]string {
		health, err := env.Client.Health(env.Ctx)
		assert.NoError(t, err)
		status, err := env.Client.Status(env.Ctx)
		assert.NoError(t, err)
		return [2]string{summarize(health), summarize(status.Health)}
	}, [2]string{expected, expected})
	return messages
}

// newRejectingFake returns a component that rejects the jobs whose ids begin with "bad".
func newRejectingFake() *testenv.Fake {
	return testenv.NewFake(func(_ context.Context, call testenv.Call) error {
		if strings.HasPrefix(call.JobID, "bad") {
			return &job.Failure{Verdict: job.Reject, Message: "no field named topic"}
		}
		return nil
	})
}

func runJobs(env *testenv.Environment, prefix string, jobCount int, expected job.State) {
	ids := testenv.NewIDs(prefix, jobCount)
	env.Submit(ids...)
	env.WaitForJobs(expected, ids...)
}

func TestHealth_ReportsDyingJobsUntilOneSucceeds(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	cfg := testenv.NewConfig(newRejectingFake())
	cfg.Lease = testenv.SteadyLease
	env.StartWorker(cfg)
	env.StartWorker(cfg)

	runJobs(env, "bad", 6, job.Dead)
	assert.Contains(t, "messages", waitUntilHealth(t, env, "emergency p:jobs_dying"), "no field named topic")

	runJobs(env, "good", 1, job.Done)
	waitUntilHealth(t, env, "full")
}

func TestHealth_IgnoresFewDeadJobsAmongManyDone(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.StartWorker(testenv.NewConfig(newRejectingFake()))

	runJobs(env, "good", 40, job.Done)
	runJobs(env, "bad", 8, job.Dead)
	env.WaitUntilIdle()
	waitUntilHealth(t, env, "full")
}

func TestHealth_ReportsLongRateLimitPause(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	var isLimited atomic.Bool
	isLimited.Store(true)
	env.StartWorker(testenv.NewConfig(testenv.NewFake(func(context.Context, testenv.Call) error {
		if isLimited.Load() {
			return &job.Failure{Verdict: job.Throttled, Status: 429, Message: "slow down", Wait: time.Hour}
		}
		return nil
	})))

	env.Submit("throttled")
	assert.Contains(t, "messages", waitUntilHealth(t, env, "emergency p:rate_limited"), "c is paused by rate limits")

	isLimited.Store(false)
	_, err := env.Client.SetCircuit(env.Ctx, testenv.Component, client.ForceClosed, 0)
	assert.NoError(t, err)
	waitUntilHealth(t, env, "full")
}

func TestHealth_ReportsBacklogWithoutWorker(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines("orphan", "retired")
	cfg := testenv.NewConfig(testenv.NewFake(nil))
	env.StartWorker(cfg)
	waitUntilHealth(t, env, "full")

	request := testenv.NewRequest("stranded")
	request.Pipeline = "orphan"
	env.SubmitAll(request)
	assert.Contains(t, "messages", waitUntilHealth(t, env, "emergency orphan:no_worker"), "1 unfinished")

	cfg.Pipelines = map[string]holdfast.Pipeline{"orphan": holdfast.Chain(testenv.Component)}
	env.StartWorker(cfg)
	env.WaitForJobs(job.Done, "stranded")
	waitUntilHealth(t, env, "full")
}
