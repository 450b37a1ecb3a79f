package holdfast_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestNew_RejectsInvalidOptions(t *testing.T) {
	t.Parallel()
	connect := testenv.StartEmbeddedServer(t)
	nc := connect()
	for expectedMessage, option := range map[string]holdfast.Option{
		"concurrency must be at least 1, got 0":       holdfast.WithConcurrency(0),
		"replicas must be between 1 and 5, got 6":     holdfast.WithReplicas(6),
		"grace period must not be negative, got -1ns": holdfast.WithGrace(-1),
		"namespace": holdfast.WithNamespace("a.b"),
	} {
		_, err := holdfast.New(t.Context(), nc, testenv.NewConfig(testenv.NewFake(nil)), option)
		assert.Contains(t, "error", fmt.Sprint(err), expectedMessage)
	}
}

func TestWithNamespace_IsolatesSystemsOnOneServer(t *testing.T) {
	t.Parallel()
	connect := testenv.StartEmbeddedServer(t)
	// One name is a prefix of the other.
	healthy := testenv.NewOnServer(t, connect, "red")
	failing := testenv.NewOnServer(t, connect, "red-2")
	healthy.StartWorker(testenv.NewConfig(testenv.NewFake(nil)))
	failing.StartWorker(testenv.NewConfig(testenv.NewFailingFake("down")))

	healthy.Submit("same", "only healthy")
	failing.Submit("same")
	healthy.WaitForJobs(job.Done, "same", "only healthy")
	failing.WaitForJobs(job.Dead, "same")
	healthy.WaitUntilIdle()
	failing.WaitUntilIdle()
	assert.Equal(t, "dead letters in the healthy namespace", healthy.CountDeadLetters(), 0)
	assert.Equal(t, "dead letters in the failing namespace", failing.CountDeadLetters(), 1)
	assert.Equal(t, "results in the healthy namespace", healthy.CountResults(), 2)
	assert.Equal(t, "results in the failing namespace", failing.CountResults(), 1)

	_, err := failing.Client.Get(failing.Ctx, "only healthy")
	assert.ErrorIs(t, "job of the other namespace", err, client.ErrNotFound)
	_, err = client.New(healthy.Ctx, healthy.Conn, client.Options{})
	assert.ErrorIs(t, "client of the default namespace", err, client.ErrNotSetUp)
}

func TestWithRegisterer_RegistersMetricsUntilRunReturns(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	cfg := testenv.NewConfig(testenv.NewFake(nil))
	registry := prometheus.NewPedanticRegistry()
	hasMetrics := func() bool {
		families, err := registry.Gather()
		assert.NoError(t, err)
		return len(families) > 0
	}

	for range 2 {
		worker := env.StartWorker(cfg, holdfast.WithRegisterer(registry))
		_, err := holdfast.New(env.Ctx, env.Conn, cfg, holdfast.WithRegisterer(registry))
		_, isRejected := errors.AsType[prometheus.AlreadyRegisteredError](err)
		assert.Equal(t, "a concurrent second worker is rejected", isRejected, true)
		assert.Equal(t, "metrics during Run", hasMetrics(), true)

		worker.Stop()
		assert.Equal(t, "metrics after Run", hasMetrics(), false)
	}
}
