//go:build linux

package manual

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

// startProvider starts a fake provider that replies to every call with answer. startServer selects its protocol.
func startProvider(t *testing.T, startServer func(fake.Responder) *fake.Server, answer string) *fake.Server {
	server := startServer(fake.Script(fake.Reply{Text: answer}))
	t.Cleanup(server.Close)
	return server
}

func (term *terminal) assertFileContains(name, expected string) {
	term.t.Helper()
	content, err := os.ReadFile(filepath.Join(term.directory, name))
	assert.NoError(term.t, err)
	assert.Contains(term.t, name, string(content), expected)
}

func TestReadme_CommandsRun(t *testing.T) {
	t.Parallel()
	model := startProvider(t, fake.OpenAI, "from the model")
	service := startProvider(t, fake.HTTP, "from the service")
	term := newTerminal(t)
	term.rewriteURL = func(original string) string {
		if strings.HasSuffix(original, "/v1") {
			return model.URL
		}
		return service.URL
	}
	// Status 404 causes an immediate fallback. Status 503 would first cause six seconds of backoff.
	disableModel := func() { model.Respond(fake.Script(fake.Reply{Status: http.StatusNotFound})) }

	term.runPage("README.md", "",
		expectation{prefix: "worker demo", after: func() { term.waitForOutput("curl localhost/status", `"done": ?[1-9]`) }},
		expectation{prefix: "submit job", output: "^You said: Hello\n$"},
		expectation{prefix: "curl", output: `"output": ?"You said: Hello"`},
		expectation{prefix: "submit file", after: func() { term.assertFileContains("answers.csv", "You said: Name a bird.") }},
		expectation{prefix: "submit job", output: "from the model"},
		expectation{prefix: "submit get first", output: "full", after: disableModel},
		expectation{prefix: "submit job", output: "from the service"},
		expectation{prefix: "submit get second", output: "minimal"},
		expectation{prefix: "worker --nats", after: func() { term.waitForOutput("worker status", `WORKER.*\n.+\n.+\n`) }})
}

func TestHistory_CommandsRun(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	initCommand := newCommand(t, "worker", "init")
	initCommand.Dir = term.directory
	assert.NoError(t, initCommand.Run())
	term.runCommand("worker")

	term.runPage("docs/history.md", "the-history",
		expectation{prefix: "submit list", output: `order-42 +chat +done +full +ann`},
		expectation{prefix: "submit get", output: "Input:\nHello"},
		expectation{prefix: "worker usage", output: `ann +1 `},
		expectation{prefix: "curl", output: `"id": ?"order-42"`},
		expectation{prefix: "curl", output: `"jobs": ?1,`})
}

// formatChatConfig returns the pipeline that docs/operations.md assumes. It has no retries, which keeps the test fast,
// and no redrives, which would remove the dead letters before the page's commands do.
func formatChatConfig(gpt, claude *fake.Server, prompt string) string {
	return fmt.Sprintf(`
components:
  gpt:    {kind: openai, model: m, url: %q, retry: {attempts: 1}, breaker: {failures: 2, cooldown: 1h}}
  claude: {kind: anthropic, model: m, url: %q, api_key: none, retry: {attempts: 1}}
pipelines:
  chat: {use: [gpt, claude], prompt: %q}
dlq: {redrive: false}
`, gpt.URL, claude.URL, prompt)
}

func TestOperations_ProviderOutageCommandsRun(t *testing.T) {
	t.Parallel()
	gpt := startProvider(t, fake.OpenAI, "from gpt")
	claude := startProvider(t, fake.Anthropic, "from claude")
	term := newTerminal(t)
	writeConfig(t, term.directory, formatChatConfig(gpt, claude, "{{.input}}"))
	term.runCommand("worker")

	// The page starts with one dead letter, one job that a fallback answered, and an open breaker.
	gpt.SetDown(true)
	claude.SetDown(true)
	term.runCommand("submit job chat Hello --id order-41")
	term.waitForOutput("worker dlq list", "order-41")
	claude.SetDown(false)
	term.runCommand("submit job chat Hello --id order-42 --wait")
	term.waitForOutput("worker status", `gpt +open`)
	term.waitForOutput("curl localhost/health", "gpt")

	term.runPage("docs/operations.md", "a-provider-is-down",
		expectation{prefix: "worker status", output: `(?s)gpt +open.*503.*chat +minimal`},
		expectation{prefix: "curl", output: `"down": ?\["gpt"\]`},
		expectation{prefix: "submit get", output: "from claude"},
		expectation{prefix: "worker pause", after: func() {
			term.waitForOutput("worker status", `(?s)gpt +open \(forced\).*chat +paused`)
			gpt.SetDown(false)
		}},
		expectation{prefix: "worker resume", after: func() { term.waitForOutput("worker status", `chat +full`) }},
		expectation{prefix: "worker dlq replay", output: "Would replay 1 dead letter"},
		expectation{prefix: "worker dlq replay", output: "Replayed 1 dead letter"})
	term.waitForOutput("submit get order-41", "from gpt")
}

func TestOperations_BadDeployCommandsRun(t *testing.T) {
	t.Parallel()
	gpt := startProvider(t, fake.OpenAI, "from gpt")
	claude := startProvider(t, fake.Anthropic, "from claude")
	term := newTerminal(t)
	writeConfig(t, term.directory, formatChatConfig(gpt, claude, "{{.input.qestion}}"))
	term.runCommand("worker")

	// The misspelt prompt fails all four jobs. Two of them also fail with the corrected prompt.
	for orderNumber, input := range map[int]string{43: `{"question": "Where?"}`, 44: `{}`, 45: `{}`, 46: `{"question": "When?"}`} {
		term.runCommand(fmt.Sprintf("submit job chat --id order-%d --input '%s'", orderNumber, input))
	}
	term.waitForOutput("curl localhost/dlq/stats", `"total": ?4`)

	term.runPage("docs/operations.md", "a-bad-deploy",
		expectation{prefix: "worker dlq show", output: "qestion"},
		expectation{prefix: "worker dlq export", after: func() {
			term.assertFileContains("dead-letters.jsonl", "When?")
			writeConfig(t, term.directory, formatChatConfig(gpt, claude, "{{.input.question}}"))
		}},
		expectation{prefix: "worker check", after: func() {
			term.runCommand("worker")
			term.waitForOutput("worker status", `chat +paused`)
		}},
		expectation{prefix: "curl", output: `"status": ?"success"`},
		expectation{prefix: "worker dlq replay", output: "Replayed 3 dead letters", after: func() {
			term.waitForOutput("submit get order-46", "from gpt")
			term.waitForOutput("curl localhost/dlq/stats", `"total": ?2`)
		}})
	term.waitForOutput("submit get order-44", "Your order has shipped")
	term.waitForOutput("curl localhost/dlq/stats", `"total": ?0`)
}
