package store

import (
	"context"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/store/format1"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/job"
)

// markPurgedRows writes a marker for each row whose job was purged, so that its batch still counts it as failed.
// Format 1 derived that count from the number of records, so cursor must not have advanced.
func (m *migration) markPurgedRows(ctx context.Context, cursor migrationCursor) error {
	s := m.store
	rows, err := NewTable[format1.Batch](s, "batch").List(ctx)
	if err != nil {
		return err
	}

	var markers []*jsapi.Message
	for _, row := range rows {
		if row.Value.RecordCount == 0 {
			continue
		}
		name := job.BatchName(row.Value.Key)
		recordCount, _, err := s.client.CountMessages(ctx, s.names.jobsStream, m.getSubject(format1.RecordPrefix, jsapi.EscapeToken(name)+".*"), 0)
		if err != nil {
			return err
		}
		for i := range row.Value.RecordCount - recordCount { // the digests are unknown, and markers are only counted
			markers = append(markers, &jsapi.Message{Subject: s.getPurgedRowSubject(name, fmt.Sprintf("%032x", i))})
		}
	}
	if markers == nil {
		return nil
	}

	// If another worker has advanced the cursor, it has written the markers, and may have purged records before they were counted.
	current, isFinished, err := m.loadCursor(ctx)
	if err != nil || isFinished || current.sequence != cursor.sequence {
		return err
	}
	for chunk := range slices.Chunk(markers, maxAtomicBatchMessages) {
		if _, err := m.store.client.PublishWithRetry(ctx, chunk...); err != nil {
			return err
		}
	}
	return nil
}
