package integration_test

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// pidFileVariable names the file to which the hanging tool writes its process id.
const pidFileVariable = "HANGING_TOOL_PID"

// TestHangingTool is not a test. It is the MCP server that TestDrain_KillsHangingToolAndRequeuesJob runs as a child process.
func TestHangingTool(t *testing.T) {
	pidPath := os.Getenv(pidFileVariable)
	if pidPath == "" {
		t.Skip("it runs only as a child process")
	}
	signal.Ignore(syscall.SIGTERM, syscall.SIGPIPE)
	server := mcp.NewServer(&mcp.Implementation{Name: "hanging"}, nil)
	hangForever := func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		err := os.WriteFile(pidPath, []byte(strconv.Itoa(os.Getpid())), 0o600)
		time.Sleep(3 * assert.WaitTimeout)
		return nil, nil, err
	}
	mcp.AddTool(server, &mcp.Tool{Name: "hang"}, hangForever)
	assert.NoError(t, server.Run(t.Context(), &mcp.StdioTransport{}))
}

func TestDrain_KillsHangingToolAndRequeuesJob(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	pidPath := filepath.Join(t.TempDir(), "pid")
	testBinary, err := os.Executable()
	assert.NoError(t, err)
	tool := handlers.MCP{
		Command: []string{testBinary, "-test.run=^TestHangingTool$"},
		Env:     map[string]string{pidFileVariable: pidPath},
		Tool:    "hang",
	}
	cfg := testenv.NewConfig(tool, func(component *holdfast.Component) { component.Timeout = time.Hour })
	worker := env.StartWorker(cfg, holdfast.WithGrace(100*time.Millisecond))
	env.SubmitAll(job.Request{Pipeline: testenv.Pipeline, ID: "a", Input: []byte("{}")})

	var pid int
	assert.WaitUntilNoError(t, assert.WaitTimeout, func() error {
		pidText, err := os.ReadFile(pidPath)
		if err != nil {
			return err
		}
		pid, err = strconv.Atoi(string(pidText))
		return err
	})
	toolProcess, err := os.FindProcess(pid)
	assert.NoError(t, err)

	worker.Stop()
	assert.Equal(t, "the tool is alive", toolProcess.Signal(syscall.Signal(0)) == nil, false)
	env.StartWorker(testenv.NewConfig(testenv.NewFake(nil)))
	assertDoneAtFirstAttempt(t, env, "a")
}

func TestDrain_RollingRestartsRequeueEveryFetchedJob(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(func(context.Context, testenv.Call) error {
		time.Sleep(2 * time.Millisecond)
		return nil
	})
	cfg := testenv.NewConfig(component)
	cfg.Lease = time.Hour // A job that is not requeued would not be redelivered during the test.
	options := []holdfast.Option{holdfast.WithConcurrency(4), holdfast.WithGrace(time.Minute)}
	worker := env.StartWorker(cfg, options...)

	var allIDs []string
	for round := range 6 {
		ids := testenv.NewIDs(fmt.Sprint(round, "-"), 40)
		allIDs = append(allIDs, ids...)
		env.Submit(ids...)
		worker.Drain()
		nextWorker := env.StartWorker(cfg, options...)
		worker.Stop()
		worker = nextWorker
	}
	assertDoneAtFirstAttempt(t, env, allIDs...)
	assert.Equal(t, "calls", component.CallCount(), len(allIDs))
}
