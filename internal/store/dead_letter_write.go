package store

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/records"
	"github.com/holdfast/holdfast/job"
)

// EnsureDeadLetter writes the dead letter of rec if the job is dead and has none, unless it has been replayed or purged since.
func (s *Store) EnsureDeadLetter(ctx context.Context, rec *StoredRecord) error {
	if rec.State != job.Dead {
		return nil
	}
	if rec.isOwnEnding && rec.Replays == 0 {
		if err := s.writeDeadLetter(ctx, &rec.Record, 0); err == nil {
			return nil
		}
	}

	return jsapi.Retry(ctx, func() error {
		err := s.replaceDeadLetter(jsapi.WithoutRetries(ctx), rec)
		if errors.Is(err, ErrSuperseded) {
			return jsapi.ErrConcurrentUpdate
		}
		return err
	})
}

// replaceDeadLetter makes one attempt of EnsureDeadLetter. It replaces the dead letter of an earlier generation,
// which an interrupted replay may have left.
func (s *Store) replaceDeadLetter(ctx context.Context, rec *StoredRecord) error {
	subject := s.getDeadLetterSubject(&rec.Record)
	var expectedSequence uint64
	message, err := s.client.GetLastMessage(ctx, s.names.deadLetterStream, subject)
	switch {
	case err == nil && isDeadLetterOf(message, &rec.Record):
		return nil
	case err == nil:
		expectedSequence = message.Sequence
	case !errors.Is(err, ErrNotFound):
		return err
	}

	// A replay or a purge changes the job before it deletes the dead letter, so the job must be read after the message.
	// A job that has been reclaimed was finalized before that.
	current, err := s.GetUnarchived(ctx, rec.ID)
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	if err != nil || current.State != job.Dead || current.DispatchToken != rec.DispatchToken {
		return err
	}

	if current.Replays > 0 {
		earlier, err := s.GetDeadLetter(ctx, rec.ID)
		if err == nil && earlier.Replays < current.Replays && s.getDeadLetterSubject(&earlier.Record) != subject {
			_, err = s.DeleteDeadLetter(ctx, earlier)
		}
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return s.writeDeadLetter(ctx, &current.Record, expectedSequence)
}

// isDeadLetterOf reports whether message, which may be nil, records the ending that rec describes.
func isDeadLetterOf(message *jetstream.RawStreamMsg, rec *record.Record) bool {
	return message != nil && decodeDeadLetter(message).DispatchToken == rec.DispatchToken
}

func (s *Store) writeDeadLetter(ctx context.Context, rec *record.Record, expectedSequence uint64) error {
	data, err := records.Encode(rec)
	if err != nil {
		return err
	}
	message := jsapi.Message{Subject: s.getDeadLetterSubject(rec), Data: data, IsConditional: true, ExpectedSequence: expectedSequence}
	return s.sendAndWait(ctx, newPlainWrite(ctx, deadLetterWrite, message))[0]
}
