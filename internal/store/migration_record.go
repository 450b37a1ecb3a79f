package store

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/format1"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/records"
	"github.com/holdfast/holdfast/job"
)

// convertRecords returns the messages of format 2 for those of originals that have not expired,
// and an outbox entry for each job that must be finalized.
func (m *migration) convertRecords(ctx context.Context, originals []format1.Record) (copies, outboxEntries []*jsapi.Message, err error) {
	s := m.store
	now := time.Now()
	recs := make([]*record.Record, 0, len(originals))
	for _, original := range originals {
		subject := s.names.recordPrefix + original.SubjectTokens
		id, _ := s.parseRecordSubject(subject)
		rec := &record.Record{}
		if !records.Decode(rec, id, original.Data, now) {
			copies = append(copies, &jsapi.Message{Subject: subject, Data: original.Data})
			continue
		}

		rec.Generation = max(rec.DispatchToken, 1)
		if rec.State.IsTerminal() && !original.ExpiresAt.IsZero() {
			rec.ExpiresAt = job.NormalizeTime(original.ExpiresAt)
		}
		if !rec.IsExpired(now) {
			recs = append(recs, rec)
		}
	}
	if err := m.markUnpublished(ctx, recs); err != nil {
		return nil, nil, err
	}

	for _, rec := range recs {
		message, err := m.encodeRecord(ctx, rec)
		if err != nil {
			return nil, nil, err
		}
		copies = append(copies, message)
		if rec.AwaitsResult || rec.Delivery && rec.State == job.Dead {
			outboxEntries = append(outboxEntries, &jsapi.Message{Subject: m.getOutboxSubject(rec), Data: []byte(rec.ID)})
		}
	}
	return copies, outboxEntries, nil
}

func (m *migration) encodeRecord(ctx context.Context, rec *record.Record) (message *jsapi.Message, err error) {
	for _, body := range rec.Bodies() {
		if err := m.describeLargeBody(ctx, body); err != nil {
			return nil, err
		}
	}

	message = &jsapi.Message{Subject: m.store.getRecordSubject(rec.ID)}
	if !rec.ExpiresAt.IsZero() && !rec.AwaitsResult {
		message.TTL = max(time.Until(rec.ExpiresAt), time.Second)
	}
	message.Data, err = records.Encode(rec)
	return message, err
}

// describeLargeBody sets the Size and the Prefix of body, if it is an object that exists. It reads only the first chunk.
func (m *migration) describeLargeBody(ctx context.Context, body *record.Body) error {
	if body.Object == "" {
		return nil
	}
	s := m.store
	info, err := s.getObjectInfo(ctx, body.Object)
	if errors.Is(err, jetstream.ErrObjectNotFound) {
		return nil
	}
	if err != nil {
		return err
	}

	chunks, err := s.client.ScanMessages(ctx, s.getBodiesStream(), s.getChunkSubject(info), 1, 1)
	if len(chunks) > 0 {
		body.Size = int(info.Size)
		body.Prefix = record.GetPrefix(chunks[0].Data)
	}
	return err
}
