package llm

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/job"
)

// ParseHeaderLines returns the header for lines of the form "Name: value".
func ParseHeaderLines(lines string) http.Header {
	header := http.Header{}
	for line := range strings.SplitSeq(lines, "\n") {
		name, value, _ := strings.Cut(line, ": ")
		header.Set(name, value)
	}
	return header
}

func FuzzWait(f *testing.F) {
	f.Add("Retry-After: 1.5\nRetry-After-Ms: 1e999", `{}`)
	f.Add("Retry-After: Fri, 31 Dec 9999 23:59:59 GMT\nDate: Mon, 01 Jan 0001 00:00:00 GMT", `{}`)
	f.Add("X-Ratelimit-Reset-Tokens: 6m0s\nX-Ratelimit-Reset-Requests: 2\nX-Ratelimit-Reset: 1",
		`{"error":{"type":"tokens","code":"requests"}}`)
	f.Add("Anthropic-Ratelimit-Tokens-Reset: 2027-01-01T00:00:09Z\nAnthropic-Ratelimit-Tokens-Remaining: 0", `{}`)
	f.Add("", `{"error":{"message":"Try again in 1m2.5s","metadata":{"headers":{"X-RateLimit-Reset":"9223372036854775807"}}}}`)
	f.Add("Retry-After: NaN", `[{"error":{"details":[{"retryDelay":"-9s"}]}}]`)
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, lines, body string) {
		header := ParseHeaderLines(lines)
		reported := parseProviderError(body, json.Valid([]byte(body)))
		standardHint := httpclient.ParseWaitHint(header, now)
		wait := reported.getWaitHint(header, true, now)
		if wait < 0 || wait > job.MaxDelay {
			t.Fatalf("actual wait %s, expected between 0 and %s", wait, job.MaxDelay)
		}
		if standardHint != 0 {
			assert.Equal(t, "wait with a Retry-After header", wait, standardHint)
		}

		// The result must not depend on the iteration order of the header map.
		expected := reported.getResetWait(header, now)
		for range 16 {
			assert.Equal(t, "reset wait", reported.getResetWait(header, now), expected)
		}
	})
}
