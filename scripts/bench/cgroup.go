//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// memoryCgroup is a child of the harness's own cgroup, with a memory limit. A nil memoryCgroup means no limit.
type memoryCgroup struct{ directory string }

func createMemoryCgroup(limitBytes int) (*memoryCgroup, error) {
	parentDirectory, limitFileName, err := findMemoryController(proc.ReadProcFile("/proc/self/cgroup"))
	if err != nil {
		return nil, err
	}
	directory, err := os.MkdirTemp(parentDirectory, "holdfast-bench")
	if err != nil {
		return nil, fmt.Errorf("creating a cgroup: %w", err)
	}

	cgroup := &memoryCgroup{directory: directory}
	if err := os.WriteFile(filepath.Join(directory, limitFileName), []byte(strconv.Itoa(limitBytes)), 0o600); err != nil {
		cgroup.removeCgroup()
		return nil, fmt.Errorf("setting the memory limit of a cgroup: %w", err)
	}
	return cgroup, nil
}

// findMemoryController parses the content of /proc/self/cgroup. It prefers version 1, because on a machine that mounts
// both versions, a controller that version 1 lists is not available in version 2.
func findMemoryController(membership string) (directory, limitFileName string, err error) {
	for line := range strings.Lines(membership) {
		if _, path, ok := strings.Cut(strings.TrimSpace(line), ":memory:"); ok {
			return filepath.Join("/sys/fs/cgroup/memory", path), "memory.limit_in_bytes", nil
		}
	}
	for line := range strings.Lines(membership) {
		if path, ok := strings.CutPrefix(strings.TrimSpace(line), "0::"); ok {
			return filepath.Join("/sys/fs/cgroup", path), "memory.max", nil
		}
	}
	return "", "", errors.New("/proc/self/cgroup lists no memory controller")
}

// newCommand is proc.Command for a process that joins the cgroup before its program starts.
func (c *memoryCgroup) newCommand(program string, args ...string) *exec.Cmd {
	if c == nil {
		return proc.Command(program, args...)
	}
	shellArgs := []string{"-c", `echo $$ > "$0/cgroup.procs" && exec "$@"`, c.directory, program}
	return proc.Command("sh", append(shellArgs, args...)...)
}

// removeCgroup deletes the cgroup, whose processes must have exited.
func (c *memoryCgroup) removeCgroup() {
	if c == nil {
		return
	}
	if err := os.Remove(c.directory); err != nil {
		fmt.Fprintln(os.Stderr, "bench: removing a cgroup:", err)
	}
}
