package store

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/job"
)

// Change is one atomic write to a job.
type Change struct {
	// Record is the new state of the job. If the job is new and has no id, the store generates one.
	Record *StoredRecord

	// EnqueueStage, if set, gives the record a new dispatch token, and adds an entry to the job's queue for that stage.
	EnqueueStage Stage
	// EnqueueAt is when workers may receive that entry. Zero means now.
	EnqueueAt time.Time
	// DedicatedMessage gives the entry its own dispatch message, so that a worker can fetch only this job.
	DedicatedMessage bool
	// StaleState, if set, adds a stale marker for the job's previous entry. It is the state in which the backlog counts
	// that entry. A caller sets it when it enqueues a job again without holding the job's lease.
	StaleState job.State
	// DeadlineCheckAt, if set, is when a worker checks whether the job has expired.
	DeadlineCheckAt time.Time

	// Retention is how long the job is kept if it is done or cancelled and is not in a batch. Zero means indefinitely.
	Retention time.Duration
}

// Commit stores change. It ends an unfinished job whose Record has a terminal state by writing its result. In every other
// case it writes the record. After it has stored a terminal state, the caller calls FinalizeJob.
//
// If another writer has changed or ended the job since it was read, or the id of a new job is in use, Commit returns
// ErrSuperseded. After any other error, the write may have been stored.
func (s *Store) Commit(ctx context.Context, change Change) error {
	return s.CommitAll(ctx, []Change{change})[0]
}

// CommitAsync makes one attempt of Commit for a stored job, without a waiting goroutine. It calls onDone once with the result.
// onDone must not block.
func (s *Store) CommitAsync(ctx context.Context, change Change, onDone func(error)) {
	w, err := s.prepareWrite(ctx, change)
	if err != nil {
		onDone(err)
		return
	}

	s.setOnDone(w, change, func(sequence uint64, err error) {
		s.updateRecord(w, change.Record, sequence, err)
		onDone(err)
	})
	s.writers[w.kind].addItems(w)
}

// setOnDone sets w.onDone. After a checkpoint, it first reads whether the job has ended, so that no further call is made.
func (s *Store) setOnDone(w *write, change Change, onDone func(sequence uint64, err error)) {
	rec := change.Record
	isCheckpoint := rec.phase == phaseUnfinished && !rec.State.IsTerminal() && change.EnqueueStage == "" && !rec.Delivery
	if !isCheckpoint {
		w.onDone = onDone
		return
	}

	check := &resultCheck{subject: s.getResultSubject(rec.Pipeline, rec.ID), generation: rec.Generation}
	w.onDone = func(sequence uint64, err error) {
		if err != nil {
			onDone(sequence, err)
			return
		}
		check.onDone = func(err error) { onDone(sequence, err) }
		s.resultChecks.addItems(check)
	}
}

const (
	// commitChunkSize is how many writes CommitAll passes to the batchers at a time. The server stores
	// them while the next are encoded.
	commitChunkSize = 15 * MaxJobsPerMessage
	// maxPendingCommits keeps the writes of one CommitAll from waiting in a batcher for much of their verification window.
	maxPendingCommits = 4 * commitChunkSize
	// maxCommitAttempts bounds how often a job is verified for one commit.
	maxCommitAttempts = 5
)

// CommitAll is Commit for many jobs. Each change succeeds or fails independently, and has its error at the same index.
func (s *Store) CommitAll(ctx context.Context, changes []Change) []error {
	errs := s.attemptCommits(ctx, changes)
	for range maxCommitAttempts - 1 {
		var indexes []int
		var unverified []Change
		for i, err := range errs {
			if errors.Is(err, errUnverified) {
				indexes = append(indexes, i)
				unverified = append(unverified, changes[i])
			}
		}
		if unverified == nil {
			break
		}

		for i, err := range s.attemptCommits(ctx, unverified) {
			errs[indexes[i]] = err
		}
	}
	return errs
}

func (s *Store) attemptCommits(ctx context.Context, changes []Change) []error {
	pending := newPendingWrites(len(changes))
	var chunk [writeKindCount][]*write
	for i, change := range changes {
		w, err := s.prepareWrite(ctx, change)
		pending.errs[i] = err
		if err == nil {
			s.setOnDone(w, change, pending.trackWrite(i, func(sequence uint64, err error) { s.updateRecord(w, change.Record, sequence, err) }))
			chunk[w.kind] = append(chunk[w.kind], w)
		}

		// A record whose input is in the Object Store is sent at once, because storing the next input may take long.
		if (i+1)%commitChunkSize == 0 || i == len(changes)-1 || change.Record.Input.Object != "" {
			for kind, writes := range chunk {
				s.writers[kind].addItems(s.verifyNewJobs(ctx, writes)...)
				chunk[kind] = nil
			}
			pending.waitUntilAtMost(ctx, maxPendingCommits)
		}
	}

	pending.waitUntilAtMost(ctx, 0)
	return pending.errs
}
