//go:build linux

package main

import (
	"context"
	"fmt"
	"time"
)

// measureDrain fills a paused queue, and times it from the resume until the last result is stored and published.
func measureDrain(ctx context.Context, t trial) (measurement, error) {
	if err := t.fillPausedQueue(ctx); err != nil {
		return measurement{}, err
	}
	return measureResume(ctx, t)
}

// measureResume is the timed part of measureDrain. The system must be paused, with the trial's jobs queued.
func measureResume(ctx context.Context, t trial) (measurement, error) {
	if err := t.system.RunMaintenance(ctx); err != nil {
		return measurement{}, err
	}
	if err := t.checkFinishedCount(ctx, 0); err != nil {
		return measurement{}, fmt.Errorf("before the timed phase: %w", err)
	}

	result, err := measurePhase(t.system, t.jobCount, func() error {
		if err := t.system.Resume(ctx); err != nil {
			return err
		}
		return t.system.WaitUntilFinished(ctx, t.jobCount)
	})
	result.workloadMetrics = []metric{result.getThroughputMetric()}
	return result, err
}

// measureSlowCalls is measureDrain, compared with the ceiling: the throughput if every slot always had a call in progress.
func measureSlowCalls(ctx context.Context, t trial) (measurement, error) {
	result, err := measureDrain(ctx, t)
	ceiling := float64(t.workerCount*t.concurrency) / t.calls.delay.Seconds()
	result.workloadMetrics = append(result.workloadMetrics,
		metric{name: ceilingShareMetric, value: 100 * result.getJobsPerSecond() / ceiling, isHigherBetter: true})
	return result, err
}

// measureRetries is measureDrain, and also reports the share of retries that came before retryWait had elapsed.
func measureRetries(ctx context.Context, t trial) (measurement, error) {
	result, err := measureDrain(ctx, t)
	result.workloadMetrics = append(result.workloadMetrics,
		metric{name: "retries that came early, %", value: 100 * t.provider.getEarlyRetryShare(t.retryWait), isInformational: true})
	return result, err
}

// measureOutage counts the calls to a provider that is down for part of a drain.
// A longer backoff wastes fewer calls but recovers later, so it also reports the recovery time.
func measureOutage(ctx context.Context, t trial) (measurement, error) {
	result, err := measureDrain(ctx, t)
	counters := t.provider.getCounters()
	result.workloadMetrics = []metric{
		{name: wastedCallsMetric, value: float64(counters.failedCount)},
		{name: "from the end of the outage to the last result, s", value: time.Since(counters.outageEnd).Seconds()},
	}
	return result, err
}
