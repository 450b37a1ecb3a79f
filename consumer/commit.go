package consumer

import (
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// minScheduledDelay is the resolution of the server's message schedules.
// During a shorter backoff the job stays in the worker, without a slot.
const minScheduledDelay = 250 * time.Millisecond

// commitOutcome stores task.record after a run, and sends the job where its new state requires.
func (c *Consumer) commitOutcome(task *jobTask, result engine.AdvanceResult) {
	stored := task.record
	switch {
	case stored.State.IsTerminal():
		c.commitTerminalJob(task)
	case stored.State == job.Pending:
		c.commitCheckpoint(task, 0)
	case len(stored.Wait.For) > 0:
		c.commitBlockedJob(task, result.DeadlineCheckAt)
	case time.Until(stored.Wait.Until) < minScheduledDelay:
		c.commitCheckpoint(task, time.Until(stored.Wait.Until))
	default:
		c.commitAndRelease(task, store.Change{Record: stored, EnqueueStage: store.StageResumed, EnqueueAt: stored.Wait.Until})
	}
}

// commitTerminalJob stores the result of a terminal job, and then its dead letter and webhook job.
func (c *Consumer) commitTerminalJob(task *jobTask) {
	c.commitAsync(task, store.Change{Record: task.record, Retention: c.options.KeepResults}, func() {
		c.reportTerminalJob(&task.record.Record)
		c.releaseTask(task, getDisposition(c.finalizeWithRetry(task.record)))
	})
}

// finalizeWithRetry blocks until the terminal job stored is finalized, or c.commitCtx is cancelled.
func (c *Consumer) finalizeWithRetry(stored *store.StoredRecord) error {
	return c.retryUntilShutdown("cannot finalize a job", func() error { return c.store.FinalizeJob(c.commitCtx, stored) })
}

// reportTerminalJob passes a terminal job to the observers, and logs it if it is dead.
func (c *Consumer) reportTerminalJob(jobRecord *record.Record) {
	c.engine.Observer.OnTerminal(jobRecord)
	if jobRecord.State == job.Dead {
		cause := job.TruncateString(jobRecord.Error.Message, job.MaxReason)
		c.log.Warn("job dead-lettered",
			"job", jobRecord.ID, "pipeline", jobRecord.Pipeline, "type", jobRecord.Error.Type, "cause", cause)
	}
}

// commitCheckpoint stores the job's progress under the same dispatch token, and makes the job ready again after delay.
func (c *Consumer) commitCheckpoint(task *jobTask, delay time.Duration) {
	resumeAt := time.Now().Add(delay)
	c.commitAsync(task, store.Change{Record: task.record}, func() {
		remainingDelay := time.Until(resumeAt)
		if remainingDelay > 0 {
			time.AfterFunc(remainingDelay, func() { c.enqueueContinuation(task) })
		} else {
			c.enqueueContinuation(task)
		}
	})
}

func (c *Consumer) enqueueContinuation(task *jobTask) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pipeline := task.message.queue.pipeline
	c.enqueueTask(task, pipeline.scheduling.GetContinuationClass(), time.Now())
	c.activatePipeline(pipeline)
}

// commitBlockedJob moves the job to the queue of the components that it waits for.
// Unless deadlineCheckAt is zero, it also schedules a deadline check for that time.
func (c *Consumer) commitBlockedJob(task *jobTask, deadlineCheckAt time.Time) {
	stored := task.record
	change := store.Change{Record: stored, EnqueueStage: store.StageBlocked, DedicatedMessage: true, DeadlineCheckAt: deadlineCheckAt}
	c.commitAsync(task, change, func() {
		c.markBacklog(task.message.queue.pipeline, store.GetQueue(&stored.Record, store.StageBlocked))
		c.releaseTask(task, acknowledge)
	})
}

// requeueJob makes a job that has not started, or was interrupted, available to any worker that has a free slot.
func (c *Consumer) requeueJob(task *jobTask) {
	task.record.InProgress = false
	c.commitAndRelease(task, store.Change{Record: task.record, EnqueueStage: store.StageResumed, DedicatedMessage: true})
}

// deferToNewerWorker requeues, with a delay, a job that a later release has written and that this one cannot run.
func (c *Consumer) deferToNewerWorker(task *jobTask) {
	const newerWorkerDelay = 5 * time.Second
	err := fmt.Errorf("job %q needs reader version %d, and this worker has %d", task.ID, task.record.MinReader, record.ReaderVersion)
	c.warnings.logRateLimited("a job waits for a worker of a later release: upgrade this one", err)
	c.commitAndRelease(task, store.Change{Record: task.record, EnqueueStage: store.StageResumed, EnqueueAt: time.Now().Add(newerWorkerDelay)})
}

// startRequeues calls requeueJob for each of tasks on other goroutines.
func (c *Consumer) startRequeues(tasks []*jobTask) {
	for _, task := range tasks {
		c.goroutines.submitFunc(func() { c.requeueJob(task) })
	}
}

// commitAndRelease stores a change that enqueues a new dispatch message for the job, which makes the task's entry stale.
func (c *Consumer) commitAndRelease(task *jobTask, change store.Change) {
	c.commitAsync(task, change, func() { c.releaseTask(task, acknowledge) })
}

// commitAsync calls onCommitted after change is stored. If change cannot be stored, it releases task instead.
// Thousands of jobs wait for a commit at the same time, so none of them occupies a goroutine meanwhile.
func (c *Consumer) commitAsync(task *jobTask, change store.Change, onCommitted func()) {
	if err := task.waitForInsert(); err != nil {
		c.releaseTask(task, awaitRedelivery)
		return
	}
	c.store.CommitAsync(c.commitCtx, change, func(err error) {
		c.goroutines.submitFunc(func() {
			if err != nil && !errors.Is(err, store.ErrSuperseded) {
				err = c.commitWithRetry(change)
			}
			switch {
			case err == nil:
				onCommitted()
			case errors.Is(err, store.ErrSuperseded):
				c.handleConflict(task)
			default:
				c.releaseTask(task, awaitRedelivery)
			}
		})
	})
}

// commitWithRetry blocks until change is stored, another writer has superseded it, or c.commitCtx is cancelled.
func (c *Consumer) commitWithRetry(change store.Change) error {
	return c.retryUntilShutdown("cannot store a job", func() error { return c.store.Commit(c.commitCtx, change) })
}
