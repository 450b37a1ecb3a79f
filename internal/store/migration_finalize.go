package store

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/format1"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/queue"
	"github.com/holdfast/holdfast/job"
)

// Format 1 stored a terminal record first, and then the dead letter, the webhook job and the result. A terminal record
// without its result was therefore interrupted, unless the result has expired. The migration copies such a record with
// AwaitsResult, lists it in format 1's outbox, and finalizes it once every webhook job has been copied.

// maxClockSkew is how far a worker's clock is assumed to be ahead of the server's.
const maxClockSkew = time.Minute

// unpublishedCriteria distinguishes a result that was never published from one that has expired.
type unpublishedCriteria struct {
	// retainedSince is a time after which no job has ended whose result the stream has lost.
	retainedSince time.Time
	// leasedTokens is the set of the dispatch tokens that a worker may have received and has not acknowledged.
	leasedTokens map[uint64]bool
}

func (m *migration) getOutboxSubject(rec *record.Record) string {
	return m.getSubject(format1.OutboxPrefix, jsapi.FormatToken(rec.DispatchToken))
}

// markUnpublished sets AwaitsResult in each terminal record of recs whose result was never published.
func (m *migration) markUnpublished(ctx context.Context, recs []*record.Record) error {
	s := m.store
	recordsByResultSubject := map[string]*record.Record{}
	for _, rec := range recs {
		if rec.State.IsTerminal() && !rec.Delivery {
			recordsByResultSubject[s.getResultSubject(rec.Pipeline, rec.ID)] = rec
		}
	}
	removeIfPublished := func(result *jetstream.RawStreamMsg) error {
		rec := recordsByResultSubject[result.Subject]
		if rec != nil && result.Header.Get(format1.DispatchTokenHeader) == jsapi.FormatToken(rec.DispatchToken) {
			delete(recordsByResultSubject, result.Subject)
		}
		return nil
	}
	err := s.client.VisitLastMessages(ctx, s.names.resultsStream, slices.Collect(maps.Keys(recordsByResultSubject)), removeIfPublished)
	if err != nil || len(recordsByResultSubject) == 0 {
		return err
	}

	var outboxSubjects []string
	for _, rec := range recordsByResultSubject {
		outboxSubjects = append(outboxSubjects, m.getOutboxSubject(rec))
	}
	outbox, err := s.client.ReadLastMessages(ctx, s.names.jobsStream, outboxSubjects)
	if err != nil {
		return err
	}

	for _, rec := range recordsByResultSubject {
		entry := outbox[m.getOutboxSubject(rec)]
		rec.AwaitsResult = entry != nil && len(entry.Data) > 0
		if !rec.AwaitsResult {
			rec.AwaitsResult, err = m.wasWorkerInterrupted(ctx, rec)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// wasWorkerInterrupted reports whether the terminal job rec, which has no result and no outbox entry, never had a result.
func (m *migration) wasWorkerInterrupted(ctx context.Context, rec *record.Record) (isInterrupted bool, err error) {
	if rec.State == job.Cancelled { // an interrupted cancel has an outbox entry
		return false, nil
	}
	if m.unpublished == nil {
		m.unpublished, err = m.readUnpublishedCriteria(ctx)
		if err != nil {
			return false, err
		}
	}
	if rec.EndedAt.After(m.unpublished.retainedSince) {
		return true, nil
	}
	if !m.unpublished.leasedTokens[rec.DispatchToken] {
		return false, nil
	}

	// A stale marker means that the job expired while its entry was in the queue.
	markerSequence, err := m.store.findStaleMarker(ctx, GetQueue(rec, StageNew), rec.DispatchToken)
	return markerSequence == 0, err
}

func (m *migration) readUnpublishedCriteria(ctx context.Context) (*unpublishedCriteria, error) {
	s := m.store
	results, err := s.readStreamInfo(ctx, s.names.resultsStream)
	if err != nil {
		return nil, err
	}

	// The stream's first message shows what has expired, even if keep_results has been raised or the stream purged since.
	criteria := &unpublishedCriteria{leasedTokens: map[uint64]bool{}}
	if results.State.FirstSeq > 1 && results.State.Msgs > 0 {
		criteria.retainedSince = results.State.FirstTime.Add(maxClockSkew)
	} else if results.State.FirstSeq > 1 {
		criteria.retainedSince = time.Now().Add(maxClockSkew)
	}

	rows, err := s.Queues().List(ctx)
	for i := 0; i < len(rows) && err == nil; i++ {
		if rows[i].Value != (Queue{}) {
			err = m.addLeasedTokens(ctx, rows[i].Value, criteria.leasedTokens)
		}
	}
	if err != nil {
		return nil, err
	}
	return criteria, nil
}

func (m *migration) addLeasedTokens(ctx context.Context, jobQueue Queue, tokens map[uint64]bool) error {
	s := m.store
	addEntries := func(_ context.Context, entries []Entry) error {
		for _, entry := range entries {
			tokens[entry.DispatchToken] = true
		}
		return nil
	}
	consumer, err := s.queues.GetConsumerInfo(ctx, jobQueue)
	if err == nil {
		err = s.queues.ScanEntries(ctx, jobQueue, consumer.AckFloor.Stream, consumer.Delivered.Stream, addEntries)
	}
	if err != nil {
		return err
	}

	// A consumer forgets its last deliveries at a crash.
	messages, err := s.client.ScanMessages(ctx, s.names.jobsStream, s.queues.GetFilter(jobQueue), consumer.Delivered.Stream+1, queue.MaxFetchSize)
	for i := 0; i < len(messages) && err == nil; i++ {
		err = addEntries(ctx, queue.ListEntries(messages[i]))
	}
	return err
}

// finalizeOutbox finalizes the job of each outbox entry. If a stale replica omits a job, reclaiming finalizes it.
func (m *migration) finalizeOutbox(ctx context.Context) error {
	s := m.store
	for sequence := uint64(0); ; {
		entries, err := s.client.ScanMessages(ctx, s.names.jobsStream, m.getSubject(format1.OutboxPrefix, "*"), sequence+1, jsapi.MaxMessagesPerRead)
		if len(entries) == 0 {
			return err
		}

		var group errgroup.Group
		group.SetLimit(maxConcurrentFinalizations)
		for _, entry := range entries {
			sequence = entry.Sequence
			if len(entry.Data) > 0 {
				group.Go(func() error { return jsapi.Retry(ctx, func() error { return m.finalizeEntry(ctx, entry) }) })
			}
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
}

// finalizeEntry finalizes the job of an outbox entry, unless it has been deleted or replayed.
func (m *migration) finalizeEntry(ctx context.Context, entry *jetstream.RawStreamMsg) error {
	rec, err := m.store.GetUnarchived(ctx, string(entry.Data))
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	if err != nil || !rec.State.IsTerminal() || m.getOutboxSubject(&rec.Record) != entry.Subject {
		return err
	}
	return m.store.FinalizeJob(ctx, rec)
}
