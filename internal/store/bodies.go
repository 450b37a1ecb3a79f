package store

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/holdfast/holdfast/internal/inflight"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
)

// A body is a job's input or a step's output. A body that does not fit in its record is an object in the Object Store.

const (
	// maxInlineBytes bounds the total size of the bodies that a record holds itself.
	maxInlineBytes = 64 << 10
	// transferTimeout bounds one transfer of a body, and one sweep.
	transferTimeout = time.Minute
	// maxConcurrentTransfers keeps the bodies in transit within the server's buffer for one connection.
	// The server closes a connection that exceeds it.
	maxConcurrentTransfers = 4
	maxChunksPerRead       = 32
	// ownerMetadataKey is the key of the job's id in an object's metadata.
	ownerMetadataKey = "job"

	// An object is stored before the record that references it, so SweepBodies deletes only old
	// objects. The record of a new job follows within maxVerificationWindow, which gives minOwnerlessAge. A
	// worker retries a commit for longer, which gives minUnreferencedAge.
	minOwnerlessAge    = 4 * maxVerificationWindow
	minUnreferencedAge = 10 * time.Minute
)

// ErrBodyLost means that a record references an object that does not exist.
var ErrBodyLost = errors.New("a large input or output is missing from the Object Store")

func (s *Store) getBodiesStream() string { return "OBJ_" + s.names.bodiesBucket }

func (s *Store) getChunkSubject(object *jetstream.ObjectInfo) string {
	return "$O." + s.names.bodiesBucket + ".C." + object.NUID
}

func (s *Store) getMetadataSubject(object *jetstream.ObjectInfo) string {
	return "$O." + s.names.bodiesBucket + ".M." + base64.URLEncoding.EncodeToString([]byte(object.Name))
}

