//go:build interop && linux

package interop

import (
	"net"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// greeterConfig defines the pipeline "chat", which needs no provider.
const greeterConfig = `
components:
  greeter: {kind: template, text: "Hello, {{.input}}"}
pipelines:
  chat: {use: [greeter]}
`

func TestNodeProducer_SubmitsWhileNoWorkerRuns(t *testing.T) {
	t.Parallel()
	const id = "order.42/é"
	natsAddress := startNATSServer(t)
	startConnectedWorker := func() *workerProcess {
		return startWorkerWithFlags(t, greeterConfig, natsAddress, nil, "--nats", "nats://"+natsAddress)
	}
	startConnectedWorker().Stop(syscall.SIGTERM) // The first worker creates the streams.

	type publishAck struct {
		Sequence uint64 `json:"seq"`
	}
	ack := runNode[publishAck](t, "", "producer.mjs", natsAddress, "submit", id, "tides")
	if ack.Sequence == 0 {
		t.Fatal("stream sequence of the submitted job: actual 0, expected at least 1")
	}

	startConnectedWorker()
	assertDoneJob(t, runNode[job.Job](t, "", "producer.mjs", natsAddress, "result", id), id, `"Hello, tides"`)
}

// startNATSServer starts an external NATS server, and returns its address.
func startNATSServer(t *testing.T) string {
	t.Helper()
	assert.NoError(t, proc.Build(moduleRoot, binaryDirectory, "github.com/nats-io/nats-server/v2"))
	address := findFreeAddress(t)
	host, port, err := net.SplitHostPort(address)
	assert.NoError(t, err)

	checkReady := func() error {
		nc, err := nats.Connect("nats://" + address)
		if err == nil {
			nc.Close()
		}
		return err
	}
	startProcess(t, checkReady, nil, filepath.Join(binaryDirectory, "nats-server"),
		"--jetstream", "--addr", host, "--port", port, "--store_dir", t.TempDir())
	return address
}
