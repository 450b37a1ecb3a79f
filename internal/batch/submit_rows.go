package batch

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// maxConcurrentChunks bounds the chunks whose jobs one submit is storing at a time.
const maxConcurrentChunks = 6

// enqueueCounts counts the jobs that one chunk enqueued.
type enqueueCounts struct{ created, rerun int }

// storeRows writes rows to the new manifest and stores their jobs.
// It reads the next chunk while the jobs of earlier chunks are being stored.
func (s *submission) storeRows(ctx context.Context, rows iter.Seq2[job.Row, error], progress func(int)) error {
	// A failed chunk cancels readCtx, which ends the reading. The chunks in flight use ctx, so they finish.
	group, readCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentChunks)
	var receiptMu sync.Mutex
	startChunk := func(chunk []manifestRow) {
		group.Go(func() error {
			counts, err := s.storeChunk(ctx, chunk)
			rowCount := len(chunk)
			if err != nil {
				rowCount = counts.created + counts.rerun
			}

			receiptMu.Lock()
			defer receiptMu.Unlock()
			s.receipt.addRows(rowCount, counts)
			if progress != nil {
				progress(s.receipt.Rows)
			}
			return err
		})
	}

	manifest := bufio.NewWriterSize(s.store.Manifest(ctx, s.spec.Name, s.manifestName), manifestWriteBufferSize)
	writeErr := s.writeManifest(readCtx, manifest, rows, startChunk)
	chunkErr := group.Wait()
	return cmp.Or(chunkErr, writeErr)
}

func (r *Receipt) addRows(rowCount int, counts enqueueCounts) {
	r.Rows += rowCount
	r.New += counts.created
	r.Rerun += counts.rerun
	r.Kept += rowCount - counts.created - counts.rerun
}

// writeManifest writes each of rows to manifest, collects the digests, and passes each chunk to startChunk.
// The last chunk may be empty.
func (s *submission) writeManifest(
	ctx context.Context, manifest *bufio.Writer, rows iter.Seq2[job.Row, error], startChunk func([]manifestRow),
) error {
	var chunk []manifestRow
	var line []byte
	chunkBytes := 0
	for row, err := range rows {
		if err != nil {
			return err
		}
		row.Input, err = job.CompactJSON(row.Input)
		if err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}

		stored := manifestRow{Digest: computeDigest(s.planVersion, row), Row: row}
		line, err = stored.appendLine(line[:0])
		if err != nil {
			return err
		}
		if _, err := manifest.Write(line); err != nil {
			return err
		}
		s.digests = append(s.digests, parseDigest(stored.Digest))
		if s.hasPreviousManifest() {
			s.submittedDigests.addDigest(stored.Digest)
		}

		chunk = append(chunk, stored)
		chunkBytes += len(line)
		if len(chunk) == maxChunkRows || chunkBytes > maxChunkBytes {
			startChunk(chunk)
			chunk = nil
			chunkBytes = 0
		}
	}

	startChunk(chunk)
	return manifest.Flush()
}

// storeChunk creates the jobs of rows that do not exist, and enqueues again those that must rerun.
// If storage is full, it stores the rows before the first one that does not fit, and returns store.ErrFull.
func (s *submission) storeChunk(ctx context.Context, rows []manifestRow) (counts enqueueCounts, err error) {
	rows = removeDuplicateRows(rows)
	records := make([]*store.StoredRecord, len(rows))
	absentAt := s.startedAt
	if !s.isNewBatch {
		absentAt = time.Now()
		records, err = s.getRecords(ctx, s.spec.Name, rows)
		if err != nil {
			return counts, err
		}
	}
	changes, deadJobIDs, capacityErr := s.prepareChanges(rows, records, absentAt)

	for i, err := range s.store.CommitAll(ctx, changes) {
		switch {
		case errors.Is(err, store.ErrSuperseded): // Another chunk or process wrote the job first, so its row counts as kept.
		case err != nil:
			return counts, err
		case changes[i].Record.Replays == 0:
			counts.created++
		default:
			counts.rerun++
		}
	}
	if capacityErr != nil || len(deadJobIDs) == 0 {
		return counts, capacityErr
	}

	report, err := s.deadLetters.Replay(ctx, dlq.Filter{IDs: deadJobIDs, SkipMissing: true}, dlq.ReplayOptions{Force: true})
	counts.rerun += report.Replayed
	return counts, err
}

// prepareChanges returns the writes that enqueue the jobs of rows, and the ids of the dead jobs, which need a replay instead.
// records[i] is the existing record of rows[i], or nil if there was none at absentAt.
// With a capacityErr, the results cover the rows that fit in storage.
func (s *submission) prepareChanges(
	rows []manifestRow, records []*store.StoredRecord, absentAt time.Time,
) (changes []store.Change, deadJobIDs []string, capacityErr error) {
	now := time.Now()
	for i, rec := range records {
		requiredBytes := 0
		switch {
		case rec == nil:
			requiredBytes = 2 * len(rows[i].Input) // Both the record and the manifest contain the input.
			rec = s.newRecord(rows[i], now)
			rec.VerifiedAt = absentAt
		case rec.State == job.Dead:
			deadJobIDs = append(deadJobIDs, rec.ID)
			continue
		case rec.State == job.Cancelled:
			rec.ResetForReplay(false, now) // The job keeps its checkpoints.
		case rec.State == job.Done && s.needsNewAnswer(rec):
			rec.ResetForReplay(true, now) // The job starts again from its first step.
		default:
			continue
		}

		if err := s.store.ReserveCapacity(requiredBytes); err != nil {
			return changes, deadJobIDs, err
		}
		rec.WholeRequest = s.spec.WholeRequests
		changes = append(changes, store.Change{Record: rec, EnqueueStage: store.StageNew})
	}
	return changes, deadJobIDs, nil
}

func (s *submission) newRecord(row manifestRow, now time.Time) *store.StoredRecord {
	request := job.Request{
		Pipeline: s.spec.Pipeline,
		ID:       store.BatchJobID(s.spec.Name, row.Digest),
		Input:    row.Input,
		User:     s.spec.User,
	}
	rec := &store.StoredRecord{Record: record.New(request, now)}
	rec.Batch = s.batch.Key
	return rec
}

// needsNewAnswer reports whether the answer of a done job came from a fallback template or from another plan version.
func (s *submission) needsNewAnswer(rec *store.StoredRecord) bool {
	return rec.UsedFallbackTemplate() || rec.PlanVersion != "" && rec.PlanVersion != s.planVersion
}

// removeDuplicateRows returns a copy of rows with only the first row of each digest.
func removeDuplicateRows(rows []manifestRow) []manifestRow {
	seenDigests := make(map[string]bool, len(rows))
	return slices.DeleteFunc(slices.Clone(rows), func(row manifestRow) bool {
		isDuplicate := seenDigests[row.Digest]
		seenDigests[row.Digest] = true
		return isDuplicate
	})
}
