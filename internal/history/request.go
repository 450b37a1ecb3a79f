package history

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// maxPreallocatedBytes bounds the memory that is allocated on the word of a first chunk.
const maxPreallocatedBytes = 64 << 20

// clientConcurrency is how many requests of each class a Remote has in flight. Each has at most one chunk pending.
var clientConcurrency = [classCount]int{classLookup: 64, classRead: 4, classLargeRead: 2, classScan: 4, classDelete: 2}

var (
	errNoResponders = errors.New("no running worker has the history database open")
	errNoReply      = fmt.Errorf("no reply within %s", requestTimeout)
)

// requestLimiter limits the requests of one class that are in flight.
type requestLimiter struct {
	slots        chan struct{}
	successCount atomic.Uint64
}

// acquireSlot waits for a slot for as long as other requests succeed. So a burst of calls is queued,
// but the calls that wait for a hung database fail together.
func (l *requestLimiter) acquireSlot(ctx context.Context) error {
	for {
		successCount := l.successCount.Load()
		select {
		case l.slots <- struct{}{}:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(requestTimeout):
			if l.successCount.Load() == successCount {
				return errNoReply
			}
		}
	}
}

// callOperation sends one request, and returns its whole result.
func (r *Remote) callOperation(ctx context.Context, op operation, arguments []byte) ([]byte, error) {
	limiter := &r.limiters[op.getClass()]
	successCount := limiter.successCount.Load()
	deadline := time.Now().Add(requestTimeout)
	if err := limiter.acquireSlot(ctx); err != nil {
		return nil, wrapUnavailable(err)
	}
	defer func() { <-limiter.slots }()
	if limiter.successCount.Load() != successCount {
		deadline = time.Now().Add(requestTimeout) // The wait was not for a hung database, so it does not count.
	}

	result, err := r.receiveResult(ctx, append([]byte{byte(op)}, arguments...), deadline)
	if err != nil {
		return nil, wrapUnavailable(err)
	}
	limiter.successCount.Add(1)
	return result, nil
}

// receiveResult sends request, and then requests each further chunk of its result. deadline applies to the first reply.
func (r *Remote) receiveResult(ctx context.Context, request []byte, deadline time.Time) ([]byte, error) {
	reply, err := r.sendWithResends(ctx, request, deadline)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil, errNoResponders
	}

	var result []byte
	for err == nil && reply[0] == statusChunk {
		fields := decoder{data: reply[1:]}
		subject := string(fields.readField())
		resultBytes := fields.readNumber()
		if fields.err != nil {
			return nil, fields.err
		}
		if result == nil {
			result = make([]byte, 0, min(resultBytes, maxPreallocatedBytes))
		}
		result = append(result, fields.data...)

		reply, err = r.sendRequest(ctx, subject, nil, time.Now().Add(requestTimeout))
		if err != nil {
			_ = r.conn.Publish(subject, []byte(cancelTransfer)) // If it fails, the server's timeout ends the transfer.
			err = fmt.Errorf("the reply ended after %d of %d bytes: %w", len(result), resultBytes, err)
		}
	}

	switch {
	case err != nil:
		return nil, err
	case reply[0] == statusError:
		return nil, errors.New(string(reply[1:]))
	case reply[0] != statusComplete:
		return nil, errMalformedMessage
	case result == nil:
		return reply[1:], nil
	default:
		return append(result, reply[1:]...), nil
	}
}

// sendRequest returns a reply that is not empty.
func (r *Remote) sendRequest(ctx context.Context, subject string, data []byte, deadline time.Time) ([]byte, error) {
	requestCtx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	reply, err := r.conn.RequestWithContext(requestCtx, subject, data)
	switch {
	case err != nil && requestCtx.Err() != nil && ctx.Err() == nil:
		return nil, errNoReply
	case err != nil:
		return nil, err
	case len(reply.Data) == 0:
		return nil, errMalformedMessage
	default:
		return reply.Data, nil
	}
}
