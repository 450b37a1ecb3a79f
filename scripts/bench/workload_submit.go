//go:build linux

package main

import (
	"cmp"
	"context"
)

// measureSubmit times submit, which must store the trial's jobs. It returns an error if any job runs.
func measureSubmit(ctx context.Context, t trial, submit func() error) (measurement, error) {
	result, err := measurePhase(t.system, t.jobCount, submit)
	result.workloadMetrics = []metric{
		result.getThroughputMetric(),
		{name: "producer's CPU per job, µs", value: result.toMicrosecondsPerJob(result.harnessCPUSeconds)},
	}
	return result, cmp.Or(err, t.checkFinishedCount(ctx, 0))
}

func measureBulkSubmit(ctx context.Context, t trial) (measurement, error) {
	return measureSubmit(ctx, t, func() error { return t.system.SubmitAll(ctx, t.jobCount) })
}

// newSingleSubmitMeasureFunc returns a measureFunc that submits one job per call, from goroutineCount goroutines.
func newSingleSubmitMeasureFunc(goroutineCount int) measureFunc {
	return func(ctx context.Context, t trial) (measurement, error) {
		return measureSubmit(ctx, t, func() error { return submitIndividually(ctx, t.jobCount, goroutineCount, t.system.Submit) })
	}
}
