package archiver

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
)

const (
	// expiredRowsPerTransaction keeps a deletion from delaying the follower for long.
	expiredRowsPerTransaction = 2000
	// earlyReclaimResults is how many due results make the reclaimer run before its interval has passed.
	earlyReclaimResults = 50_000
)

// runReclaimer reclaims what is due until ctx ends: every half of Options.ReclaimAfter, and more often under load.
func (a *Archiver) runReclaimer(ctx context.Context) {
	var reclaimedAt time.Time
	for timeutil.Sleep(ctx, min(a.options.ReclaimAfter/marksPerDelay, ownershipDuration)) {
		state, err := a.store.GetArchiveState(ctx)
		// On a full disk, reclaiming is what lets archiving continue.
		isFailing := a.GetError() != nil && !errors.Is(a.GetError(), store.ErrFull)
		if err != nil || isFailing || !a.canOwn(&state) || time.Now().Before(state.NoReclaimUntil) {
			continue
		}
		due := findDueMark(state.FollowedMarks, a.options.ReclaimAfter)
		isEarly := a.archive != nil && due.ResultSequence >= state.ReclaimedSequence+earlyReclaimResults
		if !isEarly && time.Since(reclaimedAt) < a.options.ReclaimAfter/2 {
			continue
		}

		reclaimedAt = time.Now()
		a.isReclaiming.Store(true)
		err = a.reclaimDue(ctx, state, due)
		a.isReclaiming.Store(false)
		if err != nil && ctx.Err() == nil {
			a.options.Log.Warn("cannot reclaim finished jobs", "error", err)
		}
	}
}

// reclaimDue removes the records up to due, the results that are no longer needed, and the expired rows of the history.
func (a *Archiver) reclaimDue(ctx context.Context, state store.ArchiveState, due store.ProgressMark) error {
	isOwner, err := a.acquireOwnership(ctx, &state)
	if !isOwner || time.Now().Before(state.NoReclaimUntil) {
		return err
	}
	retention, err := a.store.GetResultRetention(ctx)
	if err != nil {
		return err
	}
	expiredSequence, err := a.store.FindResultSequenceBefore(ctx, time.Now().Add(-retention))
	if err != nil {
		return err
	}

	request := store.ReclaimRequest{LastSequence: min(due.ResultSequence, expiredSequence), LastJobsSequence: due.JobsSequence}
	if a.archive != nil {
		request.LastSequence = due.ResultSequence
		request.ArchiveRecords = a.archiveMissingRecords
	}
	for hasMore := !due.At.IsZero(); hasMore; {
		hasMore, err = a.reclaimRecords(ctx, &state, request)
		if err != nil {
			return err
		}
	}

	// A reader gets a job's record before its result, so the result stays for a while after the record has gone.
	reclaimed := findDueMark(state.ReclaimedMarks, a.options.ReclaimAfter/4)
	if err := a.store.TrimResults(ctx, reclaimed.ResultSequence, expiredSequence, a.options.StreamResults); err != nil {
		return err
	}
	return a.deleteExpiredRows(ctx)
}

// reclaimRecords makes one call of ReclaimRecords for the results after state.ReclaimedSequence, and updates state.
func (a *Archiver) reclaimRecords(ctx context.Context, state *store.ArchiveState, request store.ReclaimRequest) (hasMore bool, err error) {
	isOwnHistory, err := a.prepareReclaim(ctx, state, request.LastSequence)
	if !isOwnHistory {
		return false, err
	}

	request.AfterSequence = state.ReclaimedSequence
	sequence, hasMore, err := a.store.ReclaimRecords(ctx, request)
	if err != nil || sequence <= state.ReclaimedSequence {
		return hasMore, err
	}

	*state, err = a.store.UpdateArchiveState(ctx, func(stored *store.ArchiveState) bool {
		if stored.HistoryID != *a.databaseID.Load() {
			return false
		}
		stored.ReclaimedSequence = max(stored.ReclaimedSequence, sequence)
		mark := store.ProgressMark{At: time.Now(), ResultSequence: sequence}
		stored.ReclaimedMarks = appendMark(stored.ReclaimedMarks, mark, a.options.ReclaimAfter/4)
		return true
	})
	return hasMore, err
}

// prepareReclaim reports whether this worker's history, if it has one, is still the namespace's and has the results up to
// lastSequence. It records that the namespace depends on that history from now on, and updates state.
func (a *Archiver) prepareReclaim(ctx context.Context, state *store.ArchiveState, lastSequence uint64) (ok bool, err error) {
	if a.archive != nil {
		progress, err := a.archive.GetProgress(ctx)
		if err != nil || progress.StoreID != state.StoreID || progress.ResultSequence < lastSequence {
			return false, err
		}
	}

	*state, err = a.store.UpdateArchiveState(ctx, func(stored *store.ArchiveState) bool {
		ok = stored.HistoryID == *a.databaseID.Load()
		isFirst := ok && a.archive != nil && !stored.HasReclaimed
		stored.HasReclaimed = stored.HasReclaimed || isFirst
		return isFirst
	})
	return ok && err == nil, err
}

func (a *Archiver) deleteExpiredRows(ctx context.Context) (err error) {
	for deletedCount := expiredRowsPerTransaction; a.archive != nil && deletedCount == expiredRowsPerTransaction && err == nil; {
		deletedCount, err = a.archive.DeleteExpired(ctx, expiredRowsPerTransaction)
	}
	return err
}
