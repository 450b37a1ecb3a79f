package endpoint

import (
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/sse"
)

// maxKeepAliveInterval is well below the idle timeouts of common proxies and HTTP clients.
const maxKeepAliveInterval = 15 * time.Second

// EventStream sends server-sent events to one client, with keep-alive comments between them.
type EventStream struct {
	writer          http.ResponseWriter
	controller      *http.ResponseController
	transferTimeout time.Duration
	keepAliveTimer  *time.Timer

	mu     sync.Mutex
	events sse.Buffer
	// err is the first error of a write, or net.ErrClosed after Close.
	err error
}

// OpenEventStream starts the response to r. Its headers are sent with the first events. The caller must call Close.
func OpenEventStream(w http.ResponseWriter, r *http.Request) *EventStream {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no") // Otherwise nginx holds the events back.
	scope := GetScope(r.Context())
	s := &EventStream{writer: w, controller: scope.controller, transferTimeout: scope.transferTimeout}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.keepAliveTimer = time.AfterFunc(s.getKeepAliveInterval(), s.sendKeepAlive)
	return s
}

func (s *EventStream) getKeepAliveInterval() time.Duration {
	return min(maxKeepAliveInterval, s.transferTimeout/4)
}

// sendKeepAlive also extends the write deadline. A client that stops reading blocks it, and so loses its connection.
func (s *EventStream) sendKeepAlive() {
	_ = s.SendEvents(func(events *sse.Buffer) { // The next call of the request's own goroutine gets the error.
		_ = s.controller.SetWriteDeadline(time.Now().Add(s.transferTimeout)) // This fails only on a closed connection.
		s.keepAliveTimer.Reset(s.getKeepAliveInterval())
		events.AddKeepAlive()
	})
}

// SendEvents sends what addEvents adds to its argument. After an error, the client receives nothing further.
func (s *EventStream) SendEvents(addEvents func(*sse.Buffer)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	addEvents(&s.events)
	_, s.err = s.writer.Write(s.events.TakeBytes())
	if s.err == nil {
		s.err = s.controller.Flush()
	}
	return s.err
}

// Close stops the keep-alives. It must be called before the request's handler returns.
func (s *EventStream) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keepAliveTimer.Stop()
	s.err = net.ErrClosed
}
