//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// node is a process that a test can restart with the same arguments, and so with the same addresses and data.
type node struct {
	t        *testing.T
	program  string
	args     []string
	logPath  string
	readyURL string
	// httpAddress is the address of a worker's API. It is empty for other programs.
	httpAddress string

	mu      sync.Mutex
	process *proc.Process
	// startTime is just before process started. Only the test's own goroutine uses it.
	startTime time.Time
}

// startNode starts a program in binaryDirectory, and kills it when the test ends. It does not wait for readiness.
func startNode(t *testing.T, program string, args ...string) *node {
	t.Helper()
	n := &node{t: t, program: program, args: args, logPath: filepath.Join(t.TempDir(), "log")}
	n.startProcess()
	t.Cleanup(func() {
		n.killProcess()
		if t.Failed() {
			t.Logf("the end of the log of %s:\n%s", program, n.getProcess().ReadLogTail())
		}
	})
	return n
}

// startReadyNode is startNode, and returns once readyURL responds with status 200.
func startReadyNode(t *testing.T, readyURL, program string, args ...string) *node {
	t.Helper()
	n := startNode(t, program, args...)
	n.readyURL = readyURL
	n.waitUntilReady()
	return n
}

// startProcess starts a new process for the node, and does not wait for readiness.
func (n *node) startProcess() {
	n.t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.startTime = time.Now()
	process, err := proc.Start(proc.Command(filepath.Join(binaryDirectory, n.program), n.args...), n.logPath)
	assert.NoError(n.t, err)
	n.process = process
}

// restartProcess starts a node that has exited, and waits until it is ready.
func (n *node) restartProcess() {
	n.t.Helper()
	n.startProcess()
	n.waitUntilReady()
}

func (n *node) waitUntilReady() {
	n.t.Helper()
	ctx := newTimeoutContext(n.t)
	assert.NoError(n.t, n.getProcess().PollWhileRunning(ctx, pollInterval, func() error { return proc.CheckURL(ctx, n.readyURL) }))
}

// waitUntilNotReady returns once a worker's /readyz responds with status 503.
func (n *node) waitUntilNotReady() {
	n.t.Helper()
	assert.WaitUntilNoError(n.t, getWaitTimeout(), func() error {
		err := proc.CheckURL(n.t.Context(), n.readyURL)
		if err == nil || !strings.Contains(err.Error(), http.StatusText(http.StatusServiceUnavailable)) {
			return fmt.Errorf("GET %s: actual error %w, expected status 503", n.readyURL, err)
		}
		return nil
	})
}

func (n *node) getProcess() *proc.Process {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.process
}

func (n *node) killProcess()     { n.getProcess().Stop(syscall.SIGKILL) }
func (n *node) sendSIGTERM()     { n.getProcess().Signal(syscall.SIGTERM) }
func (n *node) freezeProcess()   { n.getProcess().Signal(syscall.SIGSTOP) }
func (n *node) unfreezeProcess() { n.getProcess().Signal(syscall.SIGCONT) }

// getExitState returns how the node exited, or nil while it runs.
func (n *node) getExitState() *os.ProcessState { return n.getProcess().ExitState() }

func (n *node) waitForExit() *os.ProcessState {
	n.t.Helper()
	assert.WaitUntilNoError(n.t, getWaitTimeout(), func() error {
		if n.getExitState() == nil {
			return errors.New(n.program + " is still running")
		}
		return nil
	})
	return n.getExitState()
}

// requireSuccessfulExit waits for the node to exit, and stops the test unless its status is 0.
func (n *node) requireSuccessfulExit() {
	n.t.Helper()
	exitState := n.waitForExit()
	if !exitState.Success() {
		n.t.Fatalf("%s exited with %s, expected status 0", n.program, exitState)
	}
}

// requireKilled waits for the node to exit, and stops the test unless SIGKILL was the cause.
// Any other cause means that the process failed before the test killed it.
func (n *node) requireKilled() {
	n.t.Helper()
	exitState := n.waitForExit()
	if exitState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		n.t.Fatalf("%s exited with %s, expected SIGKILL", n.program, exitState)
	}
}

// assertRunning marks the test as failed if the node has exited.
func (n *node) assertRunning() {
	n.t.Helper()
	exitState := n.getExitState()
	if exitState != nil {
		n.t.Errorf("%s exited with %s, expected it to keep running", n.program, exitState)
	}
}

// sendRequest sends a JSON request to a worker's HTTP API.
func (n *node) sendRequest(ctx context.Context, method, path string, body io.Reader) (status int, responseBody []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+n.httpAddress+path, body)
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()

	responseBody, err = io.ReadAll(response.Body)
	return response.StatusCode, responseBody, err
}

// readProcFile returns the content of the named file in the process's /proc directory.
func (n *node) readProcFile(name string) string {
	n.t.Helper()
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", n.getProcess().PID(), name))
	assert.NoError(n.t, err)
	return string(content)
}

func (n *node) readResidentMB() int {
	n.t.Helper()
	var totalPages, residentPages int
	_, err := fmt.Sscan(n.readProcFile("statm"), &totalPages, &residentPages)
	assert.NoError(n.t, err)
	return residentPages * os.Getpagesize() >> 20
}

func (n *node) readPeakResidentMB() int {
	n.t.Helper()
	_, value, _ := strings.Cut(n.readProcFile("status"), "VmHWM:")
	var peakKB int
	_, err := fmt.Sscan(value, &peakKB)
	assert.NoError(n.t, err)
	return peakKB >> 10
}

// sumCPUTime returns the total user and system time of running nodes.
func sumCPUTime(t *testing.T, nodes ...*node) (total time.Duration) {
	t.Helper()
	// The indexes are those of proc_pid_stat(5), counted from the field after the command name.
	const (
		userTimeIndex   = 11
		systemTimeIndex = 12
		clockTick       = 10 * time.Millisecond
	)
	for _, process := range nodes {
		_, fields, _ := strings.Cut(process.readProcFile("stat"), ") ")
		for _, field := range strings.Fields(fields)[userTimeIndex : systemTimeIndex+1] {
			tickCount, err := strconv.Atoi(field)
			assert.NoError(t, err)
			total += time.Duration(tickCount) * clockTick
		}
	}
	return total
}
