package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/job"
)

// editableStep is a step whose task, and therefore whose output, is unique.
type editableStep struct{ name, task string }

// editPipeline inserts, removes, renames or swaps a step, or gives a step's name to a new task.
func editPipeline(random *rand.Rand, steps []editableStep, newName string) []editableStep {
	steps = slices.Clone(steps)
	index := random.IntN(len(steps))
	switch random.IntN(5) {
	case 0:
		return slices.Insert(steps, random.IntN(len(steps)+1), editableStep{name: newName, task: newName})
	case 1:
		if len(steps) > 2 {
			return slices.Delete(steps, index, index+1)
		}
	case 2:
		steps[index].name = newName
	case 3:
		other := random.IntN(len(steps))
		steps[index], steps[other] = steps[other], steps[index]
	case 4:
		steps[index].task = newName
	}
	return steps
}

// newEngineWithSteps returns an engine that runs steps in order, and counts the calls of each task in callCounts.
func newEngineWithSteps(t *testing.T, steps []editableStep, callCounts map[string]int) *engine.Engine {
	t.Helper()
	cfg := config.Config{Components: map[string]config.Component{}}
	var pipeline config.Pipeline
	for _, step := range steps {
		cfg.Components[step.task] = config.Component{Handler: handlers.Func(func(context.Context, string) (string, error) {
			callCounts[step.task]++
			return "output of " + step.task, nil
		})}
		pipeline.Steps = append(pipeline.Steps, config.Step{Name: step.name, Use: []config.Choice{{Component: step.task}}})
	}
	cfg.Pipelines = map[string]config.Pipeline{testPipeline: pipeline}
	return newEngine(t, cfg)
}

func TestAlignSteps_RandomEditsKeepEachOutputWithItsStep(t *testing.T) {
	t.Parallel()
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 1))
		var steps []editableStep
		for i := range 2 + random.IntN(5) {
			steps = append(steps, editableStep{name: fmt.Sprint("step", i), task: fmt.Sprint("task", i)})
		}
		callCounts := map[string]int{}
		rec := newPendingRecord("j", `"input"`)
		beforeDeploy := newEngineWithSteps(t, steps, callCounts)
		for range 1 + random.IntN(len(steps)-1) { // Each Advance finishes one step.
			beforeDeploy.Advance(t.Context(), rec, time.Now(), nil, discardRecord)
		}

		for i := range 1 + random.IntN(4) {
			steps = editPipeline(random, steps, fmt.Sprint("new", i))
		}
		afterDeploy := newEngineWithSteps(t, steps, callCounts)
		for range steps {
			if rec.State == job.Pending {
				afterDeploy.Advance(t.Context(), rec, time.Now(), nil, discardRecord)
			}
		}

		if rec.State != job.Done || len(rec.Steps) != len(steps) {
			t.Fatalf("seed %d: job is %s with %d steps, expected done with %d", seed, rec.State, len(rec.Steps), len(steps))
		}
		for i, step := range steps {
			actual := string(rec.Steps[i].Output.JSON)
			expected := strconv.Quote("output of " + step.task)
			if rec.Steps[i].Name != step.name || actual != expected || callCounts[step.task] != 1 {
				t.Fatalf("seed %d: step %s has %s after %d calls, expected step %s with %s after 1",
					seed, rec.Steps[i].Name, actual, callCounts[step.task], step.name, expected)
			}
		}
	}
}
