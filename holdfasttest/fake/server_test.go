package fake_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

// response holds the parts of an HTTP response that the tests compare.
type response struct {
	status                        int
	contentType, retryAfter, body string
}

const plainText = "text/plain; charset=utf-8"

func sendPost(ctx context.Context, url, body string, header http.Header) (response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return response{}, err
	}
	maps.Copy(request.Header, header)
	httpResponse, err := http.DefaultClient.Do(request)
	if err != nil {
		return response{}, err
	}
	defer httpResponse.Body.Close()

	responseBody, err := io.ReadAll(httpResponse.Body)
	return response{
		status:      httpResponse.StatusCode,
		contentType: httpResponse.Header.Get("Content-Type"),
		retryAfter:  httpResponse.Header.Get("Retry-After"),
		body:        string(responseBody),
	}, err
}

func TestScript_DoesNotAdvanceDuringOutage(t *testing.T) {
	t.Parallel()
	provider := fake.HTTP(fake.Script(
		fake.Reply{Status: 429, Header: http.Header{"Retry-After": {"1"}}, Body: "slow down", Times: 2},
		fake.Reply{Body: `{"ok":true}`},
	))
	defer provider.Close()
	rateLimited := response{status: 429, contentType: plainText, retryAfter: "1", body: "slow down"}
	unavailable := response{status: 503, contentType: plainText, body: "the provider is down"}
	success := response{status: 200, contentType: "application/json", body: `{"ok":true}`}

	for i, expected := range []response{rateLimited, unavailable, rateLimited, success, success} {
		provider.SetDown(expected == unavailable)
		actual, err := sendPost(t.Context(), provider.URL+"/a?b=c", fmt.Sprint("call ", i), http.Header{"X-Test": {"yes"}})
		assert.NoError(t, err)
		assert.Equal(t, fmt.Sprint("response ", i), actual, expected)
	}
	call := provider.Calls()[3]
	assert.Equal(t, "number", call.N, 4)
	assert.Equal(t, "body", call.Body, "call 3")
	assert.Equal(t, "URI", call.URI, "/a?b=c")
	assert.Equal(t, "header", call.Header.Get("X-Test"), "yes")
	assert.Equal(t, "the time is zero", call.At.IsZero(), false)

	provider.Discard()
	provider.Respond(fake.Echo)
	actual, err := sendPost(t.Context(), provider.URL, "hi", nil)
	assert.NoError(t, err)
	assert.Equal(t, "echo", actual, response{status: 200, contentType: plainText, body: "hi"})
	assert.Equal(t, "calls counted", provider.Count(), 6)
	assert.Equal(t, "calls kept", len(provider.Calls()), 0)
}

func TestReply_DelaysDropsAndHangs(t *testing.T) {
	t.Parallel()
	const delay = 30 * time.Millisecond
	provider := fake.HTTP(fake.Script(fake.Reply{Delay: delay}, fake.Reply{Drop: true}, fake.Reply{Hang: true}))
	defer provider.Close()

	start := time.Now()
	_, err := sendPost(t.Context(), provider.URL, "delayed", nil)
	assert.NoError(t, err)
	elapsed := time.Since(start)
	if elapsed < delay {
		t.Errorf("delay: actual %s, expected at least %s", elapsed, delay)
	}

	actual, err := sendPost(t.Context(), provider.URL, "dropped", nil)
	if err == nil {
		t.Errorf("dropped call: actual %+v, expected an error", actual)
	}

	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		_ = provider.Await(ctx, 3)
	}()
	_, err = sendPost(ctx, provider.URL, "hanging", nil)
	assert.ErrorIs(t, "hanging call", err, context.Canceled)
	assert.Equal(t, "calls", provider.Count(), 3)
	assert.ErrorIs(t, "Await", provider.Await(ctx, 4), context.Canceled)
}
