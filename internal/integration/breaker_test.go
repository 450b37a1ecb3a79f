package integration_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestBreaker_TripStopsRunningAndNewWorkers(t *testing.T) {
	t.Parallel()
	for _, recovery := range []client.Setting{client.Auto, client.ForceClosed} {
		t.Run(string(recovery), func(t *testing.T) {
			t.Parallel()
			env := testenv.New(t)
			component, release := newRecoveringFake(1)
			release()
			cfg := testenv.NewConfig(component, testenv.WithTripOnFirstFailure(time.Hour))
			oldWorkers := env.StartWorkers(2, cfg)
			env.Submit("trigger")
			waitForLogMessage(t, breakerOpenedMessage, 1, oldWorkers...)

			ids := testenv.NewIDs("j", 20)
			env.Submit(ids...)
			assertNoJobStarts(t, env, "before the restart")
			stopWorkers(oldWorkers)
			env.StartWorker(cfg)
			assertNoJobStarts(t, env, "after the restart")
			assert.Equal(t, "calls", component.CallCount(), 1)

			setCircuit(t, env, recovery, 0)
			assertDoneAtFirstAttempt(t, env, ids...)
			env.WaitForJobs(job.Done, "trigger")
		})
	}
}

func TestBreaker_TrafficRampsUpAfterRecovery(t *testing.T) {
	t.Parallel()
	const workerCount, slotCount = 2, 16
	env := testenv.New(t)
	recovering, finishProbe := newRecoveringFake(1)
	blocking, _ := testenv.NewBlockingFake()
	// The job that trips the breaker is also the probe. Every other call blocks, so that only time raises the ramp's limit.
	component := testenv.NewFake(func(ctx context.Context, call testenv.Call) error {
		target := blocking
		if call.JobID == "trigger" {
			target = recovering
		}
		_, err := target.Call(ctx, &handlers.Request{JobID: call.JobID})
		return err
	})
	cfg := testenv.NewConfig(component, testenv.WithTripOnFirstFailure(100*time.Millisecond))
	env.StartWorkers(workerCount, cfg, holdfast.WithConcurrency(slotCount))
	env.Submit("trigger")
	assert.WaitUntilEqual(t, "calls", recovering.CallCount, 2)
	ids := testenv.NewIDs("j", 100)
	env.Submit(ids...)

	recoveredAt := time.Now()
	finishProbe()
	assert.WaitUntilEqual(t, "calls in flight", blocking.CallCount, workerCount*slotCount)

	// Each worker's limit begins at two calls and doubles every 250 ms. The successful probe adds one call.
	for interval, maxCount := range map[time.Duration]int{
		240 * time.Millisecond: 2*workerCount + 1,
		490 * time.Millisecond: 4*workerCount + 1,
	} {
		startedCount := 0
		for _, id := range ids {
			calls := blocking.Calls(id)
			if len(calls) > 0 && calls[0].At.Sub(recoveredAt) < interval {
				startedCount++
			}
		}
		if startedCount > maxCount {
			t.Errorf("calls within %s of the recovery: actual %d, expected at most %d", interval, startedCount, maxCount)
		}
	}
}

func TestSetCircuit_AppliesToEveryWorker(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(func(_ context.Context, call testenv.Call) error {
		if strings.HasPrefix(call.JobID, "bad") {
			return errors.New("down")
		}
		return nil
	})
	cfg := testenv.NewConfig(component, testenv.WithTripOnFirstFailure(50*time.Millisecond))
	cfg.Components["barrier"] = testenv.NewQuickComponent(testenv.NewFake(nil))
	workers := env.StartWorkers(2, cfg)

	setCircuit(t, env, client.ForceOpen, 0)
	waitForLogMessage(t, breakerOpenedMessage, 1, workers...)
	env.Submit("blocked")
	assertNoJobStarts(t, env, "while forced open")
	assert.Equal(t, "calls and probes while forced open", component.CallCount(), 0)

	setCircuit(t, env, client.ForceClosed, 0)
	assertDoneAtFirstAttempt(t, env, "blocked")
	waitForLogMessage(t, breakerClosedMessage, 1, workers...)
	env.Submit("bad1")
	assert.Equal(t, "attempts while forced closed", env.WaitForJobs(job.Dead, "bad1").Attempts, 3)
	assert.Equal(t, "state while forced closed", getCircuit(t, env).State, breakers.Closed)

	// A worker logs nothing for Auto on a closed breaker. It applies the changes to all breakers in order,
	// so its log line for a later change to the breaker "barrier" shows that it has applied Auto.
	assert.Equal(t, "forced after auto", setCircuit(t, env, client.Auto, 0).Forced, false)
	_, err := env.Client.SetCircuit(env.Ctx, "barrier", client.ForceOpen, 0)
	assert.NoError(t, err)
	waitForLogMessage(t, "component=barrier", 1, workers...)

	env.Submit("bad2")
	waitForLogMessage(t, fmt.Sprintf("%q component=%s ", breakerOpenedMessage, testenv.Component), 2, workers...)
	assert.Equal(t, "the breaker is closed after one failed job", getCircuit(t, env).State == breakers.Closed, false)
}

