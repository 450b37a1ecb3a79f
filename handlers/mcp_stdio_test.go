//go:build linux

package handlers

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

// newChildHandler returns a component whose server is this test binary, run in dir.
// If script is not empty, a shell runs it with the server's command as its arguments.
func newChildHandler(dir, script string) MCP {
	executable, _ := os.Executable()
	handler := MCP{
		Command: []string{executable, "-test.run=^TestMCP_ChildProcess$"},
		Env:     map[string]string{"MCP_ROLE": "server"},
		Dir:     dir,
		Tool:    "do",
	}
	if script != "" {
		handler.Command = append([]string{"sh", "-c", script, "sh"}, handler.Command...)
	}
	return handler
}

// launcherScript runs the server as a grandchild of the worker, as npx does.
const launcherScript = `"$@"; exit`

// TestMCP_ChildProcess is the main function of the processes that the other tests start. MCP_ROLE selects what it does.
func TestMCP_ChildProcess(t *testing.T) {
	switch os.Getenv("MCP_ROLE") {
	case "":
		t.Skip("only runs as a child")
	case "worker":
		requireOutput(t, openCaller(t, newChildHandler("", launcherScript)), newRequest(`{"do":"hang"}`))
	case "server":
		_ = newSDKServer(runChildTool).Run(context.Background(), &mcp.StdioTransport{})
		os.Exit(0)
	}
}

func runChildTool(_ context.Context, arguments map[string]string) string {
	switch arguments["do"] {
	case "exit":
		os.Exit(3)
	case "print":
		fmt.Println("Listening!")
	case "flood":
		return strings.Repeat("x", job.MaxBody)
	case "env":
		fmt.Fprintln(os.Stderr, "my key is", os.Getenv("LICENCE"))
		return strings.Join(os.Environ(), " ")
	case "hang":
		signal.Ignore(syscall.SIGTERM, syscall.SIGPIPE)
		_ = os.WriteFile("pid", []byte(strconv.Itoa(os.Getpid())), 0o600)
		time.Sleep(time.Minute)
	}
	return strconv.Itoa(os.Getpid())
}

func getChildPID(t *testing.T, caller Caller) int {
	t.Helper()
	pid, err := strconv.Atoi(strings.Trim(requireOutput(t, caller, newRequest(`{}`)), `"`))
	assert.NoError(t, err)
	return pid
}

// waitForPIDFile returns the process id that a child writes to the file "pid" in dir.
func waitForPIDFile(t *testing.T, dir string) (pid int) {
	t.Helper()
	assert.WaitUntilNoError(t, assert.WaitTimeout, func() error {
		text, err := os.ReadFile(filepath.Join(dir, "pid"))
		if err != nil {
			return err
		}
		pid, err = strconv.Atoi(string(text))
		return err
	})
	return pid
}

// waitForProcessExit also accepts a zombie whose other threads have exited, because no process may reap an orphan.
func waitForProcessExit(t *testing.T, pid int) {
	t.Helper()
	assert.WaitUntilEqual(t, fmt.Sprintf("process %d has exited", pid), func() bool {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		return err != nil || strings.Contains(string(status), "(zombie)") && strings.Contains(string(status), "Threads:\t1\n")
	}, true)
}

func TestMCPStdio_RestartsFailedServer(t *testing.T) {
	t.Parallel()
	caller := openCaller(t, newChildHandler("", ""))
	for action, expectedPart := range map[string]string{"exit": "exit status 3", "print": "only MCP messages", "flood": "16 MiB"} {
		pid := getChildPID(t, caller)
		assertFailure(t, action, requireFailure(t.Context(), t, caller, newRequest(`{"do":"`+action+`"}`)),
			"retry unhealthy", expectedPart)
		waitForProcessExit(t, pid)
	}
	pid := getChildPID(t, caller)
	_ = syscall.Kill(pid, syscall.SIGKILL)
	waitForProcessExit(t, pid)
	if getChildPID(t, caller) == pid {
		t.Errorf("actual process id %d, expected that of a new server", pid)
	}
}

func TestMCPStdio_ReportsStartFailures(t *testing.T) {
	t.Parallel()
	// The command answers "initialize" with the error code, and runs otherwise for any other first request.
	buildRejectingCommand := func(code, otherwise string) []string {
		return []string{"sh", "-c", `read -r first; case $first in *'"initialize"'*) ` +
			`echo '{"jsonrpc":"2.0","id":1,"error":{"code":` + code + `,"message":"locked"}}'; read -r _;; *) ` + otherwise + `;; esac`}
	}
	for expectedPart, command := range map[string][]string{
		"-32603: locked":    buildRejectingCommand("-32603", "cat >/dev/null"),
		"-32602: locked":    buildRejectingCommand("-32602", "exit 1"),
		"not found":         {"holdfast-no-such-program"},
		"each argument":     {"npx -y server"},
		"exit status 7":     {"sh", "-c", "exit 7"},
		"only MCP messages": {"sh", "-c", "echo Welcome; exec cat"},
	} {
		failure := requireFailure(t.Context(), t, openCaller(t, MCP{Command: command, Tool: "do"}), newRequest(`{}`))
		assert.Equal(t, expectedPart+": Unhealthy", failure.Unhealthy, true)
		assert.Contains(t, "message", failure.Message, expectedPart)
	}
}

