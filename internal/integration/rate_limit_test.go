package integration_test

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestRateLimit_RetryAfterPausesEveryWorker(t *testing.T) {
	t.Parallel()
	const retryAfter = 2 * time.Second
	env := testenv.New(t)
	provider := fake.HTTP(fake.Script(fake.Reply{Status: 429, RetryAfter: retryAfter}, fake.Reply{Body: "1"}))
	t.Cleanup(provider.Close)
	allowLongWait := func(component *holdfast.Component) { component.Retry.MaxWait = time.Minute }
	cfg := testenv.NewConfig(handlers.HTTP{URL: provider.URL}, testenv.WithTripOnFirstFailure(time.Hour), allowLongWait)
	env.StartWorkers(3, cfg, holdfast.WithConcurrency(2))
	env.Submit("limited")
	assert.WaitUntilEqual(t, "the pause has begun", func() bool {
		return !getCircuit(t, env).PausedUntil.IsZero() || provider.Count() >= 2
	}, true)

	ids := testenv.NewIDs("j", 12)
	env.Submit(ids...)
	assertDoneAtFirstAttempt(t, env, append(ids, "limited")...)
	calls := provider.Calls()
	assertAtLeast(t, "time from the 429 to the next call", calls[1].At.Sub(calls[0].At), retryAfter)
	assert.Equal(t, "breaker state", getCircuit(t, env).State, breakers.Closed)
}

func TestRateLimit_DayLongRetryAfterBlocksNeitherJobsNorDrain(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t, fake.Reply{Status: 429, RetryAfter: 24 * time.Hour})
	worker := env.StartWorker(env.Config, holdfast.WithConcurrency(1), holdfast.WithGrace(time.Hour))

	for range 3 {
		assert.Equal(t, "provider", env.RunPrompt("models").ProviderUsed, "claude")
	}
	assert.Equal(t, "calls to the primary", env.GPT.Count(), 1)
	worker.Stop()
}

func TestRateLimit_ProbeEndsYearLongPauseAfterRestart(t *testing.T) {
	t.Parallel()
	runForEachKind(t, 500*time.Millisecond, func(t *testing.T, env *testenv.Environment, provider *fake.Server, cfg holdfast.Config) {
		provider.Respond(fake.Script(fake.Reply{Status: 429, RetryAfter: 365 * 24 * time.Hour}))
		worker := env.StartWorker(cfg)
		env.Submit("good")
		env.WaitForState(job.Waiting, "good")
		assert.WaitUntilEqual(t, "a probe has also received a 429", func() bool { return provider.Count() >= 2 }, true)
		worker.Stop()

		provider.Respond(respondUnlessBad)
		env.StartWorker(cfg)
		env.WaitForJobs(job.Done, "good")
		assert.Equal(t, "paused_until", getCircuit(t, env).PausedUntil, time.Time{})
	})
}

func TestRateLimit_WaitingJobFallsBackWhenBreakerOpens(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	_, cfg := startProvider(t, httpKind, time.Hour)
	addFallbackTemplate(cfg)
	limited := cfg.Components[testenv.Component]
	limited.Limits.RPM = 1
	cfg.Components[testenv.Component] = limited
	env.StartWorker(cfg)
	env.Submit("good1")
	env.WaitForJobs(job.Done, "good1")
	env.Submit("good2")
	env.WaitForState(job.Waiting, "good2")

	setCircuit(t, env, client.ForceOpen, 0)
	assert.Equal(t, "provider", env.WaitForJobs(job.Done, "good2").ProviderUsed, "fallback")
}
