//go:build linux

package main

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/holdfast/holdfast/internal/testpostgres"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// postgresStopSignal requests an immediate shutdown. Unlike SIGKILL, it lets PostgreSQL free its shared memory.
const postgresStopSignal = syscall.SIGQUIT

// startPostgres creates a database under directory and starts its server, with synced commits and large buffers.
// The server may not accept connections yet when it returns.
func startPostgres(directory string) (server *proc.Process, databaseURL string, err error) {
	programDirectory, err := testpostgres.FindProgramDirectory()
	if err != nil {
		return nil, "", fmt.Errorf("%w; install it, or pass -systems holdfast", err)
	}
	attributes, err := testpostgres.PrepareProcessAttributes(directory)
	if err != nil {
		return nil, "", err
	}
	newCommand := func(program string, args ...string) *exec.Cmd {
		cmd := proc.Command(filepath.Join(programDirectory, program), append(args, "-D", filepath.Join(directory, "data"))...)
		cmd.Dir = directory
		cmd.SysProcAttr.Credential = attributes.Credential
		cmd.SysProcAttr.Pdeathsig = postgresStopSignal
		return cmd
	}

	output, err := newCommand("initdb", "-U", "bench", "-A", "trust", "--no-sync", "--no-locale", "-E", "UTF8").CombinedOutput()
	if err != nil {
		return nil, "", fmt.Errorf("initdb: %w:\n%s", err, output)
	}

	address, err := proc.FindFreeAddress()
	if err != nil {
		return nil, "", err
	}
	host, port, _ := net.SplitHostPort(address) // A listener's address is always valid.
	cmd := newCommand("postgres", "-h", host, "-p", port, "-k", "", "--synchronous_commit=on", "--max_connections=200",
		"--shared_buffers=1GB", "--max_wal_size=8GB", "--work_mem=32MB", "--jit=off", "--random_page_cost=1.1",
		"--default_toast_compression=lz4") // The default, pglz, is much slower on incompressible values.
	server, err = proc.Start(cmd, filepath.Join(directory, "postgres.log"))
	return server, "postgres://bench@" + address + "/postgres?sslmode=disable", err
}
