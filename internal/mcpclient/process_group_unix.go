//go:build unix

package mcpclient

import (
	"os/exec"
	"sync"
	"syscall"
)

// processGroup is a child process and its descendants.
//
// The group's leader is a watchdog: a shell that kills the group when its stdin closes, which happens however the worker
// exits. A parent death signal would reach only the child, which may be a launcher such as npx.
type processGroup struct {
	// watchdog is nil on a system without a shell.
	watchdog *exec.Cmd

	mu sync.Mutex
	// id is zero after the group is killed, because the system may reuse the number.
	id int
}

// startProcessGroup starts cmd in a new group.
func startProcessGroup(cmd *exec.Cmd) (*processGroup, error) {
	group := &processGroup{}
	if watchdog, err := startWatchdog(); err == nil {
		group.watchdog = watchdog
		group.id = watchdog.Process.Pid
	}

	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group.id}
	setParentDeathSignal(cmd.SysProcAttr)
	if err := cmd.Start(); err != nil {
		group.close()
		return nil, err
	}
	if group.watchdog == nil {
		group.id = cmd.Process.Pid
	}
	return group, nil
}

func startWatchdog() (*exec.Cmd, error) {
	watchdog := exec.Command("/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0")
	watchdog.Env = []string{}
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := watchdog.StdinPipe(); err != nil { // The exec.Cmd keeps the pipe open until Wait.
		return nil, err
	}
	return watchdog, watchdog.Start()
}

// requestExit sends SIGTERM to the group.
func (g *processGroup) requestExit() { g.sendSignal(syscall.SIGTERM) }

// close kills the remaining processes of the group.
func (g *processGroup) close() {
	g.sendSignal(syscall.SIGKILL)
	if g.watchdog != nil {
		_ = g.watchdog.Wait() // The error only reports that it was killed.
	}
}

func (g *processGroup) sendSignal(signal syscall.Signal) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.id != 0 {
		_ = syscall.Kill(-g.id, signal) // This fails if the group is empty.
	}
	if signal == syscall.SIGKILL {
		g.id = 0
	}
}
