// Package metrics exports Prometheus metrics for one worker.
//
// The counters and histograms in this file cover the calls and jobs of that worker alone. The gauges in fleet.go
// describe the fleet, which is all workers of the namespace, so every worker reports the same values for them.
package metrics

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

const (
	namePrefix = "holdfast_"

	componentLabel = "component"
	pipelineLabel  = "pipeline"

	// outcomeOK is the outcome label of a call that succeeded, and so has no verdict.
	outcomeOK job.Verdict = "ok"
)

// The index of a level or a breaker state in these lists is its value in a gauge.
var (
	degradationLevels = []job.Level{job.Full, job.Degraded, job.Minimal, job.Emergency}
	breakerStates     = []breakers.State{breakers.Closed, breakers.HalfOpen, breakers.Open}
)

// The upper bounds of the histograms' buckets, in seconds.
var (
	callDurationBuckets = []float64{.005, .025, .1, .25, .5, 1, 2.5, 5, 10, 20, 40, 60, 120, 300}
	retryDelayBuckets   = []float64{.1, .25, .5, 1, 2, 4, 8, 16, 32, 64, 300, 3600}
	jobDurationBuckets  = []float64{.01, .1, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 6 * 3600, 24 * 3600}
)

// Names lists the label values that come from the worker's configuration. An event with any other name is ignored.
type Names struct{ Components, Breakers, Pipelines []string }

// Metrics is an engine.Observer and a prometheus.Collector. New creates every series with the value zero, so that
// rate() includes the first event, and so that recording an event needs neither a lock nor a label hash.
type Metrics struct {
	collectors []prometheus.Collector
	components map[string]*componentSeries
	pipelines  map[string]*pipelineSeries
	// breakerTransitions is keyed by the breaker's name and then by its new state.
	breakerTransitions map[string]map[breakers.State]prometheus.Counter
}

// componentSeries holds the series of one component.
type componentSeries struct {
	callsByOutcome                    map[job.Verdict]prometheus.Counter
	errors, retries, fallbacks        prometheus.Counter
	cost, retryCost                   prometheus.Counter
	inputTokens, outputTokens         prometheus.Counter
	cacheReadTokens, cacheWriteTokens prometheus.Counter
	callDuration, retryDelay          prometheus.Observer
}

// pipelineSeries holds the series of one pipeline.
type pipelineSeries struct {
	jobsByLevel map[job.Level]prometheus.Counter
	jobDuration prometheus.Observer
}

// New returns the metrics of one worker. Each scrape calls getStatus once.
func New(names Names, getStatus StatusFunc) *Metrics {
	m := &Metrics{
		collectors:         []prometheus.Collector{newFleetCollector(names, getStatus)},
		components:         map[string]*componentSeries{},
		pipelines:          map[string]*pipelineSeries{},
		breakerTransitions: map[string]map[breakers.State]prometheus.Counter{},
	}
	m.addComponentSeries(names.Components)
	m.addPipelineSeries(names.Pipelines)
	m.addBreakerSeries(names.Breakers)
	return m
}

func (m *Metrics) addComponentSeries(names []string) {
	calls := m.addCounter("calls_total", "Calls, by outcome: ok, or the verdict of the failure.", componentLabel, "outcome")
	callErrors := m.addCounter("call_errors_total", "Calls that failed because of the component, not the job.", componentLabel)
	retries := m.addCounter("retries_total", "Calls that repeated a failed call.", componentLabel)
	fallbacks := m.addCounter("fallbacks_total", "Steps that fell back to this component from an earlier choice.", componentLabel)
	tokens := m.addCounter("tokens_total", "Tokens billed.", componentLabel, "type")
	cacheTokens := m.addCounter("cache_tokens_total",
		"Input tokens that were read from or written to the provider's cache.", componentLabel, "type")
	cost := m.addCounter("cost_usd_total", "Cost of calls at the configured prices.", componentLabel)
	retryCost := m.addCounter("retry_cost_usd_total", "Cost of failed calls, whose answers were not used.", componentLabel)
	callDuration := m.addHistogram("call_duration_seconds", "Duration of a call.", callDurationBuckets, componentLabel)
	retryDelay := m.addHistogram("retry_delay_seconds", "Backoff after a failed call.", retryDelayBuckets, componentLabel)

	outcomes := []job.Verdict{outcomeOK, job.Retry, job.Throttled, job.Fallback, job.Repair, job.Reject}
	for _, name := range names {
		m.components[name] = &componentSeries{
			callsByOutcome:   newCountersByLabel(calls, name, outcomes),
			errors:           callErrors.WithLabelValues(name),
			retries:          retries.WithLabelValues(name),
			fallbacks:        fallbacks.WithLabelValues(name),
			cost:             cost.WithLabelValues(name),
			retryCost:        retryCost.WithLabelValues(name),
			inputTokens:      tokens.WithLabelValues(name, "input"),
			outputTokens:     tokens.WithLabelValues(name, "output"),
			cacheReadTokens:  cacheTokens.WithLabelValues(name, "read"),
			cacheWriteTokens: cacheTokens.WithLabelValues(name, "write"),
			callDuration:     callDuration.WithLabelValues(name),
			retryDelay:       retryDelay.WithLabelValues(name),
		}
	}
}

