package holdfast_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestRun_CompletesJobAndLogsNothing(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	type topic struct{ Name string }
	describeTopic := func(_ context.Context, input topic) (string, error) { return "on " + input.Name, nil }
	worker := env.StartWorker(testenv.NewConfig(handlers.Func(describeTopic)))

	submitted, err := worker.Client().Submit(env.Ctx, job.Request{Pipeline: testenv.Pipeline, Input: []byte(`{"name":"owls"}`)})
	assert.NoError(t, err)
	result := env.WaitForJobs(job.Done, submitted.ID)
	assert.Equal(t, "output", string(result.Output), `"on owls"`)
	assert.Equal(t, "level", result.Level, job.Full)
	assert.Equal(t, "attempts", result.Attempts, 1)

	worker.Stop()
	assert.Equal(t, "log", worker.Log(), "")
	assert.Equal(t, "ready after Run", worker.Ready(), false)
	assert.Contains(t, "error of a second Run", fmt.Sprint(worker.Run(env.Ctx)), "already run")
}

func TestNew_ConcurrentWorkersSetUpEmptyServer(t *testing.T) {
	t.Parallel()
	const workerCount = 6
	connect := testenv.StartEmbeddedServer(t)
	component := testenv.NewFake(nil)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()

	var workers errgroup.Group
	startErrors := make(chan error, workerCount)
	for range workerCount {
		nc := connect()
		workers.Go(func() error {
			cfg := testenv.NewConfig(component)
			cfg.Lease = time.Minute
			worker, err := holdfast.New(ctx, nc, cfg, holdfast.WithLogger(slog.New(slog.DiscardHandler)))
			startErrors <- err
			if err != nil {
				return err
			}
			return worker.Run(ctx)
		})
	}
	for range workerCount {
		assert.NoError(t, <-startErrors)
	}

	env := testenv.NewOnServer(t, connect, "holdfast")
	ids := testenv.NewIDs("j", 100)
	env.Submit(ids...)
	env.WaitForJobs(job.Done, ids...)
	cancel()
	assert.NoError(t, workers.Wait())
	assert.Equal(t, "calls", component.CallCount(), len(ids))
}

// This test inspects every goroutine of the process, so it must not be parallel.
func TestRun_LeaksNoGoroutineOrSubscription(t *testing.T) {
	ignoreExisting := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, ignoreExisting) })
	connect := testenv.StartEmbeddedServer(t)
	env := testenv.NewOnServer(t, connect, "holdfast")
	component := testenv.NewFake(func(ctx context.Context, call testenv.Call) error {
		if call.JobID == "running" {
			<-ctx.Done()
		}
		if call.JobID != "done" {
			return errors.New("down")
		}
		return nil
	})
	nc := connect()
	worker, err := holdfast.New(env.Ctx, nc, testenv.NewConfig(component),
		holdfast.WithGrace(time.Millisecond), holdfast.WithLogger(slog.New(slog.DiscardHandler)))
	assert.NoError(t, err)
	initialSubscriptionCount := nc.NumSubscriptions()

	ctx, cancel := context.WithCancel(env.Ctx)
	runResult := make(chan error)
	go func() { runResult <- worker.Run(ctx) }()
	env.Submit("running", "done", "dead")
	env.WaitForJobs(job.Done, "done")
	env.WaitForJobs(job.Dead, "dead")
	cancel()
	assert.NoError(t, <-runResult)

	// nc is still open here, because closing it would also end the leaked subscriptions and goroutines.
	assert.WaitUntilEqual(t, "subscriptions", nc.NumSubscriptions, initialSubscriptionCount)
	assert.WaitUntilEqual(t, "leaked goroutine", func() string { return findLeakedGoroutine(t) }, "")
}

// expectedGoroutines matches the stacks that outlive a worker: those of the test and the embedded server, and a client's
// monitors of its connection and of the storage, which last as long as the connection.
var expectedGoroutines = regexp.MustCompile(`testing\.tRunner|main\.main|holdfast/embedded\.|` +
	`startMonitoring|startMeasuring`)

// findLeakedGoroutine returns the stack of an unexpected goroutine that runs Holdfast's code, or "" if there is none.
func findLeakedGoroutine(t *testing.T) string {
	t.Helper()
	var stacks strings.Builder
	assert.NoError(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
	for stack := range strings.SplitSeq(stacks.String(), "\n\n") {
		if strings.Contains(stack, "holdfast/holdfast") && !expectedGoroutines.MatchString(stack) {
			return stack
		}
	}
	return ""
}
