//go:build linux

package main

import (
	"context"

	"golang.org/x/sync/errgroup"
)

const (
	// jobsPerBulkSubmit is the number of jobs in one call of a system's bulk API.
	jobsPerBulkSubmit = 5000
	// concurrentProducerCount is the number of goroutines that submit single jobs concurrently.
	concurrentProducerCount = 64
)

// submitInChunks builds an item for each of jobCount jobs, and passes them to submit, jobsPerBulkSubmit at a time.
func submitInChunks[T any](jobCount int, newItem func(jobNumber int) T, submit func([]T) error) error {
	for firstNumber := 0; firstNumber < jobCount; firstNumber += jobsPerBulkSubmit {
		chunk := make([]T, min(jobsPerBulkSubmit, jobCount-firstNumber))
		for i := range chunk {
			chunk[i] = newItem(firstNumber + i)
		}
		if err := submit(chunk); err != nil {
			return err
		}
	}
	return nil
}

// submitIndividually divides jobCount jobs among goroutineCount goroutines. Each waits for one submit before it starts the next.
func submitIndividually(ctx context.Context, jobCount, goroutineCount int, submit func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for firstNumber := range goroutineCount {
		group.Go(func() error {
			for jobNumber := firstNumber; jobNumber < jobCount; jobNumber += goroutineCount {
				if err := submit(ctx, jobNumber); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
