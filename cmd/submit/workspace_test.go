package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/assert"
)

const configTemplate = `components:
  gpt: {kind: openai, model: m, url: %q, api_key: not-a-real-key, price: {input: 1, output: 2}, limits: {rpm: 60000}}
  static: {kind: template, text: '{"sorry": true}'}
pipelines:
  chat: {use: [gpt]}
  ask: {use: [gpt], prompt: "Explain {{.input.topic}}"}
  structured: {use: [gpt], schema: {type: object}}
  guarded: {use: [gpt, static], schema: {type: object}}
  fixed: {use: [static]}
`

const replyTemplate = `{"choices":[{"message":{"role":"assistant","content":%q},"finish_reason":"stop"}],` +
	`"usage":{"prompt_tokens":5,"completion_tokens":5}}`

// buildBinary compiles the submit command, and returns the path of the binary.
func buildBinary(t *testing.T) string {
	t.Helper()
	binaryPath := filepath.Join(t.TempDir(), "submit")
	output, err := exec.CommandContext(t.Context(), "go", "build", "-o", binaryPath, ".").CombinedOutput()
	if err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	return binaryPath
}

// workspace is a working directory for the command. Its h.yaml configures a fake model, which answers "re: " and the prompt.
type workspace struct {
	t          *testing.T
	binaryPath string
	directory  string
	// callCount counts the calls to the fake model.
	callCount atomic.Int32
}

// newWorkspace also marks t as parallel.
func newWorkspace(t *testing.T, binaryPath string) *workspace {
	t.Parallel()
	w := &workspace{t: t, binaryPath: binaryPath, directory: t.TempDir()}
	model := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		w.callCount.Add(1)
		body, _ := io.ReadAll(request.Body)
		response.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(response, replyTemplate, "re: "+gjson.GetBytes(body, "messages.0.content").Str)
	}))
	t.Cleanup(model.Close)
	w.writeFile("h.yaml", fmt.Sprintf(configTemplate, model.URL))
	return w
}

func (w *workspace) writeFile(name, content string) {
	w.t.Helper()
	path := filepath.Join(w.directory, name)
	assert.NoError(w.t, os.MkdirAll(filepath.Dir(path), 0o700))
	assert.NoError(w.t, os.WriteFile(path, []byte(content), 0o600))
}

func (w *workspace) readFile(name string) string {
	w.t.Helper()
	content, err := os.ReadFile(filepath.Join(w.directory, name))
	assert.NoError(w.t, err)
	return string(content)
}

// submitFile is submitStdin with an empty standard input.
func (w *workspace) submitFile(args string, expectedExitCode int, expectedParts ...string) {
	w.t.Helper()
	w.submitStdin("", args, expectedExitCode, expectedParts...)
}

// submitStdin runs "submit file" with args. It checks the exit code, and that the output contains expectedParts in order.
func (w *workspace) submitStdin(stdin, args string, expectedExitCode int, expectedParts ...string) {
	w.t.Helper()
	cmd := exec.CommandContext(w.t.Context(), w.binaryPath, strings.Fields("file "+args)...)
	cmd.Dir = w.directory
	cmd.Stdin = strings.NewReader(stdin)
	output, _ := cmd.CombinedOutput()

	exitCode := cmd.ProcessState.ExitCode()
	if exitCode != expectedExitCode {
		w.t.Fatalf("exit code of %q: actual %d, expected %d:\n%s", args, exitCode, expectedExitCode, output)
	}
	assertContainsInOrder(w.t, string(output), expectedParts)
}

// assertFileContains checks that the named file contains expectedParts in order.
func (w *workspace) assertFileContains(name string, expectedParts ...string) {
	w.t.Helper()
	assertContainsInOrder(w.t, w.readFile(name), expectedParts)
}

func assertContainsInOrder(t *testing.T, actual string, expectedParts []string) {
	t.Helper()
	remaining := actual
	for _, expected := range expectedParts {
		_, after, ok := strings.Cut(remaining, expected)
		if !ok {
			t.Fatalf("%q is missing or out of order in:\n%s", expected, actual)
		}
		remaining = after
	}
}
