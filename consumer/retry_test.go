package consumer_test

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// startEndpoint returns a fake HTTP server, and a handler that calls it.
func startEndpoint(t *testing.T, respond fake.Responder) (*fake.Server, handlers.Handler) {
	t.Helper()
	server := fake.HTTP(respond)
	t.Cleanup(server.Close)
	return server, handlers.HTTP{URL: server.URL}
}

func TestRetry_SurvivesWorkerRestart(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(failFirstCall)
	workerConfig := testenv.NewConfig(component, testenv.WithBackoff(time.Second))
	worker := env.StartWorker(workerConfig)
	env.Submit("a")
	dueAt := env.WaitForState(job.Waiting, "a").Wait.Until

	worker.Stop()
	env.StartWorker(workerConfig)

	assert.Equal(t, "attempts", env.WaitForJobs(job.Done, "a").Attempts, 2)
	assertSideEffects(t, env, component, sideEffects{calls: 2, results: 1})
	assert.Equal(t, "the retry was early", component.Calls("a")[1].At.Before(dueAt), false)
}

func TestRetry_HoldsNoSlotAndNoLease(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(failFirstCall)
	env.StartWorker(testenv.NewConfig(component, testenv.WithBackoff(time.Hour)), holdfast.WithConcurrency(1))
	env.Submit(testenv.NewIDs("j", 10)...)
	assertSideEffects(t, env, component, sideEffects{calls: 10})
}

func TestRetry_WaitsForRetryAfter(t *testing.T) {
	t.Parallel()
	for status, expectedAttempts := range map[int]int{http.StatusServiceUnavailable: 2, http.StatusTooManyRequests: 1} {
		t.Run(strconv.Itoa(status), func(t *testing.T) {
			t.Parallel()
			env := testenv.New(t)
			rejection := fake.Reply{Status: status, Header: http.Header{"Retry-After": {"1"}}}
			server, handler := startEndpoint(t, fake.Script(rejection, fake.Reply{Body: "1"}))
			env.StartWorker(testenv.NewConfig(handler))
			env.Submit("a")
			assert.Equal(t, "attempts", env.WaitForJobs(job.Done, "a").Attempts, expectedAttempts)
			calls := server.Calls()
			if len(calls) != 2 || calls[1].At.Sub(calls[0].At) < time.Second {
				t.Errorf("actual calls %+v, expected two that are at least 1s apart", calls)
			}
		})
	}
}

func TestRetry_AppliesOnlyToTransientFailures(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	server, handler := startEndpoint(t, func(call fake.Call) fake.Reply {
		status, _ := strconv.Atoi(strings.Trim(call.Body, `"`))
		return fake.Reply{Status: status}
	})
	env.StartWorker(testenv.NewConfig(handler))
	for status, expectedCount := range map[string]int{"500": 3, "503": 3, "400": 1, "401": 1, "404": 1, "422": 1} {
		previousCallCount := server.Count()
		env.Submit(status)
		assert.Equal(t, "attempts after "+status, env.WaitForJobs(job.Dead, status).Attempts, expectedCount)
		assert.Equal(t, "calls after "+status, server.Count()-previousCallCount, expectedCount)
	}
}

func TestAdvanceJob_PanicOrInvalidErrorTextFailsOnlyItsJob(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(func(_ context.Context, call testenv.Call) error {
		switch call.JobID {
		case "panics":
			panic("boom")
		case "invalid-text":
			return errors.New("\xff\n" + strings.Repeat("é", 1<<20))
		}
		return nil
	})
	worker := env.StartWorker(testenv.NewConfig(component), holdfast.WithConcurrency(1))
	env.Submit("panics", "invalid-text", "valid")

	assert.Contains(t, "error message", env.WaitForJobs(job.Dead, "invalid-text", "panics").Error.Message, "panic: boom")
	env.WaitForJobs(job.Done, "valid")
	assertSideEffects(t, env, component, sideEffects{calls: 7, deadLetters: 2, results: 3})
	assert.Contains(t, "stack trace in the log", worker.Log(), "retry_test.go")
}

func TestCheckDeadline_TerminatesQueuedAndRunningJobs(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component, _ := testenv.NewBlockingFake()
	env.StartWorker(testenv.NewConfig(component), holdfast.WithConcurrency(1))
	env.Submit("blocking")
	assert.WaitUntilEqual(t, "calls", component.CallCount, 1)

	for _, id := range []string{"queued", "running"} {
		request := testenv.NewRequest(id)
		request.Deadline = job.Duration(700 * time.Millisecond)
		env.SubmitAll(request)
		assert.Equal(t, "error type", env.WaitForJobs(job.Dead, id).Error.Type, job.DeadlineExceeded)
		_, err := env.Client.Cancel(env.Ctx, "blocking")
		assert.NoError(t, err)
	}

	env.WaitUntilIdle()
	assert.Equal(t, "calls of the queued job", len(component.Calls("queued")), 0)
	assert.Equal(t, "dead letters", env.CountDeadLetterWrites(), 2)
	assert.Equal(t, "result messages", env.CountResults(), 3)
}

func TestFleet_FinalizesEveryJobOnceWhileWorkersChange(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(func(_ context.Context, call testenv.Call) error {
		if strings.HasPrefix(call.JobID, "failing") || strings.HasSuffix(call.JobID, "0") && call.Number == 1 {
			return errTransient
		}
		return nil
	})
	// A long lease shows that no job had to wait for a redelivery.
	workerConfig := testenv.NewConfig(component, testenv.WithBackoff(300*time.Millisecond))
	workerConfig.Lease = time.Hour
	options := []holdfast.Option{holdfast.WithConcurrency(16), holdfast.WithGrace(time.Minute)}
	stoppingWorker := env.StartWorker(workerConfig, options...)
	env.StartWorker(workerConfig, options...)
	env.Submit(append(testenv.NewIDs("failing", 5), testenv.NewIDs("j", 600)...)...)

	stoppingWorker.Stop()
	env.StartWorker(workerConfig, options...)
	assert.WaitUntilEqual(t, "result messages", env.CountResults, 605)
	assertSideEffects(t, env, component, sideEffects{calls: 600 + 60 + 15, deadLetters: 5, results: 605})
}
