package metrics_test

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/metrics"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/internal/testpostgres"
	"github.com/holdfast/holdfast/job"
)

// scrapeMetrics returns the metrics of gatherer in the Prometheus text format.
func scrapeMetrics(t *testing.T, gatherer prometheus.Gatherer) string {
	t.Helper()
	families, err := gatherer.Gather()
	assert.NoError(t, err)

	var text strings.Builder
	for _, family := range families {
		_, err := expfmt.MetricFamilyToText(&text, family)
		assert.NoError(t, err)
	}
	return text.String()
}

// waitForSamples waits until gatherer reports each of samples. A sample is a line of the text format without the
// prefix "holdfast_", in which C and P abbreviate the labels of the test component and the test pipeline.
func waitForSamples(t *testing.T, gatherer prometheus.Gatherer, samples ...string) {
	t.Helper()
	labels := strings.NewReplacer("C", `component="`+testenv.Component+`"`, "P", `pipeline="`+testenv.Pipeline+`"`)
	for _, sample := range samples {
		series, expected, _ := strings.Cut(labels.Replace(sample), " ")
		assert.WaitUntilEqual(t, series, func() string {
			_, afterSeries, _ := strings.Cut(scrapeMetrics(t, gatherer), "\nholdfast_"+series+" ")
			value, _, _ := strings.Cut(afterSeries, "\n")
			return value
		}, expected)
	}
}

// newFailingFake returns a handler whose next call fails with the error in failures, or succeeds if there is none.
func newFailingFake() (fake *testenv.Fake, failures chan error) {
	failures = make(chan error, 1)
	fake = testenv.NewFake(func(context.Context, testenv.Call) error {
		select {
		case err := <-failures:
			return err
		default:
			return nil
		}
	})
	return fake, failures
}

// newOfflineMetrics returns metrics that can never read the fleet's status.
func newOfflineMetrics() *metrics.Metrics {
	names := metrics.Names{Components: []string{testenv.Component}, Pipelines: []string{testenv.Pipeline}}
	return metrics.New(names, func(context.Context) (client.Status, error) { return client.Status{}, errors.New("no NATS") })
}

func TestMetrics_CountRetriesAndDeadLetters(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	registry := prometheus.NewPedanticRegistry()
	fake, failures := newFailingFake()
	env.StartWorker(testenv.NewConfig(fake), holdfast.WithRegisterer(registry))
	waitForSamples(t, registry,
		`calls_total{C,outcome="reject"} 0`, `dlq_depth 0`, `breaker_state{C} 0`, `degradation_level{P} 0`, `workers 1`)

	failures <- errors.New("down")
	env.Submit("retried")
	env.WaitForJobs(job.Done, "retried")
	failures <- &job.Failure{Verdict: job.Reject, Message: "invalid"}
	env.Submit("dead")

	waitForSamples(t, registry,
		`dlq_depth 1`, `calls_total{C,outcome="ok"} 1`, `calls_total{C,outcome="retry"} 1`, `call_errors_total{C} 1`,
		`retries_total{C} 1`, `retry_delay_seconds_count{C} 1`, `call_duration_seconds_count{C} 3`,
		`jobs_total{level="full",P} 1`, `jobs_total{level="emergency",P} 1`)
}

func TestMetrics_ReportAnOutage(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	registry := prometheus.NewPedanticRegistry()
	fake, failures := newFailingFake()
	openAfterOneFailure := func(component *holdfast.Component) { component.Breaker.Failures = 1 }
	env.StartWorker(testenv.NewConfig(fake, openAfterOneFailure), holdfast.WithRegisterer(registry))

	failures <- errors.New("down")
	env.Submit("blocked")

	waitForSamples(t, registry,
		`breaker_state{C} 2`, `breaker_changes_total{C,to="open"} 1`, `breaker_changes_total{C,to="closed"} 0`,
		`degradation_level{P} 3`, `backlog_jobs{P,state="waiting"} 1`)
}

