package client

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/outcomes"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// maxHealthyPause is the longest series of rate-limit pauses, with no successful call, that leaves health unchanged.
const maxHealthyPause = 10 * time.Second

// fleetState is a snapshot of the running workers, the breakers and the rate-limit pauses.
type fleetState struct {
	// now is the time of the snapshot.
	now time.Time
	// reports has one element for each running worker.
	reports   []store.Report
	circuits  []Circuit
	throttles []store.Row[ratelimit.Throttle]
}

func (c *Client) readFleetState(ctx context.Context) (state fleetState, err error) {
	state.reports, err = c.store.CollectReports(ctx)
	if err != nil {
		return fleetState{}, err
	}
	state.now = time.Now()
	state.circuits, err = c.listCircuits(ctx, state.reports)
	if err != nil {
		return fleetState{}, err
	}
	state.throttles, err = c.store.Throttles().List(ctx)
	return state, err
}

// hasWorker reports whether one of the workers in reports serves pipeline.
func hasWorker(reports []store.Report, pipeline string) bool {
	return slices.ContainsFunc(reports, func(report store.Report) bool { return slices.Contains(report.Pipelines, pipeline) })
}

// isRateLimited reports whether component is in a series of rate-limit pauses that is longer than maxHealthyPause.
// That includes the time between two pauses of the series, while the call that may end the series is in flight.
func (s fleetState) isRateLimited(component string, throttle ratelimit.Throttle) bool {
	if throttle.Until.Sub(throttle.Since) <= maxHealthyPause {
		return false
	}
	if s.now.Before(throttle.Until) {
		return true
	}

	hasSucceeded := slices.ContainsFunc(s.reports, func(report store.Report) bool {
		return report.LastSuccesses[component].After(throttle.At)
	})
	return throttle.ConsecutivePauses > 1 && !hasSucceeded && s.now.Sub(throttle.Until) < maxHealthyPause
}

// findUnavailableComponents maps each component that accepts no calls to the reason. The reasons have no Pipeline.
func (s fleetState) findUnavailableComponents() map[string]HealthReason {
	unavailable := map[string]HealthReason{}
	for _, row := range s.throttles {
		if s.isRateLimited(row.Name, row.Value) {
			message := fmt.Sprintf("%s is paused by rate limits, since %s", row.Name, row.Value.Since.UTC().Format(time.RFC3339))
			unavailable[row.Name] = HealthReason{Type: ReasonRateLimited, Component: row.Name, Message: message}
		}
	}
	for _, circuit := range s.circuits {
		if circuit.State != breakers.Closed {
			message := fmt.Sprintf("the breaker of %s is %s: %s", circuit.Name, circuit.State, circuit.Cause)
			unavailable[circuit.Name] = HealthReason{Type: ReasonBreakerOpen, Component: circuit.Name, Message: message}
		}
	}
	return unavailable
}

// detectDyingJobs reports whether the recent jobs of pipeline became dead letters, with the cause of the latest one.
func (s fleetState) detectDyingJobs(pipeline string) (cause string, ok bool) {
	summaries := make([]outcomes.Summary, len(s.reports))
	for i, report := range s.reports {
		summaries[i] = report.Outcomes[pipeline]
	}
	return outcomes.DetectFailure(summaries)
}

// getWaitReason returns why the jobs of pipeline may be waiting, or "" if nothing delays them.
func (c *Client) getWaitReason(ctx context.Context, pipeline string, reports []store.Report) (string, error) {
	row, err := c.store.Pipelines().Get(ctx, pipeline)
	switch {
	case err != nil:
		return "", err
	case row.Value.Paused:
		return "the pipeline is paused", nil
	case !hasWorker(reports, pipeline):
		return "no worker serves the pipeline", nil
	}
	circuits, err := c.listCircuits(ctx, reports)
	if err != nil {
		return "", err
	}

	isUsed := collectBreakerNames(row.Value.Steps)
	var reasons []string
	for _, circuit := range circuits {
		switch {
		case !isUsed[circuit.Name]:
		case circuit.State != breakers.Closed:
			reasons = append(reasons, circuit.Name+" is down")
		case !circuit.PausedUntil.IsZero():
			reasons = append(reasons, circuit.Name+" is rate-limited")
		}
	}
	return strings.Join(reasons, "; "), nil
}

// collectBreakerNames returns the set of the components and agents that steps use. A breaker has the name of either.
func collectBreakerNames(steps []job.StepPlan) map[string]bool {
	names := map[string]bool{}
	for _, step := range steps {
		for _, option := range step.Chain {
			names[option.Component] = true
			names[option.Agent] = true
		}
	}
	return names
}
