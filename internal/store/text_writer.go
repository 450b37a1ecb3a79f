package store

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
)

const (
	maxChunkBytes = 64 << 10
	// chunkIntervalPerWriter limits the chunks of all of a store's writers to 4,000 a second.
	chunkIntervalPerWriter = 250 * time.Microsecond
	chunkRetryDelay        = time.Second
)

// TextWriterOptions are the settings of a TextWriter.
type TextWriterOptions struct {
	// Interval is the shortest time between two chunks, and FirstDelay how long the first text waits for more.
	Interval, FirstDelay time.Duration
	// IsNew means that the job has not run before, so the log need not be read.
	IsNew bool
	// OnSuperseded is called if another worker has written to the job's log. It must not block.
	OnSuperseded func()
}

// TextWriter appends the answer of one job to the text log. It is safe for concurrent use, and only OpenTextWriter blocks.
type TextWriter struct {
	store      *Store
	id         string
	generation uint64
	options    TextWriterOptions

	mu   sync.Mutex
	text strings.Builder
	// chunkSizes holds the size of each chunk that has been cut from text, which are together chunkedLength bytes.
	chunkSizes    []int
	chunkedLength int
	// lastSequence is the last known sequence of the job's subject.
	lastSequence uint64
	// isFlushing means that a goroutine or a timer will write the rest of text.
	isFlushing bool
	isClosed   bool
}

// OpenTextWriter returns the writer of rec, whose bodies must be in memory. It starts with the text that rec and the log have.
// The caller must call Close.
func (s *Store) OpenTextWriter(ctx context.Context, rec *record.Record, options TextWriterOptions) (*TextWriter, error) {
	w := &TextWriter{store: s, id: rec.ID, generation: rec.Generation, options: options}
	for _, text := range ListRecordedChunks(rec) {
		w.addStoredChunk(text)
	}
	if !options.IsNew {
		if err := w.readLog(ctx); err != nil {
			return nil, err
		}
	}
	s.textWriterCount.Add(1)
	return w, nil
}

// ListRecordedChunks returns the texts of the chunks that rec has taken over. Its outputs must be in memory.
func ListRecordedChunks(rec *record.Record) (texts []string) {
	sizes := rec.GetChunkSizes()
	if len(sizes) == 0 || llm.IsNull(rec.Steps[len(rec.Steps)-1].Output.JSON) { // the result of a job that has failed has no text
		return nil
	}
	remaining := GetAnswerText(rec.Steps[len(rec.Steps)-1].Output.JSON)
	for _, size := range sizes {
		if size < 0 || size > len(remaining) {
			break
		}
		texts = append(texts, remaining[:size])
		remaining = remaining[size:]
	}
	return texts
}

// GetAnswerText returns the text that the deltas of a job with output add up to.
func GetAnswerText(output json.RawMessage) string {
	return llm.ParseAnswer(gjson.ParseBytes(output)).Text
}

func (w *TextWriter) addStoredChunk(text string) {
	w.text.WriteString(text)
	w.chunkSizes = append(w.chunkSizes, len(text))
	w.chunkedLength += len(text)
}

// readLog adds the chunks that follow those of the record. It fails with a transient error if a stale replica has answered.
func (w *TextWriter) readLog(ctx context.Context) error {
	s := w.store
	last, err := s.client.GetLastMessage(ctx, s.names.textStream, s.getTextSubject(w.id))
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}

	chunks, lastSequence, err := s.ReadChunks(ctx, w.id, 0)
	if err == nil && lastSequence < last.Sequence {
		err = jsapi.ErrConcurrentUpdate
	}
	for _, chunk := range chunks {
		if chunk.Generation == w.generation && chunk.Index == len(w.chunkSizes) {
			w.addStoredChunk(chunk.Text)
		}
	}
	w.lastSequence = lastSequence
	return err
}

// GetText returns all text so far.
func (w *TextWriter) GetText() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.String()
}

