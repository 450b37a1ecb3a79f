package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

// This command links the NATS server for --config. A program that imports only the library or the client must not link it.
func TestDependencies_LibraryAndClientDoNotLinkNATSServer(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../..", "../../client").Output()
	assert.NoError(t, err)
	assert.Contains(t, "dependencies", string(output), "nats-io/nats.go")
	assert.Equal(t, "depends on nats-server", strings.Contains(string(output), "nats-io/nats-server"), false)
}

// The handlers link a search engine and an MCP client, which a producer does not need.
func TestDependencies_ClientDoesNotLinkHandlers(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../../client").Output()
	assert.NoError(t, err)
	assert.Equal(t, "depends on handlers", strings.Contains(string(output), "holdfast/handlers"), false)
}
