package dlq_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func replayAll(t *testing.T, env *testenv.Environment, options dlq.ReplayOptions) dlq.Report {
	t.Helper()
	report, err := env.Client.Replay(env.Ctx, dlq.Filter{}, options)
	assert.NoError(t, err)
	return report
}

// newEnvironmentWithInterruptedReplay returns an environment in which job "a" is pending again and still has its dead letter.
func newEnvironmentWithInterruptedReplay(t *testing.T) *testenv.Environment {
	t.Helper()
	env := newEnvironmentWithDeadLetters(t, "a")
	rec := env.GetRecord("a")
	rec.ResetForReplay(false, time.Now())
	assert.NoError(t, env.Store.Commit(env.Ctx, store.Change{Record: rec, EnqueueStage: store.StageNew}))
	return env
}

func TestReplay_SkipsDeadLettersThatCannotRun(t *testing.T) {
	t.Parallel()
	env := newEnvironmentWithMixedDeadLetters(t)
	assert.Equal(t, "dry run", replayAll(t, env, dlq.ReplayOptions{DryRun: true}), dlq.Report{Matched: 4, Skipped: 2, DryRun: true})
	assert.Equal(t, "dead letters after a dry run", env.CountDeadLetters(), 4)

	assert.Equal(t, "report", replayAll(t, env, dlq.ReplayOptions{}), dlq.Report{Matched: 4, Replayed: 2, Skipped: 2})
	assert.Equal(t, "remaining dead letters", formatPages(t, env, dlq.Filter{}), "cd")
	env.StartWorker(testenv.NewConfig(testenv.NewFake(nil)))
	result := env.WaitForJobs(job.Done, "a", "b")
	assert.Equal(t, "output", string(result.Output), `"b"`)
	assert.Equal(t, "replays", result.Replays, 1)
}

func TestReplay_ConcurrentReplaysRunEachJobOnce(t *testing.T) {
	t.Parallel()
	const jobCount = 300
	env := newEnvironmentWithDeadLetters(t, testenv.NewIDs("j", jobCount)...)
	component := testenv.NewFake(nil)
	env.StartWorker(testenv.NewConfig(component))

	var reports [2]dlq.Report
	var replays errgroup.Group
	for i := range reports {
		replays.Go(func() (err error) {
			reports[i], err = env.Client.Replay(env.Ctx, dlq.Filter{}, dlq.ReplayOptions{})
			return err
		})
	}
	assert.NoError(t, replays.Wait())

	env.WaitUntilIdle()
	assert.Equal(t, "replayed", reports[0].Replayed+reports[1].Replayed, jobCount)
	assert.Equal(t, "calls", component.CallCount(), jobCount)
	assert.Equal(t, "dead letters", env.CountDeadLetters(), 0)
	assert.Equal(t, "results, one dead and one done for each job", env.CountResults(), 2*jobCount)
}

func TestReplay_AfterInterruptedReplayOnlyDeletesDeadLetter(t *testing.T) {
	t.Parallel()
	env := newEnvironmentWithInterruptedReplay(t)
	component := testenv.NewFake(nil)
	env.StartWorker(testenv.NewConfig(component))
	env.WaitForJobs(job.Done, "a")

	assert.Equal(t, "report", replayAll(t, env, dlq.ReplayOptions{}), dlq.Report{Matched: 1})
	env.WaitUntilIdle()
	assert.Equal(t, "calls", component.CallCount(), 1)
	assert.Equal(t, "dead letters", env.CountDeadLetters(), 0)
	assert.Equal(t, "results, one dead and one done", env.CountResults(), 2)
}

func TestPurge_AfterInterruptedReplayKeepsJob(t *testing.T) {
	t.Parallel()
	env := newEnvironmentWithInterruptedReplay(t)

	_, err := env.Client.Purge(env.Ctx, dlq.Filter{}, false)
	assert.NoError(t, err)
	assert.Equal(t, "dead letters", env.CountDeadLetters(), 0)
	assert.Equal(t, "state", env.GetRecord("a").State, job.Pending)
}

