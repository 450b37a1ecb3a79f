package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/job"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/testenv"
)

// startPool starts a worker whose pipeline has a pool of the models a and b, and then the model c.
func startPool(t *testing.T, changes ...func(*holdfast.Component)) (*testenv.Environment, map[string]*fake.Server) {
	cfg := holdfast.Config{Components: map[string]holdfast.Component{}}
	models := map[string]*fake.Server{}
	for _, name := range []string{"a", "b", "c"} {
		models[name] = startModel(t, fake.OpenAI, fake.Script(fake.Reply{Text: "from " + name}))
		cfg.Components[name] = testenv.NewConfig(handlers.OpenAI{URL: models[name].URL, Model: "m"}, changes...).Components[testenv.Component]
	}
	chain := []config.Choice{{Pool: []string{"a", "b"}}, {Component: "c"}}
	cfg.Pipelines = map[string]config.Pipeline{testenv.Pipeline: {Steps: []config.Step{{Use: chain}}}}
	env := testenv.New(t)
	env.StartWorker(cfg)
	return env, models
}

func TestPool_FillsEveryMemberBeforeWaiting(t *testing.T) {
	t.Parallel()
	env, models := startPool(t, func(component *holdfast.Component) { component.Limits.Concurrency = 3 })
	resume := make(chan struct{})
	for name, model := range models {
		model.Respond(fake.Script(fake.Reply{Text: "from " + name, Fault: fake.Stall, Resume: resume}))
	}
	ids := testenv.NewIDs("job", 20)
	env.Submit(ids...)
	assert.WaitUntilEqual(t, "calls of a and b", func() [2]int { return [2]int{models["a"].Count(), models["b"].Count()} }, [2]int{3, 3})

	close(resume)
	for _, id := range ids {
		assert.Equal(t, "level", env.WaitForJobs(job.Done, id).Level, job.Full)
	}
	assert.Equal(t, "calls of the fallback", models["c"].Count(), 0)
}

func TestPool_UsesFallbackOnlyWhenEveryMemberIsDown(t *testing.T) {
	t.Parallel()
	env, models := startPool(t, testenv.WithTripOnFirstFailure(time.Hour))
	models["a"].SetDown(true)
	for _, id := range testenv.NewIDs("job", 20) {
		result := env.RunJob(testenv.NewRequest(id))
		assert.Equal(t, "output", string(result.Output), `"from b"`)
		assert.Equal(t, "level", result.Level, job.Full)
	}

	models["b"].SetDown(true)
	assert.Equal(t, "output", string(env.RunJob(testenv.NewRequest("last")).Output), `"from c"`)
}

func TestPool_SendsEqualPrefixesToOneMember(t *testing.T) {
	t.Parallel()
	env, _ := startPool(t)
	usedMembers := map[string]bool{}
	for _, document := range testenv.NewIDs("document", 8) {
		members := map[string]bool{}
		for _, question := range testenv.NewIDs("question", 4) {
			result := env.RunJob(job.Request{Pipeline: testenv.Pipeline, Input: jsonx.String(strings.Repeat(document, 400) + question)})
			members[result.ProviderUsed] = true
			usedMembers[result.ProviderUsed] = true
		}
		assert.Equal(t, "members for "+document, len(members), 1)
	}
	assert.Equal(t, "members for all documents", len(usedMembers), 2)
}
