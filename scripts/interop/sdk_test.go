//go:build interop && linux

package interop

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

// providerKinds holds the fake and the component settings of each provider protocol.
var providerKinds = map[string]struct {
	start    func(fake.Responder) *fake.Server
	settings string
}{
	"chat":      {start: fake.OpenAI, settings: "kind: openai"},
	"responses": {start: fake.Responses, settings: "kind: openai, api: responses"},
	"messages":  {start: fake.Anthropic, settings: "kind: anthropic"},
}

// startProviders starts one provider for each protocol, and returns the components section of a configuration.
// Each component has the name of its protocol, and the additional settings.
func startProviders(t *testing.T, settings string, respond func(protocol string, call fake.Call) fake.Reply) string {
	config := "components:\n"
	for protocol, kind := range providerKinds {
		server := kind.start(func(call fake.Call) fake.Reply { return respond(protocol, call) })
		t.Cleanup(func() {
			server.Close()
			for _, call := range server.Calls() {
				assert.Equal(t, "objection of "+protocol+" to "+call.Body, call.Invalid, "")
			}
		})
		config += fmt.Sprintf("  %s: {%s, model: m, url: %q, %s}\n", protocol, kind.settings, server.URL, settings)
	}
	return config
}

const (
	cityJSON     = `{"city":"Oslo"}`
	textPrompt   = "When is high tide?"
	toolPrompt   = "What is the weather in Oslo?"
	schemaPrompt = "Name a city."
)

// answerPrompt gives each protocol distinct answers. Its reasoning state is one that only that protocol accepts.
func answerPrompt(protocol string, call fake.Call) fake.Reply {
	reply := fake.Reply{Reasoning: "thoughts of " + protocol, TokenInterval: time.Millisecond}
	firstToolName := cmp.Or(gjson.Get(call.Body, "tools.0.name").Str, gjson.Get(call.Body, "tools.0.function.name").Str)
	switch {
	case call.ToolResult != "":
		reply.Text = protocol + " says it is " + call.ToolResult
	case firstToolName != "": // some clients request structured output as a tool call
		reply.ToolCalls = []fake.ToolCall{{Name: firstToolName, Arguments: cityJSON}}
	case strings.Contains(call.UserText, schemaPrompt):
		reply.Text = cityJSON
	default:
		reply.Text = protocol + " says at noon.\n\nÀ midi."
	}
	return reply
}

// startSDKWorker starts a worker that requires apiKey, and has one pipeline with the name of each provider protocol.
func startSDKWorker(t *testing.T, respond func(protocol string, call fake.Call) fake.Reply) *workerProcess {
	t.Helper()
	const pipelines = "pipelines: {chat: {use: chat}, responses: {use: responses}, messages: {use: messages}}"
	return startWorker(t, startProviders(t, "retry: {attempts: 1}", respond)+pipelines, "HOLDFAST_TOKEN="+apiKey)
}

func TestGoSDKs_RunOnEveryProvider(t *testing.T) {
	t.Parallel()
	worker := startSDKWorker(t, answerPrompt)
	for clientName, ask := range goClients {
		for provider := range providerKinds {
			for _, isStreamed := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s on %s, streamed %t", clientName, provider, isStreamed), func(t *testing.T) {
					assertAnswer := func(q question, expectedText, expectedToolCall string) {
						q.workerURL = worker.url
						q.pipeline = provider
						q.isStreamed = isStreamed
						actual, err := ask(newTimeoutContext(t), q)
						assert.NoError(t, err)
						assert.Equal(t, "text", actual.text, expectedText)
						assert.Equal(t, "tool call", actual.toolCall, expectedToolCall)
					}
					assertAnswer(question{prompt: textPrompt}, provider+" says at noon.\n\nÀ midi.", "")
					assertAnswer(question{prompt: toolPrompt, hasTool: true, toolResult: "sunny"}, provider+" says it is sunny", toolName+cityJSON)
					assertAnswer(question{prompt: schemaPrompt, hasSchema: true}, cityJSON, "")
				})
			}
		}
	}
}

func TestGoSDKs_ReturnReasoningStateToItsProvider(t *testing.T) {
	t.Parallel()
	worker := startSDKWorker(t, func(protocol string, call fake.Call) fake.Reply {
		if call.ToolResult != "" {
			return fake.Reply{Text: fmt.Sprintf("has state: %t", strings.Contains(call.Body, "thoughts of "+protocol))}
		}
		return answerPrompt(protocol, call)
	})
	for _, clientName := range []string{"responses", "messages"} { // The chat SDK drops the members of a message that it does not know.
		for provider := range providerKinds {
			for _, isStreamed := range []bool{false, true} {
				q := question{workerURL: worker.url, pipeline: provider, prompt: toolPrompt, isStreamed: isStreamed, hasTool: true, toolResult: "sunny"}
				actual, err := goClients[clientName](newTimeoutContext(t), q)
				assert.NoError(t, err)
				assert.Equal(t, fmt.Sprintf("%s on %s, streamed %t", clientName, provider, isStreamed), actual.text, "has state: true")
			}
		}
	}
}

func TestNodeSDKs_RunOnEveryProvider(t *testing.T) {
	t.Parallel()
	worker := startSDKWorker(t, answerPrompt)
	providers := slices.Sorted(maps.Keys(providerKinds))
	// The report has the result of each feature, by provider and client.
	report := runNode[map[string]map[string]map[string]string](t, "", append([]string{"sdks.mjs", worker.url, apiKey}, providers...)...)

	for _, provider := range providers {
		text := provider + " says at noon.\n\nÀ midi."
		expected := map[string]string{"text": text, "stream": text, "tool": provider + " says it is sunny in Oslo", "structured": "Oslo"}
		assert.Equal(t, "clients", len(report[provider]), 9)
		for clientName, actual := range report[provider] {
			assert.DeepEqual(t, clientName+" on "+provider, actual, expected)
		}
	}
}
