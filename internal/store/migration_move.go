package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store/format1"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/timeutil"
)

// Every atomic batch of copies includes a conditional write of the migration's cursor. Each record is therefore copied once,
// and a worker that was suspended cannot store an old copy after another has finished the migration and run the job.

const (
	// For a purge with a filter, the server loads every block that has a match. The copies between two purges
	// need additional storage, so both the number of purges and the bytes between them are bounded.
	maxPurgeCount    = 16
	minBytesPerPurge = 32 << 20

	// maxCopiesPerBatch leaves capacity for the records of one more group, and for the cursor.
	maxCopiesPerBatch = maxAtomicBatchMessages - MaxJobsPerMessage - 1
	// cursorPollInterval is how long the cursor must be unchanged before a worker takes over from another.
	cursorPollInterval  = time.Second
	progressLogInterval = 5 * time.Second
)

// migrationCursor is the stored progress of the copying.
type migrationCursor struct {
	// The messages up to CopiedSequence have been copied. No message of format 1 follows EndSequence.
	CopiedSequence uint64 `json:"copied"`
	EndSequence    uint64 `json:"end"`
	// sequence is that of the message that holds the cursor.
	sequence uint64
}

// getCursorSubject returns a subject that has one token more than an outbox entry.
func (m *migration) getCursorSubject() string {
	return m.getSubject(format1.OutboxPrefix, "migration.cursor")
}

// moveMessages returns when the jobs stream has no record and no manifest of format 1.
func (m *migration) moveMessages(ctx context.Context) error {
	var conflictSequence uint64
	for {
		cursor, isFinished, err := m.loadCursor(ctx)
		if isFinished || err != nil {
			return err
		}

		isAdvancing := conflictSequence != 0 && cursor.sequence != conflictSequence
		if !isAdvancing {
			err = m.moveAfter(ctx, cursor)
			if !jsapi.IsConflict(err) {
				return err
			}
			m.log.Info("waiting for another worker, which is migrating the stored jobs")
		}
		conflictSequence = cursor.sequence
		if !timeutil.Sleep(ctx, cursorPollInterval) {
			return ctx.Err()
		}
	}
}

// loadCursor reads the cursor, and creates it if there is none. isFinished means that another worker has finished the migration.
func (m *migration) loadCursor(ctx context.Context) (cursor migrationCursor, isFinished bool, err error) {
	s := m.store
	for {
		message, err := s.client.GetLastMessage(ctx, s.names.jobsStream, m.getCursorSubject())
		if err == nil {
			// The first cursor is empty, and follows every write of format 1.
			cursor = migrationCursor{EndSequence: message.Sequence, sequence: message.Sequence}
			if len(message.Data) > 0 {
				err = jsonx.Unmarshal(message.Data, &cursor)
			}
		}
		if !errors.Is(err, ErrNotFound) {
			return cursor, false, err
		}

		jobs, err := s.readStreamInfo(ctx, s.names.jobsStream)
		if err != nil || !isMigrating(&jobs.Config) {
			return cursor, err == nil, err
		}
		_, err = m.store.client.PublishWithRetry(ctx, &jsapi.Message{Subject: m.getCursorSubject(), IsConditional: true})
		if err != nil && !jsapi.IsConflict(err) {
			return cursor, false, err
		}
	}
}

// moveAfter moves the messages after cursor. It returns a conflict if another worker has advanced the cursor.
func (m *migration) moveAfter(ctx context.Context, cursor migrationCursor) error {
	if cursor.CopiedSequence == 0 {
		if err := m.markPurgedRows(ctx, cursor); err != nil {
			return err
		}
	}
	// An interrupted run may have left originals, whose storage the next copies may need.
	if err := m.purgeOriginals(ctx, cursor); err != nil {
		return err
	}

	unpurgedBytes := 0
	loggedAt := time.Now()
	for cursor.CopiedSequence < cursor.EndSequence {
		page, err := m.readPage(ctx, cursor)
		if err == nil {
			err = m.copyPage(ctx, &cursor, page)
		}
		if err != nil {
			return err
		}

		for _, message := range page {
			unpurgedBytes += len(message.Subject) + len(message.Data)
		}
		if unpurgedBytes >= m.bytesPerPurge || cursor.CopiedSequence >= cursor.EndSequence {
			if err := m.purgeOriginals(ctx, cursor); err != nil {
				return err
			}
			unpurgedBytes = 0
		}
		if time.Since(loggedAt) >= progressLogInterval {
			m.log.Info("migration in progress", "records", m.recordCount, "sequence", cursor.CopiedSequence, "last_sequence", cursor.EndSequence)
			loggedAt = time.Now()
		}
	}
	return nil
}

