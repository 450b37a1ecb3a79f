//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// pauseDelay is long enough for a pause to reach every worker, since no system confirms that.
// A drain checks that no job ran before it was timed.
const pauseDelay = 300 * time.Millisecond

// A trial is one run of a workload, on a system that has started.
type trial struct {
	environment
	system   system
	jobCount int
}

// runTrial runs a workload on a new system, and verifies that the system did the work.
func (p plan) runTrial(
	ctx context.Context, load workload, factory systemFactory, runIndex int, binaryDirectory string,
) (measurement, error) {
	ctx, cancel := context.WithTimeout(ctx, p.trialTimeout)
	defer cancel()
	directory, err := os.MkdirTemp("", "holdfast-bench")
	if err != nil {
		return measurement{}, err
	}
	defer os.RemoveAll(directory)

	t := trial{
		systemOptions:   load.systemOptions,
		directory:       directory,
		binaryDirectory: binaryDirectory,
		span:            p.sizes.span,
		jobCount:        load.getJobCount(factory.name),
	}
	if p.profileDirectory != "" {
		t.profilePathPrefix = filepath.Join(p.profileDirectory, fmt.Sprintf("%s-run%d", load, runIndex+1))
	}
	t.shape = cmp.Or(t.shape, mainShape)
	t.workerCount = cmp.Or(t.workerCount, 1)
	t.concurrency = cmp.Or(t.concurrency, defaultConcurrency)
	t.provider, err = startProvider(t.calls, t.jobCount, t.span)
	if err != nil {
		return measurement{}, err
	}
	defer t.provider.Close()

	t.system = factory.newSystem(t.environment)
	defer t.system.Close()
	if err := t.system.Start(ctx); err != nil {
		return measurement{}, err
	}

	var finalBacklog backlog
	switch {
	case t.hasWaitingJobs:
		finalBacklog.waiting = p.sizes.waitingJobCount
		err = t.addWaitingJobs(ctx, finalBacklog.waiting)
	case t.submitOnly:
		finalBacklog.queued = t.jobCount
		err = t.pauseSystem(ctx)
	}
	if err != nil {
		return measurement{}, err
	}

	result, err := load.measure(ctx, t)
	if err != nil {
		return measurement{}, err
	}
	return result, t.verifyWork(ctx, finalBacklog)
}

func (t trial) pauseSystem(ctx context.Context) error {
	defer time.Sleep(pauseDelay)
	return t.system.Pause(ctx)
}

// fillPausedQueue pauses the system and submits the trial's jobs.
func (t trial) fillPausedQueue(ctx context.Context) error {
	if err := t.pauseSystem(ctx); err != nil {
		return err
	}
	return t.system.SubmitAll(ctx, t.jobCount)
}

// addWaitingJobs returns once jobCount jobs have failed their first attempt and are waiting for a retry.
func (t trial) addWaitingJobs(ctx context.Context, jobCount int) error {
	if err := t.system.SubmitWaitingJobs(ctx, jobCount); err != nil {
		return err
	}
	if err := t.waitForBacklog(ctx, backlog{waiting: jobCount}); err != nil {
		return err
	}
	return t.system.RunMaintenance(ctx)
}

// verifyWork checks the backlog, the number of calls and of finished jobs, and the outputs of about 200 evenly spaced
// jobs, which include the last.
func (t trial) verifyWork(ctx context.Context, expectedBacklog backlog) error {
	// A system may remove a job from its queue shortly after it publishes the result.
	backlogCtx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if err := t.waitForBacklog(backlogCtx, expectedBacklog); err != nil || t.submitOnly {
		return err
	}

	for jobNumber := t.jobCount - 1; jobNumber >= 0; jobNumber -= max(1, t.jobCount/200) {
		if err := t.shape.newInput(jobNumber).checkOutput(t.system.ReadOutput(ctx, jobNumber)); err != nil {
			return fmt.Errorf("job %d: %w", jobNumber, err)
		}
	}
	return cmp.Or(t.provider.checkServedOnce(), t.checkFinishedCount(ctx, t.jobCount))
}

func checkCount(description string, actual, expected int) error {
	if actual != expected {
		return fmt.Errorf("%s: actual %d, expected %d", description, actual, expected)
	}
	return nil
}

func (t trial) checkFinishedCount(ctx context.Context, expected int) error {
	actual, err := t.system.CountFinished(ctx)
	return cmp.Or(err, checkCount("finished jobs", actual, expected))
}

func (t trial) waitForBacklog(ctx context.Context, expected backlog) error {
	return waitWithInterval(ctx, t.system, 100*time.Millisecond, func() error {
		actual, err := t.system.CountBacklog(ctx)
		return cmp.Or(err,
			checkCount("queued jobs", actual.queued, expected.queued), checkCount("waiting jobs", actual.waiting, expected.waiting))
	})
}
