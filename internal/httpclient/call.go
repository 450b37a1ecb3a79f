package httpclient

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// IdempotencyHeader is the header that carries the result of Call.ComputeIdempotencyKey.
const IdempotencyHeader = "Idempotency-Key"

// Call identifies one step of one job, and holds the values from which its request is built.
// The fields have the meanings of those of handlers.Request.
type Call struct {
	JobID     string
	Step      string
	Submitted time.Time
	Input     json.RawMessage
	Steps     map[string]json.RawMessage
	With      json.RawMessage
}

// GetArguments returns the step's arguments if it has any, and otherwise the job's input.
func (c Call) GetArguments() json.RawMessage {
	if c.With != nil {
		return c.With
	}
	return c.Input
}

// ComputeIdempotencyKey returns a key that is equal only for repeats of one request by one step of one job.
// The request consists of body and of parts, such as its method and URL. Servers store the key, so its bytes must not change.
func (c Call) ComputeIdempotencyKey(body []byte, parts ...string) string {
	digest := sha256.New()
	_, _ = fmt.Fprintf(digest, "%q %d %q %q\n", c.JobID, c.Submitted.UnixMicro(), c.Step, parts)
	digest.Write(body)
	return hex.EncodeToString(digest.Sum(nil)[:16])
}

// lowercaseIdempotencyHeaders prevents net/http from resending a request when a reused connection breaks, which it does
// for a request with an idempotency key although the server may have acted on it.
// net/http recognises only the canonical spelling of these headers, and servers accept any.
func lowercaseIdempotencyHeaders(header http.Header) {
	for _, name := range []string{IdempotencyHeader, "X-" + IdempotencyHeader} {
		if value, ok := header[name]; ok {
			delete(header, name)
			header[strings.ToLower(name)] = value
		}
	}
}

// SetIdempotencyKey sets the key of a request that bypasses Client.Send. See lowercaseIdempotencyHeaders for the spelling.
func SetIdempotencyKey(header http.Header, key string) {
	header[strings.ToLower(IdempotencyHeader)] = []string{key}
}
