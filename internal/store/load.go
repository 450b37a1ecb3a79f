package store

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/store/records"
	"github.com/holdfast/holdfast/job"
)

// A job's state is its record, unless the results stream has a result with the record's generation. A job that has
// no record is in the history, or does not exist.

// Get returns the latest state of job id, or ErrNotFound. FetchBodies reads its large bodies.
func (s *Store) Get(ctx context.Context, id string) (*StoredRecord, error) {
	verifiedAt := getWallTime()
	rec, err := s.readFromLeaders(ctx, id)
	if rec == nil && err == nil && len(id) <= job.MaxID {
		recs := []*StoredRecord{nil}
		err = s.fillFromHistory(ctx, []string{id}, recs, verifiedAt)
		rec = recs[0]
	}
	return checkFound(rec, err)
}

// GetUnarchived is Get for a caller that does not need a job which has been reclaimed. It never queries the history.
func (s *Store) GetUnarchived(ctx context.Context, id string) (*StoredRecord, error) {
	return checkFound(s.readFromLeaders(ctx, id))
}

func checkFound(rec *StoredRecord, err error) (*StoredRecord, error) {
	if err != nil {
		return nil, err
	}
	if rec == nil || rec.IsExpired(time.Now()) {
		return nil, ErrNotFound
	}
	return rec, nil
}

// GetAll returns the state of each id, or nil where there is no job. In a cluster a state may be stale,
// in which case a Commit of it returns ErrSuperseded.
func (s *Store) GetAll(ctx context.Context, ids []string) ([]*StoredRecord, error) {
	verifiedAt := getWallTime()
	recs, err := s.readDirect(ctx, ids)
	if err == nil {
		err = s.fillFromHistory(ctx, ids, recs, verifiedAt)
	}
	if err == nil {
		err = s.confirmMissing(ctx, ids, recs)
	}
	if err != nil {
		return nil, err
	}

	now := time.Now()
	for i, rec := range recs {
		if rec != nil && rec.IsExpired(now) {
			recs[i] = nil
		}
	}
	return recs, nil
}

// GetAllConfirmed is GetAll that reads each unfinished job again from the leaders of a cluster.
// A replica that is catching up may still have the record of a job that has been reclaimed.
func (s *Store) GetAllConfirmed(ctx context.Context, ids []string) ([]*StoredRecord, error) {
	recs, err := s.GetAll(ctx, ids)
	if err != nil || !s.client.IsClustered() {
		return recs, err
	}
	for i, rec := range recs {
		if rec == nil || rec.State.IsTerminal() {
			continue
		}
		recs[i], err = s.Get(ctx, ids[i])
		if err != nil && !errors.Is(err, ErrNotFound) {
			return nil, err
		}
	}
	return recs, nil
}

// confirmMissing reads each nil element of recs again from the leaders, if a stale replica may have answered.
func (s *Store) confirmMissing(ctx context.Context, ids []string, recs []*StoredRecord) (err error) {
	for i := 0; i < len(recs) && err == nil && s.client.IsClustered(); i++ {
		if recs[i] == nil {
			recs[i], err = s.readFromLeaders(ctx, ids[i])
		}
	}
	return err
}

// Load returns the state of the job of each entry, or nil where the jobs stream has none. It replaces a corrupt record
// with a dead job of pipeline that holds the entry's token.
func (s *Store) Load(ctx context.Context, pipeline string, entries []Entry) ([]*StoredRecord, error) {
	recs, err := s.readDirect(ctx, listJobIDs(entries))
	if err != nil {
		return nil, err
	}

	for i, entry := range entries {
		rec := recs[i]
		if rec == nil && entry.PrecedesRecord {
			err = s.waitForLateRecord(ctx, entry)
		}
		// A stale replica must neither make a worker drop a job, nor call again for a job that another worker has ended.
		mayBeStale := s.client.IsClustered() && (rec == nil || rec.DispatchToken != entry.DispatchToken || entry.IsRedelivered)
		if err == nil && (mayBeStale || rec == nil && entry.PrecedesRecord) {
			rec, err = s.readFromLeaders(ctx, entry.ID)
		}
		if err == nil && rec != nil && rec.isCorrupt() {
			rec, err = s.replaceCorruptRecord(ctx, rec, pipeline, entry)
		}
		if err != nil {
			return nil, err
		}
		recs[i] = rec
	}
	return recs, nil
}

// isCorrupt reports whether the stored bytes could not be decoded, in which case r is a dead job that holds them.
func (r *StoredRecord) isCorrupt() bool { return r.generation == 0 && r.phase == phaseEnded }

