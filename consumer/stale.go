package consumer

import (
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// This file disposes of the tasks that this worker must not run:
// stale entries, jobs that another writer changed, and corrupt messages.

// handleConflict reloads a job that another writer has changed, and releases task accordingly.
func (c *Consumer) handleConflict(task *jobTask) {
	if err := task.waitForInsert(); err != nil {
		c.releaseTask(task, awaitRedelivery)
		return
	}
	err := c.retryUntilShutdown("cannot load a job", func() (err error) {
		task.record, err = c.store.GetUnarchived(c.commitCtx, task.ID)
		return err
	})

	// If the entry is still current, another worker received the same message
	// as a redelivery. An acknowledgement from this worker would end that worker's lease.
	hasLoadFailed := err != nil && !errors.Is(err, store.ErrNotFound)
	if hasLoadFailed || task.isCurrent() {
		c.releaseTask(task, awaitRedelivery)
		return
	}
	c.ackStaleEntry(task)
}

// ackStaleEntry releases a task whose job has a newer dispatch token, is terminal or does not exist.
// It first finalizes a terminal job, so that a batch whose queue is empty has all of its dead letters.
func (c *Consumer) ackStaleEntry(task *jobTask) {
	if isUndecodable(task.record) && task.hasMatchingToken() {
		c.reportTerminalJob(&task.record.Record)
	}

	var err error
	markedTokens := []uint64{task.DispatchToken}
	if task.record != nil && task.record.State.IsTerminal() {
		err = c.finalizeWithRetry(task.record)
		if !task.hasMatchingToken() { // the job was requeued while it was being terminated under its previous token
			markedTokens = append(markedTokens, task.record.DispatchToken)
		}
	}

	for i := 0; i < len(markedTokens) && err == nil; i++ {
		err = c.retryUntilShutdown("cannot delete a stale marker", func() error {
			return c.store.DeleteStaleMarker(c.commitCtx, task.message.queue.Queue, markedTokens[i])
		})
	}
	c.releaseTask(task, getDisposition(err))
}

// isUndecodable reports whether stored is the dead record that replaces a record which could not be decoded.
func isUndecodable(stored *store.StoredRecord) bool {
	return stored != nil && stored.Error != nil && stored.Error.Type == job.Undecodable
}

// deadLetterCorruptMessage stores the bytes of task.message, which could not be decoded, as a dead letter.
func (c *Consumer) deadLetterCorruptMessage(task *jobTask) {
	message := task.message
	id := store.MessageID(message.Seq, message.Time)
	cause := fmt.Errorf("a message in the job stream is not a valid dispatch message: %w", message.DecodeError)
	deadRecord := store.NewUndecodableRecord(id, message.queue.Pipeline, message.Data, cause, message.Time)

	err := c.retryUntilShutdown("cannot store a dead letter", func() error {
		return c.store.InsertDeadLetter(c.commitCtx, deadRecord)
	})
	c.reportTerminalJob(&deadRecord)
	c.releaseTask(task, getDisposition(err))
}
