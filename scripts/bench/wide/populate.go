//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/job"
)

const (
	batchName = "rows"
	// defaultPageSize is the number of jobs or dead letters that a list returns by default.
	defaultPageSize   = 50
	jobsPerBulkSubmit = 5000
	// breakerDelay is long enough for a forced breaker state to reach the worker, which does not confirm it.
	breakerDelay = 300 * time.Millisecond
)

// populateStore stores the scenario's jobs and a finished batch, unless an earlier run with the -keep flag has done so.
func (s *system) populateStore(ctx context.Context) error {
	s.deadLetterCount = s.storedJobCount / 20
	s.delayedJobCount = s.storedJobCount / 20
	if _, err := s.client.Batch(ctx, batchName); !errors.Is(err, client.ErrNotFound) {
		return err // This is nil if the batch exists.
	}

	// While echo's breaker is open, jobs use the template. The count of dead letters verifies that they did.
	if _, err := s.client.SetCircuit(ctx, "echo", client.ForceOpen, 0); err != nil {
		return err
	}
	time.Sleep(breakerDelay)
	if err := s.storeJobs(ctx); err != nil {
		return err
	}
	stats, err := s.client.DeadLetterStats(ctx)
	if err := cmp.Or(err, checkEqual("dead letters", stats.Total, s.deadLetterCount)); err != nil {
		return err
	}

	// The batch uses echo. The export operation verifies that by checking each row's output.
	if _, err := s.client.SetCircuit(ctx, "echo", client.ForceClosed, 0); err != nil {
		return err
	}
	time.Sleep(breakerDelay)
	return s.runBatch(ctx)
}

// storeJobs submits dead, done and delayed jobs, distributed over the pipelines.
// The first page of dead letters has inputs of the scenario's size, and every other job has a small input.
func (s *system) storeJobs(ctx context.Context) error {
	submittedCount := 0
	for _, part := range []struct {
		jobCount int
		jobBytes int
		key      string
		delay    time.Duration
	}{
		{jobCount: defaultPageSize, jobBytes: s.jobBytes, key: rejectedKey},
		{jobCount: s.deadLetterCount - defaultPageSize, jobBytes: baseJobBytes, key: rejectedKey},
		{jobCount: s.storedJobCount - s.deadLetterCount - s.delayedJobCount, jobBytes: baseJobBytes, key: acceptedKey},
		{jobCount: s.delayedJobCount, jobBytes: baseJobBytes, key: acceptedKey, delay: 24 * time.Hour},
	} {
		for remainingCount := part.jobCount; remainingCount > 0; remainingCount -= jobsPerBulkSubmit {
			requests := make([]job.Request, min(remainingCount, jobsPerBulkSubmit))
			for i := range requests {
				requests[i] = job.Request{
					Pipeline: getPipelineName(submittedCount % s.pipelineCount),
					Input:    newInput(part.key, submittedCount, part.jobBytes),
					Delay:    job.Duration(part.delay),
				}
				submittedCount++
			}
			if err := s.submitRequests(ctx, requests...); err != nil {
				return err
			}
		}

		if err := s.waitForResultCount(ctx, min(submittedCount, s.storedJobCount-s.delayedJobCount)); err != nil {
			return err
		}
	}
	return nil
}

// runBatch submits the batch, and waits until all of its rows are terminal.
func (s *system) runBatch(ctx context.Context) error {
	rows := func(yield func(job.Row, error) bool) {
		for i := range s.batchRowCount {
			if !yield(job.Row{Input: newInput(acceptedKey, i, s.jobBytes)}, nil) {
				return
			}
		}
	}
	if _, err := s.client.SubmitBatch(ctx, client.BatchSpec{Name: batchName, Pipeline: getPipelineName(0)}, rows, nil); err != nil {
		return err
	}
	return s.waitForResultCount(ctx, s.storedJobCount-s.delayedJobCount+s.batchRowCount)
}

// waitForResultCount reads the count from the history, because the results stream keeps only the latest results.
func (s *system) waitForResultCount(ctx context.Context, expected int) error {
	return s.worker.PollWhileRunning(ctx, 10*pollInterval, func() error {
		totals, err := s.client.Usage(ctx, client.UsageQuery{By: client.ByDay})
		if err != nil {
			return err
		}
		return checkEqual("finished jobs", countJobs(totals), expected)
	})
}
