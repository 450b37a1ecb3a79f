package integration_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// respondUnlessBad answers status 500 to a job whose id begins with "bad", and succeeds for any other call.
func respondUnlessBad(call fake.Call) fake.Reply {
	if strings.Contains(call.Body, `"bad`) {
		return fake.Reply{Status: 500}
	}
	return fake.Reply{Text: fmt.Sprint("answer ", call.N), Usage: job.Usage{InputTokens: 1000, OutputTokens: 1000}}
}

// componentKind decides how a component is probed.
type componentKind string

const (
	// modelKind accepts synthetic probes.
	modelKind componentKind = "model"
	// httpKind can only be probed by a job.
	httpKind componentKind = "http"
)

// startProvider returns a provider that uses respondUnlessBad, and a Config whose one component calls it.
// That component has the default failure threshold, and costs $0.01 per call.
func startProvider(t *testing.T, kind componentKind, cooldown time.Duration) (provider *fake.Server, cfg holdfast.Config) {
	t.Helper()
	var handler handlers.Handler
	if kind == modelKind {
		provider = fake.OpenAI(respondUnlessBad)
		handler = handlers.OpenAI{URL: provider.URL, Model: "m"}
	} else {
		provider = fake.HTTP(respondUnlessBad)
		handler = handlers.HTTP{URL: provider.URL}
	}
	t.Cleanup(provider.Close)

	cfg = testenv.NewConfig(handler, func(component *holdfast.Component) {
		component.Breaker = breakers.Settings{Cooldown: cooldown}
		component.Price = &config.Price{Call: 0.01}
	})
	cfg.Lease = testenv.SteadyLease
	return provider, cfg
}

// runForEachKind runs test as a parallel subtest for each componentKind, with the results of startProvider.
func runForEachKind(t *testing.T, cooldown time.Duration, test func(*testing.T, *testenv.Environment, *fake.Server, holdfast.Config)) {
	t.Helper()
	for _, kind := range []componentKind{modelKind, httpKind} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			env := testenv.New(t)
			provider, cfg := startProvider(t, kind, cooldown)
			test(t, env, provider, cfg)
		})
	}
}

func TestProbe_TwoBadJobsDoNotSendGoodOnesToFallback(t *testing.T) {
	t.Parallel()
	runForEachKind(t, time.Hour, func(t *testing.T, env *testenv.Environment, _ *fake.Server, cfg holdfast.Config) {
		addFallbackTemplate(cfg)
		env.StartWorker(cfg)
		env.Submit("bad1", "bad2")
		env.WaitForJobs(job.Done, "bad1", "bad2")

		for _, id := range testenv.NewIDs("good", 27) {
			env.Submit(id)
			assert.Equal(t, "provider of "+id, env.WaitForJobs(job.Done, id).ProviderUsed, testenv.Component)
		}
	})
}

func TestProbe_GoodJobsBehindManyBadOnesDoNotWaitForEachOfThem(t *testing.T) {
	t.Parallel()
	runForEachKind(t, 2*time.Second, func(_ *testing.T, env *testenv.Environment, _ *fake.Server, cfg holdfast.Config) {
		env.RegisterPipelines(testenv.Pipeline)
		goodIDs := testenv.NewIDs("good", 5)
		env.Submit(testenv.NewIDs("bad", 200)...)
		env.Submit(goodIDs...)
		env.StartWorker(cfg, holdfast.WithConcurrency(8))

		// One cooldown for each bad job would take ten times the timeout of this wait.
		env.WaitForJobs(job.Done, goodIDs...)
	})
}

func TestProbe_FirstProbeIsNewestJobThatArrivedDuringOutage(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	provider, cfg := startProvider(t, httpKind, time.Hour)
	worker := env.StartWorker(cfg)
	env.Submit("warm-up")
	env.WaitForJobs(job.Done, "warm-up")
	setCircuit(t, env, client.ForceOpen, 0)
	waitForLogMessage(t, breakerOpenedMessage, 1, worker)
	env.Submit("bad-first") // This job completes any fetch that was already waiting.
	env.Submit(testenv.NewIDs("bad", 100)...)
	env.Submit("good")

	setCircuit(t, env, client.Auto, 0)
	env.WaitForJobs(job.Done, "good")
	assert.Equal(t, "probe", provider.Calls()[1].Body, `"good"`)
}

