//go:build linux

package manual

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/interp"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

var (
	urlPattern = regexp.MustCompile(`https?://[^\s"',}]+`)
	// workerStartedPattern matches the worker's log line that has its NATS URL and its HTTP address.
	workerStartedPattern = regexp.MustCompile(`"worker started" nats=(\S+) http=http://(\S+)`)
)

// terminal runs the shell commands of a page in a temporary directory.
// It redirects every command to its own worker, whatever address the command names.
type terminal struct {
	t         *testing.T
	ctx       context.Context
	directory string
	// proxy receives any request that a worker sends to a host other than loopback, and such a request fails the test.
	proxy *fake.Server
	// rewriteURL replaces each URL in a page's configuration with that of a fake provider.
	rewriteURL func(original string) string

	// worker is the one that embeds the NATS server. It is nil until a command starts it.
	worker      *proc.Process
	natsURL     string
	httpAddress string
}

func newTerminal(t *testing.T) *terminal {
	t.Helper()
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("the manual's commands need curl")
	}
	assert.NoError(t, buildBinariesOnce())
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)

	proxy := fake.HTTP(fake.Script(fake.Reply{Status: http.StatusForbidden}))
	t.Cleanup(func() {
		proxy.Close()
		if proxy.Count() > 0 {
			t.Errorf("a worker tried to reach %s", proxy.Calls()[0].URI)
		}
	})
	return &terminal{t: t, ctx: ctx, directory: t.TempDir(), proxy: proxy}
}

// expectation applies to the next command of a page that starts with prefix.
type expectation struct {
	prefix string
	// output is a regular expression that the command's output must match. Empty matches any output.
	output string
	// after, if not nil, runs after the command. It makes further checks, or simulates the user's or a provider's next action.
	after func()
}

// runPage runs a page's shell commands, each of which must succeed, and writes its configurations to holdfast.yaml.
// If anchor is not empty, only the blocks under that heading are used. Every expectation must match a command, in order.
func (term *terminal) runPage(path, anchor string, expectations ...expectation) {
	term.t.Helper()
	for _, block := range readPage(term.t, path).codeBlocks {
		switch {
		case anchor != "" && block.anchor != anchor:
		case block.isConfig():
			writeConfig(term.t, term.directory, urlPattern.ReplaceAllStringFunc(block.text, term.rewriteURL))
		case block.isShell():
			for _, statement := range parseShell(term.t, path+"#"+block.anchor, block.text).Stmts {
				command := getSourceText(block.text, statement)
				output := term.runCommand(command)
				if len(expectations) > 0 && strings.HasPrefix(command, expectations[0].prefix) {
					term.applyExpectation(expectations[0], command, output)
					expectations = expectations[1:]
				}
			}
		}
	}
	if len(expectations) > 0 {
		term.t.Fatalf("%s has no command that starts with %q at the expected position", path, expectations[0].prefix)
	}
}

func (term *terminal) applyExpectation(expected expectation, command, output string) {
	term.t.Helper()
	assert.NoError(term.t, checkOutput(command, output, expected.output))
	if expected.after != nil {
		expected.after()
	}
}

func checkOutput(command, output, expectedPattern string) error {
	if !regexp.MustCompile(expectedPattern).MatchString(output) {
		return fmt.Errorf("%s: expected output that matches %q, actual:\n%s", command, expectedPattern, output)
	}
	return nil
}

// runCommand runs a shell command, which must succeed, and returns its combined output.
func (term *terminal) runCommand(command string) string {
	term.t.Helper()
	var output strings.Builder
	shell, err := interp.New(interp.Dir(term.directory), interp.Env(expand.ListEnviron()), interp.StdIO(nil, &output, &output),
		interp.ExecHandlers(func(interp.ExecHandlerFunc) interp.ExecHandlerFunc { return term.executeProgram }))
	assert.NoError(term.t, err)

	if err := shell.Run(term.ctx, parseShell(term.t, "command", command)); err != nil {
		term.t.Fatalf("%s\n%v:\n%s", command, err, &output)
	}
	term.t.Logf("$ %s\n%s", command, &output)
	return output.String()
}