func (m *Metrics) addPipelineSeries(names []string) {
	jobs := m.addCounter("jobs_total",
		"Jobs that this worker finished, by degradation level. The level emergency is a dead letter.", pipelineLabel, "level")
	jobDuration := m.addHistogram("job_duration_seconds",
		"Time from a job's submission to its terminal state.", jobDurationBuckets, pipelineLabel)

	for _, name := range names {
		m.pipelines[name] = &pipelineSeries{
			jobsByLevel: newCountersByLabel(jobs, name, degradationLevels),
			jobDuration: jobDuration.WithLabelValues(name),
		}
	}
}

func (m *Metrics) addBreakerSeries(names []string) {
	transitions := m.addCounter("breaker_changes_total",
		"Changes of a breaker's state. Every worker counts each change.", componentLabel, "to")
	for _, name := range names {
		m.breakerTransitions[name] = newCountersByLabel(transitions, name, breakerStates)
	}
}

func (m *Metrics) addCounter(name, help string, labels ...string) *prometheus.CounterVec {
	vector := prometheus.NewCounterVec(prometheus.CounterOpts{Name: namePrefix + name, Help: help}, labels)
	m.collectors = append(m.collectors, vector)
	return vector
}

func (m *Metrics) addHistogram(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	vector := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: namePrefix + name, Help: help, Buckets: buckets}, labels)
	m.collectors = append(m.collectors, vector)
	return vector
}

// newCountersByLabel creates the series of vector whose first label is name and whose second is each of labelValues.
func newCountersByLabel[T ~string](vector *prometheus.CounterVec, name string, labelValues []T) map[T]prometheus.Counter {
	counters := make(map[T]prometheus.Counter, len(labelValues))
	for _, value := range labelValues {
		counters[value] = vector.WithLabelValues(name, string(value))
	}
	return counters
}

// addToCounter adds amount to counter. It ignores a nil counter, which results from an unknown label value, and a
// negative amount, which a provider may report and on which Counter.Add would panic.
func addToCounter[T int64 | float64](counter prometheus.Counter, amount T) {
	if counter != nil && amount > 0 {
		counter.Add(float64(amount))
	}
}

// OnCall implements engine.Observer.
func (m *Metrics) OnCall(_ *record.Record, call engine.CallEvent) {
	series := m.components[call.Component]
	if series == nil {
		return
	}

	addToCounter(series.callsByOutcome[cmp.Or(call.Verdict, outcomeOK)], 1.0)
	series.callDuration.Observe(call.End.Sub(call.At).Seconds())
	if call.Unhealthy {
		series.errors.Inc()
	}
	if call.IsRetry {
		series.retries.Inc()
	}
	if call.IsFallback {
		series.fallbacks.Inc()
	}
	if call.Backoff > 0 {
		series.retryDelay.Observe(call.Backoff.Seconds())
	}

	addToCounter(series.inputTokens, call.Usage.InputTokens)
	addToCounter(series.outputTokens, call.Usage.OutputTokens)
	addToCounter(series.cacheReadTokens, call.Usage.CachedTokens)
	addToCounter(series.cacheWriteTokens, call.Usage.CacheWriteTokens)
	if call.CostUSD != nil {
		addToCounter(series.cost, *call.CostUSD)
		if call.Verdict != "" {
			addToCounter(series.retryCost, *call.CostUSD)
		}
	}
}

// OnTerminal implements engine.Observer. It does not count cancelled jobs.
func (m *Metrics) OnTerminal(rec *record.Record) {
	series := m.pipelines[rec.Pipeline]
	if series == nil || rec.State == job.Cancelled {
		return
	}
	addToCounter(series.jobsByLevel[cmp.Or(rec.Degradation.Level, job.Full)], 1.0)
	series.jobDuration.Observe(max(rec.EndedAt.Sub(rec.CreatedAt), 0).Seconds())
}

// RecordBreakerTransition counts a change of the named breaker to newState.
func (m *Metrics) RecordBreakerTransition(name string, newState breakers.State) {
	addToCounter(m.breakerTransitions[name][newState], 1.0)
}

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(out chan<- *prometheus.Desc) {
	for _, collector := range m.collectors {
		collector.Describe(out)
	}
}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	for _, collector := range m.collectors {
		collector.Collect(out)
	}
}
