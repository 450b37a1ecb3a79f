package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/records"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
)

// maxResultsPerPage bounds one read of the results stream, as does jsapi.MaxBytesPerRead.
const maxResultsPerPage = 2000

// Ending is one terminal state of a job, as the archiver reads it.
type Ending struct {
	StoredRecord
	Status EndingStatus
	// private and result are the encoded parts of the terminal record, or nil if they must be encoded again.
	private, result []byte
}

// EndingStatus says what has happened to a job since one of its endings.
type EndingStatus int

const (
	// EndingUnchecked means that the job's record has not been read, so the Ending has no input.
	EndingUnchecked EndingStatus = iota
	// EndingCurrent means that the ending is the job's latest state.
	EndingCurrent
	// EndingSuperseded means that the job has been replayed, or that its id belongs to a new job.
	EndingSuperseded
	// EndingDeleted means that the job has been purged, or deleted with its batch.
	EndingDeleted
)

// EndingPage is the endings in a range of a stream.
type EndingPage struct {
	Endings []*Ending
	// LastSequence is the end of the range, or zero if the range is empty.
	LastSequence uint64
}

// ReadEndings returns the next results after afterSequence. It omits the messages that end no job.
// The Status of each is EndingUnchecked, unless this store has just written it.
func (s *Store) ReadEndings(ctx context.Context, afterSequence uint64) (page EndingPage, err error) {
	isRecent := func(ending *Ending) bool { return s.isRecent(ending.EndedAt) }
	page.Endings = s.ownEndings.takeEndings(afterSequence, maxResultsPerPage, isRecent)
	if len(page.Endings) > 0 {
		page.LastSequence = afterSequence + uint64(len(page.Endings))
		return page, nil
	}

	verifiedAt := getWallTime()
	messages, err := s.client.ReadPage(ctx, s.names.resultsStream, afterSequence, maxResultsPerPage)
	if err != nil {
		return page, err
	}

	page.Endings = make([]*Ending, 0, len(messages))
	for _, message := range messages {
		page.LastSequence = message.Sequence
		if getResultGeneration(message.Header) == 0 {
			continue
		}

		ending, err := s.decodeEnding(ctx, message)
		if err != nil {
			return EndingPage{}, err
		}
		ending.VerifiedAt = verifiedAt
		page.Endings = append(page.Endings, ending)
	}
	return page, nil
}

func (s *Store) decodeEnding(ctx context.Context, message *jetstream.RawStreamMsg) (*Ending, error) {
	private, err := s.readPrivatePart(ctx, message.Header)
	if err != nil {
		return nil, err
	}

	ending := &Ending{private: private, result: message.Data}
	ending.Record, err = records.DecodeResult(private, message.Data)
	if err != nil {
		subject := strings.TrimPrefix(message.Subject, s.names.resultPrefix)
		known := record.Record{
			ID:         getResultID(subject),
			Pipeline:   subject[:max(strings.LastIndexByte(subject, '.'), 0)],
			Generation: getResultGeneration(message.Header),
			CreatedAt:  job.NormalizeTime(message.Time),
		}
		ending = &Ending{}
		ending.Record = replaceCorruptResult(known, err, message.Time)
	}

	if ending.HasLargeOutputs() {
		dropLargeOutputs(&ending.Record)
		ending.result = nil
	}
	ending.resultSequence = message.Sequence
	ending.hasResult = true
	ending.markStored()
	return ending, nil
}

// GetNextResultTime returns when the first result after afterSequence was stored, or the zero time if there is none.
func (s *Store) GetNextResultTime(ctx context.Context, afterSequence uint64) (time.Time, error) {
	messages, err := s.client.ReadPage(ctx, s.names.resultsStream, afterSequence, 1)
	if len(messages) == 0 {
		return time.Time{}, err
	}
	return messages[0].Time, nil
}

// GetResultTime returns when the result at sequence was stored, or ErrNotFound.
func (s *Store) GetResultTime(ctx context.Context, sequence uint64) (time.Time, error) {
	message, err := s.client.GetMessage(ctx, s.names.resultsStream, sequence)
	if err != nil {
		return time.Time{}, err
	}
	return message.Time, nil
}

