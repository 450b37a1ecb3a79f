package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
)

// process is a command that a shell has started. Its assertions return it, so that they can be chained.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr testenv.LockedBuffer
	exited         chan struct{}
}

func (p *process) String() string {
	return fmt.Sprintf("%.300q\nstdout: %.2000s\nstderr: %.2000s", p.cmd.Args[1:], &p.stdout, &p.stderr)
}

func (p *process) sendSignal(signal os.Signal) *process {
	assert.NoError(p.t, p.cmd.Process.Signal(signal))
	return p
}

// waitForExit stops the test unless p exits with expectedStatus.
func (p *process) waitForExit(expectedStatus int) *process {
	p.t.Helper()
	<-p.exited
	actualStatus := p.cmd.ProcessState.ExitCode()
	if actualStatus != expectedStatus {
		p.t.Fatalf("exit status: actual %d, expected %d: %s", actualStatus, expectedStatus, p)
	}
	return p
}

// waitForStderr waits until standard error matches pattern, and returns the match. It stops the test if p exits
// without a match.
func (p *process) waitForStderr(pattern string) string {
	p.t.Helper()
	expression := regexp.MustCompile(pattern)
	hasExited := false
	for {
		match := expression.FindString(p.stderr.String())
		if match != "" {
			return match
		}
		if hasExited {
			p.t.Fatalf("expected standard error to match %s: %s", pattern, p)
		}
		select {
		case <-p.exited:
			hasExited = true
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// assertPrints checks that standard output contains each of expectedParts.
func (p *process) assertPrints(expectedParts ...string) *process {
	p.t.Helper()
	assert.Contains(p.t, fmt.Sprintf("stdout of %.300q", p.cmd.Args[1:]), p.stdout.String(), expectedParts...)
	return p
}

// assertStdout checks that standard output is exactly expected.
func (p *process) assertStdout(expected string) *process {
	p.t.Helper()
	if p.stdout.String() != expected {
		p.t.Errorf("expected stdout to be %q: %s", expected, p)
	}
	return p
}

// assertOmits checks that neither standard output nor standard error contains text.
func (p *process) assertOmits(text string) *process {
	p.t.Helper()
	if strings.Contains(p.stdout.String()+p.stderr.String(), text) {
		p.t.Errorf("expected the output not to contain %q: %s", text, p)
	}
	return p
}

// getField returns the value at a gjson path of standard output.
func (p *process) getField(field string) string { return gjson.Get(p.stdout.String(), field).String() }

// assertFields checks the JSON on standard output against pairs of a gjson path and its expected value.
func (p *process) assertFields(expectedFields ...string) *process {
	p.t.Helper()
	for i := 0; i < len(expectedFields); i += 2 {
		field := expectedFields[i]
		assert.Equal(p.t, fmt.Sprintf("%s of %s", field, p), p.getField(field), expectedFields[i+1])
	}
	return p
}
