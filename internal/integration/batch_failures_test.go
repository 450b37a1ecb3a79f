package integration_test

import (
	"strings"
	"testing"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// newTypedBatchEnvironment is newBatchEnvironment with a schema that requires "city", which the models' usual answers lack.
func newTypedBatchEnvironment(t *testing.T, chain ...string) *testenv.ModelEnvironment {
	t.Helper()
	env := newBatchEnvironment(t, chain...)
	env.Config.Pipelines["batch"].Steps[0].Schema = env.Config.Pipelines["typed"].Steps[0].Schema
	return env
}

func TestFailureMonitor_PausesUntilResumed(t *testing.T) {
	t.Parallel()
	const rowCount = 400
	for name, chain := range map[string][]string{"rows die": {"gpt"}, "a template answers after paid calls": {"gpt", "fallback"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := newTypedBatchEnvironment(t, chain...)
			env.Config.Components["fallback"] = holdfast.Component{Handler: handlers.Template{Text: `{"city": "unknown"}`}}
			env.StartWorker(env.Config, holdfast.WithConcurrency(4))
			submitBatch(t, env, testenv.NewIDs("row", rowCount)...)

			batch := env.WaitForBatch("paused", "done")
			assert.Equal(t, "state", batch.State, "paused")
			assert.Contains(t, "reason", batch.Reason, "50 of its last 50 rows failed", "gpt")

			_, err := env.Client.ResumeBatch(env.Ctx, testenv.BatchName, 0)
			assert.NoError(t, err)
			batch = env.WaitForBatch("paused", "done")
			assert.Equal(t, "state after the resume", batch.State, "done")
			assert.Equal(t, "terminal rows", batch.Done+batch.Failed, rowCount)
		})
	}
}

func TestFailureMonitor_DoesNotPauseWhenHalfOfTheRowsSucceed(t *testing.T) {
	t.Parallel()
	env := newTypedBatchEnvironment(t, "gpt")
	env.GPT.Respond(func(call fake.Call) fake.Reply {
		if strings.Contains(call.Body, "good-") {
			return fake.Reply{Text: `{"city":"Lyon"}`}
		}
		return fake.Reply{Text: "prose", Usage: job.Usage{InputTokens: 3, OutputTokens: 1}}
	})
	env.StartWorker(env.Config, holdfast.WithConcurrency(4))
	var prompts []string
	for _, id := range testenv.NewIDs("row", 100) {
		prompts = append(prompts, "good-"+id, "bad-"+id)
	}
	submitBatch(t, env, prompts...)

	batch := env.WaitForBatch("paused", "done")
	assert.Equal(t, "state", batch.State, "done")
	assert.Equal(t, "failed rows", batch.Failed, 100)
}

func TestFailureMonitor_PausesForUnpaidFailuresOnlyAfterALongerRun(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		badRowCount    int
		expectedState  string
		expectedReason string
	}{
		"a burst":    {badRowCount: 60, expectedState: "done"},
		"a long run": {badRowCount: 2000, expectedState: "paused", expectedReason: "of its last 128 rows failed"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := newTypedBatchEnvironment(t, "gpt")
			env.GPT.Respond(func(call fake.Call) fake.Reply {
				if strings.HasPrefix(call.UserText, "bad") {
					return fake.Reply{Status: 400, Text: "malformed"}
				}
				return fake.Reply{Text: `{"city":"Nice"}`}
			})
			env.StartWorker(env.Config, holdfast.WithConcurrency(32))
			submitBatch(t, env, append(testenv.NewIDs("bad", test.badRowCount), testenv.NewIDs("good", 300)...)...)

			batch := env.WaitForBatch("paused", "done")
			assert.Equal(t, "state", batch.State, test.expectedState)
			assert.Contains(t, "reason", batch.Reason, test.expectedReason)
		})
	}
}
