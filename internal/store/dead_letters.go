package store

import (
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/records"
	"github.com/holdfast/holdfast/job"
)

// maxDeadLetterReadBytes bounds one read of ListDeadLetters. The server counts all matching messages
// for each read, so a few large reads cost much less than many small ones.
const maxDeadLetterReadBytes = 8 << 20

// DeadLetter is a copy of a dead job's record, with its sequence in the dead-letter stream.
type DeadLetter struct {
	record.Record
	Seq uint64
}

// DeadLetterKind is the first three tokens of a dead letter's subject. In a filter, an empty field matches any value.
type DeadLetterKind struct {
	Pipeline  string
	Error     job.ErrorType
	Component string
}

func (s *Store) getDeadLetterSubject(rec *record.Record) string {
	var cause job.Error
	if rec.Error != nil {
		cause = *rec.Error
	}
	return s.names.deadLetterPrefix + jsapi.EscapeToken(rec.Pipeline) + "." + jsapi.EscapeToken(string(cause.Type)) + "." +
		jsapi.EscapeToken(cause.Component) + "." + jsapi.EscapeToken(job.BatchName(rec.Batch)) + "." + jsapi.EscapeToken(rec.ID)
}

func (s *Store) getDeadLetterFilter(kind DeadLetterKind) string {
	if kind == (DeadLetterKind{}) {
		return "" // without a filter, the server counts and purges without examining each message
	}

	var filter strings.Builder
	filter.WriteString(s.names.deadLetterPrefix)
	for _, field := range []string{kind.Pipeline, string(kind.Error), kind.Component} {
		if field == "" {
			filter.WriteString("*.")
		} else {
			filter.WriteString(jsapi.EscapeToken(job.TruncateString(field, job.MaxID)) + ".")
		}
	}
	return filter.String() + ">"
}

func decodeDeadLetter(message *jetstream.RawStreamMsg) *DeadLetter {
	deadLetter := &DeadLetter{Seq: message.Sequence}
	id := jsapi.UnescapeToken(jsapi.LastToken(message.Subject))
	records.Decode(&deadLetter.Record, id, message.Data, message.Time) // corrupt data gives a dead job that holds it
	return deadLetter
}

// GetDeadLetter returns the dead letter of job id, or ErrNotFound.
func (s *Store) GetDeadLetter(ctx context.Context, id string) (*DeadLetter, error) {
	if len(id) > job.MaxID {
		return nil, ErrNotFound
	}
	message, err := s.client.GetLastMessage(ctx, s.names.deadLetterStream, s.names.deadLetterPrefix+"*.*.*.*."+jsapi.EscapeToken(id))
	if err != nil {
		return nil, err
	}
	return decodeDeadLetter(message), nil
}

// ListDeadLetters returns up to limit dead letters that match kind after afterSequence, oldest first.
// It may return fewer although more exist. Only an empty result means that there are no more.
func (s *Store) ListDeadLetters(ctx context.Context, kind DeadLetterKind, afterSequence uint64, limit int) ([]*DeadLetter, error) {
	messages, err := s.client.ReadDirect(ctx, s.names.deadLetterStream, jsapi.DirectRequest{
		StartSequence: afterSequence + 1,
		Filter:        s.getDeadLetterFilter(kind),
		MaxMessages:   limit,
		MaxBytes:      maxDeadLetterReadBytes,
	})
	deadLetters := make([]*DeadLetter, len(messages))
	for i, message := range messages {
		deadLetters[i] = decodeDeadLetter(message)
	}
	return deadLetters, err
}

// GetLastDeadLetterSequence returns the sequence of the latest dead letter that was ever written.
func (s *Store) GetLastDeadLetterSequence(ctx context.Context) (uint64, error) {
	summary, err := s.client.GetStreamSummary(ctx, s.names.deadLetterStream)
	return summary.LastSequence, err
}

// FindDeadLetterSequence returns the sequence that precedes the first dead letter written at or after since,
// or lastSequence if there is none.
func (s *Store) FindDeadLetterSequence(ctx context.Context, since time.Time, lastSequence uint64) (uint64, error) {
	return s.client.FindSequenceBefore(ctx, s.names.deadLetterStream, since, lastSequence)
}

// DeleteDeadLetter deletes deadLetter, and reports whether it still existed. A later dead letter of the same job is not deleted.
func (s *Store) DeleteDeadLetter(ctx context.Context, deadLetter *DeadLetter) (isDeleted bool, err error) {
	return s.client.DeleteMessage(ctx, s.names.deadLetterStream, deadLetter.Seq)
}

// DeleteDeadLettersUpTo deletes every dead letter that matches kind, up to and including lastSequence.
func (s *Store) DeleteDeadLettersUpTo(ctx context.Context, kind DeadLetterKind, lastSequence uint64) error {
	return s.client.PurgeUpTo(ctx, s.names.deadLetterStream, s.getDeadLetterFilter(kind), lastSequence)
}