// readPage returns at least one message after cursor. It reads without a filter, whose matches the server would count each time.
func (m *migration) readPage(ctx context.Context, cursor migrationCursor) (page []*jetstream.RawStreamMsg, err error) {
	s := m.store
	err = jsapi.Retry(ctx, func() (err error) {
		page, err = s.client.ReadPage(jsapi.WithoutRetries(ctx), s.names.jobsStream, cursor.CopiedSequence, maxCopiesPerBatch)
		if err != nil || len(page) > 0 {
			return err
		}

		// The cursor's own message is missing: either a stale replica has answered, or another worker has purged it.
		_, err = s.client.GetMessage(ctx, s.names.jobsStream, cursor.sequence)
		if errors.Is(err, ErrNotFound) {
			page = []*jetstream.RawStreamMsg{{Sequence: cursor.EndSequence}} // the write of the cursor then conflicts
			return nil
		}
		return errors.Join(err, jsapi.ErrConcurrentUpdate)
	})
	return page, err
}

// copyPage copies the records and the manifest chunks in page, and advances cursor past it.
func (m *migration) copyPage(ctx context.Context, cursor *migrationCursor, page []*jetstream.RawStreamMsg) error {
	var originals []format1.Record
	byteCount := 0
	for i, message := range page {
		if tokens, ok := strings.CutPrefix(message.Subject, m.getSubject(format1.ManifestPrefix, "")); ok {
			if err := m.copyManifestChunk(ctx, tokens, message.Data); err != nil {
				return err
			}
		}
		if tokens, ok := strings.CutPrefix(message.Subject, m.getSubject(format1.RecordPrefix, "")); ok {
			for _, original := range format1.ListRecords(tokens, message) {
				originals = append(originals, original)
				byteCount += len(original.Data)
			}
		}

		if i == len(page)-1 || len(originals) >= maxCopiesPerBatch || byteCount >= maxAtomicBatchBytes {
			if err := m.copyRecords(ctx, cursor, originals, message.Sequence); err != nil {
				return err
			}
			originals = nil
			byteCount = 0
		}
	}
	return nil
}

// copyManifestChunk stores a chunk unless it has been stored before, which preserves the order that DropManifests requires.
func (m *migration) copyManifestChunk(ctx context.Context, subjectTokens string, data []byte) error {
	_, err := m.store.client.PublishWithRetry(ctx, &jsapi.Message{Subject: m.store.names.manifestPrefix + subjectTokens, Data: data, IsConditional: true})
	if err != nil && !jsapi.IsConflict(err) {
		return fmt.Errorf("copying manifest chunk %s: %w", subjectTokens, err)
	}
	return nil
}

// copyRecords stores originals in format 2, in one atomic batch that also advances cursor to copiedSequence.
func (m *migration) copyRecords(ctx context.Context, cursor *migrationCursor, originals []format1.Record, copiedSequence uint64) error {
	copies, outboxEntries, err := m.convertRecords(ctx, originals)
	if err != nil {
		return err
	}

	// An outbox entry has no effect unless its record awaits finalization, so it need not be in the same batch.
	if len(outboxEntries) > 0 {
		if _, err := m.store.client.PublishWithRetry(ctx, outboxEntries...); err != nil {
			return err
		}
	}

	next := migrationCursor{CopiedSequence: copiedSequence, EndSequence: cursor.EndSequence}
	data, err := jsonx.Marshal(next)
	if err != nil {
		return err
	}
	cursorMessage := &jsapi.Message{Subject: m.getCursorSubject(), Data: data, IsConditional: true, ExpectedSequence: cursor.sequence}
	next.sequence, err = m.store.client.PublishWithRetry(ctx, append(copies, cursorMessage)...)
	if err != nil {
		return err
	}

	*cursor = next
	m.recordCount += len(copies)
	return nil
}

func (m *migration) purgeOriginals(ctx context.Context, cursor migrationCursor) error {
	for _, prefix := range []string{format1.RecordPrefix, format1.ManifestPrefix} {
		if err := m.store.client.PurgeUpTo(ctx, m.store.names.jobsStream, m.getSubject(prefix, ">"), cursor.CopiedSequence); err != nil {
			return fmt.Errorf("purging the copied messages: %w", err)
		}
	}
	return nil
}
