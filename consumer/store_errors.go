package consumer

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
)

const (
	storeRetryDelay = time.Second
	// warningInterval is the minimum time between two log lines with the same message.
	warningInterval = 5 * time.Second
)

// retryUntilShutdown repeats operation, however long the server is unavailable, until it succeeds,
// returns an error that a retry cannot change, or c.commitCtx is cancelled. It logs other errors with logMessage.
func (c *Consumer) retryUntilShutdown(logMessage string, operation func() error) error {
	for {
		err := operation()
		if err == nil || isPermanent(err) || c.commitCtx.Err() != nil {
			return err
		}
		c.warnings.logRateLimited(logMessage, err)
		timeutil.Sleep(c.commitCtx, storeRetryDelay)
	}
}

func isPermanent(err error) bool {
	return errors.Is(err, store.ErrSuperseded) || errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrBodyLost)
}

// warningLog keeps a failure that affects thousands of jobs from writing a log line for each.
type warningLog struct {
	log *slog.Logger

	mu           sync.Mutex
	lastLoggedAt map[string]time.Time // by message
}

// logRateLimited logs err as a warning, unless message was logged within the last warningInterval.
func (w *warningLog) logRateLimited(message string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.lastLoggedAt[message]) > warningInterval {
		w.lastLoggedAt[message] = time.Now()
		w.log.Warn(message, "error", err)
	}
}
