package consumer

import (
	"context"
	"sync"
	"time"
)

// drainCommitTimeout is how long a drain waits for its commits after the grace period, or while the server is unreachable.
const drainCommitTimeout = 5 * time.Second

// drainJobs requeues the jobs that have not started, and returns when every leased message is released.
// It calls cancelCalls after Options.Grace, and cancelCommits drainCommitTimeout later.
func (c *Consumer) drainJobs(cancelCalls, cancelCommits context.CancelFunc) {
	graceTimer := time.AfterFunc(c.options.Grace, cancelCalls)
	defer graceTimer.Stop()
	commitTimer := time.AfterFunc(c.options.Grace+drainCommitTimeout, cancelCommits)
	defer commitTimer.Stop()

	c.mu.Lock()
	c.isDraining = true
	c.startRequeues(c.scheduler.EvictReady(time.Now().Add(time.Hour))) // a cutoff in the future selects every ready job
	c.startRequeues(c.scheduler.EvictQuarantined())
	queues := c.listQueues()
	c.mu.Unlock()

	c.activeFetches.Wait()
	var closingReaders sync.WaitGroup
	for _, queue := range queues {
		closingReaders.Go(func() { c.closeReader(queue) })
	}
	closingReaders.Wait()

	c.waitForLeases(cancelCommits)
}

// closeReader closes the reader of queue during a drain, and requeues the jobs of the messages that arrived after the last fetch.
// A contested message is passed on to another worker, because requeueing its jobs would make its holder's commit fail.
func (c *Consumer) closeReader(queue *queueState) {
	lateMessages := queue.reader.Close()
	available, contested := c.partitionMessages(queue, lateMessages)
	for _, message := range contested {
		message.ReleaseLease()
	}
	c.leaseAndLoad(queue, available)
}

// waitForLeases returns when every leased message is released. If the server is unreachable and no job is running for
// drainCommitTimeout, it calls cancelCommits instead of waiting for the rest of the grace period.
func (c *Consumer) waitForLeases(cancelCommits context.CancelFunc) {
	allReleased := make(chan struct{})
	go func() {
		c.activeLeases.Wait()
		close(allReleased)
	}()

	const pollInterval = time.Second
	var timeWithoutProgress time.Duration
	for timeWithoutProgress < drainCommitTimeout {
		select {
		case <-allReleased:
			_ = c.store.Flush() // a lost acknowledgement causes only a redelivery
			return
		case <-time.After(pollInterval):
		}

		timeWithoutProgress += pollInterval
		c.mu.Lock()
		if c.scheduler.CountRunning() > 0 || c.store.IsConnected() {
			timeWithoutProgress = 0
		}
		c.mu.Unlock()
	}

	cancelCommits()
	<-allReleased
}