// AppendText adds text to the next chunk.
func (w *TextWriter) AppendText(text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text.WriteString(text)
	if !w.isFlushing {
		w.isFlushing = true
		time.AfterFunc(w.options.FirstDelay, w.flushChunk)
	}
}

// flushChunk writes the next chunk, and then schedules itself again. It stops when there is no new text.
func (w *TextWriter) flushChunk() {
	w.mu.Lock()
	chunk := Chunk{Generation: w.generation, Index: len(w.chunkSizes)}
	if !w.isClosed {
		chunk.Text = w.cutChunk()
	}
	w.isFlushing = chunk.Text != ""
	w.mu.Unlock()
	if chunk.Text != "" {
		w.writeChunk(chunk)
	}
}

// cutChunk returns the next chunk of the text that is in none yet, or "". It requires w.mu.
func (w *TextWriter) cutChunk() string {
	remaining := w.text.String()[w.chunkedLength:]
	size := min(len(remaining), maxChunkBytes)
	for size < len(remaining) && !utf8.RuneStart(remaining[size]) {
		size++
	}
	if size > 0 {
		w.chunkSizes = append(w.chunkSizes, size)
		w.chunkedLength += size
	}
	return remaining[:size]
}

// writeChunk sends chunk until it is stored or w is closed. Only one chunk is in flight, so it needs no lock for w.lastSequence.
func (w *TextWriter) writeChunk(chunk Chunk) {
	s := w.store
	startedAt := time.Now()
	message := jsapi.Message{Subject: s.getTextSubject(w.id), Data: encodeChunk(chunk), IsConditional: true, ExpectedSequence: w.lastSequence}
	chunkWrite := newPlainWrite(s.client.Context(), textWrite, message)
	chunkWrite.onDone = func(sequence uint64, err error) {
		if err != nil {
			go w.handleFailedWrite(chunk, err)
			return
		}
		w.lastSequence = sequence
		interval := max(w.options.Interval, time.Duration(s.textWriterCount.Load())*chunkIntervalPerWriter)
		time.AfterFunc(interval-time.Since(startedAt), w.flushChunk)
	}
	s.writers[textWrite].addItems(chunkWrite)
}

func (w *TextWriter) handleFailedWrite(chunk Chunk, err error) {
	s := w.store
	ctx := s.client.Context()
	if errors.Is(err, ErrSuperseded) {
		// The log may have been pruned, or have received a chunk that the job's previous worker had also put in the record.
		last, readErr := s.client.GetLastMessage(ctx, s.names.textStream, s.getTextSubject(w.id))
		switch {
		case errors.Is(readErr, ErrNotFound):
			w.lastSequence = 0
			err = nil
		case readErr == nil:
			if stored := decodeChunk(last.Data); stored.Generation == chunk.Generation && stored.Index >= chunk.Index {
				w.options.OnSuperseded()
				return
			}
			w.lastSequence = last.Sequence
			err = nil
		}
	}
	if err != nil && !timeutil.Sleep(ctx, chunkRetryDelay) {
		return
	}

	w.mu.Lock()
	isClosed := w.isClosed
	w.mu.Unlock()
	if !isClosed {
		w.writeChunk(chunk)
	}
}

// Close stops writing, and makes rec take over the text. A chunk that is still in flight agrees with rec.
func (w *TextWriter) Close(rec *record.Record) {
	w.store.textWriterCount.Add(-1)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.isClosed = true
	if w.text.Len() == 0 || len(rec.Steps) == 0 {
		return
	}

	lastStep := &rec.Steps[len(rec.Steps)-1]
	if lastStep.State != job.StepDone {
		for w.chunkedLength < w.text.Len() {
			w.cutChunk()
		}
		if len(w.chunkSizes) != len(lastStep.ChunkSizes) {
			lastStep.Output = record.Body{JSON: jsonx.String(w.text.String())}
		}
	}
	lastStep.ChunkSizes = slices.Clone(w.chunkSizes)
}
