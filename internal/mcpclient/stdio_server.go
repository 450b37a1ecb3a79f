package mcpclient

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/redact"
	"github.com/holdfast/holdfast/job"
)

// exitTimeout is how long a child process gets to exit after each step of childProcess.shutDown.
const exitTimeout = 500 * time.Millisecond

type stdioServer struct {
	command    Command
	log        *slog.Logger
	logSecrets []string
}

// NewStdioServer returns the Server that runs a copy of command for each session. command.Args must not be empty.
// The process's stderr goes to log at debug level, unless log is nil.
func NewStdioServer(command Command, log *slog.Logger) Server {
	command.Args = slices.Clone(command.Args)
	command.Env = maps.Clone(command.Env)
	return &stdioServer{command: command, log: cmp.Or(log, slog.New(slog.DiscardHandler)), logSecrets: command.listLogSecrets()}
}

func (*stdioServer) close() {}

// listProtocolVersions starts with a version whose first request is "initialize", because older servers may exit or
// send nothing after any other first request. No timeout could distinguish that from a slow start.
func (*stdioServer) listProtocolVersions() []string {
	return []string{"2025-11-25", latestProtocolVersion}
}

// newConnection starts the child process.
func (s *stdioServer) newConnection() (*connection, error) {
	if _, err := os.Stat(cmp.Or(s.command.Dir, ".")); err != nil { // The error of package exec would name the program instead.
		return nil, fmt.Errorf("dir: %w", err)
	}

	// Cmd.Wait would close a StdoutPipe that has unread data, and a server may exit right after its last response.
	stdoutReader, stdoutWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdoutWriter.Close()
	stderrReader, stderrWriter := io.Pipe()

	program := s.command.Args[0]
	cmd := exec.Command(program, s.command.Args[1:]...)
	cmd.Dir = s.command.Dir
	cmd.Env = s.command.buildEnvironment()
	cmd.Stdout = stdoutWriter
	cmd.Stderr = stderrWriter
	cmd.WaitDelay = exitTimeout / 5
	child, err := startChildProcess(cmd)
	if err != nil {
		_ = stdoutReader.Close()
		if strings.Contains(program, " ") && (errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist)) {
			err = errors.New("the command's first item is not a program: write each argument as an item, as in [npx, -y, some-server]")
		}
		return nil, err
	}

	go s.logStderr(stderrReader)
	go func() {
		<-child.exited
		_ = stderrWriter.Close()
		// A daemon that has left the process group may keep stdout open.
		time.AfterFunc(exitTimeout, func() { _ = stdoutReader.Close() })
	}()
	return &connection{
		transport:      &mcp.IOTransport{Reader: stdoutReader, Writer: child.stdin, MaxLineLength: job.MaxBody},
		startTimeout:   5 * time.Minute, // npx and uvx may have to download the server first.
		describeError:  child.describeError,
		release:        child.shutDown,
		writeSemaphore: make(chan struct{}, 1),
	}, nil
}

// logStderr logs an excerpt of each line of stderr.
func (s *stdioServer) logStderr(stderr io.Reader) {
	reader := bufio.NewReaderSize(stderr, httpclient.MaxErrorBodyBytes)
	isContinuation := false
	for {
		line, isPrefix, err := reader.ReadLine()
		if err != nil {
			return
		}
		if !isContinuation && len(line) > 0 {
			s.log.Debug("MCP server's stderr", "line", redact.Excerpt(string(line), s.logSecrets))
		}
		isContinuation = isPrefix
	}
}

// childProcess is a running server and the processes that it starts.
type childProcess struct {
	cmd   *exec.Cmd
	stdin io.WriteCloser
	group *processGroup
	// exited is closed when the server has exited and the rest of its group has been killed.
	exited chan struct{}
}

func startChildProcess(cmd *exec.Cmd) (*childProcess, error) {
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	child := &childProcess{cmd: cmd, stdin: stdin, exited: make(chan struct{})}

	startResult := make(chan error)
	go func() {
		// Linux sends the parent death signal when the thread that started the child exits, so this goroutine keeps its thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		var err error
		child.group, err = startProcessGroup(cmd)
		startResult <- err
		if err != nil {
			return
		}

		_ = cmd.Wait() // cmd.ProcessState holds the exit status.
		child.group.close()
		close(child.exited)
	}()
	if err := <-startResult; err != nil {
		return nil, err
	}
	return child, nil
}

// waitForExit reports whether the process exits within exitTimeout.
func (c *childProcess) waitForExit() (hasExited bool) {
	select {
	case <-c.exited:
		return true
	case <-time.After(exitTimeout):
		return false
	}
}

// shutDown closes the server's stdin, then asks its group to exit, and then kills it. It returns as soon as the server exits.
func (c *childProcess) shutDown() {
	_ = c.stdin.Close()
	if c.waitForExit() {
		return
	}

	c.group.requestExit()
	if c.waitForExit() {
		return
	}

	_ = c.cmd.Process.Kill()
	c.waitForExit()
}

// describeError returns the message for err, which ended the connection to the process.
func (c *childProcess) describeError(err error) string {
	_, isPipeError := errors.AsType[*fs.PathError](err)
	isClosed := isPipeError || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, mcp.ErrConnectionClosed)
	if !isClosed {
		return fmt.Sprintf("the server's stdout must hold only MCP messages, of up to 16 MiB: %v", err)
	}
	if c.waitForExit() {
		return fmt.Sprintf("the server exited (%s); the debug log has its stderr", c.cmd.ProcessState)
	}
	return "the server closed its stdin or stdout"
}
