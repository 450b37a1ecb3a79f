package engine_test

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestCost_FollowsUsageThatChangesThePrice(t *testing.T) {
	t.Parallel()
	const (
		anthropicAnswer = `"content":[{"type":"text","text":"A"}],"stop_reason":"end_turn"`
		openAIAnswer    = `"choices":[{"message":{"content":"B"},"finish_reason":"stop"}],` +
			`"usage":{"prompt_tokens":100000,"completion_tokens":0}`
	)
	for name, test := range map[string]struct {
		component, body    string
		expectedUSD        float64
		expectedIncomplete bool
	}{
		"one-hour cache writes": {
			component: "claude", expectedUSD: 0.555,
			body: `{` + anthropicAnswer + `,"usage":{"cache_creation_input_tokens":100000,` +
				`"cache_creation":{"ephemeral_1h_input_tokens":80000,"ephemeral_5m_input_tokens":20000}}}`,
		},
		"fast mode without a rate": {
			component: "claude", expectedUSD: 0.3, expectedIncomplete: true,
			body: `{` + anthropicAnswer + `,"usage":{"input_tokens":100000,"speed":"fast","service_tier":"standard"}}`,
		},
		"standard tier":    {component: "gpt", expectedUSD: 0.3, body: `{` + openAIAnswer + `,"service_tier":"default"}`},
		"tier with a rate": {component: "gpt", expectedUSD: 0.6, body: `{` + openAIAnswer + `,"service_tier":"priority"}`},
		"tier without a rate": {
			component: "gpt", expectedUSD: 0.3, expectedIncomplete: true,
			body: `{` + openAIAnswer + `,"service_tier":"scale"}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := testenv.NewModelEnvironment(t)
			env.GetProviders()[test.component].Respond(fake.Script(fake.Reply{Body: test.body}))
			env.SetPrice(test.component, config.Price{Input: 3, CacheWrite: new(3.75), ServiceTiers: map[string]float64{"priority": 2}})
			env.Config.Pipelines["one"] = holdfast.Chain(test.component)
			env.StartWorker(env.Config)

			result := env.RunPrompt("one")
			assert.Equal(t, "cost_usd", *result.CostUSD, test.expectedUSD)
			assert.Equal(t, "cost_incomplete", result.CostIncomplete, test.expectedIncomplete)
		})
	}
}

func TestCost_IsIncompleteAfterCallThatMayHaveBeenBilled(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		firstReply         fake.Reply
		expectedIncomplete bool
	}{
		"timeout":           {firstReply: fake.Reply{Hang: true}, expectedIncomplete: true},
		"broken connection": {firstReply: fake.Reply{Drop: true}, expectedIncomplete: true},
		"gateway timeout":   {firstReply: fake.Reply{Status: 504}, expectedIncomplete: true},
		"truncated body":    {firstReply: fake.Reply{Body: `{"choices":[`}, expectedIncomplete: true},
		"refused request":   {firstReply: fake.Reply{Status: 503}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := testenv.NewModelEnvironment(t, test.firstReply)
			if test.firstReply.Hang {
				env.UpdateComponent("gpt", func(component *holdfast.Component) { component.Timeout = 2 * time.Second })
			}
			env.StartWorker(env.Config)

			result := env.RunPrompt("chat")
			assert.Equal(t, "state", result.State, job.Done)
			assert.Equal(t, "cost_usd of the answer", *result.CostUSD, 0.015)
			assert.Equal(t, "cost_incomplete", result.CostIncomplete, test.expectedIncomplete)
		})
	}
}
