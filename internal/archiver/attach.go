package archiver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nuid"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/store"
)

// ErrWrongHistory means that a history database cannot be used with the namespace, because one of them has data
// that the other depends on and lacks. A finished job that is in neither would run again if its id were submitted.
var ErrWrongHistory = errors.New("the history database does not match this namespace")

const adoptAdvice = "start the worker with the right --history, or with --adopt-history to continue with this database as it is"

// Attach makes Options.Database the namespace's history, unless that is nil or it has already succeeded.
// After an error other than ErrWrongHistory, Run tries again.
func (a *Archiver) Attach(ctx context.Context) error {
	if a.archive == nil || *a.databaseID.Load() != "" {
		return nil
	}
	idCtx, cancel := context.WithTimeout(ctx, writeTimeout) // the first call stores the id
	defer cancel()
	databaseID, err := a.options.Database.GetID(idCtx)
	if err != nil {
		return err
	}

	var mismatchErr error
	state, err := a.store.UpdateArchiveState(ctx, func(state *store.ArchiveState) bool {
		mismatchErr = nil
		if state.HistoryID == databaseID {
			return false
		}
		if state.HistoryID != "" && state.HasReclaimed && !a.options.AdoptsHistory {
			mismatchErr = fmt.Errorf("%w: its finished jobs are in another database; %s", ErrWrongHistory, adoptAdvice)
			return false
		}
		state.StoreID = cmp.Or(state.StoreID, nuid.Next())
		return true
	})
	if err = cmp.Or(err, mismatchErr); err != nil {
		return err
	}

	// The database gets its progress before the namespace names it, so that nothing is reclaimed for a database that is refused.
	if err := a.alignProgress(ctx, state, state.HistoryID != databaseID); err != nil {
		return err
	}
	if a.options.Serve != nil && a.stopServing.Load() == nil {
		stop, err := a.options.Serve(databaseID)
		if err != nil {
			return err
		}
		a.stopServing.Store(&stop)
	}

	_, err = a.store.UpdateArchiveState(ctx, func(state *store.ArchiveState) bool {
		if state.HistoryID == databaseID {
			return false
		}
		state.HistoryID = databaseID
		state.HasReclaimed = false
		state.FollowedMarks = nil
		state.Owner = ""
		state.OwnedUntil = time.Time{}
		a.applyReclaimAfter(state)
		return true
	})
	if err == nil {
		a.databaseID.Store(&databaseID)
	}
	return err
}

// StopServing stops the service that Attach has started, if there is one.
func (a *Archiver) StopServing() {
	if stop := a.stopServing.Swap(nil); stop != nil {
		(*stop)()
	}
}

// alignProgress checks the database's progress against the streams, and resets it where that loses nothing or is allowed.
// isNew means that the namespace has not named this database so far.
func (a *Archiver) alignProgress(ctx context.Context, state store.ArchiveState, isNew bool) error {
	progress, err := a.archive.GetProgress(ctx)
	if err != nil {
		return err
	}

	isForeign := progress.StoreID != "" && progress.StoreID != state.StoreID
	isOutdated := !isNew && (progress.ResultSequence < state.ReclaimedSequence || progress.StoreID == "" && state.HasReclaimed)
	switch {
	case isForeign && !a.options.AdoptsHistory:
		return fmt.Errorf("%w: it has the jobs of namespace %q of another NATS server or data directory; %s",
			ErrWrongHistory, a.store.Namespace(), adoptAdvice)
	case isOutdated && !a.options.AdoptsHistory:
		return fmt.Errorf("%w: it is older than the streams, and lacks jobs that they no longer have; %s", ErrWrongHistory, adoptAdvice)
	}

	var next history.Progress
	if isForeign || isOutdated || progress.StoreID == "" || progress.ResultSequence < state.ReclaimedSequence {
		next = history.Progress{StoreID: state.StoreID, ResultSequence: state.ReclaimedSequence}
		next.BackfillEnd, err = a.store.GetLastJobSequence(ctx)
	} else {
		next, err = a.rewindIfAhead(ctx, progress, state)
	}
	if err != nil || next == progress {
		return err
	}

	err = a.archive.Append(ctx, history.Update{Previous: progress, Next: next})
	if errors.Is(err, history.ErrProgressChanged) { // another worker is attaching it too
		return a.alignProgress(ctx, state, isNew)
	}
	return err
}

// rewindIfAhead returns progress, or an earlier one if the streams have been restored from a backup that is older than the
// database. The sequences after that backup then belong to other results.
func (a *Archiver) rewindIfAhead(ctx context.Context, progress history.Progress, state store.ArchiveState) (history.Progress, error) {
	// FollowedSequence would not do, because it also advances while the database is down.
	archivedSequence := max(state.GetLastMark().ResultSequence, state.ReclaimedSequence)
	if progress.ResultSequence <= archivedSequence {
		return progress, nil
	}

	storedAt, err := a.store.GetResultTime(ctx, progress.ResultSequence)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return progress, err
	}
	if err != nil || storedAt.UnixNano() != progress.ResultTime {
		progress.ResultSequence = archivedSequence
		progress.ResultTime = 0
	}
	return progress, nil
}
