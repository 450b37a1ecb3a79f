package store

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/store/jsapi"
)

const (
	// manifestChunkBytes is the largest message into which a manifest is divided.
	manifestChunkBytes       = 1 << 20
	maxConcurrentChunkWrites = 16
)

// Manifest is the stored list of a batch's rows, as a stream of bytes. One value is used either to write or to read.
type Manifest struct {
	store         *Store
	ctx           context.Context
	subjectPrefix string
	nextChunk     int
	// unread is the part of the last chunk that Read has not returned yet.
	unread []byte
}

// Manifest returns the manifest of batchName that is named manifestName. Its reads and writes use ctx.
func (s *Store) Manifest(ctx context.Context, batchName, manifestName string) *Manifest {
	prefix := s.names.manifestPrefix + jsapi.EscapeToken(batchName) + "." + manifestName + "."
	return &Manifest{store: s, ctx: ctx, subjectPrefix: prefix}
}

func (s *Store) getManifestFilter(batchName string) string {
	return s.names.manifestPrefix + jsapi.EscapeToken(batchName) + ".>"
}

func (m *Manifest) getChunkSubject(index int) string { return m.subjectPrefix + strconv.Itoa(index) }

// Write implements io.Writer. It stores data before it returns, so callers should buffer their writes.
func (m *Manifest) Write(data []byte) (int, error) {
	var group errgroup.Group
	group.SetLimit(maxConcurrentChunkWrites)
	for chunk := range slices.Chunk(data, min(manifestChunkBytes, m.store.client.MaxPayload()/2)) {
		message := &jsapi.Message{Subject: m.getChunkSubject(m.nextChunk), Data: chunk}
		group.Go(func() error {
			_, err := m.store.client.PublishWithRetry(m.ctx, message)
			return err
		})
		m.nextChunk++

		// DropManifests requires that the first chunk is stored before the others.
		if m.nextChunk == 1 {
			if err := group.Wait(); err != nil {
				return 0, err
			}
		}
	}

	if err := group.Wait(); err != nil {
		return 0, err
	}
	return len(data), nil
}

// Read implements io.Reader.
func (m *Manifest) Read(buffer []byte) (int, error) {
	if len(m.unread) == 0 {
		chunk, err := m.store.client.GetLastMessage(m.ctx, m.store.names.batchesStream, m.getChunkSubject(m.nextChunk))
		if errors.Is(err, ErrNotFound) {
			return 0, io.EOF
		}
		if err != nil {
			return 0, err
		}
		m.unread = chunk.Data
		m.nextChunk++
	}

	byteCount := copy(buffer, m.unread)
	m.unread = m.unread[byteCount:]
	return byteCount, nil
}

// DropManifests deletes the manifests of batchName that were written before keptManifest, such as those of interrupted submits.
func (s *Store) DropManifests(ctx context.Context, batchName, keptManifest string) error {
	firstChunk, err := s.client.GetLastMessage(ctx, s.names.batchesStream, s.Manifest(ctx, batchName, keptManifest).getChunkSubject(0))
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	return s.client.PurgeUpTo(ctx, s.names.batchesStream, s.getManifestFilter(batchName), firstChunk.Sequence-1)
}
