package batch

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// RowResult is a row with the current state of its job. client.BatchRow documents the fields.
type RowResult struct {
	Row                  job.Row
	Job                  job.Job
	UsedFallbackTemplate bool
}

// recordChunk is a chunk of a manifest. records[i] belongs to rows[i], and is nil if that job was purged.
type recordChunk struct {
	rows    []manifestRow
	records []*store.StoredRecord
}

// VisitResults calls visit for every row of a batch in order, and returns the first error of visit.
func (m *Manager) VisitResults(ctx context.Context, name string, visit func(RowResult) error) error {
	b, err := m.getBatch(ctx, name)
	if err != nil {
		return err
	}
	if b.Deleting {
		return newDeletingError(name)
	}
	if b.Manifest == "" {
		return fmt.Errorf("%w: batch %q has not been stored completely; submit its file again", job.ErrInvalid, name)
	}

	// A goroutine reads the next chunk while visit runs on the current one.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	chunks := make(chan recordChunk)
	var readErr error
	go func() {
		defer close(chunks)
		readErr = m.sendRecordChunks(ctx, name, b, chunks)
	}()

	for chunk := range chunks {
		for i, row := range chunk.rows {
			result, err := m.buildRowResult(ctx, b, row, chunk.records[i])
			if err != nil {
				return err
			}
			chunk.records[i] = nil // Otherwise the large outputs of the whole chunk would be in memory at once.
			if err := visit(result); err != nil {
				return err
			}
		}
	}
	return readErr
}

// sendRecordChunks sends each chunk of the manifest of b, with its records, to chunks.
func (m *Manager) sendRecordChunks(ctx context.Context, name string, b store.Batch, chunks chan<- recordChunk) error {
	return m.readManifest(ctx, b, func(rows []manifestRow) error {
		records, err := m.getRecords(ctx, name, rows)
		if err != nil {
			return err
		}
		select {
		case chunks <- recordChunk{rows: rows, records: records}:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// buildRowResult reports a purged job, whose rec is nil, as dead.
func (m *Manager) buildRowResult(ctx context.Context, b store.Batch, row manifestRow, rec *store.StoredRecord) (RowResult, error) {
	result := RowResult{Row: row.Row}
	if rec == nil {
		result.Job = job.Job{
			ID:       store.BatchJobID(job.BatchName(b.Key), row.Digest),
			Pipeline: b.Pipeline,
			State:    job.Dead,
			Steps:    []job.Step{},
			Error:    &job.Error{Type: job.Rejected, Message: "the job was purged"},
		}
		return result, nil
	}

	var err error
	// In a cluster, rec may come from a replica that has not applied the job's last write.
	if !rec.State.IsTerminal() && m.store.IsClustered() {
		rec, err = m.dependencies.GetRecord(ctx, rec.ID)
		if err != nil {
			return result, err
		}
	}
	result.UsedFallbackTemplate = rec.State == job.Done && rec.UsedFallbackTemplate()
	result.Job, err = m.dependencies.LoadJob(ctx, rec)
	return result, err
}
