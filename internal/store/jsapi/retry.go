package jsapi

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/timeutil"
)

const (
	// retryTimeout is how long Retry starts new attempts. It exceeds a leader election and a reconnect.
	retryTimeout = 20 * time.Second

	minRetryDelay = 5 * time.Millisecond
	maxRetryDelay = 500 * time.Millisecond
)

// Retry calls operation, which must be idempotent, until it succeeds, its error is not transient, retryTimeout has
// passed or ctx ends. It returns the last error, with ErrFull added if the server's storage is full.
func Retry(ctx context.Context, operation func() error) error {
	start := time.Now()
	for delay := minRetryDelay; ; delay = min(2*delay, maxRetryDelay) {
		err := operation()
		if err == nil {
			return nil
		}
		if !IsTransient(err) || time.Since(start) > retryTimeout || ctx.Value(noRetryKey{}) != nil {
			return wrapStorageError(err)
		}
		if !timeutil.Sleep(ctx, delay) {
			return wrapStorageError(err)
		}
	}
}

type noRetryKey struct{}

// WithoutRetries returns a context for which Retry makes one attempt. An operation that is retried as a whole,
// such as a read followed by a conditional write, uses it for its requests, so that retry loops do not nest.
func WithoutRetries(ctx context.Context) context.Context {
	return context.WithValue(ctx, noRetryKey{}, true)
}
