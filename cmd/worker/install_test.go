package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestVersion_PrintedByBothCommands(t *testing.T) {
	sh := newShell(t)
	sh.runCommand(0, "worker", "--version").assertStdout("worker version (devel)\n")
	sh.runCommand(0, "submit", "--version").assertStdout("submit version (devel)\n")
}

func TestInit_WritesReferencedSchemaWithoutOverwriting(t *testing.T) {
	sh := newShell(t)
	assert.NoError(t, os.Mkdir(filepath.Join(sh.directory, "etc"), 0o700))
	sh.runCommand(0, "worker", "init", "etc/jobs.yaml")
	firstLine, _, _ := strings.Cut(sh.readFile("etc/jobs.yaml"), "\n")
	sh.runCommand(0, "worker", "schema").
		assertStdout(sh.readFile("etc/" + strings.TrimPrefix(firstLine, "# yaml-language-server: $schema=")))

	sh.writeFile(schemaFileName, "mine")
	sh.runCommand(0, "worker", "init")
	assert.Equal(t, "existing schema file", sh.readFile(schemaFileName), "mine")
}

func TestCompletion_ListsPipelinesAndFlagValues(t *testing.T) {
	sh := newShell(t)
	sh.runCommand(0, "worker", "init")
	worker, sh := sh.startWorker()
	worker.waitForStderr("worker started")
	// The last line is cobra's directive: 4 disables file name completion, and 0 enables it.
	for line, expected := range map[string]string{
		"submit job ":                 "chat\n:4\n",
		"submit file chat ":           ":0\n",
		"submit job --namespace new ": ":4\n",
		"submit job chat --priority ": "high\nnormal\nlow\n:4\n",
		"worker pause ":               "chat\n:4\n",
		"worker dlq list --pipeline ": "chat\n:4\n",
		"worker --log-format ":        "text\njson\n:4\n",
	} {
		words := strings.Split(line, " ")
		sh.runCommand(0, words[0], append([]string{"__complete"}, words[1:]...)...).assertStdout(expected)
	}
	sh.runCommand(0, "worker", "completion", "bash").assertPrints("__start_worker")
}
