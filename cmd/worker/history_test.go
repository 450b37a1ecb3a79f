package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testpostgres"
)

func TestListAndUsage_PrintTablesAndJSON(t *testing.T) {
	sh := newShell(t)
	provider := sh.startProvider(fake.Echo)
	sh.writeFile("holdfast.yaml", "components: {api: {kind: http, url: '"+provider.URL+"', price: {call: 0.1}}}\n"+
		"pipelines: {chat: {use: [api]}}\n")
	worker, sh := sh.startWorker()
	worker.waitForStderr(`history=holdfast-data/history\.db`)
	sh.runCommand(0, "submit", "list").assertStdout("No jobs.\n")
	sh.runCommand(0, "submit", "job", "chat", "first", "--id", "a", "--user", "ann", "--wait")
	sh.runCommand(0, "submit", "job", "chat", "second", "--id", "b", "--user", "ann", "--wait")
	sh.runCommand(0, "submit", "job", "chat", "third\x1b[2J", "--id", "c\x1b[2J", "--user", "bob\x1b[2J", "--wait")
	sh.waitForField("usage.#.jobs", "[2,1]", "worker", "usage", "--by", "user")

	sh.runCommand(0, "worker", "usage", "--by", "user", "--since", "1h").assertPrints("ann", "$0.2 ", "(total)", "$0.3 ").assertOmits("\x1b")
	sh.runCommand(0, "worker", "usage", "--by", "user", "--until", "1h").assertStdout("No usage.\n")
	sh.runCommand(0, "submit", "list", "--user", "ann", "--json").assertFields("jobs.#.id", `["b","a"]`)
	sh.runCommand(0, "submit", "get", "a", "--input").assertPrints("Input:\nfirst\n")
	sh.runCommand(0, "submit", "get", "b", "--input", "--wait", "--json").assertFields("input", "second", "state", "done")

	firstPage := sh.runCommand(0, "submit", "list", "--limit", "2").assertPrints("third", "second").assertOmits("first").assertOmits("\x1b")
	cursorFlag := strings.Fields(firstPage.waitForStderr(`--cursor \S+`))
	sh.runCommand(0, "submit", append([]string{"list"}, cursorFlag...)...).assertPrints("first").assertOmits("second").assertOmits("--cursor")
}

func TestHistoryCommands_RejectInvalidFlags(t *testing.T) {
	sh := newShell(t)
	sh.runCommand(2, "submit", "list", "--since", "yesterday").waitForStderr("--since must be")
	sh.runCommand(2, "submit", "list", "--limit", "0").waitForStderr("--limit must be")
	sh.runCommand(2, "worker", "usage").waitForStderr("--by must be")
	sh.runCommand(2, "worker", "--history", "").waitForStderr("--history is empty")
	sh.runCommand(2, "worker", "--history", "mysql://u:secret@127.0.0.1/d").assertOmits("secret").waitForStderr("mysql")
	sh.withEnv("HOLDFAST_HISTORY=postgres://u:secret@127.0.0.1/d").runCommand(0, "worker", "--help").assertOmits("secret")
	sh.assertDirectoryEmpty()
}

func TestHistoryFlag_PostgresOutageShowsInStatus(t *testing.T) {
	sh := newShell(t)
	postgres := testpostgres.Start(t)
	sh.startProvider(fake.Echo)
	worker, sh := sh.withEnv("HOLDFAST_HISTORY=" + postgres.URL()).startWorker()
	worker.waitForStderr(`history=postgres://\S*127\.0\.0\.1:\d+`)
	sh.runCommand(0, "worker", "status").assertPrints("History:  ok")

	postgres.Stop(t)
	sh.runCommand(0, "worker", "status").assertPrints("emergency", "History:  unavailable").assertOmits(testpostgres.Password)
	sh.runCommand(1, "submit", "job", "chat", "hello", "--id", "a").assertOmits(testpostgres.Password).
		waitForStderr(`(?s)history database is unavailable.*worker status`)
	worker.sendSignal(syscall.SIGTERM).waitForExit(0).assertOmits(testpostgres.Password)
}

func TestSubmitFile_UsesHistoryOfDataDirectory(t *testing.T) {
	for name, historyFlags := range map[string][]string{"default": nil, "elsewhere": {"--history", "other.db"}} {
		t.Run(name, func(t *testing.T) {
			sh := newShell(t)
			provider := sh.startProvider(fake.Echo)
			sh.writeFile("holdfast.yaml", sh.readFile("holdfast.yaml")+"reclaim_after: 4s\nstream_results: 0\n")
			sh.writeFile("in.jsonl", "\"first\"\n\"second\"\n")
			submitArgs := []string{"file", "chat", "in.jsonl", "--config", "holdfast.yaml", "--out", "out.jsonl"}
			sh.runCommand(0, "submit", append(submitArgs, historyFlags...)...)

			worker, connected := sh.startWorker(historyFlags...)
			connected.waitForField("usage.0.jobs", "2", "worker", "usage", "--by", "pipeline")
			waitUntilResultsReclaimed(t, worker)
			worker.sendSignal(syscall.SIGTERM).waitForExit(0)

			sh.writeFile("out.jsonl", "")
			if historyFlags != nil {
				sh.runCommand(1, "submit", submitArgs...).waitForStderr("--history.*--adopt-history")
			}
			sh.runCommand(0, "submit", append(submitArgs, historyFlags...)...)
			assert.Contains(t, "out.jsonl", sh.readFile("out.jsonl"), `"output":"first"`, `"output":"second"`)
			assert.Equal(t, "call count", provider.Count(), 2)

			_, connected = sh.startWorker("--history", "empty.db", "--adopt-history")
			connected.runCommand(0, "submit", "list").assertStdout("No jobs.\n")
		})
	}
}

// waitUntilResultsReclaimed waits until the results stream of worker's embedded server is empty.
func waitUntilResultsReclaimed(t *testing.T, worker *process) {
	t.Helper()
	conn, err := nats.Connect(worker.waitForStderr(`nats://127\.0\.0\.1:\d+`))
	assert.NoError(t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	assert.NoError(t, err)

	countResults := func() uint64 {
		stream, err := js.Stream(t.Context(), "HOLDFAST_RESULTS")
		assert.NoError(t, err)
		return stream.CachedInfo().State.Msgs
	}
	assert.WaitUntilEqual(t, "messages in HOLDFAST_RESULTS", countResults, 0)
}
