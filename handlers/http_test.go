package handlers

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/job"
)

func TestHTTP_BuildsRequest(t *testing.T) {
	t.Parallel()
	server := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, "%s %s|%s|%s|%s", r.Method, r.RequestURI, r.Header.Get("Content-Type"), r.Header.Get("X-Note"), body)
	})
	for _, test := range []struct {
		handler               HTTP
		input, with, expected string
	}{
		{handler: HTTP{URL: "/a"}, input: `{"n":1.0}`, expected: `POST /a|application/json||{"n":1.0}`},
		{handler: HTTP{URL: "/a", Method: "put"}, input: `1`, with: `[2]`, expected: `PUT /a|application/json||[2]`},
		{
			handler:  HTTP{URL: "/?k=v", Method: "GET"},
			input:    `{"q":"a&b","K":"x","n":1.50,"l":[1,"x"],"o":{"a":1},"z":null}`,
			expected: `GET /?k=v&l=1&l=x&n=1.50&o=%7B%22a%22%3A1%7D&q=a%26b|||`,
		},
		{
			handler:  HTTP{URL: "/u/{{.input}}", Method: "DELETE", Headers: map[string]string{"x-note": "<{{.input}}>"}},
			input:    `"a/\r\nb"`,
			expected: `DELETE /u/a%2F%0D%0Ab||<a/  b>|`,
		},
	} {
		test.handler.URL = server.URL + test.handler.URL
		req := newRequest(test.input)
		if test.with != "" {
			req.With = []byte(test.with)
		}
		assert.Equal(t, "received request", requireOutput(t, openCaller(t, test.handler), req), strconv.Quote(test.expected))
	}

	longInput := newRequest(strconv.Quote(strings.Repeat("x", httpclient.MaxHeadBytes)))
	assertFailure(t, "long URL",
		requireFailure(t.Context(), t, openCaller(t, HTTP{URL: server.URL + "/{{.input}}"}), longInput), "fallback")
}

func TestHTTP_DecodesOutput(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		contentType, body, expected string
		verdict                     job.Verdict
	}{
		{contentType: "application/json", body: "\ufeff{ \"b\": 1.0, \"a\": \"<\" }\n", expected: `{"b":1.0,"a":"<"}`},
		{contentType: "text/plain; charset=iso-8859-1", body: "caf\xe9", expected: `"café"`},
		{contentType: "text/plain", body: "[1, 2", expected: `"[1, 2"`},
		{contentType: "application/json", expected: `""`},
		{contentType: "application/json", body: `{"a": [1, 2`, expected: "truncated", verdict: job.Retry},
		{
			contentType: "application/json",
			body:        strings.Repeat("[", 300) + strings.Repeat("]", 300),
			expected:    "256 levels",
			verdict:     job.Fallback,
		},
		{contentType: "text/plain", body: strings.Repeat("x", job.MaxBody+1), expected: "16 MiB", verdict: job.Fallback},
	} {
		caller := openCaller(t, HTTP{URL: startServer(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", test.contentType)
			_, _ = io.WriteString(w, test.body)
		}).URL})
		if test.verdict == "" {
			assert.Equal(t, "output", requireOutput(t, caller, newRequest(`1`)), test.expected)
			continue
		}
		failure := requireFailure(t.Context(), t, caller, newRequest(`1`))
		assert.Equal(t, "verdict of "+failure.Message, failure.Verdict, test.verdict)
		assert.Contains(t, "message", failure.Message, test.expected)
	}
}

