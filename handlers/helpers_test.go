package handlers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

// accepted is the verdict that the tests give to a call that succeeds.
const accepted job.Verdict = "ok"

func openCaller(tb testing.TB, handler Handler) Caller {
	tb.Helper()
	caller, err := handler.Open(slog.New(slog.DiscardHandler))
	assert.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, caller.Close()) })
	return caller
}

func newRequest(input string) *Request {
	return &Request{JobID: "1", Step: "s", Submitted: time.Unix(1, 0), Input: json.RawMessage(input)}
}

// requireOutput makes a call that must succeed. It does not stop the test, so any goroutine may use it.
func requireOutput(t *testing.T, caller Caller, req *Request) string {
	t.Helper()
	reply, err := caller.Call(t.Context(), req)
	if err != nil {
		t.Errorf("unexpected error for input %.100s: %v", req.Input, err)
	}
	return string(reply.Output)
}

// requireFailure makes a call that must return a *job.Failure.
func requireFailure(ctx context.Context, t *testing.T, caller Caller, req *Request) *job.Failure {
	t.Helper()
	reply, err := caller.Call(ctx, req)
	failure, ok := errors.AsType[*job.Failure](err)
	if !ok {
		t.Fatalf("actual output %.100s and error %v, expected a *job.Failure", reply.Output, err)
	}
	return failure
}

// callAndClassify makes a call that may succeed or fail. For a success, the failure has the verdict accepted and the usage.
func callAndClassify(t *testing.T, caller Caller, req *Request) (Reply, *job.Failure) {
	t.Helper()
	reply, err := caller.Call(t.Context(), req)
	if failure, ok := errors.AsType[*job.Failure](err); ok {
		return reply, failure
	}
	assert.NoError(t, err)
	return reply, &job.Failure{Verdict: accepted, Usage: reply.Usage}
}

// summarizeVerdict returns the verdict of failure, followed by "unhealthy", "refused" and "truncated" if those flags are set.
func summarizeVerdict(failure *job.Failure) string {
	summary := string(failure.Verdict)
	if failure.Unhealthy {
		summary += " unhealthy"
	}
	if failure.Refused {
		summary += " refused"
	}
	if failure.Truncated {
		summary += " truncated"
	}
	return summary
}

// assertFailure checks that failure has expectedSummary (see summarizeVerdict), and that its message contains expectedParts.
func assertFailure(t *testing.T, description string, failure *job.Failure, expectedSummary string, expectedParts ...string) {
	t.Helper()
	assert.Equal(t, fmt.Sprintf("%s: verdict of %.300q", description, failure.Message), summarizeVerdict(failure), expectedSummary)
	assert.Contains(t, description+": message", failure.Message, expectedParts...)
}

// assertOmits checks that actual contains none of parts.
func assertOmits(t *testing.T, description, actual string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(actual, part) {
			t.Errorf("%s: actual %q, expected it not to contain %q", description, actual, part)
		}
	}
}

func assertHasPrefix(t *testing.T, description, actual, expectedPrefix string) {
	t.Helper()
	if !strings.HasPrefix(actual, expectedPrefix) {
		t.Errorf("%s: actual %q, expected the prefix %q", description, actual, expectedPrefix)
	}
}

func assertHasSuffix(t *testing.T, description, actual, expectedSuffix string) {
	t.Helper()
	if !strings.HasSuffix(actual, expectedSuffix) {
		t.Errorf("%s: actual %q, expected the suffix %q", description, actual, expectedSuffix)
	}
}

// requireSettingError opens handler, which must fail with a *SettingError.
func requireSettingError(t *testing.T, handler Handler) *SettingError {
	t.Helper()
	_, err := handler.Open(nil)
	settingError, ok := errors.AsType[*SettingError](err)
	if !ok {
		t.Fatalf("%+v: actual error %v, expected a *SettingError", handler, err)
	}
	return settingError
}

// countingServer is an HTTP server that counts its requests and connections.
type countingServer struct {
	*httptest.Server
	callCount, connectionCount atomic.Int64
}

func startServer(t *testing.T, handle http.HandlerFunc) *countingServer {
	server := &countingServer{}
	server.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		server.callCount.Add(1)
		handle(w, r)
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			server.connectionCount.Add(1)
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	return server
}

func startScriptedServer(tb testing.TB, replies ...fake.Reply) *fake.Server {
	server := fake.HTTP(fake.Script(replies...))
	tb.Cleanup(server.Close)
	return server
}
