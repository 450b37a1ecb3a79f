package jsapi

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestRetry_RepeatsTransientErrorsUntilRetryTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := Retry(t.Context(), func() error { return nats.ErrTimeout })

		assert.ErrorIs(t, "last error", err, nats.ErrTimeout)
		elapsed := time.Since(start)
		if elapsed <= retryTimeout || elapsed > retryTimeout+maxRetryDelay {
			t.Errorf("elapsed time: actual %s, expected within %s after %s", elapsed, maxRetryDelay, retryTimeout)
		}
	})
}

func TestRetry_StopsAfterOneAttempt(t *testing.T) {
	cancelledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	permanentErr := errors.New("permanent")
	storageErr := &jetstream.APIError{ErrorCode: codeServerStorageLimit}

	for name, testCase := range map[string]struct {
		ctx                context.Context
		returned, expected error
	}{
		"permanent error":   {ctx: t.Context(), returned: permanentErr, expected: permanentErr},
		"storage limit":     {ctx: t.Context(), returned: storageErr, expected: ErrFull},
		"cancelled context": {ctx: cancelledCtx, returned: nats.ErrTimeout, expected: nats.ErrTimeout},
		"retries disabled":  {ctx: WithoutRetries(t.Context()), returned: nats.ErrNoResponders, expected: nats.ErrNoResponders},
	} {
		attemptCount := 0
		err := Retry(testCase.ctx, func() error {
			attemptCount++
			return testCase.returned
		})
		assert.ErrorIs(t, name, err, testCase.expected)
		assert.Equal(t, name+": attempts", attemptCount, 1)
	}
}