func TestMetrics_ReportCostAndTokensWithoutNATS(t *testing.T) {
	t.Parallel()
	offline := newOfflineMetrics()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(offline)

	event := job.Event{
		Component: testenv.Component,
		Usage:     job.Usage{InputTokens: 10, OutputTokens: 3, CachedTokens: -1},
		CostUSD:   new(0.25),
	}
	offline.OnCall(nil, engine.CallEvent{Event: event, IsFallback: true})
	event.Verdict = job.Repair
	offline.OnCall(nil, engine.CallEvent{Event: event})
	offline.OnTerminal(&record.Record{Pipeline: "unconfigured"})

	waitForSamples(t, registry,
		`fleet_status_up 0`, `cost_usd_total{C} 0.5`, `retry_cost_usd_total{C} 0.25`, `fallbacks_total{C} 1`,
		`tokens_total{C,type="input"} 20`, `tokens_total{C,type="output"} 6`, `cache_tokens_total{C,type="read"} 0`)
	unexpected := regexp.MustCompile("dlq_depth|unconfigured").FindString(scrapeMetrics(t, registry))
	assert.Equal(t, "fleet gauge or unconfigured label", unexpected, "")
}

func TestMetrics_IncludeEveryNameInRulesDashboardAndDocs(t *testing.T) {
	t.Parallel()
	registry := prometheus.NewPedanticRegistry()
	testenv.New(t).StartWorker(testenv.NewConfig(testenv.NewFake(nil)), holdfast.WithRegisterer(registry))
	scraped := scrapeMetrics(t, registry)

	for _, path := range []string{
		"deploy/prometheus-rules.yaml", "deploy/prometheus-rules_test.yaml", "deploy/grafana-dashboard.json", "docs/monitoring.md",
	} {
		content, err := os.ReadFile("../../" + path)
		assert.NoError(t, err)
		names := regexp.MustCompile(`holdfast_\w+`).FindAllString(string(content), -1)
		assert.Equal(t, path+" contains metric names", len(names) > 0, true)
		for _, name := range names {
			assert.Equal(t, path+": "+name+" exists", regexp.MustCompile(`\n`+name+`[ {]`).MatchString(scraped), true)
		}
	}

	problems, err := testutil.GatherAndLint(registry)
	assert.NoError(t, err)
	if len(problems) > 0 {
		t.Errorf("lint problems: actual %v, expected none", problems)
	}
}

func TestCollect_ReportsHealthReasons(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	registry := prometheus.NewPedanticRegistry()
	env.RegisterPipelines("orphan")
	env.StartWorker(testenv.NewConfig(testenv.NewFake(func(context.Context, testenv.Call) error {
		return &job.Failure{Verdict: job.Reject, Message: "invalid"}
	})), holdfast.WithRegisterer(registry))
	waitForSamples(t, registry, `health_reason{P,reason="jobs_dying"} 0`)

	env.Submit(testenv.NewIDs("rejected", 5)...)
	env.SubmitAll(job.Request{Pipeline: "orphan", Input: []byte("1")})

	waitForSamples(t, registry,
		`health_reason{P,reason="jobs_dying"} 1`, `health_reason{P,reason="no_worker"} 0`, `degradation_level{P} 3`,
		`health_reason{pipeline="orphan",reason="no_worker"} 1`, `degradation_level{pipeline="orphan"} 3`,
		`backlog_jobs{pipeline="orphan",state="pending"} 1`)
}

func TestCollect_ReportsHistoryStateAndBacklog(t *testing.T) {
	t.Parallel()
	postgres := testpostgres.Start(t)
	env := testenv.New(t)
	registry := prometheus.NewPedanticRegistry()
	env.StartWorker(testenv.NewConfig(testenv.NewFake(nil)), holdfast.WithRegisterer(registry), holdfast.WithHistory(postgres.URL()))
	waitForSamples(t, registry, `history_state{state="ok"} 1`, `history_state{state="unavailable"} 0`, `history_backlog 0`)

	postgres.Stop(t)
	env.SubmitAll(job.Request{Pipeline: testenv.Pipeline, Input: []byte("1")})

	waitForSamples(t, registry, `history_state{state="ok"} 0`, `history_state{state="unavailable"} 1`, `history_backlog 1`)
}

func BenchmarkJob(b *testing.B) {
	offline := newOfflineMetrics()
	now := time.Now()
	rec := &record.Record{Pipeline: testenv.Pipeline, State: job.Done, CreatedAt: now, EndedAt: now}
	call := engine.CallEvent{Component: testenv.Component, At: now, End: now}
	for b.Loop() {
		offline.OnCall(rec, call)
		offline.OnTerminal(rec)
	}
}
