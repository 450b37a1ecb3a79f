//go:build interop && linux

package interop

import (
	"context"
	"log"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

const (
	pollInterval = 20 * time.Millisecond
	// waitTimeout is how long a test waits for one condition before it fails.
	waitTimeout = time.Minute
	moduleRoot  = "../.."
)

var (
	binaryDirectory string
	buildWorkerOnce = sync.OnceValue(func() error { return proc.Build(moduleRoot, binaryDirectory, "./cmd/worker") })
)

func TestMain(m *testing.M) {
	var err error
	binaryDirectory, err = os.MkdirTemp("", "holdfast-interop")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(binaryDirectory)

	m.Run()
}

// newTimeoutContext returns a context that expires after waitTimeout.
func newTimeoutContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	t.Cleanup(cancel)
	return ctx
}

func findFreeAddress(t *testing.T) string {
	t.Helper()
	address, err := proc.FindFreeAddress()
	assert.NoError(t, err)
	return address
}

// startProcess starts a program with the additional environment variables env, and returns once checkReady returns nil.
// The process is killed when the test ends.
func startProcess(t *testing.T, checkReady func() error, env []string, program string, args ...string) *proc.Process {
	t.Helper()
	cmd := proc.Command(program, args...)
	cmd.Env = append(cmd.Env, env...)
	process, err := proc.Start(cmd, filepath.Join(t.TempDir(), "log"))
	assert.NoError(t, err)
	t.Cleanup(func() {
		process.Stop(syscall.SIGKILL)
		if t.Failed() {
			t.Logf("the end of the log of %s:\n%s", filepath.Base(program), process.ReadLogTail())
		}
	})

	assert.NoError(t, process.PollWhileRunning(newTimeoutContext(t), pollInterval, checkReady))
	return process
}
