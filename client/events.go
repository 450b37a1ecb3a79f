package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"math/big"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

const (
	// recordWriteDelay is how long after a write of a record has been sent it is expected to be stored.
	recordWriteDelay = 25 * time.Millisecond
	// maxBufferedChunks bounds the chunks that wait for a slow reader, who reads any others from the log.
	maxBufferedChunks = 32
)

// Events yields the progress of a job, whichever worker runs it, and ends with a job.StreamEnd event or an error.
// A job has deltas only if it was submitted with Stream set. Those of a done job add up to the text of its output.
// lastEventID is the ID of the last event that the caller has, or empty to get all events.
func (c *Client) Events(ctx context.Context, id, lastEventID string) iter.Seq2[job.StreamEvent, error] {
	return func(yield func(job.StreamEvent, error) bool) {
		f := &follower{client: c, id: id, yield: yield}
		if err := f.resumed.parseID(lastEventID); err != nil {
			yield(job.StreamEvent{}, err)
			return
		}
		f.position.reportedSteps.Set(&f.resumed.reportedSteps)
		f.followFrom(ctx, nil)
	}
}

// CheckEventID returns an error that wraps job.ErrInvalid unless Events accepts lastEventID.
func CheckEventID(lastEventID string) error { return new(eventPosition).parseID(lastEventID) }

// eventPosition is what a reader has received.
type eventPosition struct {
	chunkCount int
	// checksum is the CRC-32 of the text of those chunks.
	checksum uint32
	// reportedSteps has a bit for each step, by its index.
	reportedSteps big.Int
}

func (p *eventPosition) formatID() string {
	return fmt.Sprintf("%d-%x-%x", p.chunkCount, p.checksum, &p.reportedSteps)
}

func (p *eventPosition) parseID(id string) error {
	if id == "" {
		return nil
	}
	const maxIDLength = 64
	_, err := fmt.Sscanf(id[:min(len(id), maxIDLength)], "%d-%x-%x", &p.chunkCount, &p.checksum, &p.reportedSteps)
	if err != nil || p.chunkCount < 0 || p.reportedSteps.Sign() < 0 || p.formatID() != id {
		return fmt.Errorf("%w: %q is not the id of an event", job.ErrInvalid, job.TruncateString(id, maxIDLength))
	}
	return nil
}

// follower turns the states and the chunks of one job into the events of one reader.
type follower struct {
	client *Client
	id     string
	yield  func(job.StreamEvent, error) bool
	// isStopped means that yield must not be called again.
	isStopped bool

	generation  uint64
	logSequence uint64
	// chunks holds the texts of the generation's chunks so far, which position counts.
	chunks   []string
	position eventPosition
	// The reader already has the chunks that resumed counts, or else directText, which it received in process.
	resumed    eventPosition
	directText string
}

// followFrom yields all further events. terminal is the job's terminal state, or nil if that is unknown.
func (f *follower) followFrom(ctx context.Context, terminal *record.Record) {
	var err error
	if terminal != nil {
		f.reportRecord(terminal)
	} else {
		err = f.followStore(ctx)
	}
	if err != nil && !f.isStopped {
		f.yield(job.StreamEvent{}, err)
	}
}

func (f *follower) followStore(ctx context.Context) error {
	jobStore := f.client.store
	rec, err := f.client.getRecord(ctx, f.id)
	if err != nil {
		return err
	}

	chunks := make(chan store.Chunk, maxBufferedChunks)
	readTimer := time.NewTimer(pollInterval) // The subscriptions miss what is published during a reconnect, so it also polls.
	defer readTimer.Stop()
	results := make(chan struct{}, 1)
	unsubscribeChunks, chunksErr := jobStore.SubscribeToChunks(f.id, func(chunk store.Chunk) { sendIfReady(chunks, chunk) })
	defer unsubscribeChunks()
	unsubscribeWrites, writesErr := jobStore.SubscribeToRecordWrites(f.id, func() { readTimer.Reset(recordWriteDelay) })
	defer unsubscribeWrites()
	unsubscribeResult, resultErr := jobStore.SubscribeToResult(rec, func(*store.StoredRecord) { sendIfReady(results, struct{}{}) })
	defer unsubscribeResult()
	if err := errors.Join(chunksErr, writesErr, resultErr); err != nil {
		return err
	}

	for needsRead := true; !f.isStopped; {
		if needsRead {
			readTimer.Reset(pollInterval)
			if err := f.readProgress(ctx); err != nil && (ctx.Err() != nil || !store.IsTransient(err)) {
				return cmp.Or(ctx.Err(), err)
			}
			needsRead = false
			continue
		}

		select {
		case <-ctx.Done():
			return ctx.Err()
		case chunk := <-chunks:
			f.addChunk(chunk)
			needsRead = chunk.Generation != f.generation || chunk.Index >= len(f.chunks)
			if !needsRead {
				readTimer.Reset(pollInterval)
			}
		case <-results:
			needsRead = true
		case <-readTimer.C:
			needsRead = true
		}
	}
	return nil
}

func sendIfReady[T any](channel chan<- T, value T) {
	select {
	case channel <- value:
	default:
	}
}