func TestReplay_JobThatDiesAfterInterruptedReplayHasOneDeadLetter(t *testing.T) {
	t.Parallel()
	env := newEnvironmentWithInterruptedReplay(t)
	env.StartWorker(testenv.NewConfig(testenv.NewFailingFake("still down")))
	env.WaitUntilIdle()

	stats, err := env.Client.DeadLetterStats(env.Ctx)
	assert.NoError(t, err)
	assert.Equal(t, "dead letters", stats.Total, 1)
	assert.Equal(t, "dead letters of the second failure", stats.ByErrorType[job.AllProvidersFailed], 1)
}

func TestReplay_JobsThatDieAgainRunOnceAndKeepDeadLetter(t *testing.T) {
	t.Parallel()
	const jobCount = 20
	env := newEnvironmentWithDeadLetters(t, testenv.NewIDs("j", jobCount)...)
	component := testenv.NewFake(func(context.Context, testenv.Call) error { return handlers.Reject(errors.New("no")) })
	env.StartWorker(testenv.NewConfig(component))

	start := time.Now()
	assert.Equal(t, "report", replayAll(t, env, dlq.ReplayOptions{Rate: 50}), dlq.Report{Matched: jobCount, Replayed: jobCount})
	assert.Equal(t, "the replay exceeded its rate", time.Since(start) < 300*time.Millisecond, false)
	env.WaitUntilIdle()
	assert.Equal(t, "calls", component.CallCount(), jobCount)
	assert.Equal(t, "dead letters", env.CountDeadLetters(), jobCount)
}

func TestReplay_RepeatsFinishedStepsOnlyWithFromStart(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	healthy := testenv.NewFake(nil)
	cfg := testenv.NewConfig(testenv.NewFailingFake("down"))
	cfg.Components["healthy"] = testenv.NewQuickComponent(healthy)
	cfg.Pipelines[testenv.Pipeline] = holdfast.Pipeline{Steps: []config.Step{
		testenv.NewStep("one", "healthy"), testenv.NewStep("two", testenv.Component),
	}}
	env.StartWorker(cfg)
	env.Submit("a")
	env.WaitUntilIdle()

	for _, test := range []struct {
		fromStart                       bool
		expectedCalls, expectedAttempts int
	}{
		{fromStart: false, expectedCalls: 1, expectedAttempts: 7},
		{fromStart: true, expectedCalls: 2, expectedAttempts: 11},
	} {
		replayAll(t, env, dlq.ReplayOptions{FromStart: test.fromStart})
		env.WaitUntilIdle()
		assert.Equal(t, "calls of the finished step", healthy.CallCount(), test.expectedCalls)
		assert.Equal(t, "attempts", env.WaitForJobs(job.Dead, "a").Attempts, test.expectedAttempts)
	}
}

func TestReplay_StopsWhenMostJobsDieAgain(t *testing.T) {
	t.Parallel()
	const jobCount, initialWindowSize = 2500, 100
	env := testenv.New(t)
	var isDown atomic.Bool
	isDown.Store(true)
	env.StartWorker(testenv.NewConfig(newSwitchableFake(&isDown)))
	ids := testenv.NewIDs("j", jobCount)
	env.Submit(ids...)
	assert.WaitUntilEqual(t, "dead letters", env.CountDeadLetters, jobCount)

	report := replayAll(t, env, dlq.ReplayOptions{})
	assert.Equal(t, "stopped during the outage", report.Stopped, true)
	assert.Equal(t, "replayed during the outage", report.Replayed, initialWindowSize)
	assert.WaitUntilEqual(t, "dead letters written", env.CountDeadLetterWrites, jobCount+initialWindowSize)
	stats, err := env.Client.DeadLetterStats(env.Ctx)
	assert.NoError(t, err)
	assert.Equal(t, "dead letters", stats.Total, jobCount)
	assert.Equal(t, "dead letters of the component", stats.ByComponent[testenv.Component], jobCount)

	isDown.Store(false)
	report = replayAll(t, env, dlq.ReplayOptions{})
	assert.Equal(t, "stopped after the outage", report.Stopped, false)
	assert.Equal(t, "replayed after the outage", report.Replayed, jobCount)
	env.WaitForJobs(job.Done, ids...)
	assert.Equal(t, "dead letters", env.CountDeadLetters(), 0)
}
