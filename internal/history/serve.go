package history

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"
)

const (
	queueGroup = "history"
	// maxPendingRequests is how many requests of one class may run or wait. Further ones are rejected.
	maxPendingRequests = 1024
)

// serverConcurrency is how many requests of each class run at a time. It bounds the memory that results use.
var serverConcurrency = [classCount]int{classLookup: 4, classRead: 2, classLargeRead: 2, classScan: 2, classDelete: 1}

var databaseIDPattern = regexp.MustCompile(`^[^\s.*>]+$`)

// Serve answers the requests of every namespace's Remote from database, until stop is called.
// Several processes may serve one database. stop cancels the requests in progress, and waits for them.
func Serve(conn *nats.Conn, databaseID string, database Database) (stop func(), err error) {
	return startServer(conn, "*", databaseID, database)
}

// ServeNamespace is Serve for one namespace.
func ServeNamespace(conn *nats.Conn, namespace, databaseID string, database Database) (stop func(), err error) {
	if !IsValidNamespace(namespace) {
		return nil, fmt.Errorf("serving the history: namespace must match %s, got %q", namespacePattern, namespace)
	}
	return startServer(conn, namespace, databaseID, database)
}

type server struct {
	conn     *nats.Conn
	database Database
	classes  [classCount]struct {
		slots        chan struct{}
		pendingCount atomic.Int32
	}

	// mu orders the start of a handler before or after the cancellation of the server's context.
	mu       sync.Mutex
	handlers sync.WaitGroup
}

func startServer(conn *nats.Conn, namespaceToken, databaseID string, database Database) (stop func(), err error) {
	if !databaseIDPattern.MatchString(databaseID) {
		return nil, fmt.Errorf("serving the history: databaseID must be one subject token, got %q", databaseID)
	}
	s := &server{conn: conn, database: database}
	for class, concurrency := range serverConcurrency {
		s.classes[class].slots = make(chan struct{}, concurrency)
	}

	ctx, cancel := context.WithCancel(context.Background())
	subscription, err := conn.QueueSubscribe(formatSubject(namespaceToken, databaseID), queueGroup, func(request *nats.Msg) {
		s.dispatchRequest(ctx, request)
	})
	if err != nil {
		cancel()
		return nil, fmt.Errorf("serving the history: %w", err)
	}
	stop = sync.OnceFunc(func() {
		_ = subscription.Unsubscribe() // It fails only if the connection is closed.
		s.mu.Lock()
		cancel()
		s.mu.Unlock()
		s.handlers.Wait()
	})

	if conn.IsConnected() {
		// A connection that is lost meanwhile subscribes again when it reconnects.
		if err := conn.FlushTimeout(requestTimeout); err != nil && !conn.IsReconnecting() {
			stop()
			return nil, fmt.Errorf("serving the history: %w", err)
		}
	}
	return stop, nil
}

var errServerStopped = errors.New("the process that has it open is stopping")

// dispatchRequest never blocks, because one subscription delivers the requests of all classes.
func (s *server) dispatchRequest(ctx context.Context, request *nats.Msg) {
	if len(request.Data) == 0 {
		respondWithError(request, errMalformedMessage)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil {
		respondWithError(request, errServerStopped)
		return
	}
	class := &s.classes[operation(request.Data[0]).getClass()]
	if class.pendingCount.Load() >= maxPendingRequests {
		respondWithError(request, fmt.Errorf("%d requests are already waiting for it", maxPendingRequests))
		return
	}

	class.pendingCount.Add(1)
	s.handlers.Go(func() {
		defer class.pendingCount.Add(-1)
		s.handleRequest(ctx, request, class.slots)
	})
}

func (s *server) handleRequest(serverCtx context.Context, request *nats.Msg, slots chan struct{}) {
	namespace, _, _ := strings.Cut(request.Subject, ".")
	if !IsValidNamespace(namespace) {
		respondWithError(request, fmt.Errorf("namespace must match %s, got %q", namespacePattern, namespace))
		return
	}
	ctx, cancel := context.WithTimeout(serverCtx, handlerTimeout)
	defer cancel()

	var result []byte
	var err error
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
		result, err = runOperation(ctx, s.database.GetArchive(namespace), operation(request.Data[0]), request.Data[1:])
	case <-ctx.Done():
		err = errors.New("earlier requests are still running")
	}

	switch {
	case err == nil:
		s.sendResult(serverCtx, request, result)
	case serverCtx.Err() != nil:
		respondWithError(request, errServerStopped)
	case ctx.Err() != nil:
		respondWithError(request, fmt.Errorf("no result within %s: %w", handlerTimeout, err))
	default:
		respondWithError(request, err)
	}
}

// sendResult sends result, in chunks if it is large. If a send fails, the client's request times out.
func (s *server) sendResult(ctx context.Context, request *nats.Msg, result []byte) {
	chunkBytes := getPayloadLimit(s.conn, maxChunkBytes)
	if len(result) > chunkBytes {
		subscription, err := s.conn.SubscribeSync(request.Subject + "." + nuid.Next())
		if err != nil {
			respondWithError(request, err)
			return
		}
		defer func() { _ = subscription.Unsubscribe() }() // It fails only if the connection is closed.

		header := binary.AppendUvarint(appendField([]byte{statusChunk}, subscription.Subject), uint64(len(result)))
		reply := header
		for len(result) > chunkBytes {
			reply = append(reply[:len(header)], result[:chunkBytes]...)
			result = result[chunkBytes:]
			if err := request.Respond(reply); err != nil {
				return
			}
			request, err = waitForChunkRequest(ctx, subscription)
			if err != nil || string(request.Data) == cancelTransfer {
				return
			}
		}
	}
	_ = request.Respond(append([]byte{statusComplete}, result...))
}

func waitForChunkRequest(ctx context.Context, subscription *nats.Subscription) (*nats.Msg, error) {
	// The timeout is short, so that a client that has gone does not use up the timeout of the requests that wait for its slot.
	ctx, cancel := context.WithTimeout(ctx, handlerTimeout/2)
	defer cancel()
	return subscription.NextMsgWithContext(ctx)
}

func respondWithError(request *nats.Msg, err error) {
	_ = request.Respond(append([]byte{statusError}, err.Error()...)) // If it fails, the client's request times out.
}
