// Package fake holds providers that listen on loopback, follow a script and record their calls.
// It does not import testing, so programs can use it too.
package fake

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/timeutil"
)

// Call is one request that a provider received.
type Call struct {
	// N numbers the provider's calls from 1.
	N      int
	At     time.Time
	Method string
	// URI is the path and query, as sent.
	URI    string
	Header http.Header
	Body   string

	// Model is the requested model, and UserText is the text of the last user message that has any. HTTP leaves both empty.
	Model, UserText string
	// AssistantText is the text of the last assistant message that has any, and ToolResult that of the last tool result.
	AssistantText, ToolResult string
	// IsStreamed means that the caller asked a model for a stream.
	IsStreamed bool
	// Inputs holds the texts of a request to Embeddings.
	Inputs []string
	// Invalid is the reason why a model rejected the request without calling its Responder. It is empty for a valid request.
	Invalid string
}

// Server is a running provider. Its methods are safe for concurrent use.
type Server struct {
	// URL is the value for a component's url: http://127.0.0.1:PORT, with /v1 for a model. HTTP serves every path under it.
	URL        string
	httpServer *http.Server
	protocol   protocol

	mu            sync.Mutex
	respond       Responder
	isDown        bool
	discardsCalls bool
	callCount     int
	calls         []Call
	// callArrived is closed by the next call. It is nil while no goroutine is in Await.
	callArrived chan struct{}
}

// HTTP starts a plain HTTP provider. It panics if loopback has no free port.
func HTTP(respond Responder) *Server { return startServer(plainProtocol{}, "", respond) }

// protocol is the API that a Server implements.
type protocol interface {
	// parseRequest sets the fields of call that depend on the API. It returns the error reply for an invalid request, and otherwise nil.
	parseRequest(call *Call) *Reply
	// encodeReply returns the body for a reply whose Body is empty.
	encodeReply(call Call, reply Reply) string
}

// plainProtocol accepts every request, and sends a reply's Text unchanged.
type plainProtocol struct{}

func (plainProtocol) parseRequest(*Call) *Reply              { return nil }
func (plainProtocol) encodeReply(_ Call, reply Reply) string { return reply.Text }

func startServer(api protocol, basePath string, respond Responder) *Server {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		panic(fmt.Errorf("fake provider: %w", err))
	}
	s := &Server{URL: "http://" + listener.Addr().String() + basePath, protocol: api, respond: respond}
	s.httpServer = &http.Server{Handler: http.HandlerFunc(s.handleRequest), ReadHeaderTimeout: time.Minute}
	go func() { _ = s.httpServer.Serve(listener) }() // Serve returns when Close is called.
	return s
}

// Close stops the provider, and aborts the calls in progress.
func (s *Server) Close() { _ = s.httpServer.Close() }

// Respond replaces the provider's Responder.
func (s *Server) Respond(respond Responder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.respond = respond
}

// SetDown starts or ends an outage. During one, every call is recorded and gets status 503, and a Script does not advance.
func (s *Server) SetDown(isDown bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isDown = isDown
}

// Discard makes the provider count calls without keeping them, so that its memory does not grow in a long run.
func (s *Server) Discard() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discardsCalls = true
	s.calls = nil
}

// Count returns how many calls have arrived, including those that have not been answered.
func (s *Server) Count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.callCount
}

// Calls returns the calls in the order of their arrival.
func (s *Server) Calls() []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

// Await returns once Count is at least expectedCount, or with an error if ctx ends first.
func (s *Server) Await(ctx context.Context, expectedCount int) error {
	for {
		s.mu.Lock()
		if s.callArrived == nil {
			s.callArrived = make(chan struct{})
		}
		callCount := s.callCount
		callArrived := s.callArrived
		s.mu.Unlock()

		if callCount >= expectedCount {
			return nil
		}
		select {
		case <-callArrived:
		case <-ctx.Done():
			return fmt.Errorf("received %d of %d calls: %w", callCount, expectedCount, ctx.Err())
		}
	}
}

// recordCall sets call.N and call.At, records the call and returns its Responder.
// rejection is the reply to an invalid request, or nil.
func (s *Server) recordCall(call *Call, rejection *Reply) Responder {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.callCount++
	call.N = s.callCount
	call.At = time.Now()
	if !s.discardsCalls {
		s.calls = append(s.calls, *call)
	}
	if s.callArrived != nil {
		close(s.callArrived)
		s.callArrived = nil
	}

	if s.isDown {
		return Script(Reply{Status: http.StatusServiceUnavailable, Text: "the provider is down"})
	}
	if rejection != nil {
		return Script(*rejection)
	}
	return s.respond
}

func (s *Server) handleRequest(writer http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return
	}
	call := Call{Method: request.Method, URI: request.RequestURI, Header: request.Header, Body: string(body)}
	rejection := s.protocol.parseRequest(&call)
	if rejection != nil {
		call.Invalid = rejection.Text
	}

	respond := s.recordCall(&call, rejection)
	reply := respond(call)
	streamer, canStream := s.protocol.(streamingProtocol)
	isStreamed := canStream && call.IsStreamed && reply.Body == "" && !reply.isError()
	if reply.Body == "" && !isStreamed {
		reply.Body = s.protocol.encodeReply(call, reply)
	}

	ctx := request.Context()
	switch {
	case reply.Hang:
		<-ctx.Done()
	case reply.Delay > 0:
		timeutil.Sleep(ctx, reply.Delay)
	}
	if reply.Drop || ctx.Err() != nil {
		panic(http.ErrAbortHandler) // This makes net/http close the connection without a response.
	}
	if isStreamed {
		events, errorEvent := streamer.encodeEvents(call, reply)
		writeStream(ctx, writer, reply, events, errorEvent)
		return
	}
	writeReply(writer, reply)
}

func writeReply(writer http.ResponseWriter, reply Reply) {
	header := writer.Header()
	header.Set("Content-Type", "text/plain; charset=utf-8")
	if json.Valid([]byte(reply.Body)) {
		header.Set("Content-Type", "application/json")
	}
	if reply.RetryAfter > 0 {
		wholeSeconds := int64((reply.RetryAfter + time.Second - 1) / time.Second)
		header.Set("Retry-After", strconv.FormatInt(wholeSeconds, 10))
	}
	maps.Copy(header, reply.Header)

	writer.WriteHeader(cmp.Or(reply.Status, http.StatusOK))
	_, _ = io.WriteString(writer, reply.Body) // This fails only if the caller has disconnected.
}
