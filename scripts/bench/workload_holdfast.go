//go:build linux

package main

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
)

// getHoldfast returns the system of a workload that runs only on Holdfast.
func (t trial) getHoldfast() *holdfastSystem { return t.system.(*holdfastSystem) }

// newModelMeasureFunc returns a measureFunc that drains jobs whose inputs are prompts of about promptBytes.
// A prompt starts with the random text of the job's input. A longer prompt continues with text that JSON must escape.
func newModelMeasureFunc(promptBytes int) measureFunc {
	return func(ctx context.Context, t trial) (measurement, error) {
		const sentence = "Say \"why\" in a few words, café.\n"
		suffix := strings.Repeat(sentence, (promptBytes-t.shape.inputBytes)/len(sentence))
		if err := t.pauseSystem(ctx); err != nil {
			return measurement{}, err
		}

		err := t.getHoldfast().submitRequests(ctx, t.jobCount, func(jobNumber int) job.Request {
			input := t.shape.newInput(jobNumber)
			prompt := jsonx.String(input.Text + input.Padding + suffix)
			return job.Request{ID: formatJobID(workPipeline, jobNumber), Pipeline: workPipeline, Input: prompt}
		})
		if err != nil {
			return measurement{}, err
		}
		return measureResume(ctx, t)
	}
}

// measureSubmitAndDrain reports the time per job of a bulk submit and of the drain, so that job counts can be compared.
func measureSubmitAndDrain(ctx context.Context, t trial) (measurement, error) {
	if err := t.pauseSystem(ctx); err != nil {
		return measurement{}, err
	}
	submitResult, err := measureBulkSubmit(ctx, t)
	if err != nil {
		return measurement{}, err
	}

	result, err := measureResume(ctx, t)
	result.workloadMetrics = []metric{
		{name: submitTimeMetric, value: submitResult.toMicrosecondsPerJob(submitResult.elapsed.Seconds())},
		{name: drainTimeMetric, value: result.toMicrosecondsPerJob(result.elapsed.Seconds())},
	}
	return result, err
}

// measureRestart kills a worker that has a paused backlog, and times the start of another on the same data, which is
// still in the page cache. It then drains the backlog, to verify that no job was lost.
func measureRestart(ctx context.Context, t trial) (measurement, error) {
	if err := t.fillPausedQueue(ctx); err != nil {
		return measurement{}, err
	}
	t.getHoldfast().Close()
	result, err := measureStartup(ctx, t.getHoldfast())
	if err != nil {
		return measurement{}, err
	}

	_, err = measureResume(ctx, t)
	return result, err
}

// measureStartup starts a worker on the data of a closed system, and times it until a new job has its result.
func measureStartup(ctx context.Context, holdfast *holdfastSystem) (measurement, error) {
	var timeUntilReady time.Duration
	result, err := measurePhase(holdfast, 0, func() error {
		start := time.Now()
		if err := holdfast.addWorker(ctx); err != nil {
			return err
		}
		timeUntilReady = time.Since(start)
		if err := holdfast.connectClient(ctx); err != nil {
			return err
		}
		return holdfast.runExtraJob(ctx)
	})
	if err != nil {
		return measurement{}, err
	}
	result.workloadMetrics = []metric{
		{name: "until /readyz, s", value: timeUntilReady.Seconds()},
		{name: "until a new job's result, s", value: result.elapsed.Seconds()},
	}
	return result, nil
}

// measureIdleWorker measures the CPU usage of a worker and its embedded server, after their startup work is over.
// It then runs one job, to verify that they were able to.
func measureIdleWorker(ctx context.Context, t trial) (measurement, error) {
	holdfast := t.getHoldfast()
	pipelines, err := holdfast.client.Pipelines(ctx)
	if err := cmp.Or(err, checkCount("registered pipelines", len(pipelines), t.extraPipelineCount+1)); err != nil {
		return measurement{}, err
	}
	if !timeutil.Sleep(ctx, t.span/3) {
		return measurement{}, context.Cause(ctx)
	}

	result, err := measurePhase(holdfast, 0, func() error {
		timeutil.Sleep(ctx, t.span)
		return context.Cause(ctx)
	})
	if err != nil {
		return measurement{}, err
	}
	result.workloadMetrics = []metric{{name: coreShareMetric, value: 100 * result.systemCPUSeconds / result.elapsed.Seconds()}}

	if err := holdfast.Submit(ctx, 0); err != nil {
		return measurement{}, err
	}
	return result, holdfast.WaitUntilFinished(ctx, t.jobCount)
}
