package consumer

import (
	"slices"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// applyBatchRow records the stored state of a batch, unless a later revision is known.
func (c *Consumer) applyBatchRow(row store.Row[store.Batch]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	previous := c.batches[row.Name]
	if row.Revision <= previous.Revision {
		return
	}

	c.batches[row.Name] = row
	if key := previous.Value.Key; key != "" && (key != row.Value.Key || row.Value.Deleting) {
		c.deletedBatches[key] = true
	}
	pipeline := c.pipelines[row.Value.Pipeline]
	if pipeline != nil && previous.Value.Paused != row.Value.Paused {
		c.activatePipeline(pipeline)
	}
}

// isBatchPaused reports whether className identifies a batch that is paused. It requires c.mu.
func (c *Consumer) isBatchPaused(className string) bool {
	batchKey, isBatch := store.BatchKey(className)
	batch := c.batches[job.BatchName(batchKey)].Value
	return isBatch && batch.Key == batchKey && batch.Paused
}

// isExcludedByOnlyBatch reports whether Options.OnlyBatch leaves the jobs of queue to other workers.
func (c *Consumer) isExcludedByOnlyBatch(queue store.Queue) bool {
	if c.options.OnlyBatch == "" || job.IsDelivery(queue.Pipeline) {
		return false
	}
	batchKey, isBatch := store.BatchKey(queue.Class)
	return !isBatch || job.BatchName(batchKey) != c.options.OnlyBatch
}

// removeQueue stops serving the queue called name, whose batch has been deleted. It requires c.mu.
func (c *Consumer) removeQueue(name string) {
	if c.deletedQueues[name] || c.isDraining {
		return
	}

	c.deletedQueues[name] = true
	for _, pipeline := range c.pipelines {
		pipeline.queues = slices.DeleteFunc(pipeline.queues, func(queue *queueState) bool {
			if queue.name != name {
				return false
			}
			pipeline.scheduling.RemoveClassIfEmpty(queue.class)
			if !queue.isFetching { // otherwise the fetch closes the queue when it returns
				c.goroutines.submitFunc(func() { c.closeDeletedQueue(queue) })
			}
			return true
		})
	}
}

// closeDeletedQueue closes the reader of queue and deletes its JetStream consumer, which a fetch may have recreated.
func (c *Consumer) closeDeletedQueue(queue *queueState) {
	queue.reader.Close()
	err := c.store.DeleteConsumer(c.commitCtx, queue.Queue)
	if err != nil && c.commitCtx.Err() == nil {
		c.warnings.logRateLimited("cannot delete the consumer of a deleted batch", err)
	}
}
