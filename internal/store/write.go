package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/queue"
	"github.com/holdfast/holdfast/internal/store/records"
	"github.com/holdfast/holdfast/job"
)

// errResendTimeout is the error of a new job that has been sent for the whole verification window.
var errResendTimeout = fmt.Errorf("no publish acknowledgement in time; the job may be stored: %w", nats.ErrTimeout)

// writeKind says which stream a write goes to, and how a conflict is resolved.
type writeKind int

const (
	// recordWrite is any write to the jobs stream.
	recordWrite writeKind = iota
	resultWrite
	deadLetterWrite
	textWrite
	writeKindCount
)

// write is one message that waits in a batcher, with the messages that are stored atomically with it.
type write struct {
	ctx     context.Context
	kind    writeKind
	jobID   string
	message jsapi.Message
	// storedSubject is the subject under which the stream stores message.
	storedSubject string
	// extraMessages are stored at the sequences that follow message.
	extraMessages   []*jsapi.Message
	enqueueRequests []queue.EnqueueRequest

	// isNew means that the job has never been stored.
	isNew bool
	// hasGeneratedID means that the store chose the id at random, so no other job has it.
	hasGeneratedID bool
	// replacesEndedJob means that the write begins a new generation of a stored job.
	replacesEndedJob bool
	// expectedData is the record as it was read, or nil if there was none. Reclaiming moves a record without changing it,
	// so these bytes satisfy the write's condition at any sequence.
	expectedData []byte

	// sendDeadline is the end of the write's verification window. Zero means none.
	sendDeadline time.Time
	wasSent      bool
	// hasSentDispatchMessage means that a worker may have received an entry with the record's token before the record.
	hasSentDispatchMessage bool

	// onDone is called once with the result. It must not block.
	onDone func(sequence uint64, err error)
}

// getSize omits the dispatch messages, because most writes share them.
func (w *write) getSize() (messageCount, byteCount int) {
	return 1 + len(w.extraMessages), len(w.message.Data)
}

// beginAttempt returns an error if the write must not be sent any more.
func (w *write) beginAttempt() error {
	if !w.sendDeadline.IsZero() && time.Now().After(w.sendDeadline) {
		if w.isNew && w.wasSent {
			return errResendTimeout
		}
		return errUnverified
	}
	w.wasSent = true
	return w.ctx.Err()
}

// failIfAbandoned calls beginAttempt, and completes the write with its error if there is one.
func (w *write) failIfAbandoned() (hasFailed bool) {
	err := w.beginAttempt()
	if err != nil {
		w.onDone(0, err)
	}
	return err != nil
}

// newPlainWrite returns a write of message that has no verification window and no further messages.
func newPlainWrite(ctx context.Context, kind writeKind, message jsapi.Message) *write {
	return &write{ctx: ctx, kind: kind, message: message, storedSubject: message.Subject}
}

// sendAndWait adds writes, which have one kind, to their batcher. It returns the error of each at the same index.
func (s *Store) sendAndWait(ctx context.Context, writes ...*write) []error {
	if len(writes) == 0 {
		return nil
	}
	pending := newPendingWrites(len(writes))
	for i, w := range writes {
		w.onDone = pending.trackWrite(i, nil)
	}
	s.writers[writes[0].kind].addItems(writes...)
	pending.waitUntilAtMost(ctx, 0)
	return pending.errs
}

// prepareWrite encodes change. It stores what must precede the write: large bodies, and the registration of new queues.
// It may set the id, the generation and the dispatch token of change.Record.
func (s *Store) prepareWrite(ctx context.Context, change Change) (*write, error) {
	stored := change.Record
	rec := &stored.Record
	w := &write{ctx: ctx, isNew: stored.phase == phaseNew, hasGeneratedID: rec.ID == ""}
	if w.hasGeneratedID {
		rec.ID = nuid.Next()
	}
	if rec.Generation == 0 {
		rec.Generation = records.NewToken()
	}
	w.jobID = rec.ID

	if err := s.storeLargeBodies(ctx, rec); err != nil {
		return nil, err
	}
	if err := s.setSendDeadline(ctx, w, stored); err != nil {
		return nil, err
	}
	if rec.State.IsTerminal() {
		if err := s.completeTerminalRecord(ctx, rec, change.Retention); err != nil {
			return nil, err
		}
	}

	if rec.State.IsTerminal() && rec.Generation == stored.generation && !rec.Delivery {
		return w, s.prepareResultWrite(ctx, w, stored)
	}
	return w, s.prepareRecordWrite(ctx, w, change)
}