// replaceCorruptRecord stores deadJob and returns it. If another write came first, it returns the latest state instead.
func (s *Store) replaceCorruptRecord(
	ctx context.Context, deadJob *StoredRecord, pipeline string, entry Entry,
) (*StoredRecord, error) {
	deadJob.Pipeline = pipeline
	deadJob.DispatchToken = entry.DispatchToken
	err := s.Commit(ctx, Change{Record: deadJob})
	if errors.Is(err, ErrSuperseded) {
		return s.readFromLeaders(ctx, entry.ID)
	}
	return deadJob, err
}

// decodeRecordMessage returns the record in message.
func decodeRecordMessage(id string, message *jetstream.RawStreamMsg, verifiedAt time.Time) *StoredRecord {
	rec := &StoredRecord{Seq: message.Sequence, VerifiedAt: verifiedAt, data: message.Data}
	records.Decode(&rec.Record, id, message.Data, message.Time) // corrupt data gives a dead job that holds it
	rec.markStored()
	return rec
}

// readRecordsDirect returns the record of each id from any replica, or nil where there is none. It reads no results.
func (s *Store) readRecordsDirect(ctx context.Context, ids []string) ([]*StoredRecord, error) {
	verifiedAt := getWallTime()
	purgedSequence, err := s.getPurgedSequence(ctx)
	if err != nil {
		return nil, err
	}

	subjects := make([]string, len(ids))
	for i, id := range ids {
		subjects[i] = s.getRecordSubject(id)
	}
	messages, err := s.client.ReadLastMessages(ctx, s.names.jobsStream, subjects)
	if err != nil {
		return nil, err
	}

	recs := make([]*StoredRecord, len(ids))
	for i, id := range ids {
		if message := messages[subjects[i]]; !isVacant(message, purgedSequence) {
			recs[i] = decodeRecordMessage(id, message, verifiedAt)
		}
	}
	return recs, nil
}

// readDirect returns the state of each id from any replica, or nil where the jobs stream has no record.
func (s *Store) readDirect(ctx context.Context, ids []string) ([]*StoredRecord, error) {
	recs, err := s.readRecordsDirect(ctx, ids)
	if err != nil {
		return nil, err
	}

	// subjects[i] is the result subject of openRecords[i]. An id may occur more than once.
	subjects := make([]string, 0, len(recs))
	openRecords := make([]*StoredRecord, 0, len(recs))
	for _, rec := range recs {
		if rec != nil && rec.mayHaveResult() {
			subjects = append(subjects, s.getResultSubject(rec.Pipeline, rec.ID))
			openRecords = append(openRecords, rec)
		}
	}

	var recordsBySubject map[string][]*StoredRecord // a worker's jobs usually have no results, so it is built on demand
	err = s.client.VisitLastMessages(ctx, s.names.resultsStream, subjects, func(message *jetstream.RawStreamMsg) error {
		if recordsBySubject == nil {
			recordsBySubject = make(map[string][]*StoredRecord, len(subjects))
			for i, subject := range subjects {
				recordsBySubject[subject] = append(recordsBySubject[subject], openRecords[i])
			}
		}
		for _, rec := range recordsBySubject[message.Subject] {
			if err := s.applyResult(ctx, rec, message); err != nil {
				return err
			}
		}
		return nil
	})
	return recs, err
}

// mayHaveResult reports whether a result message can supersede r, which was read from the jobs stream.
func (r *StoredRecord) mayHaveResult() bool { return r.phase != phaseEnded && !r.Delivery }

// readRecordFromLeader returns nil if job id has no record. It reads no result.
func (s *Store) readRecordFromLeader(ctx context.Context, id string) (*StoredRecord, error) {
	if len(id) > job.MaxID {
		return nil, nil
	}

	verifiedAt := getWallTime()
	purgedSequence, err := s.getPurgedSequence(ctx)
	if err != nil {
		return nil, err
	}

	message, err := s.client.GetLastMessage(ctx, s.names.jobsStream, s.getRecordSubject(id))
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	if isVacant(message, purgedSequence) {
		return nil, nil
	}
	return decodeRecordMessage(id, message, verifiedAt), nil
}

// readFromLeaders returns the current state of job id, even if it has expired, or nil if the jobs stream has no record.
func (s *Store) readFromLeaders(ctx context.Context, id string) (*StoredRecord, error) {
	rec, err := s.readRecordFromLeader(ctx, id)
	if rec == nil || !rec.mayHaveResult() {
		return rec, err
	}

	message, err := s.client.GetLastMessage(ctx, s.names.resultsStream, s.getResultSubject(rec.Pipeline, id))
	if err == nil {
		err = s.applyResult(ctx, rec, message)
	}
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	return rec, nil
}
