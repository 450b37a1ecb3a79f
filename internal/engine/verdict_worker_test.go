package engine_test

import (
	"context"
	"testing"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestRepair_ShowsModelItsInvalidOutput(t *testing.T) {
	t.Parallel()
	usage := job.Usage{InputTokens: 2000, CachedTokens: 1000, OutputTokens: 100}
	env := testenv.NewModelEnvironment(t,
		fake.Reply{Text: `{"town":"Lille"}`, Usage: usage},
		fake.Reply{Text: `{"city":"Metz"}`, CutOff: true, Usage: usage},
		fake.Reply{Text: "```json\n{\"city\": \"Paris\"}\n```", Usage: usage},
	)
	env.UpdateComponent("gpt", func(component *holdfast.Component) { component.Breaker = breakers.Settings{Failures: 1} })
	env.StartWorker(env.Config)

	repaired := env.RunPrompt("typed")
	assert.Equal(t, "output", string(repaired.Output), `{"city":"Paris"}`)
	assert.Equal(t, "level", repaired.Level, job.Full)
	assert.Equal(t, "attempts", repaired.Attempts, 3)
	assert.Equal(t, "cost", *repaired.CostUSD, 0.012)
	assert.Equal(t, "retry cost", *repaired.RetryCostUSD, 0.008)
	assert.Equal(t, "cached tokens", repaired.Usage.CachedTokens, 3000)
	assert.Contains(t, "first repair request", env.GPT.Calls()[1].Body, "town", "missing property")

	// The script's last reply is prose. A schema without a type must not accept that as a JSON string.
	dead := env.RunPrompt("typed")
	if dead.State != job.Dead {
		t.Fatalf("job: actual %+v, expected it to be dead", dead)
	}
	assert.Equal(t, "error type", dead.Error.Type, job.OutputValidation)
	assert.Equal(t, "attempts", dead.Attempts, 3)
	health, err := env.Client.Health(env.Ctx)
	assert.NoError(t, err)
	assert.Equal(t, "health after invalid output", health.Level, job.Full)
}

func TestVerdict_InputThatOneKindCannotReadMakesNoPaidCall(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t)
	getTopic := func(_ context.Context, input struct{ Topic string }) (string, error) { return input.Topic, nil }
	env.Config.Components["plain"] = holdfast.Component{Handler: handlers.Func(getTopic)}
	env.Config.Pipelines["digest"] = holdfast.Chain("gpt", "plain")
	env.StartWorker(env.Config)

	accepted := env.RunJob(job.Request{Pipeline: "digest", Input: []byte(`{"topic":"tides"}`)})
	assert.Equal(t, "provider", accepted.ProviderUsed, "plain")
	for _, test := range []struct{ pipeline, input, expectedMessage string }{
		{pipeline: "digest", input: `7`, expectedMessage: "does not fit"},
		{pipeline: "chat", input: `{"topic":"tides"}`, expectedMessage: "give the step a prompt"},
	} {
		env.SubmitAll(job.Request{Pipeline: test.pipeline, ID: test.pipeline, Input: []byte(test.input)})
		rejected := env.WaitForJobs(job.Dead, test.pipeline)
		assert.Equal(t, "provider in "+test.pipeline, rejected.ProviderUsed, "")
		assert.Equal(t, "error type in "+test.pipeline, rejected.Error.Type, job.Rejected)
		assert.Contains(t, "error message in "+test.pipeline, rejected.Error.Message, test.expectedMessage)
	}
	assert.Equal(t, "paid calls", env.CountModelCalls(), 0)
}

func TestVerdict_ComponentSettingsOverrideDefaults(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t, fake.Reply{Refusal: "No."}, fake.Reply{Status: 404}, fake.Reply{Status: 503})
	env.UpdateComponent("gpt", func(component *holdfast.Component) {
		component.RejectRefusals = true
		component.Verdicts = map[int]job.Verdict{404: job.Retry, 503: job.Fallback}
	})
	env.StartWorker(env.Config)

	refused := env.RunPrompt("chat")
	if refused.State != job.Dead || refused.Error.Type != job.Rejected {
		t.Errorf("job after a refusal: actual %+v, expected it to be rejected", refused)
	}
	result := env.RunPrompt("chat")
	assert.Equal(t, "provider after a 404 and a 503", result.ProviderUsed, "claude")
	assert.Equal(t, "attempts after a 404 and a 503", result.Attempts, 3)
}

func TestVerdict_ErrorInSuccessfulResponseIsNotAnOutput(t *testing.T) {
	t.Parallel()
	const body = `{"error":{"code":429,"message":"Rate limit exceeded"},"choices":[{"message":{"content":""}}]}`
	env := testenv.NewModelEnvironment(t, fake.Reply{Body: body})
	env.Config.Pipelines["one"] = holdfast.Chain("gpt")
	env.StartWorker(env.Config)

	result := env.RunPrompt("one")
	assert.Equal(t, "output", string(result.Output), `"Paris"`)
	assert.Equal(t, "attempts", result.Attempts, 1)
	assert.Equal(t, "calls", env.GPT.Count(), 2)
}