func TestHTTP_ClassifiesStatus(t *testing.T) {
	t.Parallel()
	server := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Location", "/200")
		w.Header().Set("Retry-After", "2")
		http.Error(w, "the\ncause", status)
	})
	caller := openCaller(t, HTTP{URL: server.URL + "/{{.input}}"})
	unhealthyStatuses := []int{401, 402, 408, 432, 433, 500, 501, 503, 529}
	for verdict, statuses := range map[job.Verdict][]int{
		job.Reject: {400, 422}, job.Throttled: {429}, job.Retry: {408, 409, 500, 501, 503, 529},
		job.Fallback: {301, 307, 401, 402, 403, 404, 413, 418, 432, 433},
	} {
		for _, status := range statuses {
			failure := requireFailure(t.Context(), t, caller, newRequest(strconv.Itoa(status)))
			description := fmt.Sprintf("status %d: ", status)
			assert.Equal(t, description+"verdict", failure.Verdict, verdict)
			assert.Equal(t, description+"Status", failure.Status, status)
			assert.Equal(t, description+"Unhealthy", failure.Unhealthy, slices.Contains(unhealthyStatuses, status))
			assert.Equal(t, description+"Wait", failure.Wait, 2*time.Second)
			assertHasSuffix(t, description+"message", failure.Message, ": the cause")
			assert.Equal(t, description+"call count", server.callCount.Swap(0), 1)
		}
	}

	caller = openCaller(t, HTTP{URL: server.URL + "/401", Headers: map[string]string{"Authorization": "Bearer {{.input}}"}})
	assertFailure(t, "credential from the job", requireFailure(t.Context(), t, caller, newRequest(`"stale"`)), "fallback")
}

func TestHTTP_DoesNotResendInterruptedCall(t *testing.T) {
	t.Parallel()
	server := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.URL.Path == "/truncate" || r.URL.Path == "/stall" {
			_, _ = io.WriteString(w, "start")
			_ = http.NewResponseController(w).Flush()
		}
		switch r.URL.Path {
		case "/stall":
			<-r.Context().Done()
		case "/drop", "/truncate":
			panic(http.ErrAbortHandler)
		}
	})
	for _, method := range []string{"POST", "DELETE"} {
		caller := openCaller(t, HTTP{URL: server.URL + "/{{.input}}?q=hunter2", Method: method})
		for path, timeout := range map[string]time.Duration{
			`"drop"`: time.Minute, `"truncate"`: time.Minute, `"stall"`: 300 * time.Millisecond,
		} {
			requireOutput(t, caller, newRequest(`"connect"`)) // The next call reuses this connection.
			server.callCount.Store(0)
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			failure := requireFailure(ctx, t, caller, newRequest(path))
			cancel()

			description := method + " " + path
			assertFailure(t, description, failure, "retry unhealthy")
			assert.Equal(t, description+": TimedOut", failure.TimedOut, path == `"stall"`)
			assertOmits(t, description+": message", failure.Message, "hunter2")
			if callCount := server.callCount.Load(); callCount > 1 {
				t.Errorf("%s: actual %d calls, expected at most 1", description, callCount)
			}
		}
	}

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	failure := requireFailure(ctx, t, openCaller(t, HTTP{URL: server.URL}), newRequest(`1`))
	assertFailure(t, "cancelled call", failure, "retry")
	assert.Equal(t, "TimedOut of a cancelled call", failure.TimedOut, false)
}

func TestHTTP_KeepsConnectionsAfterFailure(t *testing.T) {
	t.Parallel()
	const concurrency = 100
	var arrived [2]sync.WaitGroup
	arrived[0].Add(concurrency)
	arrived[1].Add(concurrency)
	server := startServer(t, func(_ http.ResponseWriter, r *http.Request) {
		round, err := strconv.Atoi(r.URL.Path[1:])
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		arrived[round].Done()
		arrived[round].Wait()
	})
	caller := openCaller(t, HTTP{URL: server.URL + "/{{.input}}"})
	for round := range arrived {
		var calls sync.WaitGroup
		for range concurrency {
			calls.Go(func() { requireOutput(t, caller, newRequest(strconv.Itoa(round))) })
		}
		calls.Wait()
		_ = requireFailure(t.Context(), t, caller, newRequest(`"drop"`))
	}
	const maxConnections = concurrency * 3 / 2
	if actual := server.connectionCount.Load(); actual > maxConnections {
		t.Errorf("actual %d connections, expected at most %d", actual, maxConnections)
	}
}

