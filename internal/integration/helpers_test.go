package integration_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// Log messages of a worker, which show that it has applied a change to the shared state.
const (
	breakerOpenedMessage  = "breaker opened"
	breakerClosedMessage  = "breaker closed"
	pipelinePausedMessage = "pipeline paused"
)

// waitForLogMessage waits until each of workers has logged message at least count times.
func waitForLogMessage(t *testing.T, message string, count int, workers ...*testenv.Worker) {
	t.Helper()
	for _, worker := range workers {
		assert.WaitUntilNoError(t, assert.WaitTimeout, func() error {
			actual := strings.Count(worker.Log(), message)
			if actual < count {
				return fmt.Errorf("log lines with %q: actual %d, expected at least %d", message, actual, count)
			}
			return nil
		})
	}
}

func stopWorkers(workers []*testenv.Worker) {
	for _, worker := range workers {
		worker.Stop()
	}
}

// getCircuit returns the breaker of testenv.Component.
func getCircuit(t *testing.T, env *testenv.Environment) client.Circuit {
	t.Helper()
	circuits, err := env.Client.Circuits(env.Ctx)
	assert.NoError(t, err)
	index := slices.IndexFunc(circuits, func(circuit client.Circuit) bool { return circuit.Name == testenv.Component })
	return circuits[index]
}

// setCircuit sets the breaker of testenv.Component. A zero duration means until the next setting.
func setCircuit(t *testing.T, env *testenv.Environment, setting client.Setting, duration time.Duration) client.Circuit {
	t.Helper()
	circuit, err := env.Client.SetCircuit(env.Ctx, testenv.Component, setting, duration)
	assert.NoError(t, err)
	return circuit
}

func waitForBreaker(t *testing.T, env *testenv.Environment, expected breakers.State) {
	t.Helper()
	assert.WaitUntilEqual(t, "breaker state", func() breakers.State { return getCircuit(t, env).State }, expected)
}

// assertNoJobStarts submits job id with a deadline, and checks that it reaches that deadline without a call.
func assertNoJobStarts(t *testing.T, env *testenv.Environment, id string) {
	t.Helper()
	request := testenv.NewRequest(id)
	request.Deadline = job.Duration(400 * time.Millisecond)
	env.SubmitAll(request)

	result := env.WaitForJobs(job.Dead, id)
	assert.Equal(t, "error type of "+id, result.Error.Type, job.DeadlineExceeded)
	assert.Equal(t, "attempts of "+id, result.Attempts, 0)
	assert.Equal(t, id+" died before its deadline", result.EndedAt.Before(result.Deadline), false)
}

func assertDoneAtFirstAttempt(t *testing.T, env *testenv.Environment, ids ...string) {
	t.Helper()
	for _, id := range ids {
		assert.Equal(t, "attempts of "+id, env.WaitForJobs(job.Done, id).Attempts, 1)
	}
}

func assertAtLeast(t *testing.T, description string, actual, minimum time.Duration) {
	t.Helper()
	if actual < minimum {
		t.Errorf("%s: actual %s, expected at least %s", description, actual, minimum)
	}
}

// newRecoveringFake returns a component that fails its first failureCount calls, and blocks later calls until release is called.
func newRecoveringFake(failureCount int32) (component *testenv.Fake, release func()) {
	var callCount atomic.Int32
	released, release := context.WithCancel(context.Background())
	component = testenv.NewFake(func(ctx context.Context, _ testenv.Call) error {
		if callCount.Add(1) <= failureCount {
			return errors.New("down")
		}
		select {
		case <-released.Done():
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	return component, release
}

// addFallbackTemplate appends the template "fallback" to the chain of testenv.Pipeline.
func addFallbackTemplate(cfg holdfast.Config) {
	cfg.Components["fallback"] = holdfast.Component{Handler: handlers.Template{Text: "Sorry."}}
	cfg.Pipelines[testenv.Pipeline] = holdfast.Chain(testenv.Component, "fallback")
}
