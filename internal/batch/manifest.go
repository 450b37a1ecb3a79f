package batch

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// Rows are read and stored in chunks, so that memory use does not grow with the size of the batch.
// A chunk ends with the row that reaches either limit.
const (
	maxChunkRows  = 1000
	maxChunkBytes = 4 << 20
)

const (
	manifestReadBufferSize  = 128 << 10
	manifestWriteBufferSize = 1 << 20
)

// manifestRow is one line of a manifest, which is JSON Lines. Its JSON names are part of the stored format.
type manifestRow struct {
	// Digest is in hexadecimal.
	Digest string `json:"job"`
	job.Row
}

// appendLine appends the row's line to buffer. row.Input must be valid compact JSON. It is appended as it is,
// which spares the encoder from checking it again.
func (row manifestRow) appendLine(buffer []byte) ([]byte, error) {
	otherMembers, err := jsonx.Marshal(&struct {
		Digest string          `json:"job"`
		ID     string          `json:"id,omitzero"`
		Source json.RawMessage `json:"source,omitzero"`
	}{Digest: row.Digest, ID: row.ID, Source: row.Source})
	if err != nil {
		return nil, err
	}

	buffer = append(buffer, otherMembers[:len(otherMembers)-len("}")]...)
	buffer = append(buffer, `,"input":`...)
	buffer = append(buffer, row.Input...)
	return append(buffer, "}\n"...), nil
}

// errManifestGone means that a manifest has fewer rows than its batch, because another process deleted the manifest.
var errManifestGone = errors.New("was submitted again or deleted while its rows were read")

func newManifestGoneError(b store.Batch) error {
	return fmt.Errorf("batch %q %w", job.BatchName(b.Key), errManifestGone)
}

// readManifest calls visitChunk with each chunk of the rows of b, in order. visitChunk may keep or modify its argument.
func (m *Manager) readManifest(ctx context.Context, b store.Batch, visitChunk func([]manifestRow) error) error {
	reader := bufio.NewReaderSize(m.store.Manifest(ctx, job.BatchName(b.Key), b.Manifest), manifestReadBufferSize)
	for remainingCount := b.Rows; remainingCount > 0; {
		rows, err := readManifestChunk(reader, min(remainingCount, maxChunkRows))
		if errors.Is(err, errManifestGone) {
			return newManifestGoneError(b)
		}
		if err != nil {
			return err
		}

		remainingCount -= len(rows)
		if err := visitChunk(rows); err != nil {
			return err
		}
	}
	return nil
}

// readManifestChunk reads maxRowCount rows, or fewer if they reach maxChunkBytes.
func readManifestChunk(reader *bufio.Reader, maxRowCount int) ([]manifestRow, error) {
	var rows []manifestRow
	for byteCount := 0; len(rows) < maxRowCount && byteCount < maxChunkBytes; {
		line, err := reader.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil, errManifestGone
		}
		if err != nil {
			return nil, err
		}

		var row manifestRow
		if err := jsonx.Unmarshal(line, &row); err != nil {
			return nil, err
		}
		rows = append(rows, row)
		byteCount += len(line)
	}
	return rows, nil
}

// getRecords returns the record of each of rows in the named batch. The element for a job that does not exist is nil.
func (m *Manager) getRecords(ctx context.Context, name string, rows []manifestRow) ([]*store.StoredRecord, error) {
	ids := make([]string, len(rows))
	for i, row := range rows {
		ids[i] = store.BatchJobID(name, row.Digest)
	}
	return m.store.GetAll(ctx, ids)
}

// CountMissingRows counts the rows in the manifest of a batch that are not among rows. A submit of rows would remove them.
// The comparison ignores the plan version.
func (m *Manager) CountMissingRows(ctx context.Context, name string, rows iter.Seq2[job.Row, error]) (int, error) {
	b, err := m.getBatch(ctx, name)
	if err != nil {
		return 0, err
	}

	var digests digestSet
	for row, err := range rows {
		if err != nil {
			return 0, err
		}
		row.Input, err = job.CompactJSON(row.Input)
		if err != nil {
			return 0, err
		}
		digests.addDigest(computeDigest("", row))
	}

	missingCount := 0
	err = m.readManifest(ctx, b, func(storedRows []manifestRow) error {
		for _, stored := range storedRows {
			if !digests.containsDigest(computeDigest("", stored.Row)) {
				missingCount++
			}
		}
		return nil
	})
	return missingCount, err
}
