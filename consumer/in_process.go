package consumer

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/inprocess"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
)

// An in-process job is a synchronous job that the worker which accepted it runs at once, while its record is being stored.
// It has no dispatch message until it must wait. If the worker dies, so does the caller's connection, and the job's
// deadline check ends the job without calling again.

// StartInProcess implements inprocess.Runner.
func (c *Consumer) StartInProcess(rec *store.StoredRecord) *inprocess.Job {
	now := time.Now()
	c.mu.Lock()
	queue := c.findQueueWithoutWait(&rec.Record, now)
	if queue == nil {
		c.mu.Unlock()
		return nil
	}
	c.activeLeases.Add(1)
	c.scheduler.AddIncoming(queue.pipeline.scheduling, 1)
	queue.pipeline.inProcessCount++
	c.mu.Unlock()

	caller := inprocess.NewJob()
	message := &leasedMessage{DispatchMessage: &store.DispatchMessage{Time: now}, queue: queue, caller: caller, unreleasedCount: 1}
	task := &jobTask{message: message, inserted: rec}
	c.store.CommitAsync(c.commitCtx, store.Change{Record: rec, DeadlineCheckAt: rec.Deadline}, func(err error) {
		caller.SetStored(rec.ToJob(), err)
		if err != nil {
			c.goroutines.submitFunc(func() { c.terminateTask(task) })
		}
	})

	c.mu.Lock()
	defer c.mu.Unlock()
	task.Entry = store.Entry{ID: rec.ID, DispatchToken: rec.DispatchToken}
	task.record = &store.StoredRecord{Record: rec.Record}
	c.tasks[task.DispatchToken] = task
	c.scheduler.AddIncoming(queue.pipeline.scheduling, -1)
	c.scheduler.AddCommitting(1)
	queue.class.ClampVirtualTime()
	c.enqueueTask(task, queue.class, now)
	c.startReadyJobs()
	return caller
}

// findQueueWithoutWait returns the queue of the new job rec if the job can start now and would overtake no other.
// Otherwise it returns nil. It requires c.mu.
func (c *Consumer) findQueueWithoutWait(rec *record.Record, now time.Time) *queueState {
	pipeline := c.pipelines[rec.Pipeline]
	if pipeline == nil || c.isDraining || !c.scheduler.HasFreeSlot(pipeline.scheduling) {
		return nil
	}
	queue := pipeline.findQueue(store.GetQueue(rec, store.StageNew))
	hasBacklog := slices.ContainsFunc(pipeline.queues, func(other *queueState) bool { return other.hasBacklog && !other.isDeadlineQueue() })
	if queue == nil || hasBacklog || c.getFetchCapacity(queue, now).JobCount == 0 {
		return nil
	}
	return queue
}

// waitForInsert returns once the first record of an in-process job is stored, after which t.record can be committed.
func (t *jobTask) waitForInsert() error {
	if t.inserted == nil {
		return nil
	}
	if _, err := t.message.caller.WaitUntilStored(); err != nil {
		return err
	}
	t.record.AdoptVersion(t.inserted)
	t.inserted = nil
	return nil
}

// releaseInProcessTask tells the caller of task how its job has left the worker. It requires c.mu.
func (c *Consumer) releaseInProcessTask(task *jobTask, taskDisposition disposition) {
	var terminal *record.Record
	stored := task.record
	// The caller reads a large output from the store, within its limit on memory.
	if taskDisposition == acknowledge && stored != nil && stored.State.IsTerminal() && !stored.HasLargeOutputs() {
		terminal = &stored.Record
	}
	delete(c.tasks, task.DispatchToken)
	task.message.queue.pipeline.inProcessCount--
	task.message.caller.SetReleased(terminal)
	c.activeLeases.Done()
}

// CountInProcessJobs returns the number of unfinished jobs that have no dispatch message, by pipeline.
func (c *Consumer) CountInProcessJobs() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := map[string]int{}
	for name, pipeline := range c.pipelines {
		if pipeline.inProcessCount > 0 {
			counts[name] = pipeline.inProcessCount
		}
	}
	return counts
}
