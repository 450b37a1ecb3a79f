//go:build linux

package faults

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testpostgres"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// serverLayout says whether a system's NATS server runs inside its first worker or in a process of its own.
type serverLayout string

const (
	embeddedServer serverLayout = "embedded"
	externalServer serverLayout = "external"
)

// runInEachLayout runs test as a parallel subtest for each serverLayout.
func runInEachLayout(t *testing.T, test func(*testing.T, serverLayout)) {
	t.Parallel()
	for _, layout := range []serverLayout{embeddedServer, externalServer} {
		t.Run(string(layout), func(t *testing.T) {
			t.Parallel()
			test(t, layout)
		})
	}
}

// system is one installation of Holdfast, with a log of the jobs that were submitted to it.
type system struct {
	t          *testing.T
	directory  string
	configPath string
	// natsAddress is the server's client address. For a cluster, it is a comma-separated list.
	natsAddress string
	// workerProgram names the workers' binary. Empty means "worker".
	workerProgram string
	// server is nil if the first worker embeds the server. In a cluster, it is the first server.
	server *node
	// worker is the first worker.
	worker *node
	// historyLocation is the workers' --history flag, or empty.
	historyLocation string
	// postgres is nil unless it has the history.
	postgres *testpostgres.Server

	*connection
	submissionLog
	results resultLog
}

// newSystem writes config to a new directory, and starts no process.
func newSystem(t *testing.T, config string) *system {
	t.Helper()
	assert.NoError(t, buildBinariesOnce())
	s := &system{t: t, directory: t.TempDir()}
	s.configPath = s.writeFile("holdfast.yaml", config)
	return s
}

// startSystem starts a server and one worker that uses config, and returns once the worker is ready.
func startSystem(t *testing.T, layout serverLayout, concurrency int, config string) *system {
	t.Helper()
	s := newSystem(t, config)
	s.startProcesses(layout, concurrency)
	return s
}

// startProcesses starts the server and the first worker of a new system, and returns once the worker is ready.
func (s *system) startProcesses(layout serverLayout, concurrency int) {
	t := s.t
	t.Helper()
	s.natsAddress = findFreeAddress(t)
	if layout == externalServer {
		monitorAddress := findFreeAddress(t)
		serverConfig := fmt.Sprintf("listen: %q\nhttp: %q\njetstream {store_dir: %q, sync_interval: always}\n",
			s.natsAddress, monitorAddress, s.directory)
		s.server = startReadyNode(t, "http://"+monitorAddress+"/healthz", "nats-server",
			"--config", s.writeFile("nats.conf", serverConfig))
	}

	s.worker = s.startWorker(concurrency)
	s.connection = s.openConnection()
}

// smallConcurrency is the number of slots in each worker of startThreeWorkers.
const smallConcurrency = 8

// startThreeWorkers starts a system with an external server and three workers.
func startThreeWorkers(t *testing.T, config string) (s *system, workers []*node) {
	t.Helper()
	s = startSystem(t, externalServer, smallConcurrency, config)
	return s, []*node{s.worker, s.startWorker(smallConcurrency), s.startWorker(smallConcurrency)}
}

func findFreeAddress(t *testing.T) string {
	t.Helper()
	address, err := proc.FindFreeAddress()
	assert.NoError(t, err)
	return address
}

func (s *system) writeFile(name, content string) (path string) {
	s.t.Helper()
	path = filepath.Join(s.directory, name)
	assert.NoError(s.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (s *system) getNATSURL() string { return "nats://" + s.natsAddress }

func (s *system) startWorker(concurrency int) *node {
	s.t.Helper()
	return s.startWorkerAt(s.getNATSURL(), concurrency)
}

// startWorkerAt starts a worker that connects to natsURL. If the system has no server yet, the worker embeds one instead.
func (s *system) startWorkerAt(natsURL string, concurrency int) *node {
	s.t.Helper()
	httpAddress := findFreeAddress(s.t)
	args := []string{"--config", s.configPath, "--http", httpAddress, "--concurrency", strconv.Itoa(concurrency)}
	if s.server == nil && s.worker == nil {
		args = append(args, "--data", filepath.Join(s.directory, "data"), "--listen", s.natsAddress)
	} else {
		args = append(args, "--nats", natsURL)
	}
	if s.historyLocation != "" {
		args = append(args, "--history", s.historyLocation)
	}

	worker := startReadyNode(s.t, "http://"+httpAddress+"/readyz", cmp.Or(s.workerProgram, "worker"), args...)
	worker.httpAddress = httpAddress
	return worker
}

// newWorkerCommand prepares a subcommand of worker, such as "dlq stats", that connects to the system.
func (s *system) newWorkerCommand(args ...string) *exec.Cmd {
	return proc.Command(filepath.Join(binaryDirectory, "worker"), append(args, "--nats", s.getNATSURL())...)
}

// runWorkerCommand runs a subcommand of worker, which must succeed, and returns its standard output.
func (s *system) runWorkerCommand(args ...string) []byte {
	s.t.Helper()
	var stderr strings.Builder
	cmd := s.newWorkerCommand(args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("worker %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return output
}

// connection is a NATS connection that reconnects without limit, so it survives restarts of the server.
type connection struct {
	nc     *nats.Conn
	js     jetstream.JetStream
	client *client.Client
	store  *store.Store
}

func (s *system) openConnection() *connection {
	s.t.Helper()
	nc, err := nats.Connect(s.getNATSURL(),
		nats.MaxReconnects(-1), nats.ReconnectWait(pollInterval), nats.ReconnectJitter(time.Millisecond, 0))
	assert.NoError(s.t, err)
	s.t.Cleanup(nc.Close)

	opened := &connection{nc: nc}
	opened.js, err = jetstream.New(nc)
	assert.NoError(s.t, err)
	opened.client, err = client.New(s.t.Context(), nc, client.Options{})
	assert.NoError(s.t, err)
	s.t.Cleanup(opened.client.Close)
	opened.store, err = store.Open(s.t.Context(), nc, store.DefaultNamespace)
	assert.NoError(s.t, err)
	s.t.Cleanup(opened.store.Close)
	return opened
}

func (c *connection) close() {
	c.client.Close()
	c.store.Close()
	c.nc.Close()
}

// submitJobs submits the named jobs in one call, and stops the test unless all are accepted.
func (s *system) submitJobs(names ...string) []job.Job {
	s.t.Helper()
	var firstErr error
	jobs := make([]job.Job, len(names))
	for i, result := range s.client.SubmitAll(newTimeoutContext(s.t), newRequests(names)) {
		s.recordSubmit(names[i], result.Job.ID, result.Err)
		jobs[i] = result.Job
		firstErr = cmp.Or(firstErr, result.Err)
	}
	assert.NoError(s.t, firstErr)
	return jobs
}

// cancelJobs cancels the named jobs, and stops the test if any is already terminal.
func (s *system) cancelJobs(names ...string) {
	s.t.Helper()
	for _, name := range names {
		assert.NoError(s.t, s.cancelAndRecord(newTimeoutContext(s.t), s.client, name))
	}
}

// waitUntilDone waits for each job, and stops the test unless its state is done.
func (s *system) waitUntilDone(ids ...string) {
	s.t.Helper()
	for _, id := range ids {
		actual, err := s.client.Wait(newTimeoutContext(s.t), id)
		if err != nil || actual.State != job.Done {
			s.t.Fatalf("job %s: actual state %s, expected done; job error %v, wait error %v", id, actual.State, actual.Error, err)
		}
	}
}