// readProgress reads the job and its log, and yields what is new.
func (f *follower) readProgress(ctx context.Context) error {
	jobStore := f.client.store
	rec, err := f.client.getRecord(ctx, f.id)
	if err != nil {
		return err
	}
	if rec.State.IsTerminal() {
		_, err = f.client.loadWithDeadLetter(ctx, rec)
	} else if len(rec.GetChunkSizes()) > len(f.chunks) {
		err = jobStore.FetchOutputs(ctx, &rec.Record)
	}
	if err != nil {
		return err
	}

	f.reportRecord(&rec.Record)
	if f.isStopped || !rec.Stream {
		return nil
	}
	var chunks []store.Chunk
	chunks, f.logSequence, err = jobStore.ReadChunks(ctx, f.id, f.logSequence)
	for _, chunk := range chunks {
		f.addChunk(chunk)
	}
	return err
}

// reportRecord yields the steps and the text that are new in rec, and the end of the job if rec is terminal.
func (f *follower) reportRecord(rec *record.Record) {
	view := rec.ToJob()
	texts := store.ListRecordedChunks(rec)
	if rec.State == job.Done && rec.Stream {
		texts = appendRemainder(texts, view)
	}
	sharedCount := min(len(texts), len(f.chunks))
	isReplayed := rec.Generation != f.generation && f.generation != 0
	if isReplayed || !slices.Equal(texts[:sharedCount], f.chunks[:sharedCount]) || rec.State == job.Done && len(texts) < len(f.chunks) {
		f.resetText()
	}
	f.generation = rec.Generation

	f.reportSteps(view.Steps[:max(len(view.Steps)-1, 0)])
	for _, text := range texts[min(len(f.chunks), len(texts)):] {
		f.addText(text, len(f.chunks) >= len(rec.GetChunkSizes()))
	}
	if rec.State == job.Done && (len(f.chunks) < f.resumed.chunkCount || f.directText != "") { // the reader has more than the answer
		f.resendText()
	}
	f.reportSteps(view.Steps)

	if rec.State.IsTerminal() {
		f.emitEvent(job.StreamEvent{Kind: job.StreamEnd, Job: &view})
		f.isStopped = true
	}
}

// appendRemainder appends the part of the answer of the done job view that follows texts, if there is one.
func appendRemainder(texts []string, view job.Job) []string {
	remainder := store.GetAnswerText(view.Output)
	for _, text := range texts {
		remainder = remainder[min(len(text), len(remainder)):]
	}
	if remainder == "" {
		return texts
	}
	return append(texts, remainder)
}

func (f *follower) reportSteps(steps []job.Step) {
	reportedSteps := &f.position.reportedSteps
	for i, step := range steps {
		if step.State != job.StepPending && reportedSteps.Bit(i) == 0 {
			reportedSteps.SetBit(reportedSteps, i, 1)
			f.emitEvent(job.StreamEvent{Kind: job.StreamStep, Step: &step})
		}
	}
}

// addChunk adds chunk if it is the next one.
func (f *follower) addChunk(chunk store.Chunk) {
	if chunk.Generation == f.generation && chunk.Index == len(f.chunks) {
		f.addText(chunk.Text, false)
	}
}

// addText adds the next chunk, and yields the part of it that the reader does not have.
func (f *follower) addText(text string, isRemainder bool) {
	f.chunks = append(f.chunks, text)
	f.position.chunkCount++
	f.position.checksum = crc32.Update(f.position.checksum, crc32.IEEETable, []byte(text))

	sharedLength := min(len(text), len(f.directText))
	isLastResumed := f.position.chunkCount == f.resumed.chunkCount
	if text[:sharedLength] != f.directText[:sharedLength] || isLastResumed && f.position.checksum != f.resumed.checksum {
		f.resendText()
		return
	}
	f.directText = f.directText[sharedLength:]
	if f.position.chunkCount > f.resumed.chunkCount && sharedLength < len(text) {
		f.emitEvent(job.StreamEvent{Kind: job.StreamDelta, Text: text[sharedLength:], IsRemainder: isRemainder})
	}
}

// resetText tells the reader to discard its text, if it has any.
func (f *follower) resetText() {
	hasText := len(f.chunks) > 0 || f.resumed.chunkCount > 0 || f.directText != ""
	f.chunks = nil
	f.logSequence = 0
	f.directText = ""
	f.resumed.chunkCount = 0
	f.position.chunkCount = 0
	f.position.checksum = 0
	if hasText {
		f.emitEvent(job.StreamEvent{Kind: job.StreamReset})
	}
}

// resendText replaces the reader's text, which differs from the job's, with f.chunks.
func (f *follower) resendText() {
	chunks := f.chunks
	f.resetText()
	for _, text := range chunks {
		f.addText(text, false)
	}
}

func (f *follower) emitEvent(event job.StreamEvent) {
	if f.isStopped {
		return
	}
	position := eventPosition{chunkCount: f.position.chunkCount, checksum: f.position.checksum}
	if f.resumed.chunkCount > position.chunkCount { // the reader's text has not been reached yet
		position.chunkCount = f.resumed.chunkCount
		position.checksum = f.resumed.checksum
	}
	position.reportedSteps.Set(&f.position.reportedSteps)
	event.ID = position.formatID()
	f.isStopped = !f.yield(event, nil)
}
