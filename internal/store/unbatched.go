package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/queue"
	"github.com/holdfast/holdfast/internal/timeutil"
)

// A single new job is stored several times faster without an atomic batch. Its dispatch message is published
// first, with queue.PrecedesRecordHeader, and its record second, so a record never lacks a dispatch message.
//
// A worker that finds no record for such a message writes a tombstone, an empty message on the
// record's subject, before it drops the entry. A record that was only late then fails its
// condition, and is sent again atomically with a new dispatch message. It gets a new dispatch token:
// with the same one, two workers could each run the job, or one could drop the second entry as a duplicate of the first.

const (
	// lateRecordTimeout is how long a worker waits for a record that its dispatch message precedes.
	lateRecordTimeout = 200 * time.Millisecond
	maxLateMessageAge = 2 * time.Second
	tombstoneTTL      = 7 * 24 * time.Hour
)

// canSendDispatchFirst reports whether w is a new job that is enqueued without a
// delay or has only a deadline check, and has no extra messages.
func (w *write) canSendDispatchFirst() bool {
	if w.hasGeneratedID && w.hasOnlyDeadlineCheck() {
		return true
	}
	isDelayed := func(request queue.EnqueueRequest) bool { return !request.DueAt.IsZero() }
	return w.isNew && len(w.enqueueRequests) > 0 && w.extraMessages == nil && !slices.ContainsFunc(w.enqueueRequests, isDelayed)
}

func (w *write) hasOnlyDeadlineCheck() bool {
	return len(w.enqueueRequests) == 1 && w.enqueueRequests[0].Queue.Class == DeadlineClass
}

// shouldSendUnbatched reports whether none of writes needs an atomic batch, and they are few enough to be faster without one.
func (s *Store) shouldSendUnbatched(writes []*write) bool {
	totalMessages := 0
	for _, w := range writes {
		messageCount := 1 + len(w.extraMessages) + min(len(w.enqueueRequests), 1)
		totalMessages += messageCount
		needsAtomicBatch := messageCount > 1 && !w.canSendDispatchFirst()
		if needsAtomicBatch || !s.client.IsFasterUnbatched(totalMessages) {
			return false
		}
	}
	return true
}

// sendUnbatched stores each of writes separately: new jobs one after another, to keep their order,
// and then the others concurrently.
func (s *Store) sendUnbatched(writes []*write) {
	var updates []*write
	for _, w := range writes {
		switch {
		case w.canSendDispatchFirst():
			s.sendDispatchFirst(w)
		case w.isNew:
			s.sendAtomically([]*write{w})
		default:
			updates = append(updates, w)
		}
	}
	sendConcurrently(updates, func(w *write) { s.sendAtomically([]*write{w}) })
}

// sendConcurrently calls send for all items at once, so that their round trips overlap. The last
// call runs on the caller's goroutine.
func sendConcurrently[T any](items []T, send func(T)) {
	var senders sync.WaitGroup
	for i, item := range items {
		if i < len(items)-1 {
			senders.Go(func() { send(item) })
		} else {
			send(item)
		}
	}
	senders.Wait()
}

// sendDispatchFirst publishes the dispatch message of w and then its record, and completes w.
func (s *Store) sendDispatchFirst(w *write) {
	// If the producer's id is already in use, the dispatch message would only be a stale entry.
	if !w.hasGeneratedID {
		current, err := s.client.GetLastMessage(w.ctx, s.names.jobsStream, w.message.Subject)
		if err == nil {
			isCompleted := s.handleConflict(w, current)
			if isCompleted {
				return
			}
		}
		if !errors.Is(err, ErrNotFound) {
			s.sendAtomically([]*write{w})
			return
		}
	}

	dispatchMessage := s.queues.EncodeMessages(w.enqueueRequests, time.Now())[0]
	if !w.hasOnlyDeadlineCheck() {
		dispatchMessage.Header = nats.Header{queue.PrecedesRecordHeader: {"1"}}
	}
	dispatchMessage.IsConditional = true
	wasSent := w.wasSent
	hasFailed := w.failIfAbandoned()
	if hasFailed {
		return
	}
	w.wasSent = wasSent || w.hasGeneratedID // otherwise only the dispatch message is sent next
	w.hasSentDispatchMessage = true
	if w.hasGeneratedID {
		if sequence, ok := s.publishPipelined(dispatchMessage, &w.message); ok {
			s.completeWrite(w, sequence, nil)
			return
		}
	}

	sequence, err := s.publishSequentially(dispatchMessage, w)
	if jsapi.IsConflict(err) {
		s.resolveSingleConflict(w)
		return
	}
	s.completeWrite(w, sequence, err)
}

// publishPipelined publishes recordMessage without waiting for the acknowledgement of dispatchMessage, and reports whether
// both were stored. It is safe only for a generated id: if the process dies when only the record is stored,
// nobody knows that id, so no later submit can be told that the job exists.
func (s *Store) publishPipelined(dispatchMessage, recordMessage *jsapi.Message) (recordSequence uint64, ok bool) {
	ctx := s.client.Context()
	dispatchAck, err := s.client.PublishNewAsync(dispatchMessage)
	if err != nil {
		return 0, false
	}
	recordSequence, err = s.client.Publish(ctx, recordMessage)
	if err != nil {
		return 0, false
	}

	select {
	case <-dispatchAck.Ok():
		return recordSequence, true
	case <-dispatchAck.Err(): //nolint:errcheck // The caller resends after any error.
		return 0, false
	case <-ctx.Done():
		return 0, false
	}
}

// publishSequentially publishes the record of w after dispatchMessage has been acknowledged, and retries each.
func (s *Store) publishSequentially(dispatchMessage *jsapi.Message, w *write) (recordSequence uint64, err error) {
	err = jsapi.Retry(w.ctx, func() error {
		_, err := s.client.Publish(s.client.Context(), dispatchMessage)
		return err
	})
	if err != nil && !jsapi.IsConflict(err) { // a conflict on its random subject means that an earlier attempt was stored
		return 0, err
	}

	var abandonErr error // it is transient, but no further attempt can succeed
	err = jsapi.Retry(w.ctx, func() (err error) {
		abandonErr = w.beginAttempt()
		if abandonErr != nil {
			return nil
		}
		recordSequence, err = s.client.Publish(s.client.Context(), &w.message)
		return err
	})
	return recordSequence, cmp.Or(abandonErr, err)
}

// waitForLateRecord returns when the record that entry precedes is stored, or a tombstone guarantees that it never will be.
func (s *Store) waitForLateRecord(ctx context.Context, entry Entry) error {
	subject := s.getRecordSubject(entry.ID)
	start := time.Now()
	// The job of an old message may have been cancelled and reclaimed, so there is no reason to wait for its record.
	isOld := start.Sub(entry.StoredAt) > maxLateMessageAge
	for readCount := 1; !isOld && time.Since(start) <= lateRecordTimeout; readCount++ {
		message, err := s.client.GetLastMessage(ctx, s.names.jobsStream, subject)
		if err == nil && !isTombstone(message) || err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		if readCount > 3 { // the record usually arrives in less time than the shortest sleep takes
			timeutil.Sleep(ctx, time.Since(start)/2)
		}
	}

	_, err := s.client.Publish(ctx, &jsapi.Message{Subject: subject, IsConditional: true, TTL: tombstoneTTL})
	if jsapi.IsConflict(err) {
		return nil
	}
	return err
}
