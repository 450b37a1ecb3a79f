package endpoint

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/inflight"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// maxBodySize is the size of the largest job input, plus 64 KiB for the request's other fields.
const maxBodySize = job.MaxBody + 64<<10

// ReadObject decodes the body of r into target, and rejects fields that target does not have.
// example is a valid body, which the error shows when the body is not a JSON object.
func ReadObject[T any](r *http.Request, target *T, example string) error {
	body, err := ReadBody(r)
	if err != nil {
		return err
	}
	if err := jsonx.ParseObject(body, target, example); err != nil {
		return Invalidf("the body %v", err)
	}
	return nil
}

// ReadBody grows Scope.RequestBody to the size of the body of r, and then reads the body.
func ReadBody(r *http.Request) ([]byte, error) {
	scope := GetScope(r.Context())
	switch {
	case r.ContentLength > maxBodySize:
		return nil, fmt.Errorf("the body is %d bytes, %w", r.ContentLength, job.ErrTooLarge)
	case r.ContentLength < 0:
		return scope.readChunkedBody(r)
	case r.ContentLength > inflight.MaxSmallSize:
		if err := scope.reserveBody(r, r.ContentLength); err != nil {
			return nil, err
		}
	}

	body := make([]byte, r.ContentLength)
	_, err := io.ReadFull(r.Body, body)
	return body, scope.convertReadError(err)
}

// readChunkedBody reads a body of unknown length. If the body exceeds inflight.MaxSmallSize, it reserves maxBodySize
// until the length is known.
func (s *Scope) readChunkedBody(r *http.Request) ([]byte, error) {
	prefix, err := io.ReadAll(io.LimitReader(r.Body, inflight.MaxSmallSize+1))
	if err != nil || len(prefix) <= inflight.MaxSmallSize {
		return prefix, s.convertReadError(err)
	}
	if err := s.reserveBody(r, maxBodySize); err != nil {
		return nil, err
	}

	body, err := io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(prefix), r.Body), maxBodySize+1))
	if err != nil {
		return nil, s.convertReadError(err)
	}
	if len(body) > maxBodySize {
		return nil, fmt.Errorf("the body is %w", job.ErrTooLarge)
	}
	return body, s.RequestBody.Resize(r.Context(), int64(len(body)))
}

// reserveBody waits until size bytes are reserved. It restarts the transfer timeout, so that the wait does not count
// towards that timeout.
func (s *Scope) reserveBody(r *http.Request, size int64) error {
	err := s.RequestBody.Resize(r.Context(), size)
	_ = s.controller.SetReadDeadline(time.Now().Add(s.transferTimeout)) // This fails only on a closed connection.

	// Many clients read no response until they have sent the body. Unless the body is discarded here,
	// they see a connection reset instead of the 503.
	awaitsContinue := r.ContentLength > 0 && strings.EqualFold(r.Header.Get("Expect"), "100-continue")
	if err != nil && !awaitsContinue {
		_, _ = io.CopyN(io.Discard, r.Body, maxBodySize+1)
	}
	return err
}

// convertReadError returns the Problem for an error from reading the body, or nil if err is nil.
func (s *Scope) convertReadError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return Problemf(http.StatusRequestTimeout, "timeout", "the body did not arrive within %s", s.transferTimeout)
	}
	return Invalidf("the body cannot be read: %v", err)
}
