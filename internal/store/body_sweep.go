package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/record"
)

// SweepBodies deletes the objects that no record, result or dead letter references, and that at now are too old
// for such a message still to be stored. The history has its own copy of the bodies of a reclaimed job.
func (s *Store) SweepBodies(ctx context.Context, now time.Time) error {
	var infos []*jetstream.ObjectInfo
	err := s.callObjectStore(ctx, func(ctx context.Context, objects jetstream.ObjectStore) (err error) {
		infos, err = objects.List(ctx)
		return err
	})
	if err != nil && !errors.Is(err, jetstream.ErrNoObjectsFound) {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	for _, info := range infos {
		isNeeded, err := s.isObjectNeeded(ctx, info, now.Sub(info.ModTime))
		if err == nil && !isNeeded {
			// ObjectStore.Delete would leave a permanent deletion marker for every object.
			err = s.client.PurgeAll(ctx, s.getBodiesStream(), s.getChunkSubject(info), s.getMetadataSubject(info))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) isObjectNeeded(ctx context.Context, object *jetstream.ObjectInfo, age time.Duration) (bool, error) {
	if age <= minOwnerlessAge {
		return true, nil
	}

	ownerID := object.Metadata[ownerMetadataKey]
	owner, err := s.GetUnarchived(ctx, ownerID)
	if err == nil && (age < minUnreferencedAge || mayReference(&owner.Record, object.Name)) {
		return true, nil
	}
	if err != nil && !errors.Is(err, ErrNotFound) {
		return true, err
	}

	if err == nil && owner.State.IsTerminal() {
		result, err := s.client.GetLastMessage(ctx, s.names.resultsStream, s.getResultSubject(owner.Pipeline, ownerID))
		if err == nil && result.Header.Get(privateHeader) == "@"+object.Name || err != nil && !errors.Is(err, ErrNotFound) {
			return true, err
		}
	}

	deadLetter, err := s.GetDeadLetter(ctx, ownerID)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err != nil || mayReference(&deadLetter.Record, object.Name), err
}

// mayReference reports whether rec references an object, or has bodies that only a later release can read.
func mayReference(rec *record.Record, objectName string) bool {
	isObject := func(body *record.Body) bool { return body.Object == objectName }
	return slices.ContainsFunc(rec.Bodies(), isObject) || rec.UnknownBodies != nil || rec.MinReader > record.ReaderVersion
}
