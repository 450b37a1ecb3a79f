package dlq

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// maxConcurrentRequests bounds the server requests that forEachConcurrently has in flight.
const maxConcurrentRequests = 16

// matchesDeadLetter reports whether rec exists and is still dead from the failure that deadLetter records.
func matchesDeadLetter(rec *store.StoredRecord, deadLetter *store.DeadLetter) bool {
	return rec != nil && rec.State == job.Dead && rec.DispatchToken == deadLetter.DispatchToken
}

// loadRecords returns the job record of each dead letter, or nil where there is none. A record that does not match its
// dead letter may be a stale read, so it is read again from the leader before the caller deletes the dead letter.
func (q *Queue) loadRecords(ctx context.Context, deadLetters []*store.DeadLetter) ([]*store.StoredRecord, error) {
	ids := make([]string, len(deadLetters))
	for i, deadLetter := range deadLetters {
		ids[i] = deadLetter.ID
	}
	records, err := q.store.GetAll(ctx, ids)
	if err != nil {
		return nil, err
	}

	err = forEachConcurrently(ctx, len(deadLetters), func(ctx context.Context, i int) (err error) {
		if matchesDeadLetter(records[i], deadLetters[i]) {
			return nil
		}
		records[i], err = q.store.Get(ctx, ids[i])
		if errors.Is(err, store.ErrNotFound) {
			return nil
		}
		return err
	})
	return records, err
}

// reserveCapacity reserves storage for jobCount jobs to run again, and returns for how many it did.
// If that is fewer than jobCount, the error is store.ErrFull.
func (q *Queue) reserveCapacity(jobCount int) (reservedCount int, err error) {
	for i := range jobCount {
		if err := q.store.ReserveReplayCapacity(); err != nil {
			return i, err
		}
	}
	return jobCount, nil
}

// requeueJobs applies reset to the job of each dead letter and commits it as pending. It returns how many it committed.
// The caller then deletes the dead letters. If it crashes before that, a second run finds that the jobs no longer match them.
// onNoResult, unless nil, is called for each job for which this call will lead to no result message.
func (q *Queue) requeueJobs(
	ctx context.Context, deadLetters []*store.DeadLetter, reset func(*store.StoredRecord), onNoResult func(id string),
) (requeuedCount int, err error) {
	records, err := q.loadRecords(ctx, deadLetters)
	if err != nil {
		return 0, err
	}
	if onNoResult == nil {
		onNoResult = func(string) {}
	}

	var changes []store.Change
	for i, deadLetter := range deadLetters {
		if records[i] == nil { // The dead letter is the only remaining copy of the job.
			records[i] = &store.StoredRecord{Record: deadLetter.Record}
		}
		if !matchesDeadLetter(records[i], deadLetter) {
			onNoResult(deadLetter.ID)
			continue
		}
		reset(records[i])
		changes = append(changes, store.Change{Record: records[i], EnqueueStage: store.StageNew})
	}

	for i, commitErr := range q.store.CommitAll(ctx, changes) {
		if commitErr != nil || changes[i].Record.Delivery {
			onNoResult(changes[i].Record.ID)
		}
		if commitErr == nil {
			requeuedCount++
		} else if !errors.Is(commitErr, store.ErrSuperseded) {
			err = commitErr
		}
	}
	if err != nil {
		return requeuedCount, err
	}
	return requeuedCount, q.finalizeTerminalJobs(ctx, records)
}

// finalizeTerminalJobs writes any missing dead letter or result message of the terminal records. There are two such cases:
// a stalled worker's late write can replace a job's current dead letter with an old one, and after an interrupted
// Resolve the dead letter is the only sign that the result has not been published.
func (q *Queue) finalizeTerminalJobs(ctx context.Context, records []*store.StoredRecord) error {
	return forEachConcurrently(ctx, len(records), func(ctx context.Context, i int) error {
		if !records[i].State.IsTerminal() {
			return nil
		}
		return q.store.FinalizeJob(ctx, records[i])
	})
}

func (q *Queue) deleteDeadLetters(ctx context.Context, deadLetters []*store.DeadLetter) error {
	return forEachConcurrently(ctx, len(deadLetters), func(ctx context.Context, i int) error {
		_, err := q.store.DeleteDeadLetter(ctx, deadLetters[i])
		return err
	})
}

// forEachConcurrently calls operation with each index below count. The first error cancels the others' context and is returned.
func forEachConcurrently(ctx context.Context, count int, operation func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentRequests)
	for i := range count {
		group.Go(func() error { return operation(ctx, i) })
	}
	return group.Wait()
}