// ReadTerminalRecords returns the jobs whose terminal state is in their record, among the next messages of
// the jobs stream after afterSequence.
func (s *Store) ReadTerminalRecords(ctx context.Context, afterSequence uint64) (page EndingPage, err error) {
	verifiedAt := getWallTime()
	purgedSequence, err := s.getPurgedSequence(ctx)
	if err != nil {
		return page, err
	}

	messages, err := s.client.ReadPage(ctx, s.names.jobsStream, max(afterSequence, purgedSequence), maxResultsPerPage)
	for _, message := range messages {
		page.LastSequence = message.Sequence
		if rec := s.decodeTerminalRecord(message, verifiedAt); rec != nil && rec.phase == phaseEnded {
			page.Endings = append(page.Endings, &Ending{StoredRecord: *rec, Status: EndingCurrent})
		}
	}
	return page, err
}

// ExcludeEndingsWithResults returns those of endings that have no result message after afterSequence.
func (s *Store) ExcludeEndingsWithResults(ctx context.Context, endings []*Ending, afterSequence uint64) ([]*Ending, error) {
	subjects := make([]string, len(endings))
	for i, ending := range endings {
		subjects[i] = s.getResultSubject(ending.Pipeline, ending.ID)
	}

	laterGenerations := map[uint64]bool{}
	err := s.client.VisitLastMessages(ctx, s.names.resultsStream, subjects, func(message *jetstream.RawStreamMsg) error {
		laterGenerations[getResultGeneration(message.Header)] = message.Sequence > afterSequence
		return nil
	})
	return slices.DeleteFunc(slices.Clone(endings), func(ending *Ending) bool { return laterGenerations[ending.generation] }), err
}

// decodeTerminalRecord returns nil unless message is a valid record in a terminal state.
func (s *Store) decodeTerminalRecord(message *jetstream.RawStreamMsg, verifiedAt time.Time) *StoredRecord {
	id, isRecord := s.parseRecordSubject(message.Subject)
	if !isRecord || !records.PeekState(message.Data).IsTerminal() {
		return nil
	}
	rec := decodeRecordMessage(id, message, verifiedAt)
	if rec.isCorrupt() {
		return nil
	}
	return rec
}

// CheckEndings reads the record of each of endings, and sets its Status and, if that is EndingCurrent, its input.
func (s *Store) CheckEndings(ctx context.Context, endings []*Ending) error {
	ids := make([]string, len(endings))
	for i, ending := range endings {
		ids[i] = ending.ID
	}
	recs, err := s.readRecordsDirect(ctx, ids)
	if err != nil {
		return err
	}

	for i, ending := range endings {
		rec := recs[i]
		if s.client.IsClustered() && (rec == nil || rec.generation != ending.generation) {
			rec, err = s.readRecordFromLeader(ctx, ending.ID)
			if err != nil {
				return err
			}
		}
		ending.applyRecord(rec)
	}
	return nil
}

// applyRecord updates e with the job's current record, which may be nil.
func (e *Ending) applyRecord(rec *StoredRecord) {
	switch {
	case rec == nil:
		e.Status = EndingDeleted
	case rec.generation != e.generation:
		e.Status = EndingSuperseded
	default:
		e.Status = EndingCurrent
		e.Seq = rec.Seq
		e.data = rec.data
		e.Input = rec.Input
		e.UnknownBodies = rec.UnknownBodies
		isMerged := e.AdoptLaterProgress(&rec.Record)
		if isMerged || e.Input.Object != "" {
			e.private = nil
			e.result = nil
		}
	}
}

