package consumer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
)

// A deadline check is an entry in a scheduled dispatch message that becomes due at a job's deadline or max_wait.
// It has a queue of its own, so it expires the job wherever the job's own dispatch message is.

const (
	// unservedCheckInterval is how often a worker handles the deadline checks of pipelines that no worker serves.
	unservedCheckInterval = 2 * time.Second
	// deadlineFetchSize is the number of messages in one fetch from a deadline queue.
	deadlineFetchSize = 16
)

// handleDeadlineCheck performs the deadline check that task represents, and releases task.
func (c *Consumer) handleDeadlineCheck(task *jobTask) {
	checkDisposition := c.checkDeadline(c.commitCtx, task.record, task.message.queue.Pipeline, task.message.Time)
	c.releaseTask(task, checkDisposition)
}

// checkDeadline terminates the job of stored if it has passed its deadline or max_wait. stored is nil for a job that no
// longer exists, and dueAt is when the server published the check. It returns awaitRedelivery if the check must be repeated.
func (c *Consumer) checkDeadline(ctx context.Context, stored *store.StoredRecord, pipelineName string, dueAt time.Time) disposition {
	if stored == nil || stored.Pipeline != pipelineName {
		return acknowledge
	}
	previousState := stored.State
	if previousState.IsTerminal() {
		return getDisposition(c.store.FinalizeJob(ctx, stored)) // an earlier check may have been interrupted
	}

	now := time.Now()
	if dueAt.After(now) { // the server's clock is ahead of this worker's, and it decides when the check is due
		now = dueAt
	}
	expiry := c.engine.ExpireIfOverdue(&stored.Record, now)
	if expiry == engine.NotExpired {
		return acknowledge
	}
	if expiry != engine.Expired {
		return awaitRedelivery
	}

	if err := c.store.TerminateJob(ctx, stored, previousState, 0); err != nil {
		return awaitRedelivery
	}
	c.reportTerminalJob(&stored.Record)
	return acknowledge
}

// ExpireUnservedJobs enforces the deadlines of jobs whose pipeline no worker serves, until ctx is cancelled.
func (c *Consumer) ExpireUnservedJobs(ctx context.Context) {
	if c.options.OnlyBatch != "" {
		return
	}
	for timeutil.Sleep(ctx, unservedCheckInterval) {
		err := c.expireUnservedJobsOnce(ctx)
		if err != nil && ctx.Err() == nil {
			c.warnings.logRateLimited("cannot check the deadlines of pipelines without a worker", err)
		}
	}
}

func (c *Consumer) expireUnservedJobsOnce(ctx context.Context) error {
	c.mu.Lock()
	queues := slices.Clone(c.foreignDeadlineQueues)
	c.mu.Unlock()
	if len(queues) == 0 {
		return nil
	}

	reports, err := c.store.CollectReports(ctx)
	if err != nil {
		return err
	}
	for _, queue := range queues {
		isServed := slices.ContainsFunc(reports, func(report store.Report) bool {
			return slices.Contains(report.Pipelines, queue.Pipeline)
		})
		if !isServed {
			err = errors.Join(err, c.drainDeadlineQueue(ctx, queue))
		}
	}
	return err
}

// drainDeadlineQueue handles the deadline checks that are due in queue. A check that fails is redelivered after the lease.
func (c *Consumer) drainDeadlineQueue(ctx context.Context, queue store.Queue) error {
	hasMessages, err := c.store.HasMessages(ctx, queue)
	if !hasMessages {
		return err
	}
	reader, err := c.store.NewQueueReader(queue, c.options.Lease)
	if err != nil {
		return err
	}
	defer reader.Close()

	for hasMessages {
		var messages []*store.DispatchMessage
		messages, hasMessages, err = reader.Fetch(ctx, deadlineFetchSize)
		for _, message := range messages {
			err = errors.Join(err, c.checkDeadlines(ctx, message, queue.Pipeline))
		}
		if err != nil {
			return err
		}
	}
	return reader.Reclaim(ctx)
}

// checkDeadlines performs every deadline check in message, and acknowledges message unless one must be repeated.
func (c *Consumer) checkDeadlines(ctx context.Context, message *store.DispatchMessage, pipelineName string) error {
	if message.DecodeError != nil { // a worker that serves the pipeline stores it as a dead letter
		return nil
	}
	records, err := c.store.Load(ctx, pipelineName, message.Entries)
	if err != nil {
		return err
	}

	needsRedelivery := false
	for _, stored := range records {
		checkDisposition := c.checkDeadline(ctx, stored, pipelineName, message.Time)
		if checkDisposition == awaitRedelivery {
			needsRedelivery = true
		}
	}
	if !needsRedelivery {
		message.Ack()
	}
	return nil
}
