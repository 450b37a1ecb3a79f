package engine_test

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

const failingInput = `"fail"`

// slowModel has a model's default settings. It answers jobs after jobLatency and probes after probeLatency,
// and fails a job with failingInput immediately.
type slowModel struct {
	jobLatency, probeLatency time.Duration
	jobCallCount             atomic.Int64
}

func (*slowModel) Traits() handlers.Traits                      { return handlers.OpenAI{Model: "m"}.Traits() }
func (m *slowModel) Open(*slog.Logger) (handlers.Caller, error) { return m, nil }
func (*slowModel) Close() error                                 { return nil }

func (m *slowModel) Call(ctx context.Context, request *handlers.Request) (handlers.Reply, error) {
	if string(request.Input) == failingInput {
		return handlers.Reply{}, &job.Failure{Verdict: job.Retry, Unhealthy: true, Status: 500}
	}

	latency := m.probeLatency
	if !request.Probe {
		latency = m.jobLatency
		m.jobCallCount.Add(1)
	}
	select {
	case <-time.After(latency):
		return handlers.Reply{Output: []byte(`"answer"`), Usage: job.Usage{InputTokens: 1, OutputTokens: 1}}, nil
	case <-ctx.Done():
		return handlers.Reply{}, ctx.Err()
	}
}

// startSlowModel returns an engine with default settings whose probe loop runs until the test ends.
func startSlowModel(t *testing.T, model *slowModel, limits config.Limits) *engine.Engine {
	t.Helper()
	e := newEngine(t, config.Config{
		Components: map[string]config.Component{"model": {Handler: model, Limits: limits, Price: &config.Price{Input: 1, Output: 1}}},
		Pipelines:  map[string]config.Pipeline{testPipeline: config.Chain("model")},
	})
	go e.GetControllers()["model"].RunProbes(t.Context())
	go e.GetControllers()["model"].MaintainShare(t.Context())
	synctest.Wait()
	return e
}

func advanceNewJob(t *testing.T, e *engine.Engine) *record.Record {
	return advanceJob(t, e, `"question"`)
}

func advanceJob(t *testing.T, e *engine.Engine, input string) *record.Record {
	rec := newPendingRecord("j", input)
	e.Advance(t.Context(), rec, time.Now(), nil, discardRecord)
	return rec
}

func assertBreakerState(t *testing.T, e *engine.Engine, expected breakers.State) {
	t.Helper()
	synctest.Wait()
	actual, _ := e.GetControllers()["model"].GetBreakerState(time.Now())
	assert.Equal(t, "breaker state", actual, expected)
}

func TestProbe_HangingModelOpensBreakerWithinAMinute(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		e := startSlowModel(t, &slowModel{jobLatency: time.Hour, probeLatency: time.Hour}, config.Limits{})
		var rec *record.Record
		var call sync.WaitGroup
		call.Go(func() { rec = advanceNewJob(t, e) })

		time.Sleep(time.Minute)
		assertBreakerState(t, e, breakers.Open)
		assert.Equal(t, "stalled calls", e.CountStalledCalls(), 1)

		call.Wait()
		assert.Equal(t, "cost_incomplete after a timeout", rec.ToJob().CostIncomplete, true)
	})
}

func TestProbe_LongAnswersLeaveBreakerClosed(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		model := &slowModel{jobLatency: 130 * time.Second, probeLatency: time.Second}
		e := startSlowModel(t, model, config.Limits{})
		time.AfterFunc(100*time.Second, func() {
			state, _ := e.GetControllers()["model"].GetBreakerState(time.Now())
			assert.Equal(t, "breaker state during the call", state, breakers.Closed)
		})

		view := advanceNewJob(t, e).ToJob()
		assert.Equal(t, "state", view.State, job.Done)
		assert.Equal(t, "cost_incomplete", view.CostIncomplete, false)
		assert.Equal(t, "calls", model.jobCallCount.Load(), 1)
	})
}

func TestProbe_AlwaysSlowModelIsTreatedAsHungOnlyOnce(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		e := startSlowModel(t, &slowModel{jobLatency: 130 * time.Second, probeLatency: 130 * time.Second}, config.Limits{})
		rec := advanceNewJob(t, e)
		assert.Equal(t, "state of the first job", rec.State, job.Done)
		assertBreakerState(t, e, breakers.Closed)

		go advanceNewJob(t, e)
		for range 12 {
			time.Sleep(10 * time.Second)
			assertBreakerState(t, e, breakers.Closed)
		}
	})
}

func TestProbe_FailingJobsLeaveBreakerOfSlowModelClosed(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		e := startSlowModel(t, &slowModel{jobLatency: 6 * time.Second, probeLatency: 6 * time.Second}, config.Limits{})
		for range 6 {
			advanceJob(t, e, failingInput)
		}
		assertBreakerState(t, e, breakers.Closed)
	})
}

func TestProbe_ServerAtItsConcurrencyLimitIsNotTreatedAsHung(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		e := startSlowModel(t, &slowModel{jobLatency: 70 * time.Second, probeLatency: 70 * time.Second}, config.Limits{Concurrency: 1})
		for range 2 {
			var call sync.WaitGroup
			call.Go(func() { advanceNewJob(t, e) })
			time.Sleep(65 * time.Second)
			assertBreakerState(t, e, breakers.Closed)
			call.Wait()
		}
	})
}

func TestProbe_SecondHangIsDetectedAsFastAsTheFirst(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		model := &slowModel{jobLatency: 55 * time.Second, probeLatency: time.Hour}
		e := startSlowModel(t, model, config.Limits{})
		advanceNewJob(t, e)
		model.jobLatency = time.Second
		advanceNewJob(t, e)

		model.jobLatency = time.Hour
		go advanceNewJob(t, e)
		time.Sleep(time.Minute)
		assertBreakerState(t, e, breakers.Open)
	})
}
