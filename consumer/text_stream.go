package consumer

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/inprocess"
	"github.com/holdfast/holdfast/internal/store"
)

const (
	// chunkInterval is the shortest time between two chunks of an answer.
	chunkInterval = 50 * time.Millisecond
	// inProcessChunkInterval replaces it for a job whose caller receives the text directly, so that only observers read the log.
	inProcessChunkInterval = 2 * time.Second
)

// textStream is the engine.TextStream of one run of a job.
type textStream struct {
	*store.TextWriter
	// caller is nil unless the job's caller is in this process.
	caller *inprocess.Job
	// isSuperseded means that another worker is streaming the same job.
	isSuperseded atomic.Bool
}

// openTextStream returns the stream of task's job. It calls cancelCalls if another worker turns out to stream that job.
func (c *Consumer) openTextStream(task *jobTask, cancelCalls context.CancelFunc) (*textStream, error) {
	stream := &textStream{caller: task.message.caller}
	options := store.TextWriterOptions{Interval: chunkInterval}
	if stream.caller != nil {
		options = store.TextWriterOptions{Interval: inProcessChunkInterval, FirstDelay: inProcessChunkInterval, IsNew: true}
	}
	options.OnSuperseded = func() {
		stream.isSuperseded.Store(true)
		cancelCalls()
	}

	err := c.retryUntilShutdown("cannot read the text of a job", func() (err error) {
		stream.TextWriter, err = c.store.OpenTextWriter(c.commitCtx, &task.record.Record, options)
		return err
	})
	return stream, err
}

func (s *textStream) AppendText(text string) {
	s.TextWriter.AppendText(text)
	if s.caller != nil {
		s.caller.AppendText(text)
	}
}

func (s *textStream) SetPrelude(extras json.RawMessage) {
	if s.caller != nil && s.GetText() == "" {
		s.caller.SetPrelude(extras)
	}
}
