//go:build linux

package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// measureLatency times each job from its submit until a subscriber receives its result.
// The load is open-loop: jobs are submitted at a fixed rate, and a slow submit does not delay the next.
func measureLatency(ctx context.Context, t trial) (measurement, error) {
	const submitInterval = time.Second / 200
	var mu sync.Mutex
	submitTimes := make([]time.Time, t.jobCount)
	latencies := make([]time.Duration, 0, t.jobCount)
	err := t.system.Subscribe(func(jobNumber int) {
		mu.Lock()
		defer mu.Unlock()
		latencies = append(latencies, time.Since(submitTimes[jobNumber]))
	})
	if err != nil {
		return measurement{}, err
	}

	result, err := measurePhase(t.system, t.jobCount, func() error {
		submits, submitCtx := errgroup.WithContext(ctx)
		start := time.Now()
		for jobNumber := 0; jobNumber < t.jobCount && submitCtx.Err() == nil; jobNumber++ {
			time.Sleep(time.Until(start.Add(time.Duration(jobNumber) * submitInterval)))
			mu.Lock()
			submitTimes[jobNumber] = time.Now()
			mu.Unlock()
			submits.Go(func() error { return t.system.Submit(submitCtx, jobNumber) })
		}
		if err := submits.Wait(); err != nil {
			return err
		}

		err := waitUntil(ctx, t.system, func() error {
			mu.Lock()
			defer mu.Unlock()
			return checkCount("results received", min(len(latencies), t.jobCount), t.jobCount)
		})
		if err != nil {
			return err
		}
		return t.system.WaitUntilFinished(ctx, t.jobCount)
	})
	if err != nil {
		return result, err
	}

	mu.Lock()
	defer mu.Unlock()
	slices.Sort(latencies)
	getMilliseconds := func(percentile int) float64 { return latencies[(len(latencies)*percentile-1)/100].Seconds() * 1000 }
	result.workloadMetrics = []metric{{name: "p50, ms", value: getMilliseconds(50)}, {name: p99Metric, value: getMilliseconds(99)}}
	return result, nil
}
