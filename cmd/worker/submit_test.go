package main

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

func TestSubmit_JobGetAndCancel(t *testing.T) {
	sh := newShell(t)
	sh.startProvider(fake.Echo)
	worker, sh := sh.startWorker()
	sh.runCommand(0, "submit", "job", "chat", "hello", "--id", "a/1").assertStdout("a/1\n")
	sh.runCommand(0, "submit", "get", "a/1", "--wait").assertPrints("done", "api", "Output:\nhello\n")
	sh.runCommand(0, "submit", "job", "chat", "--input", `{"n": 1}`, "--wait").assertStdout("{\"n\":1}\n")
	sh.runCommand(1, "submit", "job", "chat", "other", "--id", "a/1", "--json").assertFields("error.type", "conflict")
	sh.runCommand(1, "submit", "job", "caht", "hello").waitForStderr("chat")
	sh.runCommand(1, "submit", "get", "none").assertStdout("").waitForStderr("none")
	sh.runCommand(1, "submit", "cancel", "a/1").waitForStderr("done")

	sh.runCommand(0, "submit", "job", "chat", "later", "--id", "2", "--delay", "1h", "--deadline", "2h", "--priority", "low", "--json").
		assertFields("state", "waiting", "priority", "low")
	sh.runCommand(0, "submit", "cancel", "2").assertPrints("cancelled")
	sh.runCommand(0, "submit", "get", "2").assertPrints("cancelled")
	sh.runCommand(1, "submit", "get", "2", "--wait", "--json").assertFields("state", "cancelled").assertOmits(`"error"`)

	logged := worker.stderr.String()
	assert.Equal(t, "line count of the log "+logged, strings.Count(logged, "\n"), 1)
}

func TestSubmit_AcceptsByteOrderMarkAndUTF16Input(t *testing.T) {
	sh := newShell(t)
	sh.startProvider(fake.Echo)
	_, sh = sh.startWorker()
	const utf8Text = "{\r\n  \"q\": \"café\"\r\n}\r\n"
	variants := []string{utf8Text, "\ufeff" + utf8Text}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		utf16Text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(utf8Text)
		assert.NoError(t, err)
		variants = append(variants, utf16Text)
	}
	for _, content := range variants {
		sh.writeFile("in.json", content)
		for _, source := range []string{"@in.json", "@-"} {
			sh.withStdin(content).runCommand(0, "submit", "job", "chat", "--input", source, "--id", "same", "--wait").
				assertStdout("{\"q\":\"café\"}\n")
		}
	}
	sh.withStdin("\"caf\xe9\"").runCommand(2, "submit", "job", "chat", "--input", "@-").waitForStderr("UTF-8")
}

func TestOutput_EscapesTerminalControlCharacters(t *testing.T) {
	sh := newShell(t)
	provider := sh.startProvider(fake.Echo)
	worker, sh := sh.startWorker()
	const text = "a\x1b[2J\u009bb"
	assertEscaped := func(command *process) *process { return command.assertOmits("\x1b").assertOmits("\u009b") }
	assertEscaped(sh.runCommand(0, "submit", "job", "chat", text, "--wait")).assertStdout(`a\u001b[2J\u009bb` + "\n")
	assertEscaped(sh.runCommand(0, "submit", "job", "chat", text, "--wait", "--json")).assertFields("output", text)

	provider.Respond(fake.Script(fake.Reply{Status: 500, Body: text}))
	assertEscaped(sh.runCommand(1, "submit", "job", "chat", text, "--wait", "--id", text, "--user", text))
	sh.waitForField("total", "1", "worker", "dlq", "stats")
	assertEscaped(sh.runCommand(0, "submit", "get", text))
	assertEscaped(sh.runCommand(0, "worker", "dlq", "list"))
	assertEscaped(sh.runCommand(0, "worker", "dlq", "show", text))
	assertEscaped(worker)
}

func TestSubmit_StreamPrintsAnswerAsItArrives(t *testing.T) {
	sh := newShell(t)
	resume := make(chan struct{})
	model := fake.OpenAI(fake.Script(fake.Reply{Text: "first\x1b second", Fault: fake.Stall, FaultAfter: 1, Resume: resume}))
	t.Cleanup(model.Close)
	sh.writeFile("holdfast.yaml", "components: {model: {kind: openai, model: m, url: '"+model.URL+"'}, fixed: {kind: template, text: fixed}}\n"+
		"pipelines: {chat: {use: model}, fixed: {use: fixed}}")
	_, sh = sh.startWorker()

	command := sh.startCommand("submit", "job", "chat", "hello", "--stream")
	assert.WaitUntilEqual(t, "standard output", command.stdout.String, `first\u001b`)
	close(resume)
	command.waitForExit(0).assertStdout(`first\u001b second` + "\n")
	sh.runCommand(0, "submit", "job", "fixed", "hello", "--stream").assertStdout("fixed\n")
}
