//go:build interop && linux

package interop

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// workerProcess is a running worker, with a client that is connected to its NATS server.
type workerProcess struct {
	*proc.Process
	t *testing.T
	// directory holds the worker's configuration file.
	directory   string
	url         string
	natsAddress string
	client      *client.Client
}

// startWorker starts a worker that embeds its NATS server.
func startWorker(t *testing.T, config string, env ...string) *workerProcess {
	t.Helper()
	natsAddress := findFreeAddress(t)
	return startWorkerWithFlags(t, config, natsAddress, env, "--listen", natsAddress, "--data", t.TempDir())
}

// startWorkerWithFlags starts a worker. The flags must make it listen on natsAddress or connect to it.
func startWorkerWithFlags(t *testing.T, config, natsAddress string, env []string, flags ...string) *workerProcess {
	t.Helper()
	assert.NoError(t, buildWorkerOnce())
	httpAddress := findFreeAddress(t)
	worker := &workerProcess{t: t, directory: t.TempDir(), url: "http://" + httpAddress, natsAddress: natsAddress}
	configPath := filepath.Join(worker.directory, "holdfast.yaml")
	assert.NoError(t, os.WriteFile(configPath, []byte(config), 0o600))

	checkReady := func() error { return proc.CheckURL(t.Context(), worker.url+"/readyz") }
	args := append([]string{"run", "--config", configPath, "--http", httpAddress}, flags...)
	worker.Process = startProcess(t, checkReady, env, filepath.Join(binaryDirectory, "worker"), args...)

	nc, err := nats.Connect("nats://"+natsAddress, nats.Token(apiKey)) // A worker without HOLDFAST_TOKEN ignores it.
	assert.NoError(t, err)
	t.Cleanup(nc.Close)
	worker.client, err = client.New(t.Context(), nc, client.Options{})
	assert.NoError(t, err)
	t.Cleanup(worker.client.Close)
	return worker
}

func (w *workerProcess) submitRequest(request job.Request) (id string) {
	w.t.Helper()
	result := w.client.SubmitAll(newTimeoutContext(w.t), []job.Request{request})[0]
	assert.NoError(w.t, result.Err)
	return result.Job.ID
}

func (w *workerProcess) submitJob(pipeline, input string) (id string) {
	w.t.Helper()
	return w.submitRequest(job.Request{Pipeline: pipeline, Input: []byte(input)})
}

// waitForJob waits until a job is terminal, and stops the test unless it has expectedState.
func (w *workerProcess) waitForJob(id string, expectedState job.State) job.Job {
	w.t.Helper()
	actual, err := w.client.Wait(newTimeoutContext(w.t), id)
	assert.NoError(w.t, err)
	if actual.State != expectedState {
		w.t.Fatalf("expected a job in state %s, actual %+v", expectedState, actual)
	}
	return actual
}

// runJob submits a job, which must succeed, and returns its result.
func (w *workerProcess) runJob(pipeline, input string) job.Job {
	w.t.Helper()
	return w.waitForJob(w.submitJob(pipeline, input), job.Done)
}

// assertDoneJob checks a result that an external client received.
func assertDoneJob(t *testing.T, actual job.Job, expectedID, expectedOutput string) {
	t.Helper()
	assert.Equal(t, "id", actual.ID, expectedID)
	assert.Equal(t, "state", actual.State, job.Done)
	assert.Equal(t, "output", string(actual.Output), expectedOutput)
}
