package archiver

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// appendEndings stores the rows of endings in the history, and update with the last of them. It requires a.appendMu.
func (a *Archiver) appendEndings(ctx context.Context, endings []*store.Ending, update history.Update) error {
	startedAt := time.Now()
	rows := make([]history.Row, 0, len(endings))
	byteCount := 0
	for _, ending := range endings {
		if !needsRow(ending, startedAt) {
			continue
		}

		// Large bodies are stored ahead, in transactions that leave the progress unchanged and can therefore be repeated.
		if byteCount > 2*maxTransactionBytes {
			if err := a.appendRows(ctx, history.Update{Previous: update.Previous, Next: update.Previous, Rows: rows}, byteCount); err != nil {
				return err
			}
			rows = nil
			byteCount = 0
		}

		row, err := a.store.BuildRow(ctx, ending)
		if err != nil {
			return err
		}
		rows = append(rows, row)
		byteCount += ending.GetRowSize()
	}

	update.Rows = rows
	if err := a.appendRows(ctx, update, byteCount); err != nil {
		return err
	}
	return a.deleteOutdatedRows(ctx, endings, startedAt)
}

// needsRow reports whether the history keeps ending. Of the webhook jobs, it keeps only the dead ones, which can be replayed.
func needsRow(ending *store.Ending, now time.Time) bool {
	return ending.Status == store.EndingCurrent && !ending.IsExpired(now) && (!ending.Delivery || ending.State == job.Dead)
}

func (a *Archiver) appendRows(ctx context.Context, update history.Update, byteCount int) error {
	if a.options.SharesServerDisk {
		// A row is written to the write-ahead log, and then to the database.
		if err := a.store.ReserveArchiveCapacity(2 * byteCount); err != nil {
			return err
		}
	}
	return a.archive.Append(ctx, update)
}

// deleteOutdatedRows follows the transaction that stored endings, which began at startedAt. It deletes the rows of the jobs that
// no longer exist: an earlier row of a job that has none now, and the row of one that was purged or deleted meanwhile.
func (a *Archiver) deleteOutdatedRows(ctx context.Context, endings []*store.Ending, startedAt time.Time) error {
	var outdated []history.Ending
	var deadEndings []*store.Ending
	batchKeys := map[string]bool{}
	for _, ending := range endings {
		switch {
		case ending.Status == store.EndingSuperseded:
		case !needsRow(ending, startedAt):
			if ending.Reported != nil {
				outdated = append(outdated, history.Ending{ID: ending.ID, EndedAt: ending.EndedAt})
			}
		case ending.State == job.Dead:
			deadEndings = append(deadEndings, ending)
		}
		if ending.Batch != "" {
			batchKeys[ending.Batch] = true
		}
	}

	if err := a.store.CheckEndings(ctx, deadEndings); err != nil {
		return err
	}
	// After a long stall, a record may be missing because another worker has reclaimed it.
	if time.Now().Round(0).Sub(startedAt) < a.options.ReclaimAfter/2 {
		for _, ending := range deadEndings {
			if ending.Status == store.EndingDeleted {
				outdated = append(outdated, history.Ending{ID: ending.ID, EndedAt: ending.EndedAt})
			}
		}
	}
	if len(outdated) > 0 {
		if err := a.archive.DeleteJobs(ctx, outdated); err != nil {
			return err
		}
	}
	return a.deleteRowsOfDeletedBatches(ctx, batchKeys)
}

func (a *Archiver) deleteRowsOfDeletedBatches(ctx context.Context, batchKeys map[string]bool) error {
	for key := range batchKeys {
		row, err := a.store.Batches().Get(ctx, job.BatchName(key))
		if err == nil && (row.Value.Key != key || row.Value.Deleting) {
			err = a.archive.DeleteBatch(ctx, key)
		}
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return nil
}

// archiveMissingRecords adds to the history those of endings, which are terminal records, that it lacks.
func (a *Archiver) archiveMissingRecords(ctx context.Context, endings []*store.Ending) error {
	a.appendMu.Lock()
	defer a.appendMu.Unlock()

	ids := make([]string, len(endings))
	for i, ending := range endings {
		ids[i] = ending.ID
	}
	archivedIDs, err := a.archive.FindIDs(ctx, ids)
	if err != nil {
		return err
	}
	slices.Sort(archivedIDs)

	// A webhook job has no result, so the history learns of its later endings only here.
	endings = slices.DeleteFunc(endings, func(ending *store.Ending) bool {
		_, isArchived := slices.BinarySearch(archivedIDs, ending.ID)
		return isArchived && !ending.Delivery || !isArchived && !needsRow(ending, time.Now())
	})
	if len(endings) == 0 {
		return nil
	}
	progress, err := a.archive.GetProgress(ctx)
	if err != nil {
		return err
	}
	return a.appendEndings(ctx, endings, history.Update{Previous: progress, Next: progress})
}
