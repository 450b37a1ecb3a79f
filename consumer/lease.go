package consumer

import (
	"context"

	"github.com/holdfast/holdfast/internal/inprocess"
	"github.com/holdfast/holdfast/internal/store"
)

// leasedMessage is a dispatch message that this worker holds because some of its tasks are not yet released.
type leasedMessage struct {
	*store.DispatchMessage
	queue           *queueState
	unreleasedCount int
	// needsRedelivery means that some task was released with awaitRedelivery, so the message is not acknowledged.
	needsRedelivery bool
	// caller is nil except for an in-process job, whose message was never published.
	caller *inprocess.Job
}

// jobTask is one entry of a leased message: a job to run, or a deadline check.
type jobTask struct {
	store.Entry
	message *leasedMessage
	// record is nil before the task is loaded, after it is released, and if the job does not exist.
	record *store.StoredRecord
	// inserted is the first record of an in-process job, until waitForInsert has seen it stored. Otherwise it is nil.
	inserted *store.StoredRecord
	// isCrashCandidate means that the job may have been running in a worker that died.
	isCrashCandidate bool
	// isTerminated means that another writer has cancelled or expired the job.
	isTerminated bool
	// cancelCall interrupts the job's latest run. It is nil until the job first starts.
	cancelCall context.CancelFunc
}

// isCurrent reports whether the task's entry is the one that its job waits for, according to t.record.
func (t *jobTask) isCurrent() bool {
	return t.hasMatchingToken() && !t.record.State.IsTerminal() && t.record.Pipeline == t.message.queue.Pipeline
}

// hasMatchingToken reports whether the job exists and its record has the dispatch token of the task's entry.
func (t *jobTask) hasMatchingToken() bool {
	return t.record != nil && t.record.DispatchToken == t.DispatchToken
}

// disposition is what a released task needs of its dispatch message.
type disposition int

const (
	// acknowledge means that the job no longer needs the message.
	acknowledge disposition = iota
	// awaitRedelivery means that the job still needs the message, so its lease is left to expire.
	awaitRedelivery
)

// getDisposition returns the disposition of a task whose last write returned err.
func getDisposition(err error) disposition {
	if err != nil {
		return awaitRedelivery
	}
	return acknowledge
}

// leaseMessages starts to hold messages, which came from queue, and returns their tasks for loadJobs. It requires c.mu.
func (c *Consumer) leaseMessages(queue *queueState, messages []*store.DispatchMessage) []*jobTask {
	var tasks []*jobTask
	queue.jobsPerMessage = (queue.jobsPerMessage + 1) / 2 // the estimate decays unless a large message raises it again
	for _, message := range messages {
		delete(c.deferredMessages, message.Seq)
		if c.leasedMessages[message.Seq] != nil {
			// The lease expired while this worker held the message, or the JetStream consumer was recreated.
			continue
		}

		leased := &leasedMessage{DispatchMessage: message, queue: queue, unreleasedCount: len(message.Entries)}
		c.leasedMessages[message.Seq] = leased
		c.activeLeases.Add(1)
		if message.DecodeError != nil {
			leased.unreleasedCount = 1
			c.scheduler.AddCommitting(1)
			c.goroutines.submitFunc(func() { c.deadLetterCorruptMessage(&jobTask{message: leased}) })
			continue
		}
		queue.jobsPerMessage = max(queue.jobsPerMessage, len(message.Entries))
		tasks = c.appendTasks(tasks, leased)
	}

	c.scheduler.AddIncoming(queue.pipeline.scheduling, len(tasks))
	if len(tasks) > 0 {
		queue.pipeline.scheduling.RestoreClass(queue.class) // its batch may have been deleted during the fetch
	}
	queue.class.ClampVirtualTime()
	return tasks
}

// appendTasks appends a task for each entry of message, and registers those whose dispatch token is new. It requires c.mu.
func (c *Consumer) appendTasks(tasks []*jobTask, message *leasedMessage) []*jobTask {
	storage := make([]jobTask, len(message.Entries)) // one allocation for all tasks of the message
	for i, entry := range message.Entries {
		task := &storage[i]
		*task = jobTask{Entry: entry, message: message}
		tasks = append(tasks, task)
		if entry.DispatchToken != 0 && c.tasks[entry.DispatchToken] == nil {
			c.tasks[entry.DispatchToken] = task
			message.queue.class.LeasedJobCount++
		}
	}
	return tasks
}

// releaseTask ends this worker's responsibility for a task that the scheduler counts as committing.
// Releasing the last task of a message acknowledges the message, unless any task had the disposition awaitRedelivery.
func (c *Consumer) releaseTask(task *jobTask, taskDisposition disposition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.releaseTaskLocked(task, taskDisposition)
}

// releaseTaskLocked is releaseTask for a caller that holds c.mu.
func (c *Consumer) releaseTaskLocked(task *jobTask, taskDisposition disposition) {
	message := task.message
	if message.caller != nil {
		c.releaseInProcessTask(task, taskDisposition)
	} else if c.tasks[task.DispatchToken] == task {
		delete(c.tasks, task.DispatchToken)
		message.queue.class.LeasedJobCount--
	}
	task.record = nil // the task shares its allocation with the message's other tasks, which would keep the record in memory
	c.scheduler.RemoveCommitting()
	if c.scheduler.IsBackpressured() {
		c.NotifyDispatcher()
	}

	if message.caller != nil {
		return
	}
	if taskDisposition == awaitRedelivery {
		message.needsRedelivery = true
	}
	message.unreleasedCount--
	if message.unreleasedCount > 0 {
		return
	}

	if !message.needsRedelivery {
		message.Ack()
		message.queue.pendingReclaimCount = 2 // the first reclaim may reach the server before the acknowledgement does
	}
	delete(c.leasedMessages, message.Seq)
	c.activeLeases.Done()
}
