package engine_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestRedaction_EchoedKeyIsNeitherStoredNorLogged(t *testing.T) {
	t.Parallel()
	echoedKey := fake.Reply{Text: "mine is " + testenv.APIKey}
	env := testenv.NewModelEnvironment(t, fake.Reply{Status: 500, Text: "bad " + testenv.APIKey}, echoedKey, echoedKey)
	worker := env.StartWorker(env.Config)
	dead := env.RunPrompt("typed")
	env.GPT.Respond(fake.Script(echoedKey))
	done := env.RunPrompt("chat")

	deadLetter, err := env.Client.DeadLetter(env.Ctx, dead.ID)
	assert.NoError(t, err)
	encodedDeadLetter, err := jsonx.Marshal(deadLetter)
	assert.NoError(t, err)
	visibleText := string(encodedDeadLetter) + string(done.Output) + worker.Log()
	assert.Contains(t, "dead letter, output and log", visibleText, "mine is [redacted]")
	if strings.Contains(visibleText, testenv.APIKey) {
		t.Errorf("dead letter, output and log: actual %s, expected no API key", visibleText)
	}
}

func TestRedaction_PlaceholderKeyChangesNoAnswerOrPlanVersion(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t, fake.Reply{Text: "Ask me anything, " + testenv.APIKey})
	localModel := handlers.OpenAI{URL: env.Mini.URL, Model: "anything-7b", APIKey: "anything"}
	env.Config.Components["local"] = testenv.NewQuickComponent(localModel)
	env.Config.Pipelines["private"] = holdfast.Chain("local")
	env.Config.Pipelines["private"].Steps[0].Prompt = "Say anything about {{.input}}"
	env.StartWorker(env.Config)

	assert.Equal(t, "output", string(env.RunPrompt("chat").Output), `"Ask me anything, [redacted]"`)
	// The job ids of stored batches are digests of this version.
	plan, err := env.Client.Plan(env.Ctx, "private")
	assert.NoError(t, err)
	assert.Equal(t, "plan version", job.PlanVersion(plan), "6639e2d4aac0d209")
}

func TestWithholding_SendsOnlyRequestParametersAndNamesTheRest(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t, fake.Reply{Status: 500})
	env.StartWorker(env.Config)
	input := json.RawMessage(`{"messages":[{"role":"user","content":"Capital?","author":"ann"}],` +
		`"label":"gold","email":"a@example.com","seed":7}`)

	result := env.RunJob(job.Request{Pipeline: "chat", Input: input})
	assert.Equal(t, "body", env.GPT.Calls()[1].Body,
		`{"messages":[{"content":"Capital?","role":"user"}],"model":"big","seed":7,"stream":true,"stream_options":{"include_usage":true}}`)
	for _, event := range result.History {
		if event.Kind == job.EventCall {
			assert.Contains(t, "reason", event.Reason, `withheld from the provider: "email", "label", "messages[].author"`)
		}
	}

	env.RunJob(job.Request{Pipeline: "chat", Input: input, Synchronous: true})
	assert.Equal(t, "fields of a /v1 body", gjson.Get(env.GPT.Calls()[2].Body, "[label,messages.0.author]").Raw, `["gold","ann"]`)
}
