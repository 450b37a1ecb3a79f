package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/store/jsapi"
)

// Some writes are conditional on an empty subject: a new job's record, and a job's result. Reclaiming empties the subjects
// of a finished job, so such a condition proves nothing once the job may have been reclaimed. Nothing is reclaimed until
// ArchiveState.ReclaimAfter has passed since the job was archived. A write is therefore sent only within a shorter period,
// the verification window, after a read has shown that the job had not ended. After that, the job is read again.

// maxVerificationWindow is also how long a new job is sent again if its acknowledgement is lost.
const maxVerificationWindow = 30 * time.Second

// errUnverified means that a write was not stored, and may be attempted again after the job has been read again.
var errUnverified = fmt.Errorf("the job must be read again: %w", jsapi.ErrConcurrentUpdate)

// getWallTime returns the time without a monotonic reading, so that intervals include a suspension of the machine.
func getWallTime() time.Time { return time.Now().Round(0) }

func (s *Store) getVerificationWindow() time.Duration {
	reclaimAfter := time.Duration(s.archiveState.Load().ReclaimAfter)
	if reclaimAfter == 0 {
		return maxVerificationWindow
	}
	return min(reclaimAfter/2, maxVerificationWindow)
}

// refreshVerificationWindow reads the archive state again if the archiver may have begun to reclaim with a shorter
// ReclaimAfter than the cached one. A worker's archiver keeps the cache recent, so only a client's store needs the read.
func (s *Store) refreshVerificationWindow(ctx context.Context) error {
	// minMaxAge is half of the shortest valid ReclaimAfter. It applies until an archiver has stored its value.
	const minMaxAge = 2 * time.Second

	reclaimAfter := time.Duration(s.archiveState.Load().ReclaimAfter)
	_, err := s.getCachedArchiveState(ctx, max(reclaimAfter/2, minMaxAge))
	return err
}

// isRecent reports whether at least half of the verification window that began at verifiedAt remains.
func (s *Store) isRecent(verifiedAt time.Time) bool {
	return getWallTime().Sub(verifiedAt) < s.getVerificationWindow()/2
}

// VerifyJob returns ErrSuperseded if another writer has ended the job of rec. It reads the job only if rec was not verified
// recently, so that a worker which has stalled makes no call for a job that has been reclaimed meanwhile.
func (s *Store) VerifyJob(ctx context.Context, rec *StoredRecord) error {
	if s.isRecent(rec.VerifiedAt) {
		return nil
	}
	return s.verifyRecord(ctx, rec)
}

// verifyRecord reads a stored job again, and updates the conditions of its next write in rec.
// It returns ErrSuperseded if another writer has ended, replayed or deleted the job.
func (s *Store) verifyRecord(ctx context.Context, rec *StoredRecord) error {
	// An unfinished job that is not in the jobs stream has ended, so it can be verified while the history is unavailable.
	read := s.Get
	if rec.phase == phaseUnfinished {
		read = s.GetUnarchived
	}
	current, err := read(ctx, rec.ID)
	if errors.Is(err, ErrNotFound) {
		return ErrSuperseded
	}
	if err != nil {
		return err
	}

	beginsGeneration := rec.Generation != rec.generation
	if current.generation != rec.generation || current.phase != rec.phase && !beginsGeneration {
		return ErrSuperseded
	}
	if rec.phase != phaseUnfinished { // the record of an ended job may have been rewritten or reclaimed
		rec.Seq = current.Seq
		rec.data = current.data
	}
	rec.resultSequence = current.resultSequence
	rec.VerifiedAt = current.VerifiedAt
	return nil
}

// verifyNewJobs sets the send deadline of each write of a new job, after it has checked that the history does not have the id.
// It completes the writes whose ids are taken or cannot be checked, and returns the others.
func (s *Store) verifyNewJobs(ctx context.Context, writes []*write) []*write {
	var uncheckedIDs []string
	for _, w := range writes {
		if w.sendDeadline.IsZero() {
			uncheckedIDs = append(uncheckedIDs, w.jobID)
		}
	}
	if uncheckedIDs == nil {
		return writes
	}

	isArchived, checkedAt, err := s.findArchivedIDs(ctx, uncheckedIDs)
	return slices.DeleteFunc(writes, func(w *write) bool {
		switch {
		case !w.sendDeadline.IsZero():
			return false
		case err != nil:
			w.onDone(0, fmt.Errorf("cannot check whether id %q is in use: %w", w.jobID, err))
			return true
		case isArchived[w.jobID]:
			w.onDone(0, ErrSuperseded)
			return true
		default:
			w.sendDeadline = checkedAt.Add(s.getVerificationWindow())
			return false
		}
	})
}

// resultCheck is a stored checkpoint whose job may have been cancelled or have expired, which does not change its record.
type resultCheck struct {
	subject    string
	generation uint64
	// onDone is called once, with ErrSuperseded if the job has a result. It must not block.
	onDone func(error)
}

func (*resultCheck) getSize() (messageCount, byteCount int) { return 1, 0 }

// flushResultChecks completes checks with one read. If that fails, the jobs continue, and their results will conflict.
func (s *Store) flushResultChecks(checks []*resultCheck) {
	subjects := make([]string, len(checks))
	for i, check := range checks {
		subjects[i] = check.subject
	}

	endedGenerations := map[string]uint64{}
	ctx := jsapi.WithoutRetries(s.client.Context())
	_ = s.client.VisitLastMessages(ctx, s.names.resultsStream, subjects, func(message *jetstream.RawStreamMsg) error {
		endedGenerations[message.Subject] = getResultGeneration(message.Header)
		return nil
	})

	for _, check := range checks {
		if endedGenerations[check.subject] == check.generation {
			check.onDone(ErrSuperseded)
		} else {
			check.onDone(nil)
		}
	}
}
