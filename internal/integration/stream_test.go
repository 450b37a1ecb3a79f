package integration

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/job"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/redact"
	"github.com/holdfast/holdfast/internal/testenv"
)

// startModel starts a fake provider that is closed when the test ends.
func startModel(t *testing.T, start func(fake.Responder) *fake.Server, respond fake.Responder) *fake.Server {
	server := start(respond)
	t.Cleanup(server.Close)
	return server
}

// runStreamedJob returns the text of a new job's deltas, and its result.
func runStreamedJob(t *testing.T, env *testenv.Environment, id string) (text string, result job.Job) {
	t.Helper()
	request := testenv.NewRequest(id)
	request.Stream = true
	env.SubmitAll(request)
	for event, err := range env.Client.Events(env.Ctx, id, "") {
		assert.NoError(t, err)
		if event.Kind == job.StreamReset {
			t.Errorf("the text %q was reset", text)
		}
		text += event.Text
		if event.Job != nil {
			result = *event.Job
		}
	}
	return text, result
}

func TestStream_RedactsSecretThatSpansTokens(t *testing.T) {
	t.Parallel()
	const apiKey = "sk-0123456789abcdefghijklmnopqrstuvwxyz"
	model := startModel(t, fake.OpenAI, fake.Script(fake.Reply{Text: "Use " + apiKey + " or sk-01.", TokenInterval: 30 * time.Millisecond}))
	env := testenv.New(t)
	env.StartWorker(testenv.NewConfig(handlers.OpenAI{URL: model.URL, Model: "m", APIKey: apiKey}))

	text, result := runStreamedJob(t, env, "a")
	assert.Equal(t, "text", text, "Use "+redact.Marker+" or sk-01.")
	assert.Equal(t, "output", string(result.Output), string(jsonx.String(text)))
}

func TestStream_ContinuationRepeatsNoText(t *testing.T) {
	t.Parallel()
	const sent = "The Moon pulls the oceans into two bulges, and the coast"
	const whole = sent + " turns through both."
	model := startModel(t, fake.OpenAI, nil)
	env := testenv.New(t)
	env.StartWorker(testenv.NewConfig(handlers.OpenAI{URL: model.URL, Model: "m"}))

	for name, continuations := range map[string][]fake.Reply{
		"repeats the last words":    {{Text: "two bulges, and the coast turns through both."}},
		"repeats nothing":           {{Text: " turns through both."}},
		"repeats everything":        {{Text: whole}},
		"starts a different answer": {{Text: "The Moon pulls the oceans, as the Sun does."}, {Text: "the coast turns through both."}},
		"quotes the last words":     {{Text: "...oceans into two bulges, and the coast turns through both."}},
		"starts in other words":     {{Text: "Certainly! Tides come from the Moon."}, {Text: "the coast turns through both."}},
		"breaks again":              {{Text: "and the coast turns around", Fault: fake.Cut, FaultAfter: 4}, {Text: "coast turns through both."}},
	} {
		model.Respond(fake.Script(append([]fake.Reply{{Text: sent + " moves.", Fault: fake.Cut, FaultAfter: 11}}, continuations...)...))
		text, result := runStreamedJob(t, env, name)
		assert.Equal(t, name+": text", text, whole)
		assert.Equal(t, name+": output", string(result.Output), string(jsonx.String(whole)))
		assert.Equal(t, name+": level", result.Level, job.Degraded)
	}
}

func TestStream_HoldsSchemaBoundOutputUntilValid(t *testing.T) {
	t.Parallel()
	model := startModel(t, fake.OpenAI, fake.Script(fake.Reply{Text: `{"town": "Oslo"}`}, fake.Reply{Text: `{"city":"Oslo"}`}))
	env := testenv.New(t)
	cfg := testenv.NewConfig(handlers.OpenAI{URL: model.URL, Model: "m"})
	cfg.Pipelines[testenv.Pipeline].Steps[0].Schema = json.RawMessage(`{"type":"object","required":["city"]}`)
	env.StartWorker(cfg)

	text, result := runStreamedJob(t, env, "a")
	assert.Equal(t, "output", string(result.Output), `{"city":"Oslo"}`)
	assert.Equal(t, "text", text, `{"city":"Oslo"}`)
}

func TestCall_BrokenStreamOfUnstreamedJobIsRetriedWhole(t *testing.T) {
	t.Parallel()
	model := startModel(t, fake.OpenAI, fake.Script(fake.Reply{Text: "half an answer", Fault: fake.EarlyEnd, FaultAfter: 2}, fake.Reply{Text: "whole"}))
	env := testenv.New(t)
	env.StartWorker(testenv.NewConfig(handlers.OpenAI{URL: model.URL, Model: "m"}))

	result := env.RunJob(testenv.NewRequest("a"))
	assert.Equal(t, "output", string(result.Output), `"whole"`)
	assert.Equal(t, "level", result.Level, job.Full)
}

func TestStream_CancelMarksCostAsIncomplete(t *testing.T) {
	t.Parallel()
	model := startModel(t, fake.OpenAI, fake.Script(fake.Reply{Text: "one two", Fault: fake.Stall, FaultAfter: 1}))
	env := testenv.New(t)
	setPrice := func(component *holdfast.Component) { component.Price = &config.Price{Input: 1, Output: 1} }
	env.StartWorker(testenv.NewConfig(handlers.OpenAI{URL: model.URL, Model: "m"}, setPrice))
	env.SubmitAll(job.Request{Pipeline: testenv.Pipeline, ID: "a", Input: jsonx.String("Hi"), Stream: true})
	assert.NoError(t, model.Await(env.Ctx, 1))

	cancelled, err := env.Client.Cancel(env.Ctx, "a")
	assert.NoError(t, err)
	assert.Equal(t, "cost is incomplete", cancelled.CostIncomplete, true)
}

func TestStream_DeadJobHasNoText(t *testing.T) {
	t.Parallel()
	model := startModel(t, fake.OpenAI, fake.Script(fake.Reply{Text: "a b", Fault: fake.Cut, FaultAfter: 1}, fake.Reply{Status: 400}))
	env := testenv.New(t)
	env.StartWorker(testenv.NewConfig(handlers.OpenAI{URL: model.URL, Model: "m"}))
	runStreamedJob(t, env, "a")

	text, result := runStreamedJob(t, env, "a") // The same id returns the stored job.
	assert.Equal(t, "state", result.State, job.Dead)
	assert.Equal(t, "text", text, "")
}
