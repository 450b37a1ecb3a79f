package holdfasttest_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// newConfig returns a Config whose pipeline "p" calls only component.
func newConfig(component holdfast.Component) holdfast.Config {
	return holdfast.Config{
		Components: map[string]holdfast.Component{"c": component},
		Pipelines:  map[string]holdfast.Pipeline{"p": holdfast.Chain("c")},
	}
}

func TestStart_RunsAgainstEveryKindOfFake(t *testing.T) {
	t.Parallel()
	newScript := func(kind string) fake.Responder {
		return fake.Script(fake.Reply{Status: 429, Times: 2}, fake.Reply{Text: "answer from " + kind})
	}
	openAI := fake.OpenAI(newScript("openai"))
	anthropic := fake.Anthropic(newScript("anthropic"))
	endpoint := fake.HTTP(newScript("http"))
	tool := fake.MCP(newScript("mcp"))

	for provider, handler := range map[*fake.Server]handlers.Handler{
		openAI:      handlers.OpenAI{URL: openAI.URL, Model: "m"},
		anthropic:   handlers.Anthropic{URL: anthropic.URL, Model: "m", APIKey: "not-a-real-key"},
		endpoint:    handlers.HTTP{URL: endpoint.URL},
		tool.Server: handlers.MCP{URL: tool.URL, Tool: "capital"},
	} {
		kind := handler.Traits().Kind
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			t.Cleanup(provider.Close)
			worker := holdfasttest.Start(t, newConfig(holdfast.Component{Handler: handler}))

			result := worker.Do("p", json.RawMessage(`{"messages":[{"role":"user","content":"The capital of France?"}]}`))
			assert.Equal(t, "output", holdfasttest.Output[string](t, result), "answer from "+kind)
			assert.Equal(t, "calls", provider.Count(), 3)
		})
	}
}

func TestStart_ScalesWaitsToOneHundredth(t *testing.T) {
	t.Parallel()
	const wait = 30 * time.Second
	for name, test := range map[string]struct {
		failure   fake.Reply
		component holdfast.Component
	}{
		"backoff": {
			failure:   fake.Reply{Status: 503},
			component: holdfast.Component{Retry: policy.Retry{MinWait: wait, MaxWait: wait}},
		},
		"Retry-After of 429": {failure: fake.Reply{Status: 429, RetryAfter: wait}},
		"Retry-After of 503": {failure: fake.Reply{Status: 503, RetryAfter: wait}},
		"default cooldown": {
			failure:   fake.Reply{Status: 503, Times: 2},
			component: holdfast.Component{Breaker: breakers.Settings{Failures: 1}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			provider := fake.OpenAI(fake.Script(test.failure, fake.Reply{Text: "Paris"}))
			t.Cleanup(provider.Close)
			test.component.Handler = handlers.OpenAI{URL: provider.URL, Model: "m"}

			result := holdfasttest.Start(t, newConfig(test.component)).Do("p", "The capital of France?")
			assert.Equal(t, "output", holdfasttest.Output[string](t, result), "Paris")
			calls := slices.DeleteFunc(provider.Calls(), func(call fake.Call) bool { return call.UserText == handlers.ProbePrompt })
			if len(calls) != 2 {
				t.Fatalf("calls: actual %d, expected 2", len(calls))
			}

			// The lower bound detects a skipped wait, and the upper bound an unscaled one.
			interval := calls[1].At.Sub(calls[0].At)
			if interval < wait/110 || interval > wait*2/3 {
				t.Errorf("interval between the calls: actual %s, expected about %s", interval, wait/100)
			}
		})
	}
}

func TestStart_ScalesWebhookBackoffWithoutChangingConfig(t *testing.T) {
	t.Parallel()
	receiver := fake.HTTP(fake.Script(fake.Reply{Status: 503}, fake.Reply{}))
	t.Cleanup(receiver.Close)
	echoInput := func(_ context.Context, input int) (int, error) { return input, nil }
	cfg := newConfig(holdfast.Component{Handler: handlers.Func(echoInput)})
	slowRetry := policy.Retry{MinWait: 30 * time.Second, MaxWait: 30 * time.Second}
	pipeline := cfg.Pipelines["p"]
	pipeline.MaxWait = new(time.Hour)
	pipeline.Webhook = &holdfast.Component{
		Handler: handlers.Webhook{URL: receiver.URL, Secret: "whsec_" + strings.Repeat("A", 44)},
		Retry:   slowRetry,
	}
	cfg.Pipelines["p"] = pipeline

	holdfasttest.Start(t, cfg).Submit("p", 1)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	assert.NoError(t, receiver.Await(ctx, 2))
	assert.Equal(t, "MaxWait in the caller's config", *pipeline.MaxWait, time.Hour)
	assert.Equal(t, "Retry in the caller's config", pipeline.Webhook.Retry, slowRetry)
}

func TestDo_ReturnsDeadJob(t *testing.T) {
	t.Parallel()
	rejectInput := func(context.Context, int) (int, error) { return 0, handlers.Reject(errors.New("odd")) }

	result := holdfasttest.Start(t, newConfig(holdfast.Component{Handler: handlers.Func(rejectInput)})).Do("p", 1)
	assert.Equal(t, "state", result.State, job.Dead)
	assert.Equal(t, "attempts", result.Attempts, 1)
}

func TestStart_KeepsHandlerSettingsInPlan(t *testing.T) {
	t.Parallel()
	worker := holdfasttest.Start(t, newConfig(holdfast.Component{Handler: handlers.Template{Text: "{{.input.topic}}"}}))

	plan, err := worker.Client().Plan(t.Context(), "p")
	assert.NoError(t, err)
	assert.Equal(t, "templates in the plan", len(plan[0].Chain[0].Templates), 1)
}