func TestSetCircuit_ForceOpenExpiresAfterDuration(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(nil)
	workers := env.StartWorkers(2, testenv.NewConfig(component, testenv.WithTripOnFirstFailure(time.Hour)))
	setCircuit(t, env, client.ForceOpen, 0)
	waitForLogMessage(t, breakerOpenedMessage, 1, workers...)
	env.Submit("blocked")

	forcedUntil := setCircuit(t, env, client.ForceOpen, 500*time.Millisecond).ForcedUntil
	assertDoneAtFirstAttempt(t, env, "blocked")
	assert.Equal(t, "ForcedUntil is zero", forcedUntil.IsZero(), false)
	assertAtLeast(t, "time from ForcedUntil to the call", component.Calls("blocked")[0].At.Sub(forcedUntil), 0)
	assert.Equal(t, "forced", getCircuit(t, env).Forced, false)
}

func TestSetCircuit_ForceClosedExpiresAfterDuration(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	workers := env.StartWorkers(2, testenv.NewConfig(testenv.NewFailingFake("down"), testenv.WithTripOnFirstFailure(time.Hour)))

	assert.Equal(t, "forced", setCircuit(t, env, client.ForceClosed, 300*time.Millisecond).Forced, true)
	assert.WaitUntilEqual(t, "forced", func() bool { return getCircuit(t, env).Forced }, false)
	env.Submit("trigger")
	waitForLogMessage(t, breakerOpenedMessage, 1, workers...)
}

func TestSetCircuit_AutoProbesBeforeClosing(t *testing.T) {
	t.Parallel()
	runForEachKind(t, time.Hour, func(t *testing.T, env *testenv.Environment, provider *fake.Server, cfg holdfast.Config) {
		provider.SetDown(true)
		env.StartWorker(cfg)
		ids := testenv.NewIDs("good", 20)
		env.Submit(ids...)
		waitForBreaker(t, env, breakers.Open)
		outageStart := getCircuit(t, env).Since

		assert.Equal(t, "state after auto", setCircuit(t, env, client.Auto, 0).State, breakers.HalfOpen)
		waitForBreaker(t, env, breakers.Open)
		assert.Equal(t, "start of the outage", getCircuit(t, env).Since, outageStart)

		provider.SetDown(false)
		setCircuit(t, env, client.Auto, 0)
		env.WaitForJobs(job.Done, ids...)
	})
}

func TestHealth_ReflectsOpenBreaker(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t)
	env.UpdateComponent("gpt", testenv.WithTripOnFirstFailure(time.Hour))
	env.StartWorker(env.Config)
	env.GPT.SetDown(true)

	env.RunPrompt("chat")
	env.RunPrompt("chat")
	assert.Equal(t, "calls to gpt: the first job, and the probe that confirms the trip", env.GPT.Count(), 2)
	health, err := env.Client.Health(env.Ctx)
	assert.NoError(t, err)
	assert.Equal(t, "level", health.Level, job.Emergency)
	assert.Equal(t, "level of chat", health.Pipelines["chat"], job.Minimal)
	assert.DeepEqual(t, "components that are down", health.Down, []string{"gpt"})
	assert.Equal(t, "workers", health.Workers, 1)
}
