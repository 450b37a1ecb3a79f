package batch

import (
	"context"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// rowCounts counts the rows of a batch that are not done.
type rowCounts struct{ pending, failed, cancelled int }

func (counts *rowCounts) addRows(state job.State, rowCount int) {
	switch state {
	case job.Done:
	case job.Dead:
		counts.failed += rowCount
	case job.Cancelled:
		counts.cancelled += rowCount
	default:
		counts.pending += rowCount
	}
}

// countRows counts the rows of b by state. queuedJobCount is the number of jobs that its dispatch messages list, and
// leasedJobCount is the number that workers have under lease.
//
// Reading a record for each row is slow. countRows therefore derives the counts from the lengths of the queue and of the
// dead-letter queue, except in the states in which those lengths may disagree with the records.
func (m *Manager) countRows(ctx context.Context, b store.Batch, queuedJobCount, leasedJobCount int) (rowCounts, error) {
	switch {
	case b.Deleting:
		return rowCounts{}, nil
	case b.Manifest == "":
		failedCount, err := m.store.CountBatchDeadLetters(ctx, b)
		return rowCounts{pending: queuedJobCount, failed: failedCount}, err
	case b.Storing || b.Cancelling || b.OpenRowCancels > 0:
		return m.countTrackedRows(ctx, b, allRows)
	case b.Paused && leasedJobCount > 0:
		// The workers are requeueing their leased jobs, and queuedJobCount may include such a job twice.
		return m.countTrackedRows(ctx, b, allRows)
	case queuedJobCount == 0:
		return m.deriveRowCounts(ctx, b, 0)
	}

	hasStaleEntries, err := m.store.HasUnmarkedStaleEntries(ctx, b)
	if err != nil {
		return rowCounts{}, err
	}
	markerCount, err := m.store.CountBatchStaleMarkers(ctx, b)
	if err != nil {
		return rowCounts{}, err
	}
	// The entries that a crashed worker had leased may be missing from queuedJobCount and still have stale markers.
	// A difference of zero or less therefore does not prove that the batch is done.
	if hasStaleEntries || markerCount >= queuedJobCount {
		return m.countTrackedRows(ctx, b, allRows)
	}
	return m.deriveRowCounts(ctx, b, queuedJobCount-markerCount)
}

// deriveRowCounts counts one row for each pending, dead and cancelled job, and then adds the duplicate rows.
func (m *Manager) deriveRowCounts(ctx context.Context, b store.Batch, pendingJobCount int) (rowCounts, error) {
	deadJobCount, err := m.store.CountBatchDeadLetters(ctx, b)
	if err != nil {
		return rowCounts{}, err
	}
	purgedJobCount, err := m.store.CountPurgedRows(ctx, b)
	if err != nil {
		return rowCounts{}, err
	}

	counts := rowCounts{pending: pendingJobCount, failed: deadJobCount + purgedJobCount, cancelled: b.CancelledRows}
	if b.JobCount == b.Rows || counts == (rowCounts{}) {
		return counts, nil
	}

	duplicates, err := m.countTrackedRows(ctx, b, duplicateRows)
	if err != nil {
		return rowCounts{}, err
	}
	counts.pending += duplicates.pending
	counts.failed += duplicates.failed
	if !b.Cancelled { // After Cancel, b.CancelledRows already includes the duplicate rows.
		counts.cancelled += duplicates.cancelled
	}
	return counts, nil
}

// countTrackedRows counts the rows in scope from their records.
func (m *Manager) countTrackedRows(ctx context.Context, b store.Batch, scope rowScope) (rowCounts, error) {
	return m.rowTrackers.getTracker(b.Manifest, scope).countRows(ctx, m, b)
}
