package store

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/records"
	"github.com/holdfast/holdfast/job"
)

// To reclaim a finished job is to remove the record that it had while it ran, after which its result can be removed too.
// ReclaimRecords purges as much of the start of the jobs stream as is worthwhile (reclaim_prefix.go). It replaces
// the remaining records with tombstones, which a later purge removes (tombstone.go).

// maxResultsPerReclaim bounds the memory and the duration of one ReclaimRecords.
const maxResultsPerReclaim = 100_000

// ReclaimRequest selects the jobs that ReclaimRecords reclaims.
type ReclaimRequest struct {
	// The results after AfterSequence, up to and including LastSequence, have been followed for long enough.
	AfterSequence, LastSequence uint64
	// LastJobsSequence is the sequence up to which a terminal record, or a tombstone, is old enough.
	LastJobsSequence uint64
	// ArchiveRecords adds to the history those of the terminal records that it lacks. It is nil if there is no history.
	// A job that has not expired then keeps a record, which is rewritten with its terminal state.
	ArchiveRecords func(context.Context, []*Ending) error
}

// anyFinishedDelivery stands for the generation of a webhook job, which has no result. No record has it.
const anyFinishedDelivery = math.MaxUint64

// reclaimPass is the state of one call of ReclaimRecords.
type reclaimPass struct {
	ReclaimRequest
	store *Store
	// generations holds, by the subject of its record, the generation of each job that must be reclaimed.
	generations map[string]uint64
	// purgedSubjects is the set of those subjects whose record is known to have existed, and is in the purged prefix.
	purgedSubjects map[string]bool
	// state is the archiver's state at the start of the pass.
	state ArchiveState
}

// ReclaimRecords reclaims the jobs that request selects. It returns the result sequence up to which it did,
// and whether another call would reclaim more.
func (s *Store) ReclaimRecords(ctx context.Context, request ReclaimRequest) (reclaimedSequence uint64, hasMore bool, err error) {
	pass := &reclaimPass{ReclaimRequest: request, store: s, generations: map[string]uint64{}, purgedSubjects: map[string]bool{}}
	pass.state, err = s.GetArchiveState(ctx)
	if err == nil {
		reclaimedSequence, err = pass.readResults(ctx)
	}
	if err != nil {
		return request.AfterSequence, false, err
	}

	isTruncated, err := pass.purgePrefix(ctx)
	if err == nil {
		err = pass.removeRemainingRecords(ctx)
	}
	if err != nil {
		return request.AfterSequence, false, err
	}
	return reclaimedSequence, isTruncated || reclaimedSequence < request.LastSequence, nil
}

// readResults fills p.generations, and returns the last sequence that it covers.
func (p *reclaimPass) readResults(ctx context.Context) (sequence uint64, err error) {
	s := p.store
	sequence = p.AfterSequence
	for readCount := 0; sequence < p.LastSequence && readCount < maxResultsPerReclaim; {
		limit := int(min(p.LastSequence-sequence, maxResultsPerPage))
		messages, err := s.client.ReadPage(ctx, s.names.resultsStream, sequence, limit)
		if err != nil {
			return 0, err
		}
		if len(messages) == 0 && s.client.IsClustered() {
			return sequence, p.confirmNoResults(ctx, sequence)
		}

		messages = slices.DeleteFunc(messages, func(message *jetstream.RawStreamMsg) bool { return message.Sequence > p.LastSequence })
		if len(messages) == 0 {
			return p.LastSequence, nil
		}
		if err := p.addResults(ctx, messages); err != nil {
			return 0, err
		}
		sequence = messages[len(messages)-1].Sequence
		readCount += len(messages)
	}
	return sequence, nil
}

// confirmNoResults returns a transient error if the leader has results after sequence, which a stale replica lacked.
func (p *reclaimPass) confirmNoResults(ctx context.Context, sequence uint64) error {
	summary, err := p.store.client.GetStreamSummary(ctx, p.store.names.resultsStream)
	if err == nil && summary.MessageCount > 0 && summary.LastSequence > sequence {
		return jsapi.ErrConcurrentUpdate
	}
	p.LastSequence = sequence
	return err
}

