package consumer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/timeutil"
)

const (
	reclaimInterval = 5 * time.Second
	// fullReclaimInterval is how often a worker on a cluster also reclaims the queues in which it acknowledged nothing.
	// A cluster can move a queue's acknowledgement floor past a message that no worker has acknowledged.
	fullReclaimInterval = time.Minute
)

// runReclamation periodically frees what finished jobs leave behind, until ctx is cancelled:
// the acknowledged messages in this worker's queues, and its idle goroutines.
func (c *Consumer) runReclamation(ctx context.Context) {
	lastFullReclaim := time.Now()
	for timeutil.Sleep(ctx, reclaimInterval) {
		c.goroutines.stopIdleGoroutines()

		includesAllQueues := c.store.IsClustered() && time.Since(lastFullReclaim) >= fullReclaimInterval
		err := c.reclaimQueues(ctx, includesAllQueues)
		if includesAllQueues {
			lastFullReclaim = time.Now()
		}
		if err != nil && ctx.Err() == nil {
			c.warnings.logRateLimited("cannot delete acknowledged dispatch messages", err)
		}
	}
}

// reclaimQueues deletes the acknowledged messages of the queues that have a pending reclaim, or of all if includesAllQueues.
// A queue that fails is reclaimed again in the next round.
func (c *Consumer) reclaimQueues(ctx context.Context, includesAllQueues bool) error {
	c.mu.Lock()
	queues := slices.DeleteFunc(c.listQueues(), func(queue *queueState) bool {
		return queue.pendingReclaimCount == 0 && !includesAllQueues
	})
	for _, queue := range queues {
		queue.pendingReclaimCount = max(queue.pendingReclaimCount-1, 0)
	}
	c.mu.Unlock()

	var errs []error
	for _, queue := range queues {
		if err := queue.reader.Reclaim(ctx); err != nil {
			errs = append(errs, err)
			c.mu.Lock()
			queue.pendingReclaimCount = max(queue.pendingReclaimCount, 1)
			c.mu.Unlock()
		}
	}
	return errors.Join(errs...)
}
