package batch

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// maxConcurrentCancels bounds the writes that cancelRows has in flight. Concurrent writes share their disk syncs.
const maxConcurrentCancels = 500

// deadLetterAction is what cancelRows does with the dead letters of its rows.
type deadLetterAction int

const (
	keepDeadLetters deadLetterAction = iota
	// purgeDeadLetters is for removed rows, whose dead letters would count as failures of the batch and be redriven.
	purgeDeadLetters
)

// Cancel cancels the jobs of a batch that are not in a terminal state, and keeps the results.
// The Cancelling flag stays set until the last step, so an interrupted cancel leaves the batch paused.
func (m *Manager) Cancel(ctx context.Context, name string) (Status, error) {
	b, err := m.updateBatch(ctx, name, func(b *store.Batch) {
		b.Paused = true
		b.Cancelled = true
		b.Cancelling = true
	})
	if err != nil {
		return Status{}, err
	}

	cancelledCount, err := m.cancelAllRows(ctx, name, b)
	if err != nil {
		return Status{}, err
	}
	// The count is stored before the dispatch messages are deleted. In the other order the cancelled rows would count as done.
	_, err = m.updateBatch(ctx, name, func(b *store.Batch) {
		b.CancelledRows = cancelledCount
		b.OpenRowCancels = 0
	})
	if err != nil {
		return Status{}, err
	}
	// An interrupted submit may have stored jobs that no manifest lists. Those jobs must keep their dispatch messages.
	if !b.Storing {
		if err := m.store.DeleteBatchMessages(ctx, b); err != nil {
			return Status{}, err
		}
	}

	b, err = m.updateBatch(ctx, name, func(b *store.Batch) { b.Cancelling = false })
	if err != nil {
		return Status{}, err
	}
	return m.describeBatch(ctx, b)
}

// CommitJobCancel stores rec, the record of a batch's job that the caller has marked as cancelled, and adds it to CancelledRows.
// If it is interrupted, OpenRowCancels stays above zero, which makes countRows count the rows from their records.
// It returns store.ErrSuperseded if the record has changed since it was read.
func (m *Manager) CommitJobCancel(ctx context.Context, rec *store.StoredRecord, previousState job.State) error {
	updateCounts := func(change func(*store.Batch)) error {
		_, err := m.store.Batches().Update(ctx, job.BatchName(rec.Batch), func(b *store.Batch) bool {
			change(b)
			return b.Key == rec.Batch && !b.Cancelling // A cancel of the whole batch counts this job itself.
		})
		return err
	}
	if err := updateCounts(func(b *store.Batch) { b.OpenRowCancels++ }); err != nil {
		return err
	}

	terminateErr := m.store.TerminateJob(ctx, rec, previousState, 0)
	if terminateErr != nil && !errors.Is(terminateErr, store.ErrSuperseded) {
		return terminateErr
	}

	err := updateCounts(func(b *store.Batch) {
		b.OpenRowCancels = max(b.OpenRowCancels-1, 0)
		if terminateErr == nil {
			b.CancelledRows++
		}
	})
	return cmp.Or(err, terminateErr)
}

// cancelAllRows calls cancelRows for every row in the manifest of b, and returns the sum of the counts.
func (m *Manager) cancelAllRows(ctx context.Context, name string, b store.Batch) (cancelledCount int, err error) {
	if b.Manifest == "" {
		return 0, nil
	}
	err = m.readManifest(ctx, b, func(rows []manifestRow) error {
		rowCount, err := m.cancelRows(ctx, name, rows, keepDeadLetters)
		cancelledCount += rowCount
		return err
	})
	return cancelledCount, err
}

// cancelRows cancels the jobs of rows that are not in a terminal state.
// It returns the number of rows whose job is cancelled, including those that were cancelled before the call.
func (m *Manager) cancelRows(ctx context.Context, name string, rows []manifestRow, action deadLetterAction) (int, error) {
	records, err := m.getRecords(ctx, name, rows)
	if err != nil {
		return 0, err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentCancels)
	var cancelledCount atomic.Int64
	for _, rec := range records {
		switch {
		case rec == nil || rec.State == job.Done:
		case rec.State == job.Dead:
			if action == purgeDeadLetters {
				group.Go(func() error { return m.purgeDeadLetter(ctx, rec.ID) })
			} else { // The dead letter must exist before the job's dispatch message is deleted, or the row would count as done.
				group.Go(func() error { return m.store.EnsureDeadLetter(ctx, rec) })
			}
		case rec.State == job.Cancelled:
			cancelledCount.Add(1)
		default:
			group.Go(func() error {
				state, err := m.cancelRecord(ctx, rec)
				if state == job.Cancelled {
					cancelledCount.Add(1)
				}
				return err
			})
		}
	}
	err = group.Wait()
	return int(cancelledCount.Load()), err
}

// purgeDeadLetter deletes the dead letter of a job, and the job with it. A missing dead letter is not an error.
func (m *Manager) purgeDeadLetter(ctx context.Context, id string) error {
	_, err := m.deadLetters.Purge(ctx, dlq.Filter{IDs: []string{id}}, false)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

// cancelRecord returns the terminal state of the job, which is not job.Cancelled if a worker finished it first.
func (m *Manager) cancelRecord(ctx context.Context, rec *store.StoredRecord) (job.State, error) {
	for !rec.State.IsTerminal() {
		now := time.Now()
		rec.MarkTerminal(job.Cancelled, now)
		rec.AppendEvent(job.Event{At: now, Kind: job.EventCancel})
		err := m.store.TerminateJob(ctx, rec, "", 0)
		if errors.Is(err, store.ErrSuperseded) {
			rec, err = m.store.Get(ctx, rec.ID)
		}
		if err != nil {
			return "", err
		}
	}
	return rec.State, nil
}
