package main

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

func TestPauseAndCircuit_StopCallsUntilReset(t *testing.T) {
	sh := newShell(t)
	provider := sh.startProvider(fake.Echo)
	_, sh = sh.startWorker()
	sh.runCommand(1, "worker", "pause", "caht").waitForStderr(`did you mean "chat"`)
	sh.runCommand(1, "worker", "circuit", "open", "apu").waitForStderr(`did you mean "api"`)
	sh.runCommand(0, "worker", "circuit", "open", "api", "--for", "1d", "--json").assertFields("state", "open", "forced", "true")
	sh.runCommand(0, "worker", "status").assertPrints("open (forced)", "auto in 2")
	sh.runCommand(0, "worker", "pause", "chat").assertPrints("chat is paused")
	sh.runCommand(0, "submit", "job", "chat", "hello", "--id", "blocked")
	sh.runCommand(0, "worker", "resume", "chat", "--json").assertFields("paused", "false")
	assert.Equal(t, "calls while the breaker is open", provider.Count(), 0)

	sh.runCommand(0, "worker", "circuit", "auto", "api").assertPrints("api is half_open, and closes when a probe succeeds")
	sh.runCommand(0, "submit", "get", "blocked", "--wait", "--json").assertFields("state", "done", "attempts", "1")
}

func TestDLQ_StatusExportAndResolve(t *testing.T) {
	sh := newShell(t)
	sh.startProvider(fake.Echo).SetDown(true)
	_, sh = sh.startWorker()
	sh.runCommand(1, "submit", "job", "chat", "red \x1b[31m", "--id", "a", "--wait")
	sh.waitForField("dlq.total", "1", "worker", "status")
	sh.runCommand(0, "worker", "circuit", "open", "api")
	sh.runCommand(0, "worker", "status").assertPrints("emergency", "open (forced)", "1 dead letter", "chat")
	sh.runCommand(0, "worker", "dlq", "export").
		assertFields("id", "a", "input", "red \x1b[31m", "will_retry", "true").assertOmits("\x1b")
	sh.runCommand(0, "worker", "dlq", "resolve", "a", "--output", `"Paris"`).assertPrints("Resolved")
	sh.runCommand(0, "submit", "get", "a", "--json").assertFields("output", "Paris", "quality", "manual")
}

func TestStatus_PrintsHealthReasons(t *testing.T) {
	sh := newShell(t)
	sh.startProvider(fake.Script(fake.Reply{Status: 429, RetryAfter: time.Hour}))
	_, sh = sh.startWorker()
	sh.runCommand(0, "submit", "job", "chat", "hello")
	sh.waitForField("health.reasons.0.type", "rate_limited", "worker", "status")
	sh.runCommand(0, "worker", "status").assertPrints("emergency", "chat: api is paused by rate limits")
}