// setSendDeadline verifies a stored job if necessary. For a new job whose id must be checked, it leaves that to verifyNewJobs.
func (s *Store) setSendDeadline(ctx context.Context, w *write, rec *StoredRecord) error {
	if w.isNew {
		// The record must be stored before SweepBodies may delete its input, so it gets only one verification window.
		w.wasSent = rec.Input.Object != ""
		if w.hasGeneratedID {
			rec.VerifiedAt = getWallTime()
		} else if storedAt, ok := parseMessageID(rec.ID); ok {
			rec.VerifiedAt = storedAt
		}
	} else if err := s.refreshVerificationWindow(ctx); err != nil {
		return err
	}

	if !s.isRecent(rec.VerifiedAt) {
		if w.isNew && rec.Delivery && rec.Replays == 0 { // the history does not have delivered webhooks
			return errUnverified
		}
		if w.isNew {
			return nil
		}
		if err := s.verifyRecord(ctx, rec); err != nil {
			return err
		}
	}
	w.sendDeadline = rec.VerifiedAt.Round(0).Add(s.getVerificationWindow())
	return nil
}

// completeTerminalRecord sets the members of rec that depend on the configuration at the time when the job ends.
func (s *Store) completeTerminalRecord(ctx context.Context, rec *record.Record, retention time.Duration) (err error) {
	if rec.Batch == "" && rec.State != job.Dead && retention > 0 {
		rec.ExpiresAt = rec.EndedAt.Add(retention)
	}
	rec.HasWebhook, err = s.hasWebhook(ctx, rec.Pipeline)
	return err
}

func (s *Store) prepareResultWrite(ctx context.Context, w *write, rec *StoredRecord) (err error) {
	w.kind = resultWrite
	w.storedSubject = s.getResultSubject(rec.Pipeline, rec.ID)
	w.message, err = s.encodeResult(ctx, &rec.Record)
	w.message.Subject = s.names.resultWritePrefix + w.storedSubject[len(s.names.resultPrefix):]
	w.message.IsConditional = true
	w.message.ExpectedSequence = rec.resultSequence
	return err
}

func (s *Store) prepareRecordWrite(ctx context.Context, w *write, change Change) error {
	stored := change.Record
	rec := &stored.Record
	previousToken := rec.DispatchToken
	if change.EnqueueStage != "" || rec.DispatchToken == 0 {
		rec.DispatchToken = records.NewToken()
	}
	rec.AwaitsResult = rec.State.IsTerminal() && !rec.Delivery
	data, err := records.Encode(rec)
	if err != nil {
		return err
	}

	w.storedSubject = s.getRecordSubject(rec.ID)
	w.message = jsapi.Message{Subject: w.storedSubject, Data: data, IsConditional: true, ExpectedSequence: stored.Seq}
	w.expectedData = stored.data
	w.replacesEndedJob = !w.isNew && stored.phase != phaseUnfinished
	w.enqueueRequests = listEnqueueRequests(&change, len(data))
	if change.StaleState != "" {
		subject := s.getStaleMarkerSubject(GetQueue(rec, StageNew), change.StaleState, jsapi.FormatToken(previousToken))
		w.extraMessages = append(w.extraMessages, &jsapi.Message{Subject: subject})
	}

	for _, request := range w.enqueueRequests {
		if err := s.registerQueue(ctx, request.Queue); err != nil {
			return fmt.Errorf("registering a queue of pipeline %q: %w", rec.Pipeline, err)
		}
	}
	return nil
}

// listEnqueueRequests returns the entries that change adds: first the job's own, and then its deadline check.
func listEnqueueRequests(change *Change, recordSize int) (requests []queue.EnqueueRequest) {
	rec := &change.Record.Record
	if change.EnqueueStage != "" {
		requests = append(requests, queue.EnqueueRequest{
			Queue:         GetQueue(rec, change.EnqueueStage),
			DueAt:         change.EnqueueAt,
			IsDedicated:   change.DedicatedMessage,
			EscapedID:     jsapi.EscapeToken(rec.ID),
			DispatchToken: rec.DispatchToken,
			RecordSize:    recordSize,
		})
	}
	if !change.DeadlineCheckAt.IsZero() {
		requests = append(requests, queue.EnqueueRequest{
			Queue:      Queue{Pipeline: rec.Pipeline, Class: DeadlineClass, Stage: StageNew},
			DueAt:      change.DeadlineCheckAt,
			EscapedID:  jsapi.EscapeToken(rec.ID),
			RecordSize: recordSize,
		})
	}
	return requests
}

// updateRecord updates rec, from which w was prepared, with the outcome of w.
func (s *Store) updateRecord(w *write, rec *StoredRecord, sequence uint64, err error) {
	if errors.Is(err, errUnverified) {
		rec.VerifiedAt = time.Time{}
	}
	if err != nil {
		return
	}

	if w.kind == resultWrite {
		rec.AwaitsResult = false
		rec.resultSequence = sequence
		rec.hasResult = true
	} else {
		rec.Seq = sequence
		rec.data = w.message.Data
		rec.hasResult = false
	}
	rec.isOwnEnding = rec.State.IsTerminal()
	rec.markStored()

	if w.kind == resultWrite {
		s.ownEndings.addEnding(rec, &w.message)
	}
}