// waitForOutput repeats a command until its output matches expectedPattern, or until the terminal's context expires.
func (term *terminal) waitForOutput(command, expectedPattern string) {
	term.t.Helper()
	assert.NoError(term.t, proc.Poll(term.ctx, 50*time.Millisecond, func() error {
		return checkOutput(command, term.runCommand(command), expectedPattern)
	}))
}

// executeProgram is the shell's handler for external programs. It supports only those that the manual uses.
func (term *terminal) executeProgram(ctx context.Context, args []string) error {
	var cmd *exec.Cmd
	switch args[0] {
	case "go": // The manual uses go only to install the binaries, which are already built.
		return nil
	case "curl":
		curlFlags := []string{
			"--disable", "--silent", "--show-error", "--fail", "--noproxy", "*", "--connect-to", "::" + term.httpAddress,
		}
		cmd = proc.Command("curl", append(curlFlags, args[1:]...)...)
	case "worker", "submit":
		hasNATSFlag := slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--nats") })
		if hasNATSFlag {
			args = append(slices.Clone(args), "--nats", term.natsURL) // The last value of a repeated flag is the one used.
		}
		if isLongRunningWorker(args) {
			return term.startWorker(args, !hasNATSFlag)
		}
		cmd = newCommand(term.t, args...)
		cmd.Env = []string{"NATS_URL=" + term.natsURL}
	default:
		return fmt.Errorf("the test does not support the program %s", args[0])
	}
	if term.worker == nil {
		return errors.New("no worker runs yet, so the command would connect to the default address")
	}

	shellState := interp.HandlerCtx(ctx)
	cmd.Dir = shellState.Dir
	cmd.Stdout = shellState.Stdout
	cmd.Stderr = shellState.Stderr
	return proc.Run(ctx, cmd)
}

// isLongRunningWorker reports whether args start a worker that runs jobs, as opposed to a subcommand that exits.
func isLongRunningWorker(args []string) bool {
	return args[0] == "worker" && (len(args) == 1 || args[1] == "run" || args[1] == "demo" || strings.HasPrefix(args[1], "-"))
}

// startWorker starts a worker on free ports, and returns once it is ready. With embedsServer, it replaces term.worker.
func (term *terminal) startWorker(args []string, embedsServer bool) error {
	args = append(slices.Clone(args), "--http", "127.0.0.1:0", "--grace", "100ms")
	if embedsServer {
		args = append(args, "--listen", "127.0.0.1:0")
		if term.worker != nil {
			term.worker.Stop(syscall.SIGTERM)
		}
	}

	temporaryDirectory := term.t.TempDir()
	logPath := filepath.Join(temporaryDirectory, "log")
	cmd := newCommand(term.t, args...)
	cmd.Dir = term.directory
	cmd.Env = []string{"TMPDIR=" + temporaryDirectory, "HTTP_PROXY=" + term.proxy.URL, "HTTPS_PROXY=" + term.proxy.URL}
	worker, err := proc.Start(cmd, logPath)
	if err != nil {
		return err
	}
	term.t.Cleanup(func() { worker.Stop(syscall.SIGKILL) })

	return worker.PollWhileRunning(term.ctx, 10*time.Millisecond, func() error {
		logText, err := os.ReadFile(logPath)
		match := workerStartedPattern.FindStringSubmatch(string(logText))
		if match == nil {
			return errors.Join(fmt.Errorf("no line of the worker's log matches %q", workerStartedPattern), err)
		}
		httpAddress := match[2]
		if embedsServer {
			term.worker = worker
			term.natsURL = match[1]
			term.httpAddress = httpAddress
		}
		return proc.CheckURL(term.ctx, "http://"+httpAddress+"/readyz")
	})
}
