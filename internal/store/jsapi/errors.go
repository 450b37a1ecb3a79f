package jsapi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// JetStream error codes that nats.go does not name.
const (
	// CodeWriteInFlight rejects a conditional write while another write to its subject is being replicated.
	// Unlike a conflict, it does not prove that the other write will be stored.
	CodeWriteInFlight jetstream.ErrorCode = 10164

	codeAccountStorageLimit jetstream.ErrorCode = 10002
	codeNoLeader            jetstream.ErrorCode = 10008
	codeNotLeader           jetstream.ErrorCode = 10009
	codeServerStorageLimit  jetstream.ErrorCode = 10023
	codeSequenceNotFound    jetstream.ErrorCode = 10043
	codeDeleteFailed        jetstream.ErrorCode = 10057
	codeStoreFailed         jetstream.ErrorCode = 10077
	codeStreamOffline       jetstream.ErrorCode = 10118
	codeTooManyRequests     jetstream.ErrorCode = 10167
	codeBatchIncomplete     jetstream.ErrorCode = 10176
	codeTooManyBatches      jetstream.ErrorCode = 10210
)

var (
	// ErrNotFound means that the requested message does not exist.
	ErrNotFound = errors.New("not found")
	// ErrFull means that the server's storage has no capacity for new jobs, or for the write that failed.
	ErrFull = errors.New("the disk is nearly full")
	// ErrConcurrentUpdate is a transient error. An operation returns it so that its caller reads the state again and retries.
	ErrConcurrentUpdate = errors.New("a concurrent write changed the stored state")
)

// HasCode reports whether err wraps a JetStream API error with one of codes.
func HasCode(err error, codes ...jetstream.ErrorCode) bool {
	apiError, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, apiError.ErrorCode)
}

// IsConflict reports whether err rejects a conditional write because its subject is not at the expected sequence.
func IsConflict(err error) bool { return HasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) }

// IsTransient reports whether a retry may succeed after err. A write that failed with a transient error may have been stored.
func IsTransient(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrTimeout) ||
		errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrNoStreamResponse) ||
		errors.Is(err, ErrConcurrentUpdate) || errors.Is(err, nats.ErrReconnectBufExceeded) || errors.Is(err, nats.ErrDisconnected) ||
		HasCode(err, CodeWriteInFlight, codeBatchIncomplete, codeTooManyBatches, codeNoLeader, codeNotLeader,
			codeStreamOffline, codeTooManyRequests)
}

// wrapStorageError adds ErrFull to the error of a server that is at its storage limit, or whose disk has no free space.
func wrapStorageError(err error) error {
	isAtLimit := HasCode(err, codeAccountStorageLimit, codeServerStorageLimit)
	isDiskFull := HasCode(err, codeStoreFailed) && strings.Contains(err.Error(), "no space left")
	if (isAtLimit || isDiskFull) && !errors.Is(err, ErrFull) {
		return fmt.Errorf("%w: NATS is at its storage limit: %w", ErrFull, err)
	}
	return err
}
