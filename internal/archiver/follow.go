package archiver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/store"
)

const (
	// A transaction ends with the page or the row that reaches either limit.
	maxTransactionRows  = 4000
	maxTransactionBytes = 8 << 20
	// marksPerDelay is how many progress marks cover Options.ReclaimAfter.
	marksPerDelay = 8
)

// followOutcome says what a round found.
type followOutcome int

const (
	// foundNothing also means that another worker is the owner.
	foundNothing followOutcome = iota
	caughtUp
	hasMore
)

// followResults runs one round: it finalizes and archives the next results.
func (a *Archiver) followResults(ctx context.Context) (followOutcome, error) {
	attachErr := a.Attach(ctx)
	state, err := a.store.GetArchiveState(ctx)
	canOwn := err == nil && a.canOwn(&state)
	a.store.SetArchiving(canOwn, a.requestRound)
	if err != nil || attachErr == nil && !canOwn {
		return foundNothing, err
	}
	position, err := a.store.GetStreamPosition(ctx)
	if err != nil {
		return foundNothing, err
	}
	if attachErr != nil {
		return foundNothing, errors.Join(attachErr, a.finalizeWithoutHistory(ctx, state, position))
	}

	a.appendMu.Lock()
	defer a.appendMu.Unlock()
	progress, err := a.readProgress(ctx, state)
	if err != nil {
		return foundNothing, errors.Join(err, a.finalizeWithoutHistory(ctx, state, position))
	}
	needsBackfill := progress.BackfillSequence < progress.BackfillEnd
	hasWork := needsBackfill || progress.ResultSequence < position.ResultSequence
	if !hasWork && !a.isReclaiming.Load() && !a.isMarkDue(&state, progress.ResultSequence, position.JobsSequence) {
		return foundNothing, nil
	}
	isOwner, err := a.acquireOwnership(ctx, &state)
	if !isOwner {
		return foundNothing, err
	}

	if needsBackfill {
		return hasMore, a.backfillRecords(ctx, progress)
	}
	followedSequence, err := a.followPage(ctx, progress, position.ResultSequence)
	if err != nil {
		markErr := a.storeProgress(ctx, &state, progress.ResultSequence, 0)
		return foundNothing, errors.Join(err, markErr, a.finalizeWithoutHistory(ctx, state, position))
	}

	outcome := caughtUp
	if followedSequence < position.ResultSequence {
		position.JobsSequence = 0
		if followedSequence > progress.ResultSequence { // otherwise a stale replica has answered
			outcome = hasMore
		}
	}
	return outcome, a.storeProgress(ctx, &state, followedSequence, position.JobsSequence)
}

// readProgress returns the history's progress or, if there is no history, the equivalent from state.
func (a *Archiver) readProgress(ctx context.Context, state store.ArchiveState) (history.Progress, error) {
	if a.archive == nil {
		return history.Progress{ResultSequence: state.FollowedSequence}, nil
	}

	progress, err := a.archive.GetProgress(ctx)
	if err == nil && (progress.StoreID != state.StoreID || progress.ResultSequence < state.ReclaimedSequence) {
		a.StopServing()
		a.databaseID.Store(new("")) // the next round's Attach explains it
		return progress, fmt.Errorf("%w: it has been replaced or restored", ErrWrongHistory)
	}
	return progress, err
}

// followPage finalizes and archives the results of one transaction, and returns the sequence of the last.
func (a *Archiver) followPage(ctx context.Context, progress history.Progress, lastSequence uint64) (uint64, error) {
	next := progress
	var endings []*store.Ending
	for byteCount := 0; next.ResultSequence < lastSequence && len(endings) < maxTransactionRows && byteCount < maxTransactionBytes; {
		page, err := a.store.ReadEndings(ctx, next.ResultSequence)
		if err == nil && a.archive != nil && len(page.Endings) > 0 && page.Endings[0].Status == store.EndingUnchecked {
			err = a.store.CheckEndings(ctx, page.Endings)
		}
		if err != nil {
			return 0, err
		}
		if page.LastSequence == 0 {
			break
		}

		next.ResultSequence = page.LastSequence
		endings = append(endings, page.Endings...)
		for _, ending := range page.Endings {
			byteCount += ending.GetRowSize()
		}
	}

	err := a.store.FinalizeEndings(ctx, endings)
	if err != nil || a.archive == nil || next == progress {
		return next.ResultSequence, err
	}

	storedAt, err := a.store.GetResultTime(ctx, next.ResultSequence)
	if err != nil {
		return 0, err
	}
	next.ResultTime = storedAt.UnixNano()
	return next.ResultSequence, a.appendEndings(ctx, endings, history.Update{Previous: progress, Next: next, Usage: sumUsage(endings)})
}

