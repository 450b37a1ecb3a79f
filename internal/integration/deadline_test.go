package integration_test

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestMaxWait_ExpiresJobsWhileNothingIsFetched(t *testing.T) {
	t.Parallel()
	const maxWait = time.Second
	env := testenv.New(t)
	component, _ := newRecoveringFake(1)
	cfg := testenv.NewConfig(component, testenv.WithTripOnFirstFailure(time.Hour))
	cfg.Pipelines[testenv.Pipeline] = holdfast.Pipeline{Steps: holdfast.Chain(testenv.Component).Steps, MaxWait: new(maxWait)}
	workers := env.StartWorkers(2, cfg)
	env.Submit("trigger")
	waitForLogMessage(t, breakerOpenedMessage, 1, workers...)

	ids := testenv.NewIDs("j", 10)
	env.Submit(ids...)
	for _, id := range append(ids, "trigger") {
		result := env.WaitForJobs(job.Dead, id)
		assert.Equal(t, "error type of "+id, result.Error.Type, job.Outage)
		assertAtLeast(t, "wait of "+id, result.EndedAt.Sub(result.CreatedAt), maxWait)
	}
	assert.WaitUntilEqual(t, "dead letters written", env.CountDeadLetterWrites, 11)
	assert.Equal(t, "calls", component.CallCount(), 1)
}

func TestDeadline_ExpiresJobInPipelineWithoutWorker(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines("retired")
	env.StartWorker(testenv.NewConfig(testenv.NewFake(nil)))
	env.SubmitAll(job.Request{Pipeline: "retired", ID: "late", Input: []byte(`1`), Deadline: job.Duration(time.Second)})

	assert.Equal(t, "error type", env.WaitForJobs(job.Dead, "late").Error.Type, job.DeadlineExceeded)
	assert.WaitUntilEqual(t, "dead letters", env.CountDeadLetters, 1)
}
