package storedtest

import (
	"archive/zip"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

var writeArchive = flag.Bool("write", false, "write the archive of the current format, if it does not exist")

const (
	// maxRetention is the highest value of keep_results and max_wait, and so how long an archive is usable.
	maxRetention    = job.MaxDelay
	groupedJobCount = 10
	batchRowCount   = 6
	// rejectionMessage is the error of the dead jobs. It is stored in the archives.
	rejectionMessage = "unfit"
)

func newLargeInput() []byte { return jsonx.String(strings.Repeat("large ", 20_000)) }

// newConfig returns a pipeline "p" that calls first, and a pipeline "two" that calls first and then second.
// The breaker of second opens after one failure.
func newConfig(first, second handlers.Handler) holdfast.Config {
	cfg := testenv.NewConfig(first)
	fragile := testenv.NewQuickComponent(second)
	fragile.Breaker = breakers.Settings{Failures: 1, Cooldown: 2 * time.Second}
	cfg.Components["fragile"] = fragile
	cfg.Pipelines["two"] = holdfast.Pipeline{MaxWait: new(maxRetention), Steps: []config.Step{
		{Name: "first", Use: []config.Choice{{Component: testenv.Component}}},
		{Name: "second", Use: []config.Choice{{Component: "fragile"}}},
	}}
	cfg.KeepResults = maxRetention
	cfg.DLQ.NoRedrive = true
	return cfg
}

// startServer runs the embedded server on directory until stopServer is called or the test ends.
func startServer(t *testing.T, directory string) (server testenv.Server, stopServer func()) {
	embeddedServer, err := embedded.Start(embedded.Options{Dir: directory, Listen: "off", Logger: slog.New(slog.DiscardHandler)})
	assert.NoError(t, err)
	stopServer = func() { assert.NoError(t, embeddedServer.Close()) }
	t.Cleanup(stopServer)

	return func() *nats.Conn {
		conn, err := embeddedServer.Connect()
		assert.NoError(t, err)
		return conn
	}, stopServer
}

// populateStore stores at least one message of every kind on server, and leaves no worker running.
func populateStore(t *testing.T, server testenv.Server) {
	env := testenv.NewOnServer(t, server, store.DefaultNamespace)
	submitRows := func(rowCount int) {
		spec := client.BatchSpec{Name: "rows", Pipeline: testenv.Pipeline}
		_, err := env.Client.SubmitBatch(env.Ctx, spec, generateRows(rowCount), nil)
		assert.NoError(t, err)
	}
	rejectingFake := testenv.NewFake(func(_ context.Context, call testenv.Call) error {
		if strings.HasPrefix(call.JobID, "dead") {
			return handlers.Reject(errors.New(rejectionMessage))
		}
		return nil
	})
	failingFake := testenv.NewFake(func(context.Context, testenv.Call) error { return errors.New("down") })

	worker := env.StartWorker(newConfig(rejectingFake, failingFake))
	env.Submit("done", "dead0", "dead1")
	env.WaitForJobs(job.Done, "done")
	env.WaitForJobs(job.Dead, "dead0", "dead1")
	submitRows(batchRowCount / 2)
	env.WaitUntilIdle()
	env.SubmitAll(job.Request{Pipeline: "two", ID: "checkpoint", Input: jsonx.String("checkpoint")})
	env.WaitForState(job.Waiting, "checkpoint")
	assert.WaitUntilEqual(t, "the breaker is open", func() bool { return isBreakerOpen(t, env) }, true)
	worker.Stop()

	submitRows(batchRowCount)
	env.Submit("pending", "cancelled")
	_, err := env.Client.Cancel(env.Ctx, "cancelled")
	assert.NoError(t, err)
	requestWithoutID := job.Request{Pipeline: testenv.Pipeline, Input: jsonx.String("packed")}
	env.SubmitAll(slices.Repeat([]job.Request{requestWithoutID}, groupedJobCount)...)
	env.Publish("submit.p", []byte(`{"id":"published","input":"published"}`))
	env.SubmitAll(
		job.Request{Pipeline: testenv.Pipeline, ID: "large", Input: newLargeInput()},
		job.Request{Pipeline: testenv.Pipeline, ID: "delayed", Input: jsonx.String("delayed"), Delay: job.Duration(time.Second)},
	)
}

// populateHistory runs jobs until only the history has them, and leaves no worker running.
func populateHistory(t *testing.T, server testenv.Server) {
	env := testenv.NewOnServer(t, server, store.DefaultNamespace)
	cfg := newConfig(testenv.NewFake(nil), testenv.NewFake(nil))
	cfg.ReclaimAfter = 4 * time.Second
	worker := env.StartWorker(cfg)
	defer worker.Stop()

	env.Submit("reclaimed")
	env.SubmitAll(job.Request{Pipeline: testenv.Pipeline, ID: "reclaimed-large", Input: newLargeInput()})
	assert.WaitUntilEqual(t, "records", func() int { return env.CountMessages("JOBS", "_j.>") }, 0)
}

// generateRows yields rows with the inputs 0 to rowCount-1.
func generateRows(rowCount int) func(func(job.Row, error) bool) {
	return func(yield func(job.Row, error) bool) {
		for i := range rowCount {
			if !yield(job.Row{Input: []byte(strconv.Itoa(i))}, nil) {
				return
			}
		}
	}
}

// isBreakerOpen reports whether the breaker of the component "fragile" is open or half-open.
func isBreakerOpen(t *testing.T, env *testenv.Environment) bool {
	row, err := env.Store.Breakers().Get(env.Ctx, "fragile")
	assert.NoError(t, err)
	return row.Value.State == breakers.Open || row.Value.State == breakers.HalfOpen
}

func getArchivePath(format int) string { return fmt.Sprintf("testdata/format-%d.zip", format) }

// extractArchive returns a temporary directory with the contents of the archive of format.
func extractArchive(t *testing.T, format int) (directory string) {
	archive, err := zip.OpenReader(getArchivePath(format))
	assert.NoError(t, err)
	defer archive.Close()

	directory = t.TempDir()
	assert.NoError(t, os.CopyFS(directory, archive))
	return directory
}

func TestArchive_ExistsForCurrentFormat(t *testing.T) {
	path := getArchivePath(store.Format)
	if *writeArchive {
		createArchive(t, path)
	}
	_, err := os.Stat(path)
	assert.NoError(t, err)
}

// createArchive populates a data directory and writes it to path, which must not exist.
func createArchive(t *testing.T, path string) {
	directory := t.TempDir()
	server, stopServer := startServer(t, directory)
	populateHistory(t, server)
	populateStore(t, server)
	stopServer()

	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	assert.NoError(t, err)
	archive := zip.NewWriter(file)
	assert.NoError(t, archive.AddFS(os.DirFS(directory)))
	assert.NoError(t, archive.Close())
	assert.NoError(t, file.Close())
}
