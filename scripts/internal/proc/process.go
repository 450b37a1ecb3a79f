//go:build linux

// Package proc builds and runs the child processes of the tests and benchmarks under scripts, and provides loopback
// addresses and proxies for them. The kernel kills each child when its parent exits, a feature that only Linux has.
package proc

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// logTailLineCount is the number of lines that ReadLogTail returns.
const logTailLineCount = 30

// Process is a child process that has been started.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// Command is exec.Command for a child that is killed when its parent exits. The child does not inherit the
// environment variables that could direct it to the user's own NATS server, Holdfast worker or PostgreSQL database.
func Command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "NATS_") || strings.HasPrefix(variable, "HOLDFAST_") || strings.HasPrefix(variable, "PG")
	})
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Run runs cmd until it exits, and kills it if ctx is done first.
func Run(ctx context.Context, cmd *exec.Cmd) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	stopKill := context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })
	defer stopKill()
	return cmd.Wait()
}

// Start starts cmd, and appends its standard error to the file at logPath.
func Start(cmd *exec.Cmd, logPath string) (*Process, error) {
	logFile, err := os.OpenFile(logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer logFile.Close()

	cmd.Stderr = logFile
	if err := cmd.Start(); err != nil {
		return nil, err
	}

	p := &Process{cmd: cmd, logPath: logPath, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ExitState reports the outcome.
		close(p.exited)
	}()
	return p, nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends signal to the process. It does nothing if the process has exited.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Stop sends signal to the process, and waits for it to exit.
func (p *Process) Stop(signal syscall.Signal) {
	p.Signal(signal)
	<-p.exited
}

// ExitState returns how the process exited, or nil while it runs.
func (p *Process) ExitState() *os.ProcessState {
	select {
	case <-p.exited:
		return p.cmd.ProcessState
	default:
		return nil
	}
}

// ReadLogTail returns the last lines of the process's log file, or the text of the error that prevents reading it.
func (p *Process) ReadLogTail() string {
	content, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(content)), "\n")
	return strings.Join(lines[max(0, len(lines)-logTailLineCount):], "\n")
}

// PollWhileRunning is Poll, except that it returns an error as soon as the process exits.
func (p *Process) PollWhileRunning(ctx context.Context, interval time.Duration, check func() error) error {
	err := Poll(ctx, interval, func() error {
		if p.ExitState() != nil {
			return nil
		}
		return check()
	})

	exitState := p.ExitState()
	if exitState != nil {
		return fmt.Errorf("%s exited with %s:\n%s", p.cmd.Path, exitState, p.ReadLogTail())
	}
	return err
}

// Poll calls check once per interval until it returns nil. If ctx is done first, Poll returns an error that wraps
// the cause and the last error that check returned before then.
func Poll(ctx context.Context, interval time.Duration, check func() error) error {
	var previousErr error
	for {
		err := check()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%w: %w", context.Cause(ctx), cmp.Or(previousErr, err))
		}
		previousErr = err
		time.Sleep(interval)
	}
}