func (p *reclaimPass) addResults(ctx context.Context, messages []*jetstream.RawStreamMsg) error {
	s := p.store
	var keptEndings []*Ending
	now := time.Now()
	for _, message := range messages {
		generation := getResultGeneration(message.Header)
		if generation == 0 {
			continue
		}
		id := getResultID(message.Subject)
		if private := message.Header.Get(privateHeader); gjson.Get(private, "webhook").Bool() {
			webhookJobID := getWebhookJobID(&record.Record{ID: id, DispatchToken: gjson.Get(private, "turn").Uint()})
			p.generations[s.getRecordSubject(webhookJobID)] = anyFinishedDelivery
		}

		if p.ArchiveRecords == nil {
			ending, err := s.decodeEnding(ctx, message)
			if err != nil {
				return err
			}
			if !ending.IsExpired(now) {
				keptEndings = append(keptEndings, ending)
				continue
			}
		}
		p.generations[s.getRecordSubject(id)] = generation
	}
	return p.keepInRecords(ctx, keptEndings)
}

// keepInRecords stores the terminal state of each of endings in its job's record.
func (p *reclaimPass) keepInRecords(ctx context.Context, endings []*Ending) error {
	return jsapi.Retry(ctx, func() error {
		if err := p.store.CheckEndings(ctx, endings); err != nil {
			return err
		}

		var recs []*StoredRecord
		for _, ending := range endings {
			if ending.Status == EndingCurrent {
				recs = append(recs, &ending.StoredRecord)
			}
		}
		return p.store.storeTerminalRecords(ctx, recs)
	})
}

// isSelected reports whether message is the record of one of p.generations.
func (p *reclaimPass) isSelected(message *jetstream.RawStreamMsg) bool {
	generation, ok := p.generations[message.Subject]
	if generation == anyFinishedDelivery {
		state := records.PeekState(message.Data)
		return state == job.Done || state == job.Cancelled
	}
	return ok && records.PeekGeneration(message.Data) == generation
}

// removeRemainingRecords removes each record of p.generations that still exists. It also reads the purged subjects,
// because another worker's pass may have moved a record out of the prefix.
func (p *reclaimPass) removeRemainingRecords(ctx context.Context) error {
	s := p.store
	var versions []recordVersion
	addIfSelected := func(message *jetstream.RawStreamMsg) error {
		if p.isSelected(message) {
			subject := strings.Clone(message.Subject)
			p.purgedSubjects[subject] = true
			versions = append(versions, recordVersion{subject: subject, sequence: message.Sequence, generation: records.PeekGeneration(message.Data)})
		}
		return nil
	}
	err := s.client.VisitLastMessages(ctx, s.names.jobsStream, slices.Collect(maps.Keys(p.generations)), addIfSelected)

	// A record that no replica has shown may be missing only from a stale one.
	for subject := range p.generations {
		if err != nil || !s.client.IsClustered() {
			break
		}
		if p.purgedSubjects[subject] {
			continue
		}
		message, readErr := s.client.GetLastMessage(ctx, s.names.jobsStream, subject)
		if readErr == nil {
			err = addIfSelected(message)
		} else if !errors.Is(readErr, ErrNotFound) {
			err = readErr
		}
	}
	if err != nil || len(versions) == 0 {
		return err
	}

	if err := s.removeRecords(ctx, versions); err != nil {
		return err
	}
	_, err = s.UpdateArchiveState(ctx, func(state *ArchiveState) bool {
		state.TombstoneCount += len(versions)
		return true
	})
	return err
}

// FindResultSequenceBefore returns the last sequence of the results that were stored before cutoff.
func (s *Store) FindResultSequenceBefore(ctx context.Context, cutoff time.Time) (uint64, error) {
	lastSequence, err := s.GetLastResultSequence(ctx)
	if err != nil {
		return 0, err
	}
	return s.client.FindSequenceBefore(ctx, s.names.resultsStream, cutoff, lastSequence)
}

// TrimResults deletes the results up to reclaimedSequence that are no longer needed: those up to expiredSequence, and those
// that every consumer has acknowledged and that are not among the latest keptCount.
func (s *Store) TrimResults(ctx context.Context, reclaimedSequence, expiredSequence uint64, keptCount int) error {
	summary, err := s.client.GetStreamSummary(ctx, s.names.resultsStream)
	if err != nil || summary.FirstSequence > reclaimedSequence {
		return err
	}

	lastSequence := summary.LastSequence - min(uint64(keptCount), summary.LastSequence)
	consumers, err := s.client.ListConsumers(ctx, s.names.resultsStream)
	if err != nil {
		return err
	}
	for _, consumer := range consumers {
		if consumer.NumPending > 0 || consumer.NumAckPending > 0 {
			lastSequence = min(lastSequence, consumer.AckFloor.Stream)
		}
	}

	lastSequence = min(max(lastSequence, expiredSequence), reclaimedSequence)
	if lastSequence < summary.FirstSequence {
		return nil
	}
	return s.client.PurgeUpTo(ctx, s.names.resultsStream, "", lastSequence)
}
