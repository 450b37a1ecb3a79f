package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/scheduler"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// startJob runs the job of assignment on another goroutine. It requires c.mu.
func (c *Consumer) startJob(assignment scheduler.Assignment[*jobTask]) {
	task := assignment.Job
	ctx, cancel := context.WithCancel(c.callCtx)
	task.cancelCall = cancel
	if task.isTerminated {
		cancel()
	}

	c.goroutines.submitFunc(func() {
		result, err := c.advanceJob(ctx, cancel, task)
		cancel()

		c.mu.Lock()
		c.scheduler.Finish(assignment)
		// Deleting a batch purges its records, which does not make the write of a result fail.
		isTerminated := task.isTerminated || c.deletedBatches[task.record.Batch]
		c.mu.Unlock()
		c.NotifyDispatcher()

		switch {
		case isTerminated || errors.Is(err, store.ErrSuperseded):
			c.handleConflict(task)
		case err != nil || result.Interrupted:
			c.requeueJob(task)
		default:
			c.commitOutcome(task, result)
		}
	})
}

// handleTermination interrupts the job that has dispatchToken, because it was cancelled or has expired.
func (c *Consumer) handleTermination(dispatchToken uint64) {
	c.mu.Lock()
	task := c.tasks[dispatchToken]
	c.mu.Unlock()
	if task != nil {
		c.terminateTask(task)
	}
}

// terminateTask interrupts the job of task, and keeps its outcome from being committed.
func (c *Consumer) terminateTask(task *jobTask) {
	c.mu.Lock()
	defer c.mu.Unlock()
	task.isTerminated = true
	if task.cancelCall != nil {
		task.cancelCall()
	}
}

// advanceJob has the engine make the job's next calls, which updates task.record. The caller commits the outcome.
// The error is that of ctx, or of a read or write that had to precede the outcome.
func (c *Consumer) advanceJob(ctx context.Context, cancelCalls context.CancelFunc, task *jobTask) (engine.AdvanceResult, error) {
	if err := ctx.Err(); err != nil {
		return engine.AdvanceResult{}, err
	}
	jobRecord := &task.record.Record
	if task.isCrashCandidate {
		jobRecord.InProgress = true
		if err := c.commitWithRetry(store.Change{Record: task.record}); err != nil {
			return engine.AdvanceResult{}, err
		}
	}

	err := c.retryUntilShutdown("cannot read a large body", func() error { return c.store.FetchBodies(c.commitCtx, jobRecord) })
	if errors.Is(err, store.ErrBodyLost) {
		c.engine.MarkDead(jobRecord, job.Error{Type: job.Rejected, Message: err.Error()}, time.Now())
		return engine.AdvanceResult{}, nil
	}
	if err != nil {
		return engine.AdvanceResult{}, err
	}

	if task.inserted == nil {
		err = c.retryUntilShutdown("cannot load a job", func() error { return c.store.VerifyJob(c.commitCtx, task.record) })
	}
	if err != nil {
		return engine.AdvanceResult{}, err
	}
	if !jobRecord.Stream {
		return c.runEngine(ctx, task, nil)
	}

	stream, err := c.openTextStream(task, cancelCalls)
	if err != nil {
		return engine.AdvanceResult{}, err
	}
	result, err := c.runEngine(ctx, task, stream)
	stream.Close(jobRecord)
	if stream.isSuperseded.Load() {
		err = store.ErrSuperseded
	}
	return result, err
}

// runEngine advances the job of task, and stores the checkpoints that the engine asks for. The error is that of a checkpoint.
func (c *Consumer) runEngine(ctx context.Context, task *jobTask, stream engine.TextStream) (engine.AdvanceResult, error) {
	jobRecord := &task.record.Record
	var checkpointErr error
	result := c.engine.Advance(ctx, jobRecord, task.message.Time, stream, func() error {
		jobRecord.InProgress = task.isCrashCandidate // the calls of parallel steps are still in flight
		checkpointErr = task.waitForInsert()
		if checkpointErr == nil {
			checkpointErr = c.commitWithRetry(store.Change{Record: task.record})
		}
		return checkpointErr
	})
	jobRecord.InProgress = false
	return result, checkpointErr
}
