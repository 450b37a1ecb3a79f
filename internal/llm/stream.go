package llm

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/sse"
	"github.com/holdfast/holdfast/job"
)

// Delta is what one event of a provider's stream adds to its reply.
type Delta struct {
	// Text continues the first answer's text.
	Text string
	// ByteCount is the size of all that the event adds, including reasoning and the arguments of tool calls.
	ByteCount int
	// ErrorBody is the error that the event reports, in the form of an unstreamed error, or empty.
	ErrorBody string
	// IsLast means that no further event is expected.
	IsLast bool
}

// StreamDecoder assembles the events of one stream into the reply that the provider would have sent unstreamed.
type StreamDecoder interface {
	// DecodeEvent adds the event whose data is given. It ignores an event that it does not know.
	DecodeEvent(data string) Delta
	// GetPrelude returns the Extras that are complete so far.
	GetPrelude() Extras
	// BuildReply returns the body of the reply. isWhole is false if the API's final event has not arrived.
	BuildReply() (body []byte, isWhole bool)
}

// closeTimeout is how long a server has to end its response after the last event. Only then can the connection be reused.
const closeTimeout = 100 * time.Millisecond

var errStalled = errors.New("the stream stalled")

// idleTimer is a reader that calls onIdle if a read takes longer than timeout. It does nothing until setTimeout is called.
type idleTimer struct {
	source  io.Reader
	onIdle  func()
	timeout time.Duration
	timer   *time.Timer
}

func (t *idleTimer) setTimeout(timeout time.Duration) { t.timeout = timeout }

func (t *idleTimer) Read(buffer []byte) (int, error) {
	switch {
	case t.timeout == 0:
		return t.source.Read(buffer)
	case t.timer == nil:
		t.timer = time.AfterFunc(t.timeout, t.onIdle)
	default:
		t.timer.Reset(t.timeout)
	}
	defer t.timer.Stop()
	return t.source.Read(buffer)
}

// readStream returns the unstreamed form of the reply or error in the events of source, and passes its text to chat.relay.
// abortRequest must make a read from source fail.
func (c *Client) readStream(
	ctx context.Context, abortRequest context.CancelCauseFunc, chat *Chat, decoder StreamDecoder, source io.Reader,
) (body []byte, failure *job.Failure) {
	reader := &idleTimer{source: source, onIdle: func() { abortRequest(errStalled) }}
	totalBytes := 0
	isComplete := false
	var readErr error
	for data, err := range sse.ReadData(reader, job.MaxBody) {
		readErr = err
		if err != nil || isComplete {
			continue
		}

		delta := decoder.DecodeEvent(strings.ToValidUTF8(string(data), "\uFFFD"))
		totalBytes += delta.ByteCount
		switch {
		case delta.ErrorBody != "":
			return []byte(delta.ErrorBody), nil
		case totalBytes > job.MaxBody:
			return nil, newOversizeFailure()
		case delta.IsLast:
			isComplete = true
			reader.setTimeout(closeTimeout)
		case totalBytes > 0:
			reader.setTimeout(c.IdleTimeout)
		}
		chat.relay.addText(delta.Text, decoder)
	}

	body, isWhole := decoder.BuildReply()
	switch {
	case isWhole:
		return body, nil
	case errors.Is(readErr, sse.ErrTooLong):
		return nil, newOversizeFailure()
	case errors.Is(context.Cause(ctx), errStalled):
		failure := NewBadReplyFailure("the stream stalled: nothing arrived for " + c.IdleTimeout.String())
		failure.TimedOut = true
		return nil, failure
	case readErr != nil:
		return nil, httpclient.ClassifyTransportError(ctx, "the stream was interrupted", readErr)
	}
	return nil, NewBadReplyFailure("the stream ended before its final event")
}

func newOversizeFailure() *job.Failure {
	return &job.Failure{Verdict: job.Fallback, Message: "the answer is " + job.ErrTooLarge.Error()}
}
