//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// server is a process that serves the chat API.
type server struct {
	*proc.Process
	url string
}

// startWorker starts a worker with default settings, apart from flags, on a new data directory.
func (b benchmark) startWorker(ctx context.Context, flags ...string) (server, error) {
	moduleRoot, err := proc.FindModuleRoot()
	if err != nil {
		return server{}, err
	}
	dataDirectory, err := os.MkdirTemp(b.directory, "data")
	if err != nil {
		return server{}, err
	}
	configPath := filepath.Join(b.directory, "holdfast.yaml")
	const configFormat = `
components:
  %[2]s: {kind: openai, model: %[2]s, url: %[1]s/v1}
  %[3]s: {kind: openai, model: %[3]s, url: %[1]s/v1}
  %[4]s: {kind: openai, model: %[4]s, url: %[1]s/v1}
pipelines: {%[2]s: {use: %[2]s}, %[3]s: {use: %[3]s}, %[4]s: {use: %[4]s}}`
	config := fmt.Sprintf(configFormat, b.providerURL, shortModel, longModel, wholeModel)
	if err := errors.Join(os.WriteFile(configPath, []byte(config), 0o600), proc.Build(moduleRoot, b.directory, "./cmd/worker")); err != nil {
		return server{}, err
	}

	return b.startServer(ctx, "worker", func(address string) []string {
		return append([]string{"run", "--config", configPath, "--data", dataDirectory, "--listen", "off", "--http", address}, flags...)
	})
}

func (b benchmark) startBifrost(ctx context.Context) (server, error) {
	moduleRoot, err := proc.FindModuleRoot()
	if err != nil {
		return server{}, err
	}
	build := exec.CommandContext(ctx, "go", "build", "-o", b.directory)
	build.Dir = filepath.Join(moduleRoot, "scripts/bench/gateway/bifrost")
	build.Env = append(os.Environ(), "GOWORK=off")
	if output, err := build.CombinedOutput(); err != nil {
		return server{}, fmt.Errorf("building the peer: %w\n%s", err, output)
	}
	return b.startServer(ctx, "bifrost", func(address string) []string { return []string{address, b.providerURL} })
}

// startServer starts program on a free address, and waits until it is ready.
func (b benchmark) startServer(ctx context.Context, program string, listArguments func(address string) []string) (server, error) {
	address, err := proc.FindFreeAddress()
	if err != nil {
		return server{}, err
	}
	path := filepath.Join(b.directory, program)
	process, err := proc.Start(proc.Command(path, listArguments(address)...), path+".log")
	if err != nil {
		return server{}, err
	}

	started := server{Process: process, url: "http://" + address}
	err = process.PollWhileRunning(ctx, 20*time.Millisecond, func() error { return proc.CheckURL(ctx, started.url+"/readyz") })
	if err != nil {
		process.Stop(syscall.SIGKILL)
	}
	syscall.Sync() // This keeps the cost of the build's writes out of the measurement.
	return started, err
}