// finalizeWithoutHistory finalizes the next results while they cannot be archived, so that a failing history
// delays no dead letter and no webhook.
func (a *Archiver) finalizeWithoutHistory(ctx context.Context, state store.ArchiveState, position store.StreamPosition) error {
	for state.FollowedSequence < position.ResultSequence && a.archive != nil {
		page, err := a.store.ReadEndings(ctx, state.FollowedSequence)
		if err == nil {
			err = a.store.FinalizeEndings(ctx, page.Endings)
		}
		if err != nil || page.LastSequence == 0 {
			return err
		}

		state, err = a.store.UpdateArchiveState(ctx, func(stored *store.ArchiveState) bool {
			stored.FollowedSequence = max(stored.FollowedSequence, page.LastSequence)
			return true
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// backfillRecords archives the next jobs that had ended before the namespace had this history.
func (a *Archiver) backfillRecords(ctx context.Context, progress history.Progress) error {
	page, err := a.store.ReadTerminalRecords(ctx, progress.BackfillSequence)
	if err != nil {
		return err
	}

	next := progress
	next.BackfillSequence = cmp.Or(page.LastSequence, progress.BackfillEnd)
	endings := slices.DeleteFunc(page.Endings, func(ending *store.Ending) bool { return ending.Seq > progress.BackfillEnd })

	// The usage of a job whose result is still to be followed is counted then.
	counted, err := a.store.ExcludeEndingsWithResults(ctx, endings, progress.ResultSequence)
	if err != nil {
		return err
	}
	for _, ending := range counted {
		ending.Reported = nil // the job's earlier results were not counted
	}
	return a.appendEndings(ctx, endings, history.Update{Previous: progress, Next: next, Usage: sumUsage(counted)})
}

func sumUsage(endings []*store.Ending) []history.UsageDelta {
	var counter history.UsageCounter
	for _, ending := range endings {
		counter.AddResult(&ending.Record)
	}
	return counter.ListDeltas()
}

// isMarkDue reports whether state needs a new progress mark with these sequences.
func (a *Archiver) isMarkDue(state *store.ArchiveState, resultSequence, jobsSequence uint64) bool {
	last := state.GetLastMark()
	hasAdvanced := resultSequence > last.ResultSequence || jobsSequence > last.JobsSequence
	return hasAdvanced && time.Since(last.At) >= a.options.ReclaimAfter/marksPerDelay
}

// storeProgress stores followedSequence in state, with a progress mark if one is due. jobsSequence is as in
// store.ProgressMark, or zero. With a history, which has the exact progress, it writes only when a mark is due.
func (a *Archiver) storeProgress(ctx context.Context, state *store.ArchiveState, followedSequence, jobsSequence uint64) (err error) {
	isRecorded := a.archive != nil || followedSequence <= state.FollowedSequence
	if isRecorded && !a.isMarkDue(state, followedSequence, jobsSequence) {
		return nil
	}

	*state, err = a.store.UpdateArchiveState(ctx, func(stored *store.ArchiveState) bool {
		if stored.HistoryID != *a.databaseID.Load() {
			return false
		}
		stored.FollowedSequence = max(stored.FollowedSequence, followedSequence)
		if a.isMarkDue(stored, followedSequence, jobsSequence) {
			mark := store.ProgressMark{At: time.Now(), ResultSequence: followedSequence, JobsSequence: jobsSequence}
			stored.FollowedMarks = appendMark(stored.FollowedMarks, mark, a.options.ReclaimAfter)
		}
		return true
	})
	return err
}