// withTransferSlot calls transfer when fewer than maxConcurrentTransfers are running.
func (s *Store) withTransferSlot(ctx context.Context, transfer func() error) error {
	select {
	case s.transferSlots <- struct{}{}:
		defer func() { <-s.transferSlots }()
		return transfer()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// callObjectStore calls operation with the bodies bucket and a timeout of transferTimeout, and retries transient errors.
func (s *Store) callObjectStore(ctx context.Context, operation func(context.Context, jetstream.ObjectStore) error) error {
	return jsapi.Retry(ctx, func() error {
		objects, err := s.client.OpenObjectStore(ctx, s.names.bodiesBucket)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, transferTimeout)
		defer cancel()
		return operation(ctx, objects)
	})
}

func (s *Store) getObjectInfo(ctx context.Context, name string) (info *jetstream.ObjectInfo, err error) {
	err = s.callObjectStore(ctx, func(ctx context.Context, objects jetstream.ObjectStore) (err error) {
		info, err = objects.GetInfo(ctx, name)
		return err
	})
	return info, err
}

// storeLargeBodies stores the bodies that do not fit in rec in the Object Store, and sets their Object fields.
// That includes the bodies that are only in the history, which a worker must not depend on.
func (s *Store) storeLargeBodies(ctx context.Context, rec *record.Record) error {
	bodies := rec.Bodies()
	if slices.ContainsFunc(bodies, isArchived) {
		if err := s.restoreArchivedBodies(ctx, rec); err != nil {
			return err
		}
	}
	return s.storeBodiesAbove(ctx, rec.ID, bodies, min(maxInlineBytes, s.client.MaxPayload()/4))
}

// restoreArchivedBodies copies the large bodies of rec from the history to the Object Store, and keeps none in memory.
func (s *Store) restoreArchivedBodies(ctx context.Context, rec *record.Record) error {
	if err := s.FetchBodies(ctx, rec); err != nil && !errors.Is(err, ErrBodyLost) {
		return err
	}

	for _, body := range rec.Bodies() {
		if !body.IsArchived || body.JSON == nil {
			continue
		}
		if err := s.quota.ReserveReplay(len(body.JSON)); err != nil {
			return err
		}
		name, err := s.putObject(ctx, rec.ID, body.JSON)
		if err != nil {
			return err
		}
		*body = record.Body{Object: name, Size: len(body.JSON), Prefix: record.GetPrefix(body.JSON)}
	}
	return nil
}

// storeBodiesAbove stores bodies in the Object Store, except for the first that together have at most inlineBytes.
func (s *Store) storeBodiesAbove(ctx context.Context, jobID string, bodies []*record.Body, inlineBytes int) (err error) {
	for _, body := range bodies {
		if body.Object != "" {
			continue
		}
		if len(body.JSON) <= inlineBytes {
			inlineBytes -= len(body.JSON)
			continue
		}

		body.Object, err = s.putObject(ctx, jobID, body.JSON)
		if err != nil {
			return err
		}
		body.Prefix = record.GetPrefix(body.JSON)
		body.Size = len(body.JSON)
	}
	return nil
}

// putObject stores data in the Object Store, and returns the name of the object.
func (s *Store) putObject(ctx context.Context, jobID string, data []byte) (name string, err error) {
	metadata := jetstream.ObjectMeta{Name: nuid.Next(), Metadata: map[string]string{ownerMetadataKey: jobID}}
	err = s.withTransferSlot(ctx, func() error {
		return s.callObjectStore(ctx, func(ctx context.Context, objects jetstream.ObjectStore) error {
			_, err := objects.Put(ctx, metadata, bytes.NewReader(data))
			return err
		})
	})
	if err != nil {
		return "", fmt.Errorf("storing %d bytes of job %q: %w", len(data), jobID, err)
	}
	return metadata.Name, nil
}

func isArchived(body *record.Body) bool { return body.IsArchived }

func isUnfetched(body *record.Body) bool { return body.Object != "" && body.JSON == nil }

// dropLargeOutputs removes from memory the outputs of rec that FetchOutputs can read again.
func dropLargeOutputs(rec *record.Record) {
	for i := range rec.Steps {
		if output := &rec.Steps[i].Output; output.Object != "" {
			output.JSON = nil
		}
	}
}

// FetchBodies reads the large bodies of rec. It returns ErrBodyLost if one is missing.
func (s *Store) FetchBodies(ctx context.Context, rec *record.Record) error {
	return s.readBodies(ctx, rec, 0)
}

// FetchOutputs is FetchBodies without the input.
func (s *Store) FetchOutputs(ctx context.Context, rec *record.Record) error {
	return s.readBodies(ctx, rec, 1)
}

// readBodies reads the large bodies of rec from index firstBody on.
func (s *Store) readBodies(ctx context.Context, rec *record.Record, firstBody int) (err error) {
	bodies := rec.Bodies()[firstBody:]
	if err := reserveBodies(ctx, bodies); err != nil {
		return err
	}

	for _, body := range bodies {
		if !isUnfetched(body) {
			continue
		}
		if !body.IsArchived {
			body.JSON, err = s.fetchObject(ctx, body.Object)
		}
		// A terminal job may have been reclaimed since it was read.
		if body.IsArchived || errors.Is(err, ErrBodyLost) && rec.State.IsTerminal() {
			return s.readArchivedBodies(ctx, rec, firstBody)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// reserveBodies resizes the reservation in ctx, if there is one, to the size of the large ones among bodies.
// It holds no transfer slot while it waits, because the requests that it waits for may need one.
func reserveBodies(ctx context.Context, bodies []*record.Body) error {
	reservation, ok := inflight.FromContext(ctx)
	if !ok {
		return nil
	}

	totalSize := 0
	for _, body := range bodies {
		if body.Object != "" {
			totalSize += cmp.Or(body.Size, job.MaxBody)
		}
	}
	return reservation.Resize(ctx, int64(totalSize))
}

// fetchObject returns the data of an object, or ErrBodyLost.
func (s *Store) fetchObject(ctx context.Context, name string) (data []byte, err error) {
	readData := func() (err error) {
		data, err = s.readObject(ctx, name)
		return err
	}
	err = s.withTransferSlot(ctx, readData)
	if errors.Is(err, jetstream.ErrObjectNotFound) && s.client.IsClustered() && timeutil.Sleep(ctx, time.Second) {
		err = s.withTransferSlot(ctx, readData) // a stale replica may have answered the first read
	}

	if errors.Is(err, jetstream.ErrObjectNotFound) {
		return nil, ErrBodyLost
	}
	if err != nil {
		return nil, fmt.Errorf("reading object %s: %w", name, err)
	}
	return data, nil
}

// readObject reads an object's chunks with direct reads, because ObjectStore.Get creates a consumer for each object.
func (s *Store) readObject(ctx context.Context, name string) ([]byte, error) {
	info, err := s.getObjectInfo(ctx, name)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()

	data := make([]byte, 0, info.Size)
	var lastSequence uint64
	for uint64(len(data)) < info.Size {
		chunks, err := s.client.ScanMessages(ctx, s.getBodiesStream(), s.getChunkSubject(info), lastSequence+1, maxChunksPerRead)
		if err != nil {
			return nil, err
		}
		if len(chunks) == 0 {
			return nil, jetstream.ErrObjectNotFound
		}
		for _, chunk := range chunks {
			data = append(data, chunk.Data...)
			lastSequence = chunk.Sequence
		}
	}
	return data, nil
}
