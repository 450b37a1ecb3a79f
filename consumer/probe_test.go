package consumer_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestProbe_FailingJobsNeitherBlockValidJobNorOpenBreakerInReplay(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(func(_ context.Context, call testenv.Call) error {
		if strings.HasPrefix(call.JobID, "failing") {
			return errors.New("down")
		}
		return nil
	})
	setCooldown := func(settings *holdfast.Component) {
		settings.Breaker = breakers.Settings{Cooldown: 500 * time.Millisecond}
	}
	env.StartWorker(testenv.NewConfig(component, setCooldown))

	failingIDs := testenv.NewIDs("failing", 8)
	env.Submit(failingIDs...)
	assert.WaitUntilEqual(t, "breaker", func() breakers.State { return getBreakerState(t, env) }, breakers.Open)
	env.Submit("valid")
	env.WaitForJobs(job.Done, "valid")

	// The failing jobs may open the breaker again before their attempts are exhausted. Each valid job closes it.
	assert.WaitUntilEqual(t, "dead letters", func() int {
		if getBreakerState(t, env) != breakers.Closed {
			env.WaitForJobs(job.Done, submitValidJob(t, env))
		}
		return env.CountDeadLetters()
	}, len(failingIDs))
	env.WaitForJobs(job.Done, submitValidJob(t, env))

	callsBeforeReplay := component.CallCount()
	_, err := env.Client.Replay(env.Ctx, dlq.Filter{}, dlq.ReplayOptions{})
	assert.NoError(t, err)
	env.WaitForJobs(job.Dead, failingIDs...)
	assert.Equal(t, "calls in the replay", component.CallCount()-callsBeforeReplay, 3*len(failingIDs))
	assert.Equal(t, "breaker", getBreakerState(t, env), breakers.Closed)
}

// submitValidJob returns the generated id of the job.
func submitValidJob(t *testing.T, env *testenv.Environment) string {
	submitted, err := env.Client.Submit(env.Ctx, testenv.NewRequest(""))
	assert.NoError(t, err)
	return submitted.ID
}
