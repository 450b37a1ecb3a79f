package store

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/queue"
)

// flushWrites stores writes, and completes each of them before it returns.
func (s *Store) flushWrites(writes []*write) {
	if s.shouldSendUnbatched(writes) {
		s.sendUnbatched(writes)
		return
	}

	// The server rejects an atomic batch with two conditional writes to one subject, so a second write goes in a later batch.
	for len(writes) > 0 {
		var deferred []*write
		seenSubjects := make(map[string]struct{}, len(writes))
		writes = slices.DeleteFunc(writes, func(w *write) bool {
			_, isRepeated := seenSubjects[w.storedSubject]
			seenSubjects[w.storedSubject] = struct{}{}
			if isRepeated {
				deferred = append(deferred, w)
			}
			return isRepeated
		})
		s.sendAtomically(writes)
		writes = deferred
	}
}

// sendAtomically publishes writes in one atomic batch, and completes each of them. It divides a
// batch that is too large or conflicts.
func (s *Store) sendAtomically(writes []*write) {
	ctx := s.client.Context()
	var precedingSequence uint64
	isTooLarge := false
	// A retry is safe: if an attempt that timed out was stored, the conditions of the retry fail on the records of that attempt.
	err := jsapi.Retry(ctx, func() error {
		writes = slices.DeleteFunc(writes, (*write).failIfAbandoned)
		if len(writes) == 0 {
			return nil
		}
		messages := s.listMessages(writes)
		isTooLarge = len(messages) > maxAtomicBatchMessages
		if isTooLarge {
			return nil
		}

		lastSequence, err := s.client.Publish(ctx, messages...)
		precedingSequence = lastSequence - uint64(len(messages))
		return err
	})

	switch {
	case isTooLarge: // the writes need more than reservedDispatchMessages
		s.sendAtomically(writes[:len(writes)/2])
		s.sendAtomically(writes[len(writes)/2:])
	case jsapi.IsConflict(err):
		s.resolveConflicts(writes)
	default:
		for _, w := range writes {
			sequence := precedingSequence + 1
			precedingSequence = sequence + uint64(len(w.extraMessages))
			s.completeWrite(w, sequence, err)
		}
	}
}

// listMessages returns the messages of an atomic batch: each write followed by its extra
// messages, and then the dispatch messages.
func (s *Store) listMessages(writes []*write) []*jsapi.Message {
	messages := make([]*jsapi.Message, 0, len(writes)+8)
	requests := make([][]queue.EnqueueRequest, len(writes))
	for i, w := range writes {
		messages = append(messages, &w.message)
		messages = append(messages, w.extraMessages...)
		requests[i] = w.enqueueRequests
	}
	return append(messages, s.queues.EncodeMessages(slices.Concat(requests...), time.Now())...)
}

// completeWrite passes the result to w.onDone, and adds the name of the stream to an error other than ErrSuperseded.
func (s *Store) completeWrite(w *write, sequence uint64, err error) {
	if err != nil && s.client.Conn().IsClosed() {
		err = nats.ErrConnectionClosed
	}
	if err != nil && !errors.Is(err, ErrSuperseded) && !errors.Is(err, errUnverified) {
		err = fmt.Errorf("writing to stream %s: %w", s.getStream(w.kind), err)
	}
	w.onDone(sequence, err)
}

func (s *Store) getStream(kind writeKind) string {
	switch kind {
	case resultWrite:
		return s.names.resultsStream
	case deadLetterWrite:
		return s.names.deadLetterStream
	case textWrite:
		return s.names.textStream
	default:
		return s.names.jobsStream
	}
}
