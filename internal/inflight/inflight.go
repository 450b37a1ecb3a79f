// Package inflight bounds the bytes that concurrent requests hold in memory.
//
// A Pool is a fixed capacity, and a Reservation is the part of it that one request holds. Reservations are grouped
// into size classes: small ones are not counted, and medium and large ones each have a capacity.
package inflight

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// Each size class has its own capacity, so that a reservation never queues behind one of a larger class.
const (
	// MaxSmallSize is the largest size that is admitted without being counted.
	MaxSmallSize   = 64 << 10
	maxMediumSize  = 4 << 20
	mediumCapacity = 32 << 20
	largeCapacity  = 64 << 20
)

// ErrOverloaded means that the pool had no capacity for a reservation before its wait ended.
var ErrOverloaded = errors.New("the limit on bytes in flight is reached")

// Pool is the capacity that reservations share. Within a size class they are admitted in FIFO order.
type Pool struct {
	medium, large *semaphore.Weighted
	queueTimeout  time.Duration
}

// NewPool returns an empty pool. queueTimeout bounds a wait whose context has no deadline.
func NewPool(queueTimeout time.Duration) *Pool {
	return &Pool{
		medium:       semaphore.NewWeighted(mediumCapacity),
		large:        semaphore.NewWeighted(largeCapacity),
		queueTimeout: queueTimeout,
	}
}

// selectClass returns nil for a size that is not counted.
func (p *Pool) selectClass(size int64) *semaphore.Weighted {
	switch {
	case size <= MaxSmallSize:
		return nil
	case size <= maxMediumSize:
		return p.medium
	}
	return p.large
}

// Reservation is the part of a pool that one request holds.
type Reservation struct {
	pool *Pool

	mu    sync.Mutex
	class *semaphore.Weighted
	size  int64
}

// NewReservation returns a reservation of zero bytes.
func (p *Pool) NewReservation() *Reservation { return &Reservation{pool: p} }

// Resize sets the reservation to size bytes, or to the whole capacity if size exceeds it.
// Shrinking does not wait. Growing first releases what is held, so that two reservations cannot deadlock,
// and returns ErrOverloaded if ctx ends or the queue timeout passes.
func (r *Reservation) Resize(ctx context.Context, size int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	size = min(size, largeCapacity)
	if size <= r.size {
		r.shrinkTo(size)
		return nil
	}

	r.shrinkTo(0)
	class := r.pool.selectClass(size)
	if class == nil {
		return nil
	}
	if !class.TryAcquire(size) {
		if err := r.pool.waitForCapacity(ctx, class, size); err != nil {
			return err
		}
	}
	r.class = class
	r.size = size
	return nil
}

// waitForCapacity acquires size bytes of class.
func (p *Pool) waitForCapacity(ctx context.Context, class *semaphore.Weighted, size int64) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.queueTimeout)
		defer cancel()
	}
	if err := class.Acquire(ctx, size); err != nil {
		return ErrOverloaded
	}
	return nil
}

// Release sets the reservation to zero bytes, and returns how many it held. It may be resized again.
func (r *Reservation) Release() (releasedSize int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	releasedSize = r.size
	r.shrinkTo(0)
	return releasedSize
}

// shrinkTo releases the bytes above size. The caller must hold r.mu, and size must be at most r.size.
func (r *Reservation) shrinkTo(size int64) {
	if size <= MaxSmallSize {
		size = 0
	}
	if size < r.size {
		r.class.Release(r.size - size)
		r.size = size
	}
}

type contextKey struct{}

// NewContext returns a context under which the store resizes reservation to the large bodies of each job that it reads.
// The holder of the context must keep one job at a time.
func NewContext(ctx context.Context, reservation *Reservation) context.Context {
	return context.WithValue(ctx, contextKey{}, reservation)
}

// FromContext returns the reservation that NewContext put in ctx, if any.
func FromContext(ctx context.Context) (reservation *Reservation, ok bool) {
	reservation, ok = ctx.Value(contextKey{}).(*Reservation)
	return reservation, ok
}
