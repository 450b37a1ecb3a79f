package client

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// Health is the degradation level that a job would get if it were submitted now, with the reasons.
type Health struct {
	// Level is the worst level in Pipelines, or job.Emergency when no worker runs or the history is unavailable.
	Level job.Level `json:"degradation_level"`
	// Down names the breakers that are not closed, among those of the pipelines that have a worker.
	Down []string `json:"down"`
	// Pipelines has the level that a new job would get in each pipeline that has a worker or unfinished jobs.
	Pipelines map[string]job.Level `json:"pipelines"`
	// Reasons explains each level in Pipelines that is below job.Full. It is sorted by pipeline.
	Reasons []HealthReason `json:"reasons"`
	// Workers is the number of running workers.
	Workers int `json:"workers"`
	// History is the state of the history. While it is HistoryUnavailable, a job with an id is refused.
	History HistoryStatus `json:"history"`
}

// HealthReason is one cause of a pipeline's level being below job.Full.
type HealthReason struct {
	Pipeline string           `json:"pipeline"`
	Type     HealthReasonType `json:"type"`
	// Component is set for ReasonBreakerOpen and ReasonRateLimited.
	Component string `json:"component,omitzero"`
	Message   string `json:"message"`
}

// HealthReasonType classifies a HealthReason.
type HealthReasonType string

const (
	// ReasonBreakerOpen means that a component's breaker is not closed.
	ReasonBreakerOpen HealthReasonType = "breaker_open"
	// ReasonRateLimited means that rate-limit replies pause a component for more than 10 seconds.
	ReasonRateLimited HealthReasonType = "rate_limited"
	// ReasonJobsDying means that the pipeline's recent jobs became dead letters.
	ReasonJobsDying HealthReasonType = "jobs_dying"
	// ReasonNoWorker means that the pipeline has unfinished jobs, and no running worker serves it.
	ReasonNoWorker HealthReasonType = "no_worker"
)

// HealthReasonTypes lists every HealthReasonType.
func HealthReasonTypes() []HealthReasonType {
	return []HealthReasonType{ReasonBreakerOpen, ReasonRateLimited, ReasonJobsDying, ReasonNoWorker}
}

// Health computes the health of the system from its breakers, its rate-limit pauses, its recent jobs, its workers
// and its history.
func (c *Client) Health(ctx context.Context) (Health, error) {
	pipelines, err := c.store.Pipelines().List(ctx)
	if err != nil {
		return Health{}, err
	}
	state, err := c.readFleetState(ctx)
	if err != nil {
		return Health{}, err
	}

	unservedPipelines := slices.DeleteFunc(slices.Clone(pipelines), func(pipeline store.Row[store.Pipeline]) bool {
		return hasWorker(state.reports, pipeline.Name)
	})
	backlogs, err := c.describePipelines(ctx, unservedPipelines...)
	if err != nil {
		return Health{}, err
	}
	history, err := c.measureHistory(ctx)
	if err != nil {
		return Health{}, err
	}

	history.addWorkerErrors(state.reports)
	return computeHealth(pipelines, backlogs, state, history), nil
}

// computeHealth returns the health of pipelines in state. backlogs must include every pipeline that has no worker.
func computeHealth(pipelines []store.Row[store.Pipeline], backlogs []Pipeline, state fleetState, history HistoryStatus) Health {
	health := Health{
		Level:     job.Full,
		Down:      []string{},
		Pipelines: map[string]job.Level{},
		Reasons:   []HealthReason{},
		Workers:   len(state.reports),
		History:   history,
	}
	if len(state.reports) == 0 || history.State == HistoryUnavailable {
		health.Level = job.Emergency
	}

	unavailable := state.findUnavailableComponents()
	for _, pipeline := range pipelines {
		if !hasWorker(state.reports, pipeline.Name) || job.IsDelivery(pipeline.Name) {
			continue
		}
		health.addForecast(pipeline.Name, pipeline.Value.Steps, unavailable)
		if cause, ok := state.detectDyingJobs(pipeline.Name); ok {
			message := "its jobs are dying, the latest with " + cause
			health.addEmergency(HealthReason{Pipeline: pipeline.Name, Type: ReasonJobsDying, Message: message})
		}
	}
	for _, pipeline := range backlogs {
		jobCount := pipeline.Pending + pipeline.Waiting
		if jobCount > 0 && !pipeline.Internal && !hasWorker(state.reports, pipeline.Name) {
			message := fmt.Sprintf("no running worker serves its jobs (%d unfinished)", jobCount)
			health.addEmergency(HealthReason{Pipeline: pipeline.Name, Type: ReasonNoWorker, Message: message})
		}
	}

	slices.Sort(health.Down)
	health.Down = slices.Compact(health.Down)
	slices.SortStableFunc(health.Reasons, func(a, b HealthReason) int { return strings.Compare(a.Pipeline, b.Pipeline) })
	return health
}

// addForecast sets the level of pipeline from the components that are unavailable.
func (h *Health) addForecast(pipeline string, steps []job.StepPlan, unavailable map[string]HealthReason) {
	level := policy.ForecastLevel(steps, func(name string) bool { return unavailable[name].Type != "" })
	h.Pipelines[pipeline] = level
	h.Level = policy.GetWorseLevel(h.Level, level)

	for _, name := range slices.Sorted(maps.Keys(collectBreakerNames(steps))) {
		reason, ok := unavailable[name]
		if reason.Type == ReasonBreakerOpen {
			h.Down = append(h.Down, name)
		}
		if ok && level != job.Full {
			reason.Pipeline = pipeline
			h.Reasons = append(h.Reasons, reason)
		}
	}
}

func (h *Health) addEmergency(reason HealthReason) {
	h.Level = job.Emergency
	h.Pipelines[reason.Pipeline] = job.Emergency
	h.Reasons = append(h.Reasons, reason)
}
