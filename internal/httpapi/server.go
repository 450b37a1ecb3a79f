// Package httpapi is the worker's HTTP server and Holdfast's own API. It also mounts the /v1 routes of package
// gateway and the pages of package dashboard. Every operation goes through package client.
//
// To add an endpoint, write an endpoint.Func, list it in buildRoutes and describe it in api/openapi.yaml.
package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/gateway"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// None of these timeouts runs while a request waits for its job.
const (
	readHeaderTimeout      = 10 * time.Second
	idleTimeout            = 2 * time.Minute
	shutdownTimeout        = 2 * time.Second
	defaultQueueTimeout    = 30 * time.Second
	defaultTransferTimeout = time.Minute
)

const maxHeaderSize = 64 << 10

// Options configure the server.
type Options struct {
	Client *client.Client
	// Ready reports whether the worker is fetching jobs.
	Ready func() bool
	// Token is the bearer token that callers must send. Empty allows any program on this machine.
	Token  string
	Logger *slog.Logger
	// Metrics serves /metrics. Nil omits that route.
	Metrics  http.Handler
	Timeouts Timeouts
}

// Timeouts bound the time for which one request can wait for memory, or hold it.
type Timeouts struct {
	// Queue bounds the wait for a memory reservation. Zero means 30 s.
	Queue time.Duration
	// Transfer bounds reading a request's body, and writing its response. Zero means 1 min.
	Transfer time.Duration
}

type server struct {
	Options
	routes        []endpoint.Route
	originChecker *http.CrossOriginProtection
	memoryLimiter *endpoint.MemoryLimiter
	jobWaiter     *endpoint.JobWaiter
}

// newServer returns a server whose waits for jobs end when ctx is cancelled.
func newServer(ctx context.Context, options Options) *server {
	options.Timeouts.Queue = cmp.Or(options.Timeouts.Queue, defaultQueueTimeout)
	options.Timeouts.Transfer = cmp.Or(options.Timeouts.Transfer, defaultTransferTimeout)
	s := &server{
		Options:       options,
		originChecker: http.NewCrossOriginProtection(),
		memoryLimiter: endpoint.NewMemoryLimiter(options.Timeouts.Queue, options.Timeouts.Transfer),
		jobWaiter:     endpoint.NewJobWaiter(ctx, options.Client),
	}
	s.routes = s.buildRoutes()
	return s
}

// Serve handles requests on listener until ctx is cancelled. Requests that are waiting for a job then get the job
// in its current state.
func Serve(ctx context.Context, listener net.Listener, options Options) error {
	handler := newServer(ctx, options)
	httpServer := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: readHeaderTimeout,
		ReadTimeout:       handler.Timeouts.Transfer,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderSize,
		ErrorLog:          slog.NewLogLogger(options.Logger.Handler(), slog.LevelWarn),
	}
	defer httpServer.Close()

	serveErrors := make(chan error, 1)
	go func() { serveErrors <- httpServer.Serve(listener) }()
	select {
	case err := <-serveErrors:
		return err
	case <-ctx.Done():
	}

	shutdownCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if err := httpServer.Shutdown(shutdownCtx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r, scope := s.memoryLimiter.OpenScope(w, r)
	defer scope.Release()

	response, err := s.routeRequest(r)
	if err != nil {
		s.writeError(w, r, err)
		return
	}
	s.writeResponse(w, r, response)
}

// writeError writes err in the error format that the path of r uses. It logs a server error, unless an endpoint
// returned that Problem deliberately or the caller has disconnected.
func (s *server) writeError(w http.ResponseWriter, r *http.Request, err error) {
	problem := endpoint.NewProblem(err)
	isDeliberate := errors.Is(err, problem)
	if problem.Status >= http.StatusInternalServerError && !isDeliberate && r.Context().Err() == nil {
		s.Logger.Warn("HTTP request failed", "method", r.Method, "path", job.TruncateString(r.URL.Path, job.MaxID), "error", err)
	}

	response, ok := gateway.FormatProblem(r, problem)
	if !ok {
		response = endpoint.Response{Status: problem.Status, Header: problem.Header, Body: problem}
	}
	s.writeResponse(w, r, response)
}

// writeResponse ignores write errors, which occur only when the caller has disconnected.
func (s *server) writeResponse(w http.ResponseWriter, r *http.Request, response endpoint.Response) {
	header := w.Header()
	maps.Copy(header, response.Header)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(s.Timeouts.Transfer))
	if response.Handler != nil {
		response.Handler.ServeHTTP(w, r)
		return
	}

	header.Set("Content-Type", "application/json")
	if encoded, isEncoded := response.Body.(json.RawMessage); isEncoded {
		header.Set("Content-Length", strconv.Itoa(len(encoded)))
		w.WriteHeader(response.Status)
		_, _ = w.Write(encoded)
		return
	}
	w.WriteHeader(response.Status)
	_ = jsonx.Write(w, response.Body)
	_, _ = w.Write([]byte("\n"))
}
