//go:build interop && linux

package interop

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
)

// findNPMProgram returns the path of a program that a dependency in package.json provides.
func findNPMProgram(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("node_modules", ".bin", name))
	assert.NoError(t, err)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run npm ci in scripts/interop", err)
	}
	return path
}

// runTool runs a program, which must succeed, and returns its standard output.
func runTool(t *testing.T, stdin, program string, args ...string) []byte {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(newTimeoutContext(t), program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stderr = &stderr

	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, output, &stderr)
	}
	return output
}

// runNode runs a Node.js script, and decodes the JSON on its standard output.
func runNode[T any](t *testing.T, stdin string, args ...string) (output T) {
	t.Helper()
	assert.NoError(t, jsonx.Unmarshal(runTool(t, stdin, "node", args...), &output))
	return output
}
