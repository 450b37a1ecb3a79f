package testenv

import (
	"log/slog"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/holdfasttest"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

// Worker is a running worker on a connection of its own.
type Worker struct {
	*holdfasttest.Worker
	// Disconnect closes the worker's connection, which the server cannot distinguish from a crash.
	Disconnect func()
	log        LockedBuffer
}

// Log returns what the worker has logged at the default level.
func (w *Worker) Log() string {
	return w.log.String()
}

// RegisterPipelines registers pipelines without steps, so that they accept jobs while no worker runs.
func (e *Environment) RegisterPipelines(pipelines ...string) {
	e.tb.Helper()
	plans := map[string][]job.StepPlan{}
	for _, name := range pipelines {
		plans[name] = nil
	}
	assert.NoError(e.tb, e.Store.RegisterPipelines(e.Ctx, plans, time.Hour))
}

// StartWorker returns a worker once it is ready. Its grace period is 1 ms unless opts set one.
// It stops when the test ends, and its log is printed if the test failed.
func (e *Environment) StartWorker(cfg holdfast.Config, opts ...holdfast.Option) *Worker {
	e.tb.Helper()
	nc := e.connect()
	w := &Worker{Disconnect: nc.Close}
	e.tb.Cleanup(func() {
		if e.tb.Failed() && w.Log() != "" {
			e.tb.Logf("worker log:\n%.4000s", w.Log())
		}
	})

	defaults := []holdfast.Option{
		holdfast.WithNamespace(e.namespace),
		holdfast.WithLogger(slog.New(slog.NewTextHandler(&w.log, nil))),
	}
	w.Worker = holdfasttest.StartOn(e.tb, nc, cfg, append(defaults, opts...)...)
	return w
}

// StartWorkers calls StartWorker count times.
func (e *Environment) StartWorkers(count int, cfg holdfast.Config, opts ...holdfast.Option) []*Worker {
	e.tb.Helper()
	workers := make([]*Worker, count)
	for i := range workers {
		workers[i] = e.StartWorker(cfg, opts...)
	}
	return workers
}
