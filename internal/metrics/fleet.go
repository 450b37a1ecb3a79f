package metrics

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/job"
)

// statusTimeout is short, so that a scrape still returns the worker's own counters in time while NATS is unreachable.
const statusTimeout = 3 * time.Second

// StatusFunc reads the fleet's status.
type StatusFunc func(context.Context) (client.Status, error)

// fleetCollector is a prometheus.Collector for the gauges that are derived from the fleet's status.
type fleetCollector struct {
	names       Names
	getStatus   StatusFunc
	descriptors []*prometheus.Desc

	statusUp, workerCount, deadLetterCount *prometheus.Desc
	backlogJobs, backlogAge                *prometheus.Desc
	degradationLevel, healthReason         *prometheus.Desc
	breakerState                           *prometheus.Desc
	historyState, historyBacklog           *prometheus.Desc
}

func newFleetCollector(names Names, getStatus StatusFunc) *fleetCollector {
	c := &fleetCollector{names: names, getStatus: getStatus}
	c.statusUp = c.addGauge("fleet_status_up", "1 if this scrape could read the fleet's status. If 0, the other gauges are omitted.")
	c.workerCount = c.addGauge("workers", "Running workers.")
	c.deadLetterCount = c.addGauge("dlq_depth", "Dead letters.")
	c.backlogJobs = c.addGauge("backlog_jobs",
		"Unfinished jobs: pending (queued or running) or waiting (delay, backoff or outage).", pipelineLabel, "state")
	c.backlogAge = c.addGauge("backlog_age_seconds", "How long the oldest queued job has been queued.", pipelineLabel)
	c.degradationLevel = c.addGauge("degradation_level",
		"The level a new job would get: 0 full, 1 degraded, 2 minimal, 3 emergency.", pipelineLabel)
	c.healthReason = c.addGauge("health_reason", "1 while this reason keeps the level below full.", pipelineLabel, "reason")
	c.breakerState = c.addGauge("breaker_state", "0 closed, 1 half-open, 2 open.", componentLabel)
	c.historyState = c.addGauge("history_state", "1 for the history's state: off, ok, behind or unavailable. 0 for the others.", "state")
	c.historyBacklog = c.addGauge("history_backlog", "Results that have not been archived in the history.")
	return c
}

func (c *fleetCollector) addGauge(name, help string, labels ...string) *prometheus.Desc {
	descriptor := prometheus.NewDesc(namePrefix+name, help, labels, nil)
	c.descriptors = append(c.descriptors, descriptor)
	return descriptor
}

// Describe implements prometheus.Collector.
func (c *fleetCollector) Describe(out chan<- *prometheus.Desc) {
	for _, descriptor := range c.descriptors {
		out <- descriptor
	}
}

// Collect implements prometheus.Collector.
func (c *fleetCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), statusTimeout)
	defer cancel()
	status, err := c.getStatus(ctx)
	if err != nil {
		out <- newGaugeSample(c.statusUp, 0)
		return
	}

	out <- newGaugeSample(c.statusUp, 1)
	out <- newGaugeSample(c.workerCount, float64(len(status.Workers)))
	out <- newGaugeSample(c.deadLetterCount, float64(status.DLQ.Total))
	c.collectHistory(out, status.History)
	for pipelineIndex := range status.Pipelines {
		c.collectPipeline(out, status, pipelineIndex)
	}
	for _, circuit := range status.Circuits {
		if slices.Contains(c.names.Breakers, circuit.Name) {
			out <- newGaugeSample(c.breakerState, float64(slices.Index(breakerStates, circuit.State)), circuit.Name)
		}
	}
}

func (c *fleetCollector) collectHistory(out chan<- prometheus.Metric, history client.HistoryStatus) {
	stateValues := map[client.HistoryState]float64{history.State: 1}
	for _, state := range []client.HistoryState{client.HistoryOff, client.HistoryOK, client.HistoryBehind, client.HistoryUnavailable} {
		out <- newGaugeSample(c.historyState, stateValues[state], string(state))
	}
	out <- newGaugeSample(c.historyBacklog, float64(history.Backlog))
}

// collectPipeline sends the gauges of status.Pipelines[pipelineIndex] if this worker serves that pipeline, or if no
// worker does. Otherwise a pipeline without workers would be reported by none.
func (c *fleetCollector) collectPipeline(out chan<- prometheus.Metric, status client.Status, pipelineIndex int) {
	pipeline := status.Pipelines[pipelineIndex]
	reasonValues := map[client.HealthReasonType]float64{}
	for _, reason := range status.Health.Reasons {
		if reason.Pipeline == pipeline.Name {
			reasonValues[reason.Type] = 1
		}
	}
	if !slices.Contains(c.names.Pipelines, pipeline.Name) && reasonValues[client.ReasonNoWorker] == 0 {
		return
	}

	for _, reasonType := range client.HealthReasonTypes() {
		out <- newGaugeSample(c.healthReason, reasonValues[reasonType], pipeline.Name, string(reasonType))
	}
	out <- newGaugeSample(c.backlogJobs, float64(pipeline.Pending), pipeline.Name, string(job.Pending))
	out <- newGaugeSample(c.backlogJobs, float64(pipeline.Waiting), pipeline.Name, string(job.Waiting))

	var backlogAge time.Duration
	if !pipeline.Oldest.IsZero() {
		backlogAge = max(status.At.Sub(pipeline.Oldest), 0)
	}
	out <- newGaugeSample(c.backlogAge, backlogAge.Seconds(), pipeline.Name)

	level, isServed := status.Health.Pipelines[pipeline.Name]
	if !isServed {
		level = job.Emergency
	}
	out <- newGaugeSample(c.degradationLevel, float64(slices.Index(degradationLevels, level)), pipeline.Name)
}

func newGaugeSample(descriptor *prometheus.Desc, value float64, labelValues ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(descriptor, prometheus.GaugeValue, value, labelValues...)
}
