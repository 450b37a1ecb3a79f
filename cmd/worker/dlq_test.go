package main

import (
	"strconv"
	"testing"

	"github.com/holdfast/holdfast/holdfasttest/fake"
)

func TestDLQ_ListShowPurgeAndReplay(t *testing.T) {
	sh := newShell(t)
	provider := sh.startProvider(fake.Echo)
	provider.SetDown(true)
	_, sh = sh.startWorker()
	runDLQ := func(expectedStatus int, args ...string) *process {
		t.Helper()
		return sh.runCommand(expectedStatus, "worker", append([]string{"dlq"}, args...)...)
	}
	assertListed := func(expectedIDs string) {
		t.Helper()
		runDLQ(0, "list", "--json").assertFields("letters.#.id", expectedIDs)
	}
	assertListed(`[]`)
	for i, id := range []string{"a", "b", "c", "d", "e"} {
		sh.runCommand(1, "submit", "job", "chat", "input "+id, "--id", id, "--wait").
			assertStdout("").waitForStderr("worker dlq show " + id)
		sh.waitForField("total", strconv.Itoa(i+1), "worker", "dlq", "stats")
	}
	runDLQ(0, "stats").assertPrints("5 dead letters", "all_providers_failed", "chat", "api")
	runDLQ(0, "list").assertPrints("\ne  ", "all_providers_failed")
	nextCursor := runDLQ(0, "list", "--limit", "3", "--json").assertFields("letters.#.id", `["a","b","c"]`).getField("next_cursor")
	runDLQ(0, "list", "--cursor", nextCursor, "--json").assertFields("letters.#.id", `["d","e"]`)
	runDLQ(0, "list", "--older-than", "1h", "--json").assertFields("letters.#", "0")
	runDLQ(0, "show", "a").assertPrints("input a", "503", "closed", "History:")
	runDLQ(1, "show", "none", "--json").assertFields("error.type", "not_found")
	runDLQ(1, "replay", "none").waitForStderr("none")

	runDLQ(0, "replay", "--all", "--dry-run").assertPrints("Would replay 5")
	runDLQ(0, "purge", "--all", "--dry-run").assertPrints("Would purge 5")
	runDLQ(2, "purge", "--all").waitForStderr("--yes")
	sh.withStdin("n\n").runCommand(1, "worker", "dlq", "purge", "--all")
	runDLQ(0, "purge", "--error", "rejected").assertPrints("Purged 0")
	assertListed(`["a","b","c","d","e"]`)

	sh.withStdin("Y\r\n").runCommand(0, "worker", "dlq", "purge", "b").assertPrints("Purged 1")
	runDLQ(0, "purge", "--pipeline", "chat", "--limit", "1", "--yes").assertPrints("Purged 1")
	assertListed(`["c","d","e"]`)

	provider.SetDown(false)
	runDLQ(0, "replay", "d").assertPrints("Replayed 1")
	runDLQ(0, "replay", "--all", "--rate", "1000").assertPrints("Replayed 2")
	for _, id := range []string{"c", "d", "e"} {
		sh.runCommand(0, "submit", "get", id, "--wait", "--json").assertFields("output", "input "+id)
	}
	assertListed(`[]`)
}
