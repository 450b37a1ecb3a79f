package integration_test

import (
	"cmp"
	"strings"
	"testing"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// newBatchEnvironment returns an environment whose pipeline "batch" tries the components in chain.
func newBatchEnvironment(t *testing.T, chain ...string) *testenv.ModelEnvironment {
	t.Helper()
	env := testenv.NewModelEnvironment(t)
	env.Config.Pipelines["batch"] = holdfast.Chain(chain...)
	return env
}

// submitBatch submits prompts to the pipeline "batch", as the batch testenv.BatchName.
func submitBatch(t *testing.T, env *testenv.ModelEnvironment, prompts ...string) client.Receipt {
	t.Helper()
	receipt, err := env.SubmitRows(client.BatchSpec{Name: testenv.BatchName, Pipeline: "batch"}, prompts...)
	assert.NoError(t, err)
	return receipt
}

// batchRun is the outcome of runBatch.
type batchRun struct {
	receipt client.Receipt
	// providers holds each row's provider, or its state if it has none, separated by spaces.
	providers string
}

// runBatch submits prompts, waits until the batch is done, and checks that its results are in the order of prompts.
func runBatch(t *testing.T, env *testenv.ModelEnvironment, prompts ...string) batchRun {
	t.Helper()
	receipt := submitBatch(t, env, prompts...)
	env.WaitForBatch("done")

	var providers, inputs []string
	assert.NoError(t, env.Client.BatchResults(env.Ctx, testenv.BatchName, func(row job.Row, result job.Job) error {
		providers = append(providers, cmp.Or(result.ProviderUsed, string(result.State)))
		inputs = append(inputs, strings.Trim(string(row.Input), `"`))
		return nil
	}))
	assert.DeepEqual(t, "order of the rows", inputs, prompts)
	return batchRun{receipt: receipt, providers: strings.Join(providers, " ")}
}

func TestBatch_ResubmissionReusesPaidAnswers(t *testing.T) {
	t.Parallel()
	env := newBatchEnvironment(t, "gpt", "canned")
	worker := env.StartWorker(env.Config)
	assert.Equal(t, "first run", runBatch(t, env, "a", "b", "a"),
		batchRun{receipt: client.Receipt{Rows: 3, New: 2, Kept: 1}, providers: "gpt gpt gpt"})

	env.GPT.SetDown(true)
	assert.Equal(t, "edited row", runBatch(t, env, "a", "c"),
		batchRun{receipt: client.Receipt{Rows: 2, New: 1, Kept: 1}, providers: "gpt canned"})
	env.GPT.SetDown(false)
	assert.Equal(t, "row that a template answered", runBatch(t, env, "a", "c"),
		batchRun{receipt: client.Receipt{Rows: 2, Rerun: 1, Kept: 1}, providers: "gpt gpt"})
	assert.Equal(t, "calls of the three runs", env.GPT.Count(), 2+3+1)

	worker.Stop()
	env.UpdateComponent("gpt", func(component *holdfast.Component) {
		component.Limits.RPM = 1e6
		component.Price = nil
	})
	worker = env.StartWorker(env.Config)
	assert.Equal(t, "changed limits and price", runBatch(t, env, "a"),
		batchRun{receipt: client.Receipt{Rows: 1, Kept: 1}, providers: "gpt"})

	worker.Stop()
	env.Config.Pipelines["batch"].Steps[0].Prompt = "Briefly: {{.input}}"
	env.StartWorker(env.Config)
	assert.Equal(t, "changed prompt", runBatch(t, env, "a"),
		batchRun{receipt: client.Receipt{Rows: 1, New: 1}, providers: "gpt"})
}

func TestBatch_IsRerunCancelledAndDeleted(t *testing.T) {
	t.Parallel()
	env := newBatchEnvironment(t, "gpt")
	env.StartWorker(env.Config)
	env.GPT.SetDown(true)
	assert.Equal(t, "during an outage", runBatch(t, env, "a", "b"),
		batchRun{receipt: client.Receipt{Rows: 2, New: 2}, providers: "dead dead"})
	assert.Equal(t, "failed rows", env.WaitForBatch("done").Failed, 2)
	env.GPT.SetDown(false)
	assert.Equal(t, "after the outage", runBatch(t, env, "a"),
		batchRun{receipt: client.Receipt{Rows: 1, Rerun: 1}, providers: "gpt"})
	assert.Equal(t, "dead letters", env.CountDeadLetters(), 0)

	assert.NoError(t, env.Client.Pause(env.Ctx, "batch"))
	env.GPT.Respond(fake.Script(fake.Reply{Hang: true}))
	submitBatch(t, env, "a", "c", "d")
	batch, err := env.Client.CancelBatch(env.Ctx, testenv.BatchName)
	assert.NoError(t, err)
	assert.Equal(t, "state", batch.State, "cancelled")
	assert.Equal(t, "cancelled rows", batch.Cancelled, 2)
	env.GPT.Respond(fake.Script(fake.Reply{Text: "ok"}))
	assert.NoError(t, env.Client.Resume(env.Ctx, "batch"))
	assert.Equal(t, "after the cancellation", runBatch(t, env, "a", "c", "d"),
		batchRun{receipt: client.Receipt{Rows: 3, Rerun: 2, Kept: 1}, providers: "gpt gpt gpt"})

	assert.NoError(t, env.Client.DeleteBatch(env.Ctx, testenv.BatchName))
	_, err = env.Client.Batch(env.Ctx, testenv.BatchName)
	assert.ErrorIs(t, "deleted batch", err, client.ErrNotFound)
	assert.WaitUntilEqual(t, "remaining messages", func() int { return env.CountMessages("JOBS", ">") }, 0)
	assert.Equal(t, "after the deletion", runBatch(t, env, "a"),
		batchRun{receipt: client.Receipt{Rows: 1, New: 1}, providers: "gpt"})
}

func TestBatch_AnswerToAnotherPromptIsNotReused(t *testing.T) {
	t.Parallel()
	env := newBatchEnvironment(t, "gpt")
	startWithPrompt := func(prompt string) *testenv.Worker {
		env.Config.Pipelines["batch"].Steps[0].Prompt = prompt
		return env.StartWorker(env.Config)
	}
	// The rows are submitted under the old prompt, and answered under the new one.
	startWithPrompt("Old: {{.input}}").Stop()
	submitBatch(t, env, "a", "b")
	worker := startWithPrompt("New: {{.input}}")
	env.WaitForBatch("done")
	worker.Stop()

	startWithPrompt("Old: {{.input}}")
	assert.Equal(t, "first run with the old prompt", runBatch(t, env, "a", "b"),
		batchRun{receipt: client.Receipt{Rows: 2, Rerun: 2}, providers: "gpt gpt"})
	assert.Equal(t, "second run with the old prompt", runBatch(t, env, "a", "b"),
		batchRun{receipt: client.Receipt{Rows: 2, Kept: 2}, providers: "gpt gpt"})

	_, err := env.SubmitRows(client.BatchSpec{Name: testenv.BatchName, Pipeline: "batch", Sample: true}, "a")
	assert.ErrorIs(t, "sample of a complete batch", err, client.ErrConflict)
	assert.Equal(t, "rows", env.WaitForBatch("done").Rows, 2)
}

func TestBatch_WorkerWithOnlyBatchRunsNoOtherJob(t *testing.T) {
	t.Parallel()
	env := newBatchEnvironment(t, "gpt")
	env.StartWorker(env.Config, holdfast.WithOnlyBatch(testenv.BatchName))
	_, err := env.SubmitRows(client.BatchSpec{Name: "other", Pipeline: "batch"}, "x", "y")
	assert.NoError(t, err)

	assert.Equal(t, "the worker's batch", runBatch(t, env, "a"),
		batchRun{receipt: client.Receipt{Rows: 1, New: 1}, providers: "gpt"})
	assert.Equal(t, "calls", env.GPT.Count(), 1)
}
