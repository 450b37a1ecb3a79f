package store

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/records"
)

// The server leaves no trace on disk when a message replaces an earlier one on its subject. If the later message is then
// deleted, and the server crashes, its recovery brings the earlier one back. A finished job would then be pending again.
//
// A single record is therefore never deleted, but replaced by a tombstone, which is an empty message. Records and tombstones
// are removed only by purging the start of the stream, and ArchiveState.PurgedJobsSequence marks what came back as invalid.

func isTombstone(message *jetstream.RawStreamMsg) bool { return len(message.Data) == 0 }

// isVacant reports whether message, which may be nil, means that its subject has no record.
// purgedSequence must have been read before message, which may have been moved since.
func isVacant(message *jetstream.RawStreamMsg, purgedSequence uint64) bool {
	return message == nil || isTombstone(message) || message.Sequence <= purgedSequence
}

// getPurgedSequence returns an ArchiveState.PurgedJobsSequence that covers every record whose result has been deleted.
func (s *Store) getPurgedSequence(ctx context.Context) (uint64, error) {
	state, err := s.getCachedArchiveState(ctx, s.getVerificationWindow()/4)
	return state.PurgedJobsSequence, err
}

// recordVersion identifies the record of one generation of a job, at its last known sequence.
type recordVersion struct {
	subject              string
	sequence, generation uint64
}

// removeRecords replaces each of versions with a tombstone, or the later record on its subject if that has the same generation.
func (s *Store) removeRecords(ctx context.Context, versions []recordVersion) error {
	for len(versions) > 0 {
		writes := make([]*write, len(versions))
		for i, version := range versions {
			tombstone := jsapi.Message{Subject: version.subject, IsConditional: true, ExpectedSequence: version.sequence}
			writes[i] = newPlainWrite(ctx, recordWrite, tombstone)
		}

		var rewritten []recordVersion
		for i, err := range s.sendAndWait(ctx, writes...) {
			version := versions[i]
			if errors.Is(err, ErrFull) { // only a delete frees storage that is completely full
				err = s.deleteRecord(ctx, version)
			}
			if errors.Is(err, ErrSuperseded) {
				version.sequence, err = s.findRecordSequence(ctx, version)
				if version.sequence != 0 {
					rewritten = append(rewritten, version)
				}
			}
			if err != nil {
				return err
			}
		}
		versions = rewritten
	}
	return nil
}

// deleteRecord returns ErrSuperseded if version is no longer at its sequence.
func (s *Store) deleteRecord(ctx context.Context, version recordVersion) error {
	isDeleted, err := s.client.DeleteMessage(ctx, s.names.jobsStream, version.sequence)
	if err == nil && !isDeleted {
		return ErrSuperseded
	}
	return err
}

// findRecordSequence returns the sequence of the last message on the subject of version if that has its generation, or zero.
func (s *Store) findRecordSequence(ctx context.Context, version recordVersion) (uint64, error) {
	current, err := s.client.GetLastMessage(ctx, s.names.jobsStream, version.subject)
	if errors.Is(err, ErrNotFound) {
		return 0, nil
	}
	if err != nil || isTombstone(current) || records.PeekGeneration(current.Data) != version.generation {
		return 0, err
	}
	return current.Sequence, nil
}