// FinalizeEndings is FinalizeJob for many endings, of which the processes that wrote them have usually finalized all.
func (s *Store) FinalizeEndings(ctx context.Context, endings []*Ending) error {
	// A process that has just written a result is about to finalize it. Racing with it would make both atomic batches conflict.
	const finalizationGrace = 250 * time.Millisecond

	unfinalized, err := s.findUnfinalized(ctx, endings)
	if len(unfinalized) > 0 && time.Since(unfinalized[len(unfinalized)-1].EndedAt) < finalizationGrace {
		timeutil.Sleep(ctx, finalizationGrace)
		unfinalized, err = s.findUnfinalized(ctx, unfinalized)
	}
	if err != nil {
		return err
	}

	var group errgroup.Group
	group.SetLimit(maxConcurrentFinalizations)
	for _, ending := range unfinalized {
		group.Go(func() error {
			defer dropLargeOutputs(&ending.Record)
			return s.FinalizeJob(ctx, &ending.StoredRecord)
		})
	}
	return group.Wait()
}

// findUnfinalized returns those of endings that lack their dead letter or their webhook job.
func (s *Store) findUnfinalized(ctx context.Context, endings []*Ending) (unfinalized []*Ending, err error) {
	var deadLetterSubjects, webhookSubjects []string
	for _, ending := range endings {
		if ending.State == job.Dead {
			deadLetterSubjects = append(deadLetterSubjects, s.getDeadLetterSubject(&ending.Record))
		}
		if ending.HasWebhook {
			webhookSubjects = append(webhookSubjects, s.getRecordSubject(getWebhookJobID(&ending.Record)))
		}
	}

	// Both kinds of message are found by their subject. A dead letter also has the dispatch token of its ending.
	tokensBySubject := map[string]uint64{}
	recordToken := func(message *jetstream.RawStreamMsg) error {
		if !isTombstone(message) {
			tokensBySubject[message.Subject] = records.PeekDispatchToken(message.Data)
		}
		return nil
	}
	err = s.client.VisitLastMessages(ctx, s.names.deadLetterStream, deadLetterSubjects, recordToken)
	if err == nil {
		err = s.client.VisitLastMessages(ctx, s.names.jobsStream, webhookSubjects, recordToken)
	}
	if err != nil {
		return nil, err
	}

	for _, ending := range endings {
		lacksDeadLetter := ending.State == job.Dead && tokensBySubject[s.getDeadLetterSubject(&ending.Record)] != ending.DispatchToken
		lacksWebhookJob := ending.HasWebhook && tokensBySubject[s.getRecordSubject(getWebhookJobID(&ending.Record))] == 0
		if lacksDeadLetter || lacksWebhookJob {
			unfinalized = append(unfinalized, ending)
		}
	}
	return unfinalized, nil
}

// GetRowSize estimates the bytes of the history row of e.
func (e *Ending) GetRowSize() int {
	const otherColumnBytes = 1024
	byteCount := otherColumnBytes
	for _, body := range e.Bodies() {
		if body.Object != "" {
			byteCount += cmp.Or(body.Size, job.MaxBody)
		} else {
			byteCount += len(body.JSON)
		}
	}
	return byteCount
}

// BuildRow returns the history row of an ending whose Status is EndingCurrent. It reads the job's large bodies.
func (s *Store) BuildRow(ctx context.Context, ending *Ending) (row history.Row, err error) {
	row = history.NewRow(&ending.Record)
	row.Private = ending.private
	row.Result = ending.result
	if row.Private != nil && row.Result != nil {
		return row, nil
	}

	// The bodies are fetched into a copy, so that they are in memory only for as long as the row is.
	rec := ending.Record
	rec.Steps = slices.Clone(rec.Steps)
	row.Private, err = records.EncodePrivate(&rec)
	if err == nil && rec.HasLargeOutputs() {
		row.ShortResult, err = records.EncodeResult(&rec)
	}
	if err != nil {
		return row, err
	}
	for _, body := range rec.Bodies() {
		if isUnfetched(body) {
			body.JSON, err = s.fetchObject(ctx, body.Object)
		}
		if err != nil && !errors.Is(err, ErrBodyLost) {
			return row, err
		}
	}

	row.Input = rec.Input.JSON
	row.Result, err = records.EncodeResult(&rec)
	return row, err
}
