package store

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/store/jsapi"
)

// The text log holds the answer of a streaming job while a model generates it, as numbered chunks on one subject per job.
// Subscribers receive a chunk only after it is stored, so a worker that takes the job over knows all that they have.
// Whenever the job's record or result is written, it takes over the text and the sizes of the chunks.

// Chunk is one part of the answer of one generation of a job.
type Chunk struct {
	Generation uint64
	// Index counts the chunks of the generation from zero.
	Index int
	Text  string
}

func (s *Store) getTextSubject(id string) string { return s.names.textPrefix + jsapi.EscapeToken(id) }

func (s *Store) getTextStreamConfig() jetstream.StreamConfig {
	names := s.names
	return jetstream.StreamConfig{
		Name:               names.textStream,
		Subjects:           []string{names.textPrefix + ">"},
		RePublish:          &jetstream.RePublish{Source: names.textPrefix + ">", Destination: names.storedTextPrefix + ">"},
		AllowDirect:        true,
		AllowAtomicPublish: true,
	}
}

// encodeChunk returns a line with the generation in base 36 and the index, followed by the text.
func encodeChunk(chunk Chunk) []byte {
	return fmt.Appendf(nil, "%s %d\n%s", jsapi.FormatToken(chunk.Generation), chunk.Index, chunk.Text)
}

// decodeChunk reverses encodeChunk. The generation of a corrupt chunk is zero, which no job has.
func decodeChunk(data []byte) Chunk {
	line, text, _ := bytes.Cut(data, []byte{'\n'})
	generationText, indexText, _ := bytes.Cut(line, []byte{' '})
	generation, _ := strconv.ParseUint(string(generationText), 36, 64)
	index, err := strconv.Atoi(string(indexText))
	if err != nil {
		return Chunk{}
	}
	return Chunk{Generation: generation, Index: index, Text: string(text)}
}

// ReadChunks returns the stored chunks of job id after afterSequence, and the sequence of the last one, or else afterSequence.
// In a cluster it may miss the latest ones.
func (s *Store) ReadChunks(ctx context.Context, id string, afterSequence uint64) (chunks []Chunk, lastSequence uint64, err error) {
	for {
		messages, err := s.client.ScanMessages(ctx, s.names.textStream, s.getTextSubject(id), afterSequence+1, jsapi.MaxMessagesPerRead)
		for _, message := range messages {
			chunks = append(chunks, decodeChunk(message.Data))
			afterSequence = message.Sequence
		}
		if len(messages) == 0 || messages[len(messages)-1].Header.Get(jsapi.PendingCountHeader) == "0" {
			return chunks, afterSequence, err
		}
	}
}

// SubscribeToChunks calls onChunk with each chunk of job id that is stored, until unsubscribe is called. It may miss some.
func (s *Store) SubscribeToChunks(id string, onChunk func(Chunk)) (unsubscribe func(), err error) {
	subscription, err := s.client.Conn().Subscribe(s.names.storedTextPrefix+jsapi.EscapeToken(id), func(message *nats.Msg) {
		onChunk(decodeChunk(message.Data))
	})
	return func() { _ = subscription.Unsubscribe() }, err
}

// SubscribeToRecordWrites calls onWrite when a write of the record of job id is sent, which may not be stored yet, or ever.
func (s *Store) SubscribeToRecordWrites(id string, onWrite func()) (unsubscribe func(), err error) {
	subscription, err := s.client.Conn().Subscribe(s.getRecordSubject(id), func(*nats.Msg) { onWrite() })
	return func() { _ = subscription.Unsubscribe() }, err
}

// PruneChunks deletes the oldest chunks that were stored before cutoff, up to the first that only the log has of an unfinished job.
func (s *Store) PruneChunks(ctx context.Context, cutoff time.Time) error {
	var prunableSequence uint64
	for hasMore := true; hasMore; {
		messages, err := s.client.ReadPage(ctx, s.names.textStream, prunableSequence, jsapi.MaxMessagesPerRead)
		if err != nil {
			return err
		}
		prunableCount, err := s.countPrunableChunks(ctx, messages, cutoff)
		if err != nil {
			return err
		}
		if prunableCount > 0 {
			prunableSequence = messages[prunableCount-1].Sequence
		}
		hasMore = prunableCount > 0 && prunableCount == len(messages)
	}
	return s.client.PurgeUpTo(ctx, s.names.textStream, "", prunableSequence)
}

// countPrunableChunks returns how many of the first messages can be deleted.
func (s *Store) countPrunableChunks(ctx context.Context, messages []*jetstream.RawStreamMsg, cutoff time.Time) (int, error) {
	ids := make([]string, len(messages))
	for i, message := range messages {
		ids[i] = jsapi.UnescapeToken(jsapi.LastToken(message.Subject))
	}
	recs, err := s.readDirect(ctx, ids)
	if err != nil {
		return 0, err
	}

	for i, message := range messages {
		chunk := decodeChunk(message.Data)
		rec := recs[i]
		isNeeded := rec != nil && !rec.State.IsTerminal() && rec.Generation == chunk.Generation && chunk.Index >= len(rec.GetChunkSizes())
		if isNeeded || !message.Time.Before(cutoff) {
			return i, nil
		}
	}
	return len(messages), nil
}
