package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
)

// Delete cancels a job if it is unfinished, and deletes it with its history row and its dead letter. Its id becomes free.
// Its usage stays in the totals, and its result message in the results stream. A row of a batch cannot be deleted.
func (c *Client) Delete(ctx context.Context, id string) error {
	rec, err := c.getRecord(ctx, id)
	if err != nil {
		return err
	}
	if rec.Batch != "" {
		return fmt.Errorf("%w: job %q is a row of batch %q, which can only be deleted whole", ErrConflict, id, job.BatchName(rec.Batch))
	}
	if !rec.State.IsTerminal() {
		if _, err := c.Cancel(ctx, id); err != nil && !errors.Is(err, ErrTerminal) {
			return err
		}
	}

	// A row that the archiver wrote after the deletion would bring the job back.
	if err := c.waitUntilArchived(ctx); err != nil {
		return err
	}
	rec, err = c.getRecord(ctx, id)
	switch {
	case err != nil:
		return err
	case rec.State == job.Dead:
		_, err = c.deadLetters.Purge(ctx, dlq.Filter{IDs: []string{id}}, false)
		return err
	case !rec.State.IsTerminal():
		return fmt.Errorf("%w: job %q has been replayed meanwhile", ErrConflict, id)
	}
	return c.store.DeleteJobs(ctx, []*store.StoredRecord{rec})
}

// waitUntilArchived returns once the history, if there is one, has every result that has been written so far.
func (c *Client) waitUntilArchived(ctx context.Context) error {
	const progressPollInterval = 20 * time.Millisecond
	service, err := c.store.GetHistory(ctx)
	if service == nil {
		return err
	}
	lastSequence, err := c.store.GetLastResultSequence(ctx)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, maxHealthyArchiveDelay)
	defer cancel()
	for {
		progress, err := service.GetProgress(ctx)
		if err != nil || progress.ResultSequence >= lastSequence {
			return err
		}
		if !timeutil.Sleep(ctx, progressPollInterval) {
			return fmt.Errorf("%w: archiving is behind", ErrUnavailable)
		}
	}
}
