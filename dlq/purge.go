package dlq

import (
	"context"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/store"
)

// Purge deletes the dead letters that filter selects, and their jobs, whose ids can then be used again.
// With dryRun it only counts them.
func (q *Queue) Purge(ctx context.Context, filter Filter, dryRun bool) (Report, error) {
	report := Report{DryRun: dryRun}
	err := q.forEachChunk(ctx, filter, 0, func(chunk []*store.DeadLetter) error {
		report.Matched += len(chunk)
		if dryRun {
			return nil
		}
		purgedCount, err := q.purgeChunk(ctx, chunk)
		report.Purged += purgedCount
		return err
	})
	return report, err
}

// purgeChunk deletes deadLetters and the jobs that still match them. It returns how many dead letters it deleted.
func (q *Queue) purgeChunk(ctx context.Context, deadLetters []*store.DeadLetter) (int, error) {
	records, err := q.loadRecords(ctx, deadLetters)
	if err != nil {
		return 0, err
	}

	var deadJobs []*store.StoredRecord
	for i, rec := range records {
		if matchesDeadLetter(rec, deadLetters[i]) {
			deadJobs = append(deadJobs, rec)
		}
	}
	if err := q.store.DeleteJobs(ctx, deadJobs); err != nil {
		return 0, err
	}

	var purgedCount atomic.Int64
	err = forEachConcurrently(ctx, len(deadLetters), func(ctx context.Context, i int) error {
		isDeleted, err := q.store.DeleteDeadLetter(ctx, deadLetters[i])
		if isDeleted {
			purgedCount.Add(1)
		}
		return err
	})
	return int(purgedCount.Load()), err
}
