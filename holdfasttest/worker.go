// Package holdfasttest runs a real worker on an embedded server for a test, and stops both when the test ends.
// Its subpackage fake has providers that follow a script.
//
// An error in this package fails the test, so call its functions from the goroutine of the test that was passed in.
// Starting a worker, waiting for a job and draining each time out after 40 s.
package holdfasttest

import (
	"context"
	"encoding/json"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv/jobwait"
	"github.com/holdfast/holdfast/job"
)

// Worker is a running worker, which stops when its test ends.
type Worker struct {
	*holdfast.Worker

	tb        testing.TB
	cancelRun context.CancelFunc
	// stopped is closed when Run has returned runErr.
	stopped chan struct{}
	runErr  error
}

// Start returns a ready worker on a server of its own. These waits take a hundredth of their configured length:
// backoffs, breaker cooldowns, a pipeline's MaxWait, the DLQ's RedriveAfter, and a component's Retry-After
// (except a webhook's). Timeouts, breaker windows, rate limits, the lease, retention, and a job's own
// delay and deadline are not scaled.
func Start(tb testing.TB, cfg holdfast.Config, opts ...holdfast.Option) *Worker {
	tb.Helper()
	cfg, err := scaleConfig(cfg)
	assert.NoError(tb, err)
	return StartOn(tb, NewServer(tb).Connect(), cfg, opts...)
}

// StartOn returns a ready worker on nc, with no wait scaled.
// Unless opts override it, the worker logs to the test's output, and a drain interrupts running calls at once.
func StartOn(tb testing.TB, nc *nats.Conn, cfg holdfast.Config, opts ...holdfast.Option) *Worker {
	tb.Helper()
	startCtx, cancelStart := context.WithTimeout(tb.Context(), assert.WaitTimeout)
	defer cancelStart()
	defaults := []holdfast.Option{
		holdfast.WithGrace(time.Millisecond),
		holdfast.WithLogger(slog.New(slog.NewTextHandler(tb.Output(), nil))),
	}
	worker, err := holdfast.New(startCtx, nc, cfg, append(defaults, opts...)...)
	assert.NoError(tb, err)

	runCtx, cancelRun := context.WithCancel(tb.Context())
	w := &Worker{Worker: worker, tb: tb, cancelRun: cancelRun, stopped: make(chan struct{})}
	go func() {
		defer close(w.stopped)
		w.runErr = worker.Run(runCtx)
	}()
	tb.Cleanup(w.Stop)

	for !w.Ready() {
		select {
		case <-w.stopped:
			tb.Fatal("holdfasttest: the worker stopped before it was ready")
		case <-startCtx.Done():
			tb.Fatalf("holdfasttest: the worker is not ready after %s", assert.WaitTimeout)
		case <-time.After(time.Millisecond):
		}
	}
	return w
}

// Drain begins a drain by cancelling the context of Run. It does not wait.
func (w *Worker) Drain() { w.cancelRun() }

// Stop drains the worker and waits until Run has returned. The worker's client works until the test ends.
func (w *Worker) Stop() {
	w.tb.Helper()
	w.Drain()
	select {
	case <-w.stopped:
		if w.runErr != nil {
			w.tb.Errorf("holdfasttest: the worker failed: %v", w.runErr)
		}
	case <-time.After(assert.WaitTimeout):
		w.tb.Errorf("holdfasttest: the worker has not drained after %s", assert.WaitTimeout)
	}
}

// Submit stores a job and returns its id. It encodes input with encoding/json.
func (w *Worker) Submit(pipeline string, input any) string {
	w.tb.Helper()
	encodedInput, err := json.Marshal(input)
	assert.NoError(w.tb, err)
	submitted, err := w.Client().Submit(w.tb.Context(), job.Request{Pipeline: pipeline, Input: encodedInput})
	assert.NoError(w.tb, err)
	return submitted.ID
}

// Await returns a job once it is done, dead or cancelled. After 40 s it fails the test.
func (w *Worker) Await(id string) job.Job {
	w.tb.Helper()
	return jobwait.WaitForResult(w.tb, w.Client(), id)
}

// Do submits a job and returns its result.
func (w *Worker) Do(pipeline string, input any) job.Job {
	w.tb.Helper()
	return w.Await(w.Submit(pipeline, input))
}

// Output decodes the output of result with encoding/json. It fails the test unless the job is done.
func Output[T any](tb testing.TB, result job.Job) (output T) {
	tb.Helper()
	if result.State != job.Done {
		tb.Fatalf("holdfasttest: job %q is %s, expected done (error: %+v)", result.ID, result.State, result.Error)
	}
	assert.NoError(tb, json.Unmarshal(result.Output, &output))
	return output
}
