package store

import (
	"context"
	"slices"

	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/job"
)

func (s *Store) getBatchRecordFilter(batch Batch) string {
	return s.names.recordPrefix + jsapi.EscapeToken(job.BatchName(batch.Key)) + ".*"
}

func (s *Store) getBatchDeadLetterFilter(batch Batch) string {
	return s.names.deadLetterPrefix + jsapi.EscapeToken(batch.Pipeline) + ".*.*." + jsapi.EscapeToken(job.BatchName(batch.Key)) + ".*"
}

func (s *Store) getBatchStaleMarkerFilter(batch Batch) string {
	return s.getStaleMarkerSubject(getBatchClassQueue(batch), "*", "*")
}

// GetLastJobSequence returns the sequence of the latest message in the jobs stream.
func (s *Store) GetLastJobSequence(ctx context.Context) (uint64, error) {
	summary, err := s.client.GetStreamSummary(ctx, s.names.jobsStream)
	return summary.LastSequence, err
}

// StreamPosition is the last sequence of each of the streams that hold the states of jobs.
type StreamPosition struct{ JobsSequence, ResultSequence uint64 }

// GetStreamPosition returns the current position.
func (s *Store) GetStreamPosition(ctx context.Context) (position StreamPosition, err error) {
	position.JobsSequence, err = s.GetLastJobSequence(ctx)
	if err == nil {
		position.ResultSequence, err = s.GetLastResultSequence(ctx)
	}
	return position, err
}

// ListChangedRows returns the digests of the jobs of batch that were written after position.
// If that takes reading more than maxMessages, it returns none and isComplete is false.
func (s *Store) ListChangedRows(
	ctx context.Context, batch Batch, position StreamPosition, maxMessages int,
) (digests []string, isComplete bool, err error) {
	sources := []struct {
		stream, filter string
		afterSequence  uint64
	}{
		{stream: s.names.jobsStream, filter: s.getBatchRecordFilter(batch), afterSequence: position.JobsSequence},
		{stream: s.names.resultsStream, filter: s.getResultFilter(batch.Pipeline), afterSequence: position.ResultSequence},
	}
	for _, source := range sources {
		messageCount, _, err := s.client.CountMessages(ctx, source.stream, source.filter, source.afterSequence+1)
		maxMessages -= messageCount
		if err != nil || maxMessages < 0 {
			return nil, false, err
		}

		for messageCount > 0 {
			messages, err := s.client.ScanMessages(ctx, source.stream, source.filter, source.afterSequence+1, messageCount)
			if err != nil {
				return nil, false, err
			}
			if len(messages) == 0 {
				break
			}
			for _, message := range messages {
				if batchName, digest, ok := parseBatchJobID(s.getJobID(message.Subject)); ok && batchName == job.BatchName(batch.Key) {
					digests = append(digests, digest)
				}
			}
			source.afterSequence = messages[len(messages)-1].Sequence
			messageCount -= len(messages)
		}
	}
	return digests, true, nil
}

// getJobID returns the id in the subject of a record or a result.
func (s *Store) getJobID(subject string) string {
	if id, ok := s.parseRecordSubject(subject); ok {
		return id
	}
	return getResultID(subject)
}

// getPurgedRowSubject returns the subject of the empty message which records that the job of a row was purged.
// hexDigest may be "*".
func (s *Store) getPurgedRowSubject(batchName, hexDigest string) string {
	return s.names.manifestPrefix + jsapi.EscapeToken(batchName) + ".purged." + hexDigest
}

// markPurgedRows records the purge of those of recs that belong to a batch, whose rows stay failed without a dead letter.
func (s *Store) markPurgedRows(ctx context.Context, recs []*StoredRecord) error {
	var messages []*jsapi.Message
	for _, rec := range recs {
		if batchName, digest, ok := parseBatchJobID(rec.ID); ok && rec.Batch != "" {
			messages = append(messages, &jsapi.Message{Subject: s.getPurgedRowSubject(batchName, digest)})
		}
	}

	for chunk := range slices.Chunk(messages, maxAtomicBatchMessages) {
		if _, err := s.client.PublishWithRetry(ctx, chunk...); err != nil {
			return err
		}
	}
	return nil
}

// CountPurgedRows counts the jobs of batch that were purged since the last ForgetPurgedRows.
func (s *Store) CountPurgedRows(ctx context.Context, batch Batch) (int, error) {
	purgedCount, _, err := s.client.CountMessages(ctx, s.names.batchesStream, s.getPurgedRowSubject(job.BatchName(batch.Key), "*"), 0)
	return purgedCount, err
}

// ForgetPurgedRows resets CountPurgedRows, after a submit has stored the job of every row again.
func (s *Store) ForgetPurgedRows(ctx context.Context, batch Batch) error {
	return s.client.PurgeAll(ctx, s.names.batchesStream, s.getPurgedRowSubject(job.BatchName(batch.Key), "*"))
}

// CountBatchDeadLetters counts the dead letters of batch.
func (s *Store) CountBatchDeadLetters(ctx context.Context, batch Batch) (int, error) {
	deadLetterCount, _, err := s.client.CountMessages(ctx, s.names.deadLetterStream, s.getBatchDeadLetterFilter(batch), 0)
	return deadLetterCount, err
}

// CountBatchStaleMarkers counts the entries in the queues of batch whose jobs were terminated individually.
func (s *Store) CountBatchStaleMarkers(ctx context.Context, batch Batch) (int, error) {
	markerCount, _, err := s.client.CountMessages(ctx, s.names.jobsStream, s.getBatchStaleMarkerFilter(batch), 0)
	return markerCount, err
}

// HasUnmarkedStaleEntries reports whether batch still has a dispatch message or a schedule at or before batch.StaleSequence.
func (s *Store) HasUnmarkedStaleEntries(ctx context.Context, batch Batch) (bool, error) {
	if batch.StaleSequence == 0 {
		return false, nil
	}

	classFilter := getBatchClassQueue(batch).ClassKey() + ".>"
	for _, prefix := range []string{s.names.schedulePrefix, s.names.dispatchPrefix} {
		oldest, err := s.client.ScanMessages(ctx, s.names.jobsStream, prefix+classFilter, 0, 1)
		if err != nil {
			return false, err
		}
		if len(oldest) > 0 && oldest[0].Sequence <= batch.StaleSequence {
			return true, nil
		}
	}
	return false, nil
}
