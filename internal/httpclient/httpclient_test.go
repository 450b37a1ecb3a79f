package httpclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

func TestSend_RetriesTwoFailedDials(t *testing.T) {
	t.Parallel()
	var callCount atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		callCount.Add(1)
		_, _ = io.Copy(w, r.Body)
	}))
	defer server.Close()
	target, err := url.Parse(server.URL)
	assert.NoError(t, err)

	for failedDialCount, expectedCallCount := range map[int64]int64{2: 1, 3: 0} {
		client := New()
		t.Cleanup(client.Close)
		var dialCount atomic.Int64
		dial := client.pool.DialContext
		client.pool.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			if dialCount.Add(1) <= failedDialCount {
				return nil, &net.OpError{Op: "dial", Err: errors.New("refused")}
			}
			return dial(ctx, network, address)
		}

		response, err := client.Send(t.Context(), Request{Method: http.MethodPost, URL: target, Header: http.Header{}, Body: []byte("7")})
		description := fmt.Sprintf(" after %d failed dials (error %v)", failedDialCount, err)
		assert.Equal(t, "call count"+description, callCount.Swap(0), expectedCallCount)
		assert.Equal(t, "dial count"+description, dialCount.Load(), 3)
		assert.Equal(t, "body is echoed"+description, err == nil && string(response.Body) == "7", expectedCallCount == 1)
	}
}

func TestDecodeOutput_KeepsBinaryBytes(t *testing.T) {
	response := &Response{Status: 200, Header: http.Header{"Content-Type": {"image/png"}}, Body: []byte("\x89PNG\xff\xfe\x00\x01")}
	output, err := response.DecodeOutput()
	assert.NoError(t, err)
	assert.Equal(t, "output", string(output), `{"content_type":"image/png","base64":"iVBOR//+AAE="}`)
}

func TestParseWaitHint_ReadsNumbersAndDates(t *testing.T) {
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, test := range []struct {
		retryAfter, retryAfterMS, date string
		expected                       time.Duration
	}{
		{retryAfter: "7", expected: 7 * time.Second},
		{retryAfter: "0.25", expected: 250 * time.Millisecond},
		{retryAfter: "7", retryAfterMS: "1.5", expected: 1500 * time.Microsecond},
		{retryAfter: "7", retryAfterMS: "soon", expected: 7 * time.Second},
		{retryAfter: "99999999999999999999", expected: job.MaxDelay},
		{retryAfter: "1e999", expected: job.MaxDelay},
		{retryAfter: "Fri, 01 Jan 2027 00:01:00 GMT", expected: time.Minute},
		{retryAfter: "Mon, 01 Jan 2001 00:00:30 GMT", date: "Mon, 01 Jan 2001 00:00:00 GMT", expected: 30 * time.Second},
		{retryAfter: "Fri, 31 Dec 9999 00:00:00 GMT", expected: job.MaxDelay},
		{retryAfter: "Mon, 01 Jan 2001 00:00:30 GMT"},
		{retryAfter: "-1"},
		{retryAfter: "NaN"},
		{},
	} {
		header := http.Header{"Retry-After": {test.retryAfter}, "Retry-After-Ms": {test.retryAfterMS}, "Date": {test.date}}
		assert.Equal(t, fmt.Sprint(header), ParseWaitHint(header, now), test.expected)
	}
}
