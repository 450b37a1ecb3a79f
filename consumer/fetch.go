package consumer

import (
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/scheduler"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
)

const (
	// longPoll is the message count of a fetch that waits several seconds for one message.
	longPoll = 0
	// fetchRetryDelay follows a failed fetch. During a leader election every fetch fails immediately.
	fetchRetryDelay = 250 * time.Millisecond
	// maxLateMessageDelay is the longest time between two calls of acceptLateMessages.
	maxLateMessageDelay = time.Second
)

// startFetch fetches up to messageCount messages from queue on another goroutine, and loads their jobs. It requires c.mu.
func (c *Consumer) startFetch(queue *queueState, messageCount int) {
	queue.isFetching = true
	isForSlots := messageCount != longPoll && !queue.isDeadlineQueue()
	expectedJobCount := 0
	if isForSlots {
		expectedJobCount = messageCount * queue.jobsPerMessage
	}
	pipeline := queue.pipeline
	c.scheduler.AddIncoming(pipeline.scheduling, expectedJobCount)

	c.activeFetches.Add(1)
	c.goroutines.submitFunc(func() {
		defer c.activeFetches.Done()
		messages, hasBacklog := c.fetchMessages(queue, messageCount)
		available, contested := c.partitionMessages(queue, messages)

		c.mu.Lock()
		c.deferMessages(queue, contested)
		tasks := c.leaseMessages(queue, available)
		c.scheduler.AddIncoming(pipeline.scheduling, -expectedJobCount)
		queue.isFetching = false
		queue.hasBacklog = hasBacklog
		if isForSlots {
			pipeline.isFetchingForSlots = false
		}
		isQueueDeleted := c.deletedQueues[queue.name]
		c.activatePipeline(pipeline)
		c.mu.Unlock()

		c.loadJobs(queue, tasks)
		if isQueueDeleted {
			c.closeDeletedQueue(queue)
		}
	})
}

// fetchMessages makes one fetch and logs its error. Messages that are returned together with an error are valid.
func (c *Consumer) fetchMessages(queue *queueState, messageCount int) (messages []*store.DispatchMessage, hasBacklog bool) {
	c.waitForPeers(c.fetchCtx)
	messages, hasBacklog, err := queue.reader.Fetch(c.fetchCtx, messageCount)
	if err != nil && c.fetchCtx.Err() == nil {
		c.warnings.logRateLimited("cannot fetch jobs", err)
		if len(messages) == 0 {
			timeutil.Sleep(c.fetchCtx, fetchRetryDelay)
		}
	}
	return messages, hasBacklog
}

// acceptLateMessages leases the messages that arrived after their fetch had timed out. A worker without free slots starts no
// further fetch, so their jobs would otherwise be neither counted nor requeued until their leases expired. It requires c.mu.
func (c *Consumer) acceptLateMessages() {
	for _, queue := range c.listQueues() {
		if queue.isFetching {
			continue
		}
		messages := queue.reader.TakeLateMessages()
		if len(messages) == 0 {
			continue
		}

		c.activeFetches.Go(func() {
			available, contested := c.partitionMessages(queue, messages)
			c.mu.Lock()
			c.deferMessages(queue, contested)
			c.mu.Unlock()
			c.leaseAndLoad(queue, available)
		})
	}
}

// leaseAndLoad accepts messages that were delivered outside a fetch for slots.
func (c *Consumer) leaseAndLoad(queue *queueState, messages []*store.DispatchMessage) {
	c.mu.Lock()
	tasks := c.leaseMessages(queue, messages)
	c.mu.Unlock()
	c.loadJobs(queue, tasks)
}

// loadJobs reads the records of tasks, which all came from queue, and routes each task.
func (c *Consumer) loadJobs(queue *queueState, tasks []*jobTask) {
	if len(tasks) == 0 {
		return
	}
	entries := make([]store.Entry, len(tasks))
	for i, task := range tasks {
		entries[i] = task.Entry
	}
	var records []*store.StoredRecord
	err := c.retryUntilShutdown("cannot load jobs", func() (err error) {
		records, err = c.store.Load(c.commitCtx, queue.Pipeline, entries)
		return err
	})

	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scheduler.AddIncoming(queue.pipeline.scheduling, -len(tasks))
	c.scheduler.AddCommitting(len(tasks))
	for i, task := range tasks {
		if err != nil {
			c.releaseTaskLocked(task, awaitRedelivery)
			continue
		}
		task.record = records[i]
		c.routeLoadedTask(task, now)
	}
	c.activatePipeline(queue.pipeline)
}

// routeLoadedTask enqueues task if it is to run, and otherwise starts to dispose of it. It requires c.mu.
func (c *Consumer) routeLoadedTask(task *jobTask, now time.Time) {
	switch {
	case task.DispatchToken == 0: // a deadline check has no token
		c.goroutines.submitFunc(func() { c.handleDeadlineCheck(task) })
	case c.tasks[task.DispatchToken] != task: // a duplicate entry: the task of the first one runs the job
		c.releaseTaskLocked(task, acknowledge)
	case !task.isCurrent():
		c.goroutines.submitFunc(func() { c.ackStaleEntry(task) })
	case task.record.MinReader > record.ReaderVersion:
		c.goroutines.submitFunc(func() { c.deferToNewerWorker(task) })
	default:
		c.detectCrash(task, now)
		c.enqueueTask(task, task.message.queue.class, now)
	}
}

// enqueueTask passes a task to the scheduler, to wait for a slot in class.
// It commits a dead job instead, and requeues any job during a drain. It requires c.mu.
func (c *Consumer) enqueueTask(task *jobTask, class *scheduler.Class[*jobTask], now time.Time) {
	switch {
	case task.record.State == job.Dead:
		c.goroutines.submitFunc(func() { c.commitTerminalJob(task) })
	case c.isDraining:
		c.goroutines.submitFunc(func() { c.requeueJob(task) })
	default:
		c.scheduler.Enqueue(class, task, task.record.Crashes, now)
	}
}
