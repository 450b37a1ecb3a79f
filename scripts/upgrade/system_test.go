//go:build linux

package upgrade

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

const (
	// format1Commit is the last release that wrote format 1.
	format1Commit = "3c10d80"
	pollInterval  = 10 * time.Millisecond
	waitTimeout   = 3 * time.Minute
)

var isFullForm = flag.Bool("full", false, "build the binaries of format 1, and run the tests")

// release is a directory with the binaries worker and submit.
type release string

// buildReleases builds format1Commit and the working tree. It skips the test if that commit is not available.
func buildReleases(t *testing.T) (oldRelease, newRelease release) {
	if !*isFullForm {
		t.Skip("building the binaries of format 1 is slow: run with -full")
	}
	moduleRoot, err := proc.FindModuleRoot()
	assert.NoError(t, err)
	archivePath := filepath.Join(t.TempDir(), "source.tar")
	if output, err := exec.Command("git", "-C", moduleRoot, "archive", "-o", archivePath, format1Commit).CombinedOutput(); err != nil {
		t.Skipf("commit %s is not available, as in a shallow clone: %v: %s", format1Commit, err, output)
	}

	// With -trimpath, the build cache does not depend on the temporary directory.
	oldDirectory := t.TempDir()
	assert.NoError(t, exec.Command("tar", "-xf", archivePath, "-C", oldDirectory).Run())
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-w", "-o", "bin/", "./cmd/worker", "./cmd/submit")
	build.Dir = oldDirectory
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building commit %s: %v: %s", format1Commit, err, output)
	}

	newDirectory := t.TempDir()
	assert.NoError(t, proc.Build(moduleRoot, newDirectory, "./cmd/worker", "./cmd/submit"))
	return release(filepath.Join(oldDirectory, "bin")), release(newDirectory)
}

// system is a data directory, and the addresses of the worker that uses it.
type system struct {
	t                        *testing.T
	directory                string
	natsAddress, httpAddress string
}

func newSystem(t *testing.T) *system {
	s := &system{t: t, directory: t.TempDir()}
	var err error
	s.natsAddress, err = proc.FindFreeAddress()
	assert.NoError(t, err)
	s.httpAddress, err = proc.FindFreeAddress()
	assert.NoError(t, err)
	return s
}

func (s *system) getNATSURL() string { return "nats://" + s.natsAddress }

func (s *system) writeFile(name, content string) {
	assert.NoError(s.t, os.WriteFile(filepath.Join(s.directory, name), []byte(content), 0o600))
}

// writeRows writes a file whose rows are the strings "NAME-INDEX", each followed by padding.
func (s *system) writeRows(name string, rowCount int, padding string) {
	var content strings.Builder
	for i := range rowCount {
		fmt.Fprintf(&content, "{\"text\":\"%s-%d%s\"}\n", name, i, padding)
	}
	s.writeFile(name+".jsonl", content.String())
}

func (s *system) newCommand(binaries release, name string, args ...string) *exec.Cmd {
	cmd := proc.Command(filepath.Join(string(binaries), name), args...)
	cmd.Dir = s.directory
	return cmd
}

// runCommand returns what the command has written to its standard output and its standard error.
func (s *system) runCommand(binaries release, name string, args ...string) (output string, err error) {
	var buffer strings.Builder
	cmd := s.newCommand(binaries, name, args...)
	cmd.Stdout = &buffer
	cmd.Stderr = &buffer
	err = proc.Run(s.newContext(), cmd)
	return buffer.String(), err
}

// submitFile runs NAME.jsonl as the batch NAME.
func (s *system) submitFile(binaries release, pipeline, name string, args ...string) {
	s.t.Helper()
	args = append([]string{"file", pipeline, name + ".jsonl", "--batch", name}, args...)
	if output, err := s.runCommand(binaries, "submit", args...); err != nil {
		s.t.Fatalf("submit %v: %v: %s", args, err, output)
	}
}

func (s *system) assertCommandFails(expectedMessage string, binaries release, name string, args ...string) {
	s.t.Helper()
	output, err := s.runCommand(binaries, name, args...)
	assert.Equal(s.t, fmt.Sprint(name, " ", args, " has failed"), err != nil, true)
	assert.Contains(s.t, fmt.Sprint("output of ", name, " ", args), output, expectedMessage)
}

// worker is a process with an embedded server on the system's data directory.
type worker struct {
	*proc.Process
	logPath string
}

func (s *system) startWorker(binaries release) worker {
	logPath := filepath.Join(s.t.TempDir(), "worker.log")
	cmd := s.newCommand(binaries, "worker", "--listen", s.natsAddress, "--http", s.httpAddress, "--concurrency", "256")
	process, err := proc.Start(cmd, logPath)
	assert.NoError(s.t, err)
	s.t.Cleanup(func() {
		process.Stop(syscall.SIGKILL)
		if s.t.Failed() {
			s.t.Log(process.ReadLogTail())
		}
	})
	return worker{Process: process, logPath: logPath}
}

// findLogLine returns the first line of the worker's log that contains text, or "".
func (w worker) findLogLine(text string) string {
	content, _ := os.ReadFile(w.logPath) // an unreadable log has no such line
	for line := range strings.Lines(string(content)) {
		if strings.Contains(line, text) {
			return strings.TrimSpace(line)
		}
	}
	return ""
}

// waitForLogLine returns when the log of w contains one of texts.
func (s *system) waitForLogLine(w worker, texts ...string) {
	s.t.Helper()
	assert.NoError(s.t, w.PollWhileRunning(s.newContext(), pollInterval, func() error {
		for _, text := range texts {
			if w.findLogLine(text) != "" {
				return nil
			}
		}
		return fmt.Errorf("the log has none of %q", texts)
	}))
}

func (s *system) waitUntil(description string, isTrue func() bool) {
	s.t.Helper()
	assert.NoError(s.t, proc.Poll(s.newContext(), 10*pollInterval, func() error {
		if !isTrue() {
			return fmt.Errorf("waiting until %s", description)
		}
		return nil
	}))
}

func (s *system) newContext() context.Context {
	ctx, cancel := context.WithTimeout(s.t.Context(), waitTimeout)
	s.t.Cleanup(cancel)
	return ctx
}
