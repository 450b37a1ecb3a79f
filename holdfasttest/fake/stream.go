package fake

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"regexp"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/sse"
	"github.com/holdfast/holdfast/internal/timeutil"
)

// StreamFault is a way in which a streamed answer breaks after its status 200.
type StreamFault string

// The faults of a stream.
const (
	// ErrorEvent ends the stream with the API's error event.
	ErrorEvent StreamFault = "error event"
	// Cut closes the connection within the response.
	Cut StreamFault = "cut"
	// EarlyEnd ends the response properly, but without the API's final event.
	EarlyEnd StreamFault = "early end"
	// Stall sends nothing further until Reply.Resume is closed, or the caller disconnects.
	Stall StreamFault = "stall"
)

// streamingProtocol is an API that can stream its answers.
type streamingProtocol interface {
	// encodeEvents returns the events of a whole answer, and the event that reports an overload.
	encodeEvents(call Call, reply Reply) (events eventList, errorEvent event)
}

// event is one server-sent event.
type event struct {
	name, data string
	// isDelta means that the event has a token of the text or of a tool call's arguments.
	isDelta bool
}

type eventList []event

// addEvent appends an event whose data is the result of fmt.Sprintf.
func (l *eventList) addEvent(name, format string, args ...any) {
	*l = append(*l, event{name: name, data: fmt.Sprintf(format, args...)})
}

// addDeltas appends one event for each token of text. Its data is prefix, the token as a JSON string, and suffix.
func (l *eventList) addDeltas(name, prefix, text, suffix string) {
	for _, token := range tokenPattern.FindAllString(text, -1) {
		*l = append(*l, event{name: name, data: prefix + string(jsonx.String(token)) + suffix, isDelta: true})
	}
}

// tokenPattern matches a word with the white space before it. It divides a long word, such as compact JSON.
var tokenPattern = regexp.MustCompile(`\s*\S{1,8}|\s+`)

// writeStream sends events, with the interval and the fault of reply.
func writeStream(ctx context.Context, writer http.ResponseWriter, reply Reply, events eventList, errorEvent event) {
	writer.Header().Set("Content-Type", "text/event-stream")
	maps.Copy(writer.Header(), reply.Header)
	var buffer sse.Buffer
	flushEvents := func() { // A write fails only if the caller has disconnected.
		_, _ = writer.Write(buffer.TakeBytes())
		_ = http.NewResponseController(writer).Flush()
	}

	faultIndex := findFaultIndex(reply, events)
	hasSentDelta := false
	for i, next := range events {
		if i == faultIndex {
			if reply.Fault == ErrorEvent {
				buffer.AddEvent(errorEvent.name, "", []byte(errorEvent.data))
			}
			flushEvents()
			if !applyFault(ctx, reply) {
				return
			}
		}
		if next.isDelta && hasSentDelta && reply.TokenInterval > 0 {
			flushEvents()
			if !timeutil.Sleep(ctx, reply.TokenInterval) {
				return
			}
		}
		hasSentDelta = hasSentDelta || next.isDelta
		buffer.AddEvent(next.name, "", []byte(next.data))
	}
	_, _ = writer.Write(buffer.TakeBytes())
}

// findFaultIndex returns the index of the event that the fault of reply precedes, or -1 if there is no fault.
func findFaultIndex(reply Reply, events eventList) int {
	if reply.Fault == "" {
		return -1
	}
	faultIndex := 0
	tokenCount := 0
	for i, next := range events {
		if !next.isDelta {
			continue
		}
		if tokenCount == reply.FaultAfter {
			return i
		}
		tokenCount++
		faultIndex = i + 1
	}
	return faultIndex
}

// applyFault reports whether the stream continues after the fault of reply.
func applyFault(ctx context.Context, reply Reply) bool {
	if reply.Fault == Cut {
		panic(http.ErrAbortHandler)
	}
	if reply.Fault != Stall {
		return false
	}
	select {
	case <-reply.Resume:
		return true
	case <-ctx.Done():
		return false
	}
}
