//go:build interop && linux

package interop

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// referenceServer is the MCP project's test server.
const referenceServer = "mcp-server-everything"

// These are an input of the reference server's echo tool, and the output for it.
const (
	echoInput  = `{"message":"tides"}`
	echoOutput = `"Echo: tides"`
)

// waitForEcho waits for a job whose input is echoInput, checks its output, and returns its result.
func (w *workerProcess) waitForEcho(id string) job.Job {
	w.t.Helper()
	result := w.waitForJob(id, job.Done)
	assert.Equal(w.t, "output", string(result.Output), echoOutput)
	return result
}

func TestMCP_HTTPTransportSurvivesServerRestart(t *testing.T) {
	t.Parallel()
	address := findFreeAddress(t)
	_, port, _ := net.SplitHostPort(address)
	checkListening := func() error {
		connection, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return connection.Close()
	}
	startServer := func() *proc.Process {
		return startProcess(t, checkListening, []string{"PORT=" + port}, findNPMProgram(t, referenceServer), "streamableHttp")
	}
	server := startServer()
	worker := startWorker(t, fmt.Sprintf(`
components:
  echo: {kind: mcp, url: "http://%[1]s/mcp", tool: echo, retry: {attempts: 20, min_wait: 200ms, max_wait: 1s}, breaker: {cooldown: 1s}}
  weather: {kind: mcp, url: "http://%[1]s/mcp", tool: get-structured-content}
pipelines:
  echo: {use: [echo]}
  weather: {use: [weather]}
`, address))

	worker.waitForEcho(worker.submitJob("echo", echoInput))
	weather := string(worker.runJob("weather", `{"location":"Chicago"}`).Output)
	if !strings.HasPrefix(weather, `{"temperature":`) {
		t.Errorf("structured output: actual %s, expected an object that starts with the member temperature", weather)
	}

	server.Stop(syscall.SIGKILL)
	server = startServer()
	assert.Equal(t, "attempts of a job that found a stale session", worker.waitForEcho(worker.submitJob("echo", echoInput)).Attempts, 1)

	server.Stop(syscall.SIGKILL)
	id := worker.submitJob("echo", echoInput)
	assert.WaitUntilNoError(t, waitTimeout, func() error {
		actual, err := worker.client.Get(t.Context(), id)
		if err == nil && actual.Attempts == 0 {
			return errors.New("no call has failed")
		}
		return err
	})
	startServer()
	worker.waitForEcho(id)
}

func TestMCP_StdioTransportManagesServerProcess(t *testing.T) {
	t.Parallel()
	// The outer shell remains as the server's parent, as npx does. The inner shell writes its PID to a file and execs the server.
	serverPath := findNPMProgram(t, referenceServer)
	worker := startWorker(t, fmt.Sprintf(`
components:
  echo: {kind: mcp, command: [sh, -c, "sh server.sh; exit"], tool: echo}
  env: {kind: mcp, command: [%q, stdio], env: {GREETING: hello}, tool: get-env}
pipelines:
  echo: {use: [echo]}
  env: {use: [env]}
`, serverPath), "OPENAI_API_KEY=not-for-children")
	script := fmt.Appendf(nil, "printf $$ >pid; exec %q stdio", serverPath)
	assert.NoError(t, os.WriteFile(filepath.Join(worker.directory, "server.sh"), script, 0o600))
	runEchoJob := func() (serverPID int) {
		worker.waitForEcho(worker.submitJob("echo", echoInput))
		content, err := os.ReadFile(filepath.Join(worker.directory, "pid"))
		assert.NoError(t, err)
		serverPID, err = strconv.Atoi(string(content))
		assert.NoError(t, err)
		return serverPID
	}

	firstPID := runEchoJob()
	assert.NoError(t, syscall.Kill(firstPID, syscall.SIGKILL))
	secondPID := runEchoJob()
	if secondPID == firstPID {
		t.Errorf("server PID after a kill: actual %d, expected a new process", secondPID)
	}

	serverEnvironment := string(worker.runJob("env", `{}`).Output)
	assert.Contains(t, "server environment", serverEnvironment, `"GREETING":"hello"`)
	if strings.Contains(serverEnvironment, "OPENAI") {
		t.Errorf("server environment: actual %s, expected no OPENAI variable", serverEnvironment)
	}

	worker.Stop(syscall.SIGKILL)
	assert.WaitUntilNoError(t, waitTimeout, func() error {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", secondPID))
		if err == nil && !strings.Contains(string(status), "(zombie)") {
			return fmt.Errorf("server process %d still runs after its worker was killed", secondPID)
		}
		return nil
	})
}
