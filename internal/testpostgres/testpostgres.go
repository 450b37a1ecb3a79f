// Package testpostgres runs a private PostgreSQL server on loopback for a test.
package testpostgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/holdfast/holdfast/internal/assert"
)

const (
	// Password is the password in every URL of a Server, which requires it.
	Password = "test-postgres-password"

	// requirementVariable is "required" where a missing PostgreSQL must fail a test instead of skipping it.
	requirementVariable = "HOLDFAST_TEST_POSTGRES"
	userName            = "holdfast"
	startupTimeout      = time.Minute
	pollInterval        = 20 * time.Millisecond
	// stopSignal requests an immediate shutdown, which is a crash for the data. Unlike SIGKILL, it frees the shared memory.
	stopSignal = syscall.SIGQUIT
)

// Server is a PostgreSQL server with its own data directory. Stop and Restart must not be called concurrently.
type Server struct {
	programDirectory string
	directory        string
	attributes       *syscall.SysProcAttr
	port             string
	databaseCount    atomic.Int32

	// process is nil while the server is stopped. exited is closed when it has exited.
	process *os.Process
	exited  chan struct{}
}

// Start starts a server, and stops it when the test ends. If PostgreSQL is not installed, it skips the test,
// or fails it if HOLDFAST_TEST_POSTGRES is "required".
func Start(tb testing.TB) *Server {
	tb.Helper()
	programDirectory, err := FindProgramDirectory()
	if err != nil && os.Getenv(requirementVariable) != "required" {
		tb.Skip(err)
	}
	assert.NoError(tb, err)

	directory, err := os.MkdirTemp("", "holdfast-postgres-") //nolint:usetesting // The user postgres cannot enter the parent of tb.TempDir.
	assert.NoError(tb, err)
	s := &Server{programDirectory: programDirectory, directory: directory}
	tb.Cleanup(func() {
		s.Stop(tb)
		assert.NoError(tb, os.RemoveAll(directory))
	})
	s.attributes, err = PrepareProcessAttributes(directory)
	assert.NoError(tb, err)
	assert.NoError(tb, s.createCluster())
	s.port, err = findFreePort()
	assert.NoError(tb, err)

	s.Restart(tb)
	return s
}

// URL returns the URL of the server's default database.
func (s *Server) URL() string { return s.formatURL("postgres") }

// CreateDatabase creates an empty database, and returns its URL.
func (s *Server) CreateDatabase(tb testing.TB) string {
	tb.Helper()
	name := fmt.Sprintf("test_%d", s.databaseCount.Add(1))
	assert.NoError(tb, s.execStatement("CREATE DATABASE "+name))
	return s.formatURL(name)
}

// Stop stops the server without a checkpoint, as a crash would. It does nothing if the server is stopped.
func (s *Server) Stop(tb testing.TB) {
	tb.Helper()
	if s.process == nil {
		return
	}
	if err := s.process.Signal(stopSignal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		assert.NoError(tb, s.process.Kill())
	}
	<-s.exited
	s.process = nil
}

// Restart stops the server if it is running, starts it with the same data and port, and waits until it accepts connections.
func (s *Server) Restart(tb testing.TB) {
	tb.Helper()
	s.Stop(tb)
	logFile, err := os.Create(filepath.Join(s.directory, "postgres.log"))
	assert.NoError(tb, err)
	defer logFile.Close()

	// Commits survive the end of the process without fsync, and no test stops the machine.
	cmd := s.newCommand("postgres", "-h", "127.0.0.1", "-p", s.port, "-k", "", "--fsync=off", "--max_connections=200")
	cmd.Stdout = logFile
	cmd.Stderr = logFile
	assert.NoError(tb, cmd.Start())
	s.process = cmd.Process
	s.exited = make(chan struct{})
	go func() {
		defer close(s.exited)
		_ = cmd.Wait() // waitUntilReady reports an early exit.
	}()

	if err := s.waitUntilReady(); err != nil {
		output, _ := os.ReadFile(logFile.Name())
		tb.Fatalf("PostgreSQL did not start: %v\n%s", err, output)
	}
}

func (s *Server) waitUntilReady() error {
	timeout := time.After(startupTimeout)
	for {
		err := s.execStatement("SELECT 1")
		if err == nil {
			return nil
		}
		select {
		case <-s.exited:
			return errors.New("its process exited")
		case <-timeout:
			return err
		case <-time.After(pollInterval):
		}
	}
}

func (s *Server) execStatement(statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), startupTimeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, s.URL())
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, statement)
	return errors.Join(err, conn.Close(ctx))
}

func (s *Server) formatURL(database string) string {
	return fmt.Sprintf("postgres://%s:%s@127.0.0.1:%s/%s?sslmode=disable", userName, Password, s.port, database)
}

func (s *Server) createCluster() error {
	passwordPath := filepath.Join(s.directory, "password")
	if err := os.WriteFile(passwordPath, []byte(Password), 0o644); err != nil {
		return err
	}
	cmd := s.newCommand("initdb", "-U", userName, "-A", "scram-sha-256", "--pwfile", passwordPath, "--no-sync", "--no-locale", "-E", "UTF8")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w:\n%s", err, output)
	}
	return nil
}

func (s *Server) newCommand(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.programDirectory, program), append(args, "-D", filepath.Join(s.directory, "data"))...)
	cmd.Dir = s.directory
	cmd.SysProcAttr = s.attributes
	return cmd
}

// FindProgramDirectory returns the directory that contains initdb.
func FindProgramDirectory() (string, error) {
	if paths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(paths) > 0 { // The pattern is valid.
		return filepath.Dir(paths[len(paths)-1]), nil
	}
	path, err := exec.LookPath("initdb")
	if err != nil {
		return "", errors.New("PostgreSQL is not installed: initdb is not under /usr/lib/postgresql or on PATH")
	}
	path, err = filepath.EvalSymlinks(path)
	return filepath.Dir(path), err
}

func findFreePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), listener.Close()
}