func TestHTTP_IdempotencyKeyIdentifiesRequest(t *testing.T) {
	t.Parallel()
	server := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "k"+r.Header.Get("Idempotency-Key"))
	})
	getKey := func(change func(*HTTP, *Request)) string {
		handler := HTTP{URL: server.URL, Headers: map[string]string{"X-Api-Key": "old"}}
		req := newRequest(`1`)
		change(&handler, req)
		return requireOutput(t, openCaller(t, handler), req)
	}
	originalKey := getKey(func(*HTTP, *Request) {})
	repeatedKey := getKey(func(handler *HTTP, req *Request) {
		handler.Headers["X-Api-Key"] = "new"
		req.Submitted = req.Submitted.UTC().Add(time.Nanosecond)
	})
	assert.Equal(t, "key of a repeat with a rotated credential", repeatedKey, originalKey)

	for i, change := range []func(*HTTP, *Request){
		func(_ *HTTP, req *Request) { req.JobID = "2" },
		func(_ *HTTP, req *Request) { req.Step = "t" },
		func(_ *HTTP, req *Request) { req.Submitted = time.Unix(2, 0) },
		func(_ *HTTP, req *Request) { req.With = []byte(`2`) },
		func(handler *HTTP, _ *Request) { handler.URL += "?a" },
		func(handler *HTTP, _ *Request) { handler.Headers["X-Tenant"] = "a" },
	} {
		if getKey(change) == originalKey {
			t.Errorf("change %d: actual key %s, expected a different one", i, originalKey)
		}
	}
}

func TestHTTP_RedactsSecrets(t *testing.T) {
	t.Parallel()
	server := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w,
			fmt.Sprint(r.RequestURI, r.URL.Query()["api_key"], r.Header["Authorization"],
				strings.Repeat(" unlisted-secret", 99)), http.StatusForbidden)
	})
	handler := HTTP{
		URL:     strings.Replace(server.URL, "//", "//me:p%40ss@", 1) + "/{{.input}}?q=private&api_key=k%2B1&token={{.input}}",
		Headers: map[string]string{"Authorization": "Bearer tok-1\n", "X-Team": "blue"},
	}
	expected := []string{"Bearer tok-1", "bWU6cEBzcw==", "p%40ss", "k%2B1", "tok-1", "p@ss", "k+1"}
	assert.DeepEqual(t, "secrets", handler.Traits().Secrets, expected)

	message := requireFailure(t.Context(), t, openCaller(t, handler), newRequest(`1`)).Message
	assertOmits(t, "message", message, append(expected, "private")...)
	assertHasSuffix(t, "message truncated between words", message, " unlisted-secret…")
	if len(message) > job.MaxReason {
		t.Errorf("message: actual %d bytes, expected at most %d", len(message), job.MaxReason)
	}
}

func TestHTTP_LookupKeyIsNotSecret(t *testing.T) {
	for value, expected := range map[string]bool{
		"customer_id": false, "orderNumber": false, "AIzaSyD4x9QhT2kLmN0p": true, "0123456789abcdef": true,
	} {
		secrets := HTTP{URL: "http://localhost/rows?key=" + value}.Traits().Secrets
		assert.Equal(t, value+" is a secret", slices.Contains(secrets, value), expected)
	}
}

func TestHTTP_ValidatesSettings(t *testing.T) {
	for expected, handler := range map[string]HTTP{
		`method: must be one of`:                        {URL: "http://h", Method: "PSOT"},
		`url: it must start`:                            {URL: "h?key=hunter2"},
		`headers: a header's name`:                      {URL: "http://h", Headers: map[string]string{"Authorization: hunter2": ""}},
		`headers.A: a header cannot`:                    {URL: "http://h", Headers: map[string]string{"A": "hunter2\nb"}},
		`headers.a: the A header is set twice`:          {URL: "http://h", Headers: map[string]string{"A": "", "a": ""}},
		`headers.host: the host cannot`:                 {URL: "http://h", Headers: map[string]string{"host": "{{.input}}"}},
		`headers.Accept-Encoding: the HTTP client sets`: {URL: "http://h", Headers: map[string]string{"Accept-Encoding": "br"}},
	} {
		message := requireSettingError(t, handler).Error()
		assertHasPrefix(t, "error", message, expected)
		assertOmits(t, "error", message, "hunter2")
	}
}
