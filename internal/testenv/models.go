package testenv

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

const (
	// APIKey is the key of every model in a ModelEnvironment.
	APIKey = "sk-test-0123456789abcdef"
	// BatchName is the batch that the methods of ModelEnvironment read.
	BatchName = "b"
)

// ModelEnvironment is an Environment with three fake model providers and a Config that uses them.
type ModelEnvironment struct {
	*Environment
	// GPT, Claude and Mini answer "Paris", "Lyon" and "Nice", each with 2,000 input and 1,000 output tokens.
	GPT, Claude, Mini *fake.Server
	// Config has the models "gpt" and "claude", which have prices, the model "mini", which has none, and the template "canned".
	// Its pipelines are "chat" (all four in that order), "models" (the three models) and "typed" ("gpt" with a schema
	// that requires "city").
	Config holdfast.Config
}

// NewModelEnvironment returns an environment with no worker running. GPT gives firstGPTReplies before its usual answer.
func NewModelEnvironment(tb testing.TB, firstGPTReplies ...fake.Reply) *ModelEnvironment {
	tb.Helper()
	return New(tb).AddModels(firstGPTReplies...)
}

// AddModels is NewModelEnvironment for an existing environment.
func (e *Environment) AddModels(firstGPTReplies ...fake.Reply) *ModelEnvironment {
	e.tb.Helper()
	usage := job.Usage{InputTokens: 2000, OutputTokens: 1000}
	models := &ModelEnvironment{
		Environment: e,
		GPT:         fake.OpenAI(fake.Script(append(firstGPTReplies, fake.Reply{Text: "Paris", Usage: usage})...)),
		Claude:      fake.Anthropic(fake.Script(fake.Reply{Text: "Lyon", Usage: usage})),
		Mini:        fake.OpenAI(fake.Script(fake.Reply{Text: "Nice", Usage: usage})),
	}
	for _, provider := range models.GetProviders() {
		e.tb.Cleanup(provider.Close)
	}

	models.Config = holdfast.Config{
		Components: map[string]holdfast.Component{
			"gpt":    NewQuickComponent(handlers.OpenAI{URL: models.GPT.URL, Model: "big", APIKey: APIKey}),
			"claude": NewQuickComponent(handlers.Anthropic{URL: models.Claude.URL, Model: "other", APIKey: APIKey}),
			"mini":   NewQuickComponent(handlers.OpenAI{URL: models.Mini.URL, Model: "small", APIKey: APIKey}),
			"canned": {Handler: handlers.Template{Text: "No answer yet."}},
		},
		Pipelines: map[string]holdfast.Pipeline{
			"chat":   holdfast.Chain("gpt", "claude", "mini", "canned"),
			"models": holdfast.Chain("gpt", "claude", "mini"),
			"typed":  holdfast.Chain("gpt"),
		},
	}
	models.Config.Pipelines["typed"].Steps[0].Schema = json.RawMessage(`{"required":["city"]}`)
	models.SetPrice("gpt", config.Price{Input: 2.5, Output: 10, CachedInput: new(0.5)})
	models.SetPrice("claude", config.Price{Input: 3, Output: 15})
	return models
}

// GetProviders returns the fake providers by the name of their component.
func (e *ModelEnvironment) GetProviders() map[string]*fake.Server {
	return map[string]*fake.Server{"gpt": e.GPT, "claude": e.Claude, "mini": e.Mini}
}

// CountModelCalls returns the total of the calls to all three providers.
func (e *ModelEnvironment) CountModelCalls() int {
	return e.GPT.Count() + e.Claude.Count() + e.Mini.Count()
}

// UpdateComponent applies change to a component of e.Config.
func (e *ModelEnvironment) UpdateComponent(name string, change func(*holdfast.Component)) {
	component := e.Config.Components[name]
	change(&component)
	e.Config.Components[name] = component
}

// SetPrice sets the price of a component of e.Config.
func (e *ModelEnvironment) SetPrice(name string, price config.Price) {
	e.UpdateComponent(name, func(component *holdfast.Component) { component.Price = &price })
}

// RunPrompt runs a job with a fixed prompt in pipeline, and returns its result.
func (e *ModelEnvironment) RunPrompt(pipeline string) job.Job {
	e.tb.Helper()
	return e.RunJob(job.Request{Pipeline: pipeline, Input: jsonx.String("The capital of France?")})
}

// SubmitRows submits a batch that has one row for each prompt.
func (e *ModelEnvironment) SubmitRows(spec client.BatchSpec, prompts ...string) (client.Receipt, error) {
	rows := func(yield func(job.Row, error) bool) {
		for _, prompt := range prompts {
			if !yield(job.Row{Input: jsonx.String(prompt)}, nil) {
				return
			}
		}
	}
	return e.Client.SubmitBatch(e.Ctx, spec, rows, nil)
}

// WaitForBatch returns the batch BatchName once it is in one of expectedStates.
func (e *ModelEnvironment) WaitForBatch(expectedStates ...string) (batch client.Batch) {
	e.tb.Helper()
	assert.WaitUntilNoError(e.tb, assert.WaitTimeout, func() (err error) {
		batch, err = e.Client.Batch(e.Ctx, BatchName)
		assert.NoError(e.tb, err)
		if !slices.Contains(expectedStates, batch.State) {
			return fmt.Errorf("batch: actual %+v, expected a state in %q", batch, expectedStates)
		}
		return nil
	})
	return batch
}
