package store

import (
	"bytes"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
)

// resolveConflicts handles an atomic batch that the server rejected for a failed condition, without naming the write.
// It completes the writes whose conditions fail, and sends the others again.
func (s *Store) resolveConflicts(writes []*write) {
	if len(writes) == 1 {
		s.resolveSingleConflict(writes[0])
		return
	}

	subjects := make([]string, len(writes))
	for i, w := range writes {
		subjects[i] = w.storedSubject
	}
	// If this read fails or is stale, the bisection below finds the conflicting writes.
	currentBySubject, err := s.client.ReadLastMessages(s.client.Context(), s.getStream(writes[0].kind), subjects)

	var remaining []*write
	hasFoundConflict := false
	for _, w := range writes {
		current := currentBySubject[w.storedSubject]
		isOverwritten := current != nil && current.Sequence > w.message.ExpectedSequence
		isDeleted := current == nil && w.message.ExpectedSequence != 0 && err == nil && !s.client.IsClustered()
		if w.message.IsConditional && (isOverwritten || isDeleted) {
			hasFoundConflict = true
			isCompleted := s.handleConflict(w, current)
			if isCompleted {
				continue
			}
		}
		remaining = append(remaining, w)
	}

	if !hasFoundConflict {
		half := len(remaining) / 2
		s.sendAtomically(remaining[:half:half])
		remaining = remaining[half:]
	}
	s.sendAtomically(remaining)
}

func (s *Store) resolveSingleConflict(w *write) {
	current, err := s.client.GetLastMessage(s.client.Context(), s.getStream(w.kind), w.storedSubject)
	if err != nil && !errors.Is(err, ErrNotFound) {
		s.completeWrite(w, 0, err)
		return
	}

	isCompleted := s.handleConflict(w, current)
	if !isCompleted {
		s.sendAtomically([]*write{w})
	}
}

// handleConflict compares w with current, the message that fails its condition, which is nil if the subject is empty.
// It either completes w, or updates its expected sequence so that the caller can send it again.
func (s *Store) handleConflict(w *write, current *jetstream.RawStreamMsg) (isCompleted bool) {
	isSatisfied := w.isSatisfiedBy(current, s.archiveState.Load().PurgedJobsSequence)
	switch {
	case w.isStoredAs(current): // an attempt that timed out was stored
		s.completeWrite(w, current.Sequence, nil)
	case isSatisfied && w.hasSentDispatchMessage: // the next attempt chooses a new dispatch token
		s.completeWrite(w, 0, errUnverified)
	case isSatisfied:
		w.message.ExpectedSequence = 0
		if current != nil {
			w.message.ExpectedSequence = current.Sequence
		}
		return false
	case w.kind == resultWrite && !w.hasGenerationOf(current), w.replacesEndedJob:
		// Only the job's generation shows whether this write or the stored message is the outdated one.
		s.completeWrite(w, 0, errUnverified)
	default:
		s.completeWrite(w, 0, ErrSuperseded)
	}
	return true
}

// isStoredAs reports whether current, which may be nil, is the message of w.
func (w *write) isStoredAs(current *jetstream.RawStreamMsg) bool {
	return current != nil && bytes.Equal(current.Data, w.message.Data) && (w.kind != resultWrite || w.hasGenerationOf(current))
}

// hasGenerationOf reports whether w and current, which may be nil, are results of the same generation.
func (w *write) hasGenerationOf(current *jetstream.RawStreamMsg) bool {
	return current != nil && current.Header.Get(generationHeader) == w.message.Fields[generationFieldIndex].Value
}

// isSatisfiedBy reports whether current, which may be nil, is what a job's record write expects, at another sequence.
func (w *write) isSatisfiedBy(current *jetstream.RawStreamMsg, purgedSequence uint64) bool {
	if w.expectedData != nil {
		return current != nil && bytes.Equal(current.Data, w.expectedData)
	}
	expectsNoRecord := w.kind == recordWrite && w.jobID != ""
	return expectsNoRecord && isVacant(current, purgedSequence) // if current has been moved, the write conflicts again
}
