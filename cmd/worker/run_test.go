package main

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

func TestInit_WritesValidRunnableConfig(t *testing.T) {
	sh := newShell(t)
	sh.runCommand(2, "worker", "check").waitForStderr("worker init")
	sh.runCommand(0, "worker", "init")
	sh.runCommand(0, "worker", "check").assertPrints("holdfast.yaml is valid")
	worker, _ := sh.startWorker()
	worker.sendSignal(syscall.SIGINT).waitForExit(0)

	sh.writeFile("holdfast.yaml", "components:\n  a: {kind: template, text: hi}\npipelines:\n  chat: {use: [b]}\n")
	sh.runCommand(1, "worker", "init").waitForStderr("already exists")
	sh.runCommand(2, "worker", "check", "holdfast.yaml").waitForStderr(`holdfast.yaml:4.*"b"`)
}

func TestUsageError_ExitsWithStatusTwo(t *testing.T) {
	sh := newShell(t)
	for line, cause := range map[string]string{
		"worker dmeo":                         `did you mean "demo"`,
		"worker dlq":                          "replay",
		"worker dlq lsit":                     `did you mean "list"`,
		"worker dlq show":                     "show ID",
		"worker dlq replay":                   "--all",
		"worker dlq purge --yes":              "--all",
		"worker dlq purge --all --pipeline=":  "--pipeline is empty",
		"worker dlq purge --all --limit 0":    "--limit",
		"worker dlq purge --older-than 0s":    "--older-than",
		"worker dlq purge a --all":            "not both",
		"worker dlq list --error oops":        "all_providers_failed",
		"worker dlq replay --all --rate -1":   "--rate",
		"worker --nope":                       "unknown flag",
		"worker --concurrency 0":              "at least 1",
		"worker --log-level loud":             "debug, info",
		"worker --log-format xml":             "text or json",
		"worker --replicas 3":                 "--nats",
		"worker --token t":                    "HOLDFAST_TOKEN",
		"worker --nats=":                      "is empty",
		"worker --nats x --data d":            "embedded",
		"worker --http 8742":                  "HOST:PORT",
		"worker --http 0.0.0.0:0":             "HOLDFAST_TOKEN",
		"worker run --listen :0":              "HOLDFAST_TOKEN",
		"submit":                              "command is missing",
		"submit job chat":                     "TEXT or with --input",
		"submit job chat a --input 1":         "once",
		"submit job chat two words":           "quote",
		"submit job chat a --id=":             "--id is empty",
		"submit job chat a --priority urgent": "high, normal or low",
		"submit job chat caf\xe9":             "UTF-8",
		"submit job chat --input {":           "not valid JSON",
		"submit job chat --input @none.json":  "none.json",
		"submit job chat --input @/dev/zero":  "16 MiB",
		"submit get a --creds none.creds":     "none.creds",
		"submit get a --tlscert c.pem":        "--tlskey",
		"submit get a --password p":           "--nats-user",
	} {
		words := strings.Fields(line)
		sh.withEnv("NATS_URL="+getRefusingAddress(t)).runCommand(2, words[0], words[1:]...).assertStdout("").waitForStderr(cause)
	}
	sh.assertDirectoryEmpty()
}

// startSilentListener returns a listener whose connections succeed but never receive data.
func startSilentListener(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", anyLoopbackPort)
	assert.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// getRefusingAddress returns the local address of an open connection. Dialling it is refused, and the system cannot
// assign its port to a parallel test's listener.
func getRefusingAddress(t *testing.T) string {
	conn, err := net.Dial("tcp", startSilentListener(t).Addr().String())
	assert.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}

func TestRun_SecondWorkerErrorExplainsHowToJoin(t *testing.T) {
	sh := newShell(t)
	sh.startProvider(fake.Echo)
	first, sh := sh.startWorker()
	url := first.waitForStderr(`nats://\S+`)
	natsAddress := strings.TrimPrefix(url, "nats://")
	httpAddress := strings.TrimPrefix(first.waitForStderr(`http://\S+`), "http://")

	sh.runCommand(1, "worker", "--listen", natsAddress, "--http", httpAddress).waitForStderr("in use by another worker.*--nats")
	sh.runCommand(1, "worker", "--data", "other", "--listen", natsAddress, "--http", "off").waitForStderr("already in use.*--listen")
	sh.runCommand(1, "worker", "--nats", url, "--http", httpAddress).waitForStderr("already in use.*--http")

	second := sh.startCommand("worker", "run", "--nats", url, "--http", "off", "--namespace", "other", "--log-format", "json")
	second.waitForStderr(`"msg":"worker started"`)
	sh.runCommand(0, "submit", "job", "chat", "one", "--wait", "--id", "1", "--namespace", "other").assertStdout("one\n")
	sh.runCommand(1, "submit", "get", "1")

	// The joined worker survives a restart of the server.
	first.sendSignal(syscall.SIGTERM).waitForExit(0)
	second.waitForStderr("lost NATS")
	sh.startCommand("worker", "--listen", natsAddress, "--http", "off").waitForStderr("worker started")
	sh.runCommand(0, "submit", "job", "chat", "two", "--wait", "--namespace", "other").assertStdout("two\n")
	second.sendSignal(syscall.SIGTERM).waitForExit(0)
}

func TestRun_FirstSignalDrains(t *testing.T) {
	sh := newShell(t)
	finish := make(chan struct{})
	provider := sh.startProvider(func(call fake.Call) fake.Reply {
		<-finish
		return fake.Echo(call)
	})
	worker, remote := sh.startWorker()
	remote.runCommand(0, "submit", "job", "chat", "hello", "--id", "1")
	assert.NoError(t, provider.Await(t.Context(), 1))
	worker.sendSignal(syscall.SIGTERM).waitForStderr("draining")
	close(finish)
	worker.waitForExit(0).assertOmits("WARN").assertOmits("ERROR")

	_, remote = sh.startWorker()
	remote.runCommand(0, "submit", "get", "1", "--json").assertFields("state", "done")
	assert.Equal(t, "call count", provider.Count(), 1)
	info, err := os.Stat(filepath.Join(sh.directory, "holdfast-data"))
	assert.NoError(t, err)
	assert.Equal(t, "permissions of the data directory", info.Mode().Perm(), 0o700)
}

func TestRun_SecondSignalExits(t *testing.T) {
	sh := newShell(t)
	provider := sh.startProvider(fake.Script(fake.Reply{Hang: true}))
	worker, remote := sh.startWorker("--grace", "1h")
	waiting := remote.startCommand("submit", "job", "chat", "hello", "--id", "a b", "--wait")
	assert.NoError(t, provider.Await(t.Context(), 1))
	remote.runCommand(0, "submit", "get", "a b").assertPrints("pending")
	waiting.sendSignal(syscall.SIGINT).waitForExit(1).waitForStderr("submit get 'a b'")

	worker.sendSignal(syscall.SIGTERM).waitForStderr("draining")
	worker.sendSignal(syscall.SIGINT).waitForExit(1)
	_, remote = sh.startWorker()
	remote.runCommand(0, "submit", "get", "a b", "--json").assertFields("id", "a b")
}