func TestMCPStdio_NegotiatesWithOldAndNewServers(t *testing.T) {
	t.Parallel()
	// The script runs its first command if the first request is "initialize", and otherwise its second, before the server.
	const scriptFormat = `read -r first; case $first in *'"method":"initialize"'*) %s;; *) %s;; esac; ` +
		`{ printf '%%s\n' "$first"; cat; } | "$@"`
	for name, script := range map[string]string{
		"old server that exits at an unknown request": fmt.Sprintf(scriptFormat, ":", "exit 1"),
		"old server that ignores an unknown request":  fmt.Sprintf(scriptFormat, ":", "read -r first"),
		"new server": fmt.Sprintf(scriptFormat,
			`echo '{"jsonrpc":"2.0","id":1,"error":{"code":-32022,"message":"too old"}}'; read -r _; exit`, ":"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			getChildPID(t, openCaller(t, newChildHandler("", script)))
		})
	}
}

func TestMCPStdio_StartContinuesAfterCallTimeouts(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	caller := openCaller(t, newChildHandler(dir, `printf x >>starts; until [ -e go ]; do sleep 0.02; done; exec "$@"`))
	for range 2 {
		failure := requireFailure(newShortContext(t), t, caller, newRequest(`{}`))
		assert.Equal(t, "TimedOut", failure.TimedOut, true)
		assert.Contains(t, "message", failure.Message, "still starting")
	}
	_ = os.WriteFile(filepath.Join(dir, "go"), nil, 0o600)
	getChildPID(t, caller)
	starts, err := os.ReadFile(filepath.Join(dir, "starts"))
	assert.NoError(t, err)
	assert.Equal(t, "start count", len(starts), 1)
}

func TestMCPStdio_TimesOutOnFullPipe(t *testing.T) {
	t.Parallel()
	caller := openCaller(t, newChildHandler("", ""))
	pid := getChildPID(t, caller)
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	for range 2 {
		failure := requireFailure(newShortContext(t), t, caller, newRequest(`{"pad":"`+strings.Repeat("x", 1<<18)+`"}`))
		assert.Equal(t, "TimedOut", failure.TimedOut, true)
	}
	_ = syscall.Kill(pid, syscall.SIGCONT)
	assert.Equal(t, "process id after the timeouts", getChildPID(t, caller), pid)
}

func TestMCPStdio_LimitsEnvironmentAndRedactsLog(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "the worker's own")
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	assert.NoError(t, err)
	defer file.Close()
	handler := newChildHandler("", "")
	handler.Env["LICENCE"] = "open-sesame"
	caller, err := handler.Open(slog.New(slog.NewTextHandler(file, &slog.HandlerOptions{Level: slog.LevelDebug})))
	assert.NoError(t, err)
	defer caller.Close()

	environment := requireOutput(t, caller, newRequest(`{"do":"env"}`))
	assertOmits(t, "environment", environment, "OPENAI")
	assert.Contains(t, "environment", environment, "PATH=", "LICENCE=open-sesame")
	assert.WaitUntilEqual(t, "log has the redacted line", func() bool {
		log, _ := os.ReadFile(file.Name())
		return strings.Contains(string(log), "my key is [redacted]")
	}, true)
}

func TestMCPClose_KillsHangingGrandchild(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	caller := openCaller(t, newChildHandler(dir, launcherScript))
	var calls sync.WaitGroup
	calls.Go(func() {
		if _, err := caller.Call(t.Context(), newRequest(`{"do":"hang"}`)); err == nil {
			t.Error("actual success, expected Close to interrupt the call")
		}
	})
	pid := waitForPIDFile(t, dir)
	_ = caller.Close()
	calls.Wait()
	waitForProcessExit(t, pid)
}

func TestMCPStdio_GrandchildExitsWhenWorkerIsKilled(t *testing.T) {
	t.Parallel()
	handler := newChildHandler(t.TempDir(), "")
	worker := exec.Command(handler.Command[0], handler.Command[1:]...)
	worker.Dir = handler.Dir
	worker.Env = append(os.Environ(), "MCP_ROLE=worker")
	assert.NoError(t, worker.Start())
	pid := waitForPIDFile(t, handler.Dir)
	_ = worker.Process.Kill()
	_ = worker.Wait()
	waitForProcessExit(t, pid)
}

func TestMCPClose_KillsStartingServer(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	caller := openCaller(t, newChildHandler(dir, `printf $$ >pid; sleep 60`))
	assert.Equal(t, "TimedOut", requireFailure(newShortContext(t), t, caller, newRequest(`{}`)).TimedOut, true)
	pid := waitForPIDFile(t, dir)
	_ = caller.Close()
	waitForProcessExit(t, pid)
}

func TestMCPStdio_ReportsMissingDirectory(t *testing.T) {
	t.Parallel()
	caller := openCaller(t, newChildHandler(filepath.Join(t.TempDir(), "gone"), ""))
	assert.Contains(t, "message", requireFailure(t.Context(), t, caller, newRequest(`{}`)).Message, "dir: ")
}
