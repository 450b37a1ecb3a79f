package engine_test

import (
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// newWorkerConfig returns a Config in which testenv.Pipeline runs steps, with a quick component for each of handlersByName.
func newWorkerConfig(handlersByName map[string]handlers.Handler, steps ...config.Step) holdfast.Config {
	cfg := holdfast.Config{
		Components: map[string]holdfast.Component{},
		Pipelines:  map[string]holdfast.Pipeline{testenv.Pipeline: {Steps: steps}},
	}
	for name, handler := range handlersByName {
		cfg.Components[name] = testenv.NewQuickComponent(handler)
	}
	return cfg
}

func TestSteps_IndependentStepsRunConcurrentlyAndCheckpointSeparately(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	slow, release := testenv.NewBlockingFake()
	components := map[string]handlers.Handler{
		"slow":  slow,
		"quick": handlers.Template{Text: "R"},
		"join":  handlers.Template{Text: "{{.steps.left}}{{.steps.right}}"},
	}
	right := testenv.NewStep("right", "quick")
	right.After = []string{}
	env.StartWorker(newWorkerConfig(components, testenv.NewStep("left", "slow"), right, testenv.NewStep("both", "join")))

	env.Submit("j")
	assert.WaitUntilEqual(t, "the second step is checkpointed", func() bool {
		steps := env.GetRecord("j").Steps
		return len(steps) > 0 && steps[1].State == job.StepDone
	}, true)
	release()
	assert.Equal(t, "output", string(env.WaitForJobs(job.Done, "j").Output), `"jR"`)
}

func TestSteps_DeployKeepsEachOutputWithItsStep(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	first := testenv.NewFake(nil)
	components := map[string]handlers.Handler{
		"first":    first,
		"second":   handlers.Template{Text: "S"},
		"failing":  testenv.NewFailingFake("down"),
		"inserted": handlers.Template{Text: "I"},
		"replaced": handlers.Template{Text: "R"},
		"all":      handlers.Template{Text: "{{.steps}}"},
	}
	oldWorker := env.StartWorker(newWorkerConfig(components,
		testenv.NewStep("s1", "first"), testenv.NewStep("s2", "second"),
		testenv.NewStep("s3", "failing"), testenv.NewStep("s4", "all")))
	env.Submit("j")
	dead := env.WaitForJobs(job.Dead, "j")
	assert.Equal(t, "partial", dead.Partial, true)
	assert.Equal(t, "partial output", string(dead.Output), `"S"`)
	assert.Equal(t, "state of the last step", dead.Steps[3].State, job.StepSkipped)
	const expectedSuffix = "Finished: s1, s2. Missing: s3, s4."
	if !strings.HasSuffix(dead.Notice, expectedSuffix) {
		t.Errorf("notice: actual %q, expected it to end with %q", dead.Notice, expectedSuffix)
	}
	oldWorker.Stop()

	// The deploy inserts a step at the front, renames the first step, and gives the second step's name to other work.
	env.StartWorker(newWorkerConfig(components,
		testenv.NewStep("s1", "inserted"), testenv.NewStep("moved", "first"),
		testenv.NewStep("s2", "replaced"), testenv.NewStep("s4", "all")))
	_, err := env.Client.Replay(env.Ctx, dlq.Filter{IDs: []string{"j"}}, dlq.ReplayOptions{})
	assert.NoError(t, err)
	assert.Equal(t, "output", string(env.WaitForJobs(job.Done, "j").Output), `"{\"moved\":\"j\",\"s1\":\"I\",\"s2\":\"R\"}"`)
	assert.Equal(t, "calls of the renamed step", first.CallCount(), 1)
}

func TestSteps_DeployThatMakesStepStricterRunsItAgain(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	components := map[string]handlers.Handler{"flaky": testenv.NewFailingFake("down"), "text": handlers.Template{Text: "[1]"}}
	optional := testenv.NewStep("optional", "flaky")
	optional.Optional = true
	typed := testenv.NewStep("typed", "text")
	last := testenv.NewStep("last", "flaky")
	oldWorker := env.StartWorker(newWorkerConfig(components, optional, typed, last))
	env.Submit("j")
	env.WaitForJobs(job.Dead, "j")
	oldWorker.Stop()

	optional.Optional = false
	typed.Schema = []byte(`{"type":"array"}`)
	components["flaky"] = testenv.NewFake(nil)
	env.StartWorker(newWorkerConfig(components, optional, typed, last))
	_, err := env.Client.Replay(env.Ctx, dlq.Filter{}, dlq.ReplayOptions{})
	assert.NoError(t, err)
	result := env.WaitForJobs(job.Done, "j")
	assert.Equal(t, "partial", result.Partial, false)
	assert.Equal(t, "output of the typed step", string(result.Steps[1].Output), "[1]")
}

func TestSteps_FallbackTemplateOutputIsNotPassedToNextStep(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	components := map[string]handlers.Handler{
		"failing":  testenv.NewFailingFake("down"),
		"fallback": handlers.Template{Text: "Sorry."},
		"quote":    handlers.Template{Text: "[{{.steps.find}}]"},
	}
	env.StartWorker(newWorkerConfig(components, testenv.NewStep("find", "failing", "fallback"), testenv.NewStep("write", "quote")))

	env.Submit("j")
	assert.Equal(t, "output", string(env.WaitForJobs(job.Done, "j").Output), `"[]"`)
}

func TestAgents_DoNotRetryFailedComponentThatTheyShare(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	shared := testenv.NewFailingFake("down")
	cfg := newWorkerConfig(map[string]handlers.Handler{"model": shared}, config.Step{Needs: "think"})
	cfg.Pipelines["no_wait"] = holdfast.Pipeline{Steps: []config.Step{{Needs: "think"}}, MaxWait: new(time.Duration(0))}
	for _, name := range []string{"a", "b"} {
		cfg.Agents = append(cfg.Agents, holdfast.Agent{Name: name, Can: []string{"think"}, Use: []config.Choice{{Component: "model"}}})
	}
	env.StartWorker(cfg)

	env.SubmitAll(job.Request{Pipeline: "no_wait", ID: "expiring", Input: []byte("1")}, testenv.NewRequest("waiting"))
	cause := env.WaitForJobs(job.Dead, "expiring").Error
	assert.Equal(t, "error type", cause.Type, job.Outage)
	assert.Contains(t, "error message", cause.Message, "b/model: shared with a")
	assert.WaitUntilEqual(t, "the other job waits", func() bool {
		wait := env.GetRecord("waiting").Wait
		return wait != nil && strings.Contains(wait.Reason, "shared with a")
	}, true)
	assert.Equal(t, "calls", shared.CallCount(), 6)
}
