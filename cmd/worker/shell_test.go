package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

const (
	// commandTimeout is how long a process may run before the test kills it.
	commandTimeout = time.Minute
	// anyLoopbackPort makes the system choose a free port.
	anyLoopbackPort = "127.0.0.1:0"
)

// binaryDirectory holds the worker and submit commands, which are built once for all tests.
var binaryDirectory string

func TestMain(m *testing.M) {
	var err error
	binaryDirectory, err = os.MkdirTemp("", "holdfast-bin-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(binaryDirectory)

	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binaryDirectory, ".", "../submit")
	output, err := build.CombinedOutput()
	if err != nil {
		panic(fmt.Sprintf("%v\n%s", err, output))
	}
	m.Run()
}

// shell runs commands as a user's terminal does, with its own working directory and environment.
type shell struct {
	t         *testing.T
	directory string
	env       []string
	stdin     string
}

func newShell(t *testing.T) shell {
	t.Parallel()
	// Listing the sources of submit makes a change to them invalidate the cached results of these tests.
	_, err := os.ReadDir("../submit")
	assert.NoError(t, err)
	directory := t.TempDir()
	return shell{t: t, directory: directory, env: []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + directory}}
}

// withEnv returns a copy of s with more NAME=VALUE variables.
func (s shell) withEnv(variables ...string) shell {
	s.env = slices.Concat(s.env, variables)
	return s
}

func (s shell) withStdin(stdin string) shell {
	s.stdin = stdin
	return s
}

func (s shell) writeFile(name, content string) {
	assert.NoError(s.t, os.WriteFile(filepath.Join(s.directory, name), []byte(content), 0o600))
}

func (s shell) readFile(name string) string {
	content, err := os.ReadFile(filepath.Join(s.directory, name))
	assert.NoError(s.t, err)
	return string(content)
}

func (s shell) assertDirectoryEmpty() {
	s.t.Helper()
	entries, err := os.ReadDir(s.directory)
	assert.NoError(s.t, err)
	if len(entries) > 0 {
		s.t.Errorf("working directory: actual %v, expected no files", entries)
	}
}

// startProvider starts a fake, and writes a holdfast.yaml whose "chat" pipeline calls it with two attempts.
func (s shell) startProvider(respond fake.Responder) *fake.Server {
	provider := fake.HTTP(respond)
	s.t.Cleanup(provider.Close)
	s.writeFile("holdfast.yaml", `
components:
  api:
    kind: http
    url: `+provider.URL+`
    retry: {attempts: 2, min_wait: 1ms, max_wait: 1ms}
    breaker: {failures: 1000}
pipelines:
  chat: {use: [api]}
`)
	return provider
}

// startCommand starts program, which is killed when the test ends or after commandTimeout.
func (s shell) startCommand(program string, args ...string) *process {
	s.t.Helper()
	if program == "worker" || program == "submit" {
		program = filepath.Join(binaryDirectory, program)
	}
	ctx, cancel := context.WithTimeout(s.t.Context(), commandTimeout)
	s.t.Cleanup(cancel)
	started := &process{t: s.t, cmd: exec.CommandContext(ctx, program, args...), exited: make(chan struct{})}
	started.cmd.Dir = s.directory
	started.cmd.Env = s.env
	started.cmd.Stdin = strings.NewReader(s.stdin)
	started.cmd.Stdout = &started.stdout
	started.cmd.Stderr = &started.stderr

	assert.NoError(s.t, started.cmd.Start())
	go func() {
		defer close(started.exited)
		_ = started.cmd.Wait() // waitForExit reads the exit status.
	}()
	s.t.Cleanup(func() { <-started.exited })
	return started
}

// runCommand runs program until it exits, and checks its exit status.
func (s shell) runCommand(expectedStatus int, program string, args ...string) *process {
	s.t.Helper()
	return s.startCommand(program, args...).waitForExit(expectedStatus)
}

// startWorker starts a worker on free ports. It also returns a shell whose commands connect to that worker.
func (s shell) startWorker(args ...string) (*process, shell) {
	s.t.Helper()
	worker := s.startCommand("worker", append(args, "--listen", anyLoopbackPort, "--http", anyLoopbackPort)...)
	return worker, s.withEnv("NATS_URL=" + worker.waitForStderr(`nats://127\.0\.0\.1:\d+`))
}

// waitForField repeats a command with --json until field of its output equals expected.
func (s shell) waitForField(field, expected, program string, args ...string) {
	s.t.Helper()
	getActual := func() string { return s.runCommand(0, program, append(args, "--json")...).getField(field) }
	assert.WaitUntilEqual(s.t, fmt.Sprintf("%s of %q", field, args), getActual, expected)
}
