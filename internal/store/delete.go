package store

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/history"
)

// DeleteJobs deletes dead or expired jobs from the jobs stream and from the history, so that their ids can be used again.
// It leaves a job that has been replayed since it was read.
func (s *Store) DeleteJobs(ctx context.Context, recs []*StoredRecord) error {
	if err := s.markPurgedRows(ctx, recs); err != nil {
		return err
	}

	endings := make([]history.Ending, len(recs))
	var versions []recordVersion
	for i, rec := range recs {
		endings[i] = history.Ending{ID: rec.ID, EndedAt: rec.EndedAt}
		if rec.Seq != 0 {
			versions = append(versions, recordVersion{subject: s.getRecordSubject(rec.ID), sequence: rec.Seq, generation: rec.generation})
		}
	}
	if err := s.removeRecords(ctx, versions); err != nil || len(recs) == 0 {
		return err
	}

	service, err := s.GetHistory(ctx)
	if service == nil {
		return err
	}
	return service.DeleteJobs(ctx, endings)
}

// ReleaseExpiredID deletes what remains of job id if that job has expired, so that a new job can be stored under the id.
func (s *Store) ReleaseExpiredID(ctx context.Context, id string) error {
	rec, err := s.readFromLeaders(ctx, id)
	if rec == nil || !rec.IsExpired(time.Now()) {
		return err
	}
	return s.DeleteJobs(ctx, []*StoredRecord{rec})
}
