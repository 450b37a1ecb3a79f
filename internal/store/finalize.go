package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/records"
)

// Everything that follows from a job's result is derived by FinalizeJob, which is idempotent. The process that ends a job
// calls it at once. If that process dies, the archiver calls it when it reads the result, and so does a worker that receives
// the job's dispatch message again.

// maxConcurrentFinalizations is how many jobs one caller finalizes at a time.
const maxConcurrentFinalizations = 64

// FinalizeJob writes whichever of these is missing for the terminal job rec: its result, its dead letter and its webhook job.
func (s *Store) FinalizeJob(ctx context.Context, rec *StoredRecord) error {
	err := s.ensureResult(ctx, rec)
	if err == nil {
		err = s.EnsureDeadLetter(ctx, rec)
	}
	if err == nil {
		err = s.ensureWebhookJob(ctx, rec)
	}
	if err != nil {
		return fmt.Errorf("finalizing job %q: %w", rec.ID, err)
	}

	// A reader of a terminal record does not read its result, which is large if the job has large outputs.
	// After an error, readers only use more memory.
	if rec.isOwnEnding && rec.hasResult && rec.HasLargeOutputs() {
		_ = s.storeTerminalRecords(ctx, []*StoredRecord{rec})
	}
	return nil
}

// InsertDeadLetter stores and finalizes a new job that is already dead. A repeated call writes only what is missing.
func (s *Store) InsertDeadLetter(ctx context.Context, deadJob record.Record) error {
	rec := &StoredRecord{Record: deadJob}
	err := s.Commit(ctx, Change{Record: rec})
	if errors.Is(err, ErrSuperseded) {
		rec, err = s.Get(ctx, deadJob.ID)
	}
	if errors.Is(err, ErrNotFound) { // it has been resolved and has expired
		return nil
	}
	if err != nil || !rec.State.IsTerminal() {
		return err
	}
	return s.FinalizeJob(ctx, rec)
}

// ensureResult writes the result of a job whose record was stored in a terminal state.
func (s *Store) ensureResult(ctx context.Context, rec *StoredRecord) error {
	if rec.phase != phaseAwaitingResult {
		return nil
	}

	err := s.Commit(ctx, Change{Record: rec})
	if errors.Is(err, ErrSuperseded) { // the process that wrote the result derives the rest
		rec.isOwnEnding = false
		return nil
	}
	return err
}

// storeTerminalRecords replaces the record of each ended job with its terminal state, which then no longer depends on
// the result message. It returns errUnverified if another write to one of the records came first.
func (s *Store) storeTerminalRecords(ctx context.Context, recs []*StoredRecord) error {
	writes := make([]*write, len(recs))
	for i, rec := range recs {
		data, err := records.Encode(&rec.Record)
		if err != nil {
			return err
		}
		message := jsapi.Message{Subject: s.getRecordSubject(rec.ID), Data: data, IsConditional: true, ExpectedSequence: rec.Seq}
		writes[i] = newPlainWrite(ctx, recordWrite, message)
		writes[i].expectedData = rec.data
		writes[i].replacesEndedJob = true
	}
	return cmp.Or(s.sendAndWait(ctx, writes...)...)
}
