package batch

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// duplicatesSuffix, appended to a manifest's name, names the list of its duplicate rows: one jobDigest for each row
// that shares the job of an earlier row. It is part of the stored format.
const duplicatesSuffix = "-duplicates"

// findDuplicates sorts digests, and returns every element that equals the one before it.
func findDuplicates(digests []jobDigest) (duplicates []jobDigest) {
	slices.SortFunc(digests, func(a, b jobDigest) int { return bytes.Compare(a[:], b[:]) })
	for i := 1; i < len(digests); i++ {
		if digests[i] == digests[i-1] {
			duplicates = append(duplicates, digests[i])
		}
	}
	return duplicates
}

// storeDuplicates stores the list of duplicate rows. It must run after the manifest has been written,
// because store.DropManifests deletes every message that precedes the manifest.
func (m *Manager) storeDuplicates(ctx context.Context, batchName, manifestName string, duplicates []jobDigest) error {
	writer := bufio.NewWriterSize(m.store.Manifest(ctx, batchName, manifestName+duplicatesSuffix), manifestWriteBufferSize)
	for _, digest := range duplicates {
		if _, err := writer.Write(digest[:]); err != nil {
			return err
		}
	}
	return writer.Flush()
}

// listRowDigests returns the digest of every row.
func (m *Manager) listRowDigests(ctx context.Context, b store.Batch) ([]jobDigest, error) {
	digests := make([]jobDigest, 0, b.Rows)
	err := m.readManifest(ctx, b, func(rows []manifestRow) error {
		for _, row := range rows {
			digests = append(digests, parseDigest(row.Digest))
		}
		return nil
	})
	return digests, err
}

// listDuplicateDigests returns the digest of every row that shares the job of an earlier row.
func (m *Manager) listDuplicateDigests(ctx context.Context, b store.Batch) ([]jobDigest, error) {
	if b.JobCount == 0 { // The batch was stored with neither a JobCount nor a list of duplicate rows.
		digests, err := m.listRowDigests(ctx, b)
		return findDuplicates(digests), err
	}

	reader := m.store.Manifest(ctx, job.BatchName(b.Key), b.Manifest+duplicatesSuffix)
	duplicates := make([]jobDigest, b.Rows-b.JobCount)
	for i := range duplicates {
		_, err := io.ReadFull(reader, duplicates[i][:])
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, newManifestGoneError(b)
		}
		if err != nil {
			return nil, err
		}
	}
	return duplicates, nil
}