func TestProbe_RecoveredModelClosesBreakerWithoutTraffic(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	provider, cfg := startProvider(t, modelKind, 200*time.Millisecond)
	addFallbackTemplate(cfg)
	provider.SetDown(true)
	env.StartWorker(cfg)
	ids := testenv.NewIDs("good", 10)
	env.Submit(ids...)
	env.WaitForJobs(job.Done, ids...)
	waitForBreaker(t, env, breakers.Open)

	provider.SetDown(false)
	waitForBreaker(t, env, breakers.Closed)
	status, err := env.Client.Status(env.Ctx)
	assert.NoError(t, err)
	assert.Equal(t, "cost of the one successful probe", status.Totals.CostUSD, 0.01)
}

func TestProbe_JobsAreProbesIfModelRejectsSyntheticRequest(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	provider, cfg := startProvider(t, modelKind, 200*time.Millisecond)
	var isDown atomic.Bool
	isDown.Store(true)
	provider.Respond(func(call fake.Call) fake.Reply {
		switch {
		case !strings.HasPrefix(call.UserText, "good"):
			return fake.Reply{Status: 400, Text: "unsupported request"}
		case isDown.Load():
			return fake.Reply{Status: 503}
		}
		return respondUnlessBad(call)
	})
	env.StartWorker(cfg)
	ids := testenv.NewIDs("good", 10)
	env.Submit(ids...)
	waitForBreaker(t, env, breakers.Open)

	isDown.Store(false)
	env.WaitForJobs(job.Done, ids...)
}

func TestProbe_SingleDeadLetterIsRedrivenWithoutTraffic(t *testing.T) {
	t.Parallel()
	runForEachKind(t, 200*time.Millisecond, func(t *testing.T, env *testenv.Environment, provider *fake.Server, cfg holdfast.Config) {
		cfg.DLQ.RedriveAfter = time.Second
		provider.Respond(fake.Script(fake.Reply{Status: 503, Times: 3}, fake.Reply{Text: "recovered"}))
		env.StartWorker(cfg)
		env.Submit("good")

		assert.Equal(t, "redrives", env.WaitForState(job.Done, "good").Redrives, 1)
	})
}

func TestProbe_PassesToOneOtherWorkerWhenProberDies(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component, release := newRecoveringFake(1)
	cfg := testenv.NewConfig(component, testenv.WithTripOnFirstFailure(100*time.Millisecond))
	prober := env.StartWorker(cfg)
	env.Submit("trigger")
	assert.WaitUntilEqual(t, "calls", component.CallCount, 2)
	env.StartWorkers(2, cfg)
	ids := testenv.NewIDs("j", 20)
	env.Submit(ids...)

	prober.Disconnect()
	assert.WaitUntilEqual(t, "calls", component.CallCount, 3)
	assertNoJobStarts(t, env, "during the second probe")
	assert.Equal(t, "calls during the second probe", component.CallCount(), 3)

	release()
	env.WaitForJobs(job.Done, append(ids, "trigger")...)
}

func TestProbe_OneRunsAtATimeAndCancellingItStartsTheNext(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component, release := newRecoveringFake(1)
	cfg := testenv.NewConfig(component, testenv.WithTripOnFirstFailure(100*time.Millisecond))
	cfg.Lease = time.Hour // The probe's lease cannot expire, so only the cancellation can release it.
	env.StartWorkers(3, cfg)
	env.Submit("probe")
	assert.WaitUntilEqual(t, "calls", component.CallCount, 2)
	ids := testenv.NewIDs("j", 50)
	env.Submit(ids...)
	assertNoJobStarts(t, env, "during the first probe")
	assert.Equal(t, "calls during the first probe", component.CallCount(), 2)

	_, err := env.Client.Cancel(env.Ctx, "probe")
	assert.NoError(t, err)
	assert.WaitUntilEqual(t, "calls", component.CallCount, 3)
	assertNoJobStarts(t, env, "during the second probe")
	assert.Equal(t, "calls during the second probe", component.CallCount(), 3)
	assert.Equal(t, "breaker state", getCircuit(t, env).State, breakers.HalfOpen)

	release()
	assertDoneAtFirstAttempt(t, env, ids...)
}
