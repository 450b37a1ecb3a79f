package integration_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// resultSummary holds the fields of a result that describe how the job was answered.
type resultSummary struct {
	Output     string
	Provider   string
	Level      job.Level
	Quality    job.Quality
	IsFallback bool
	CostUSD    *float64
	Notice     string
}

func summarizeResult(result job.Job) resultSummary {
	return resultSummary{
		Output: string(result.Output), Provider: result.ProviderUsed, Level: result.Level, Quality: result.Quality,
		IsFallback: result.IsFallback, CostUSD: result.CostUSD, Notice: result.Notice,
	}
}

// newPromptRequest returns a request whose input a model accepts.
func newPromptRequest(pipeline, id string) job.Request {
	return job.Request{Pipeline: pipeline, ID: id, Input: []byte(`"Hi"`)}
}

func TestFallback_DegradesOneProviderAtATime(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t)
	env.StartWorker(env.Config)
	assert.DeepEqual(t, "all up", summarizeResult(env.RunPrompt("chat")), resultSummary{
		Output: `"Paris"`, Provider: "gpt", Level: job.Full, Quality: job.AIGenerated, CostUSD: new(0.015),
	})

	env.GPT.SetDown(true)
	result := env.RunPrompt("chat")
	assert.DeepEqual(t, "gpt down", summarizeResult(result), resultSummary{
		Output: `"Lyon"`, Provider: "claude", Level: job.Minimal, Quality: job.AIGenerated, IsFallback: true, CostUSD: new(0.021),
		Notice: "gpt was unavailable; claude answered.",
	})
	assert.Equal(t, "attempts", result.Attempts, 4)
	assert.Equal(t, "retry cost", *result.RetryCostUSD, 0)

	env.Claude.SetDown(true)
	assert.DeepEqual(t, "claude down", summarizeResult(env.RunPrompt("chat")), resultSummary{
		Output: `"Nice"`, Provider: "mini", Level: job.Minimal, Quality: job.AIGenerated, IsFallback: true,
		Notice: "gpt was unavailable, claude was unavailable; mini answered.",
	})

	env.Mini.SetDown(true)
	assert.DeepEqual(t, "mini down", summarizeResult(env.RunPrompt("chat")), resultSummary{
		Output: `"No answer yet."`, Provider: "canned", Level: job.Minimal, Quality: job.TemplateBased, IsFallback: true,
		Notice: "gpt was unavailable, claude was unavailable, mini was unavailable; canned answered.",
	})

	dead := env.RunPrompt("models")
	assert.Equal(t, "level without a template", dead.Level, job.Emergency)
	assert.Equal(t, "quality without a template", dead.Quality, job.QueuedForManual)
	assert.Equal(t, "dead letter id", dead.DeadLetterID, dead.ID)
	assert.Equal(t, "the notice is empty", dead.Notice == "", false)
	assert.DeepEqual(t, "output without a template", dead.Output, nil)
	assert.Contains(t, "error message", dead.Error.Message, "gpt: ", "claude: ", "mini: ")
}

func TestFallback_RestartDoesNotResetAttempts(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t)
	for name, provider := range env.GetProviders() {
		provider.SetDown(true)
		env.UpdateComponent(name, testenv.WithBackoff(200*time.Millisecond))
	}
	firstWorker := env.StartWorker(env.Config, holdfast.WithGrace(time.Minute))
	env.SubmitAll(newPromptRequest("models", "a"))
	assert.NoError(t, env.Claude.Await(env.Ctx, 1))

	firstWorker.Stop()
	env.StartWorker(env.Config)
	assert.Equal(t, "attempts", env.WaitForJobs(job.Dead, "a").Attempts, 9)
	env.WaitUntilIdle()
	for name, provider := range env.GetProviders() {
		assert.Equal(t, "calls to "+name, provider.Count(), 3)
	}
	assert.Equal(t, "dead letters written", env.CountDeadLetterWrites(), 1)
}

func TestFallback_JobsWaitWhileEveryBreakerIsOpen(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t)
	for name, provider := range env.GetProviders() {
		provider.SetDown(true)
		env.UpdateComponent(name, testenv.WithTripOnFirstFailure(300*time.Millisecond))
	}
	worker := env.StartWorker(env.Config)
	env.SubmitAll(newPromptRequest("models", "trigger"))
	waitForLogMessage(t, breakerOpenedMessage, 3, worker)
	ids := testenv.NewIDs("j", 10)
	for _, id := range ids {
		env.SubmitAll(newPromptRequest("models", id))
	}

	// The outage lasts for four probes, which is more than the three attempts of a job.
	assert.NoError(t, env.Mini.Await(env.Ctx, env.Mini.Count()+4))
	for _, provider := range env.GetProviders() {
		provider.SetDown(false)
	}
	assertDoneAtFirstAttempt(t, env.Environment, ids...)
	env.WaitForJobs(job.Done, "trigger")
	assert.Equal(t, "dead letters written", env.CountDeadLetterWrites(), 0)
}

func TestFallback_WorksForEveryChainSyntax(t *testing.T) {
	t.Parallel()
	const configTemplate = `
components:
  primary: {kind: openai, url: %q, model: m, api_key: test-key, retry: {attempts: 2, min_wait: 5ms, max_wait: 20ms}}
  backup: {kind: openai, url: %q, model: m, api_key: test-key}
pipelines:
  inline: {use: [primary, backup]}
  steps: {steps: [{name: s, use: [primary, backup]}]}
  entries: {use: [{component: primary, prompt: One}, {component: backup, prompt: Two}]}
`
	for _, status := range []int{401, 403, 404, 429} {
		t.Run(strconv.Itoa(status), func(t *testing.T) {
			t.Parallel()
			connect := testenv.StartEmbeddedServer(t)
			primary := fake.OpenAI(fake.Script(fake.Reply{Status: status}))
			t.Cleanup(primary.Close)
			backup := fake.OpenAI(fake.Script(fake.Reply{Text: "Paris"}))
			t.Cleanup(backup.Close)
			configPath := filepath.Join(t.TempDir(), "holdfast.yaml")
			assert.NoError(t, os.WriteFile(configPath, fmt.Appendf(nil, configTemplate, primary.URL, backup.URL), 0o600))
			cfg, err := config.Load(configPath)
			assert.NoError(t, err)
			cfg.Pipelines["go"] = holdfast.Chain("primary", "backup")

			// Each pipeline has its own namespace, so that it does not find the breaker already open.
			for pipeline := range cfg.Pipelines {
				env := testenv.NewOnServer(t, connect, pipeline)
				initialCallCount := primary.Count()
				worker := env.StartWorker(cfg)
				for _, id := range testenv.NewIDs("j", 2) {
					env.SubmitAll(newPromptRequest(pipeline, id))
					assert.Equal(t, "provider in "+pipeline, env.WaitForJobs(job.Done, id).ProviderUsed, "backup")
				}
				assert.Equal(t, "the primary was called in "+pipeline, primary.Count() > initialCallCount, true)
				worker.Stop()
			}
		})
	}
}
