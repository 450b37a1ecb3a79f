package handlers

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/job"
)

func startFakeMCP(t *testing.T, respond fake.Responder) (*fake.MCPServer, Caller) {
	server := fake.MCP(respond)
	t.Cleanup(server.Close)
	return server, openCaller(t, MCP{URL: server.URL, Tool: "search"})
}

// newSDKServer returns a server of the official SDK, whose only tool is called "do".
func newSDKServer(tool func(context.Context, map[string]string) string) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "test"}, nil)
	handleCall := func(ctx context.Context, _ *mcp.CallToolRequest, arguments map[string]string) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: tool(ctx, arguments)}}}, nil, nil
	}
	mcp.AddTool(server, &mcp.Tool{Name: "do"}, handleCall)
	return server
}

func newSDKHandler(options mcp.StreamableHTTPOptions) http.HandlerFunc {
	server := newSDKServer(func(_ context.Context, arguments map[string]string) string { return arguments["word"] })
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &options).ServeHTTP
}

func newMCPFixture(t *testing.T) Handler {
	return MCP{URL: startServer(t, newSDKHandler(mcp.StreamableHTTPOptions{})).URL, Tool: "do"}
}

// newShortContext returns a context that times out after 50 ms.
func newShortContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestMCPCall_DecodesOutput(t *testing.T) {
	t.Parallel()
	const structured = `{"z":12345678901234567891,"a":1}`
	const mixed = `[{"type":"text","text":"a"},{"type":"hologram","data":"AA=="}]`
	for expected, reply := range map[string]fake.Reply{
		structured:    fake.ToolResult(`{"content":[{"type":"text","text":"x"}],"structuredContent":` + structured + `}`),
		`"a\nb"`:      fake.ToolResult(`{"content":[{"type":"text","text":"a"},{"type":"text","text":"b"}],"structuredContent":null}`),
		mixed:         fake.ToolResult(`{"content":` + mixed + `}`),
		`[]`:          fake.ToolResult(`{"content":[]}`),
		`[1,{"a":2}]`: {Body: ` [1, {"a": 2}] `},
		`"42"`:        {Body: `42`},
		`"{} {}"`:     {Body: `{} {}`},
		`""`:          {},
	} {
		_, caller := startFakeMCP(t, fake.Script(reply))
		assert.Equal(t, "output", requireOutput(t, caller, newRequest(`{}`)), expected)
	}
}

func TestMCPCall_SendsArgumentsAndHeaders(t *testing.T) {
	t.Parallel()
	server := fake.MCP(fake.Echo)
	defer server.Close()
	caller := openCaller(t,
		MCP{URL: server.URL + "?team=a", Tool: "search", Headers: map[string]string{"authorization": "Bearer sesame"}})
	req := newRequest(`"tides"`)
	assertFailure(t, "string input", requireFailure(t.Context(), t, caller, req), "reject", "with: {")
	assert.Equal(t, "session count before a valid call", server.Sessions(), 0)

	req.With = []byte(`{"n":12345678901234567891}`)
	var calls sync.WaitGroup
	for range 8 {
		calls.Go(func() { requireOutput(t, caller, req) })
	}
	calls.Wait()
	requireOutput(t, caller, newRequest(`{}`))

	received := server.Calls()
	first := received[0]
	assert.Equal(t, "arguments", first.Body, string(req.With))
	assert.Equal(t, "URI", first.URI, "/mcp?team=a")
	for name, expected := range map[string]string{
		"Mcp-Name": "search", "Authorization": "Bearer sesame", "Mcp-Protocol-Version": "2025-11-25",
	} {
		assert.Equal(t, name, first.Header.Get(name), expected)
	}

	getKey := func(i int) string { return received[i].Header.Get(httpclient.IdempotencyHeader) }
	assert.Equal(t, "key of a repeat", getKey(7), getKey(0))
	if getKey(0) == "" || getKey(0) == getKey(8) {
		t.Errorf("actual keys %q and %q, expected two different keys", getKey(0), getKey(8))
	}
	assert.Equal(t, "session count", server.Sessions(), 1)
}

// The failed call is not resent. A concurrent call and the next call both succeed.
func TestMCPCall_ClassifiesFailures(t *testing.T) {
	t.Parallel()
	withContentType := func(contentType, body string) fake.Reply {
		return fake.Reply{Header: http.Header{"Content-Type": {contentType}}, Body: body}
	}
	truncated := withContentType("application/json", `{"jsonrpc"`)
	truncated.Header.Set("Content-Length", "100")
	notFound := fake.RPCError(-32601, "no such method")
	notFound.Status = 404
	huge := strings.Repeat("x", job.MaxBody)
	outage := job.Failure{Verdict: job.Retry, Unhealthy: true}
	fallback := job.Failure{Verdict: job.Fallback}
	withStatus := func(failure job.Failure, status int) job.Failure {
		failure.Status = status
		return failure
	}
	for _, test := range []struct {
		messagePart string
		reply       fake.Reply
		expected    job.Failure
	}{
		{messagePart: "the tool failed: no luck", reply: fake.ToolError("no luck"), expected: fallback},
		{messagePart: "-32602: unknown tool", reply: fake.RPCError(-32602, "unknown tool"), expected: fallback},
		{messagePart: "-32601", reply: fake.RPCError(-32601, "no such method"), expected: fallback},
		{messagePart: "404 Not Found: MCP error -32601", reply: notFound, expected: withStatus(fallback, 404)},
		{messagePart: "-32603", reply: fake.RPCError(-32603, "oops"), expected: fallback},
		{messagePart: "more input", reply: fake.ToolResult(`{"resultType":"input_required","requestState":"1"}`), expected: fallback},
		{messagePart: `unknown type "task"`, reply: fake.ToolResult(`{"resultType":"task","taskId":"1"}`), expected: fallback},
		{
			messagePart: "429",
			reply:       fake.Reply{Status: 429, Header: http.Header{"Retry-After": {"7"}}},
			expected:    job.Failure{Verdict: job.Throttled, Status: 429, Wait: 7 * time.Second},
		},
		{messagePart: "500", reply: fake.Reply{Status: 500}, expected: withStatus(outage, 500)},
		{messagePart: "503 Service Unavailable: later", reply: fake.Reply{Status: 503, Body: "later"}, expected: withStatus(outage, 503)},
		{messagePart: "400", reply: fake.Reply{Status: 400}, expected: withStatus(fallback, 400)},
		{messagePart: "403", reply: fake.Reply{Status: 403}, expected: withStatus(fallback, 403)},
		{
			messagePart: "redirects",
			reply:       fake.Reply{Status: 307, Header: http.Header{"Location": {"/other"}}},
			expected:    withStatus(fallback, 307),
		},
		{messagePart: "connection was closed", reply: fake.Reply{Drop: true}, expected: outage},
		{messagePart: "was truncated", reply: truncated, expected: withStatus(outage, 200)},
		{messagePart: "not an MCP message: <html>", reply: withContentType("text/html", "<html>"), expected: withStatus(outage, 200)},
		{
			messagePart: "not an MCP message: {",
			reply:       withContentType("application/json", `{"jsonrpc"`),
			expected:    withStatus(outage, 200),
		},
		{messagePart: "without response", reply: withContentType("text/event-stream", ": nothing\n\n"), expected: outage},
		{
			messagePart: "could not be resumed",
			reply:       withContentType("text/event-stream", "id: 1\nretry: 1\ndata:\n\n"),
			expected:    outage,
		},
		{messagePart: "the reply is", reply: withContentType("application/json", huge+" "), expected: withStatus(fallback, 200)},
		{messagePart: "16 MiB", reply: withContentType("text/event-stream", "data: "+huge), expected: fallback},
	} {
		t.Run(test.messagePart, func(t *testing.T) {
			t.Parallel()
			hasFailed := make(chan struct{})
			server, caller := startFakeMCP(t, func(call fake.Call) fake.Reply {
				switch call.N {
				case 1:
					<-hasFailed
				case 2:
					return test.reply
				}
				return fake.Reply{Body: "ok"}
			})
			var calls sync.WaitGroup
			calls.Go(func() { requireOutput(t, caller, newRequest(`{}`)) })
			_ = server.Await(t.Context(), 1)
			actual := *requireFailure(t.Context(), t, caller, newRequest(`{}`))
			close(hasFailed)
			calls.Wait()

			test.expected.Message = actual.Message
			assert.Equal(t, "failure", actual, test.expected)
			assert.Contains(t, "message", actual.Message, test.messagePart)
			requireOutput(t, caller, newRequest(`{}`))
			assert.Equal(t, "call count", server.Count(), 3)
		})
	}
}

func TestMCPCall_CorruptStreamEndsSession(t *testing.T) {
	t.Parallel()
	server, caller := startFakeMCP(t,
		fake.Script(fake.Reply{Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: "data: {\n\n"}, fake.Reply{}))
	assertFailure(t, "corrupt stream", requireFailure(t.Context(), t, caller, newRequest(`{}`)), "retry unhealthy")
	requireOutput(t, caller, newRequest(`{}`))
	assert.Equal(t, "session count", server.Sessions(), 2)
}

func TestMCPCall_ResendsIfServerLostSession(t *testing.T) {
	t.Parallel()
	rpcError := fake.RPCError(-32001, "Session not found")
	rpcError.Status = 404
	for _, sessionLost := range []fake.Reply{
		{Status: 404}, rpcError, {Status: 400, Body: "No valid session ID provided"}, {Status: 401},
	} {
		server, caller := startFakeMCP(t, fake.Script(sessionLost, fake.Reply{}, sessionLost))
		description := fmt.Sprintf("%+v: ", sessionLost)
		requireOutput(t, caller, newRequest(`{}`))
		assert.Equal(t, description+"session count", server.Sessions(), 2)

		// From here on the server loses every session, and the call is resent only once.
		failure := requireFailure(t.Context(), t, caller, newRequest(`{}`))
		assert.Equal(t, description+"Unhealthy", failure.Unhealthy, true)
		assert.Equal(t, description+"status", failure.Status, sessionLost.Status)
		assert.Equal(t, description+"call count", server.Count(), 4)
	}

	server, caller := startFakeMCP(t, fake.Echo)
	requireOutput(t, caller, newRequest(`{}`))
	server.Forget()
	var calls sync.WaitGroup
	for range 16 {
		calls.Go(func() { requireOutput(t, caller, newRequest(`{}`)) })
	}
	calls.Wait()
	assert.Equal(t, "session count", server.Sessions(), 2)
	assert.Equal(t, "call count", server.Count(), 17)
}

func TestMCPCall_CancellationKeepsSession(t *testing.T) {
	t.Parallel()
	var stall atomic.Bool
	stalled := make(chan struct{})
	var sessions sync.Map
	handler := newSDKHandler(mcp.StreamableHTTPOptions{JSONResponse: true})
	caller := openCaller(t, MCP{Tool: "do", URL: startServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(httpclient.IdempotencyHeader) != "" {
			sessions.Store(r.Header.Get("Mcp-Session-Id"), true)
		}
		if !stall.CompareAndSwap(true, false) {
			handler(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"jsonrpc"`)
		_ = http.NewResponseController(w).Flush()
		close(stalled)
		<-r.Context().Done()
	}).URL})
	requireOutput(t, caller, newRequest(`{}`))
	stall.Store(true)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-stalled
		cancel()
	}()
	assertFailure(t, "cancelled call", requireFailure(ctx, t, caller, newRequest(`{}`)), "retry")

	requireOutput(t, caller, newRequest(`{}`))
	sessionCount := 0
	for range sessions.Range {
		sessionCount++
	}
	assert.Equal(t, "session count", sessionCount, 1)
}

func TestMCPCall_ReplacesSessionAfterSilenceTimeout(t *testing.T) {
	t.Parallel()
	server, caller := startFakeMCP(t, fake.Echo)
	requireOutput(t, caller, newRequest(`{}`))
	caller.(mcpCaller).client.SilenceTimeout = time.Nanosecond

	// The first timeout starts the silence, so only a second consecutive one replaces the session.
	for timeoutCount := 1; timeoutCount <= 2; timeoutCount++ {
		server.Respond(fake.Script(fake.Reply{Hang: true}))
		for range timeoutCount {
			failure := requireFailure(newShortContext(t), t, caller, newRequest(`{}`))
			assertFailure(t, "hanging call", failure, "retry unhealthy")
			assert.Equal(t, "TimedOut", failure.TimedOut, true)
		}
		server.Respond(fake.Echo)
		requireOutput(t, caller, newRequest(`{}`))
		assert.Equal(t, fmt.Sprintf("session count after %d consecutive timeouts", timeoutCount), server.Sessions(), timeoutCount)
	}
}

func TestMCPClose_InterruptsCalls(t *testing.T) {
	t.Parallel()
	server, caller := startFakeMCP(t, fake.Script(fake.Reply{Hang: true}))
	go func() {
		_ = server.Await(t.Context(), 1)
		_ = caller.Close()
	}()
	for _, description := range []string{"call in progress", "call after Close"} {
		assertFailure(t, description, requireFailure(t.Context(), t, caller, newRequest(`{}`)), "retry")
		assert.Equal(t, description+": call count", server.Count(), 1)
	}
}

func TestMCPCall_SendsParamHeaders(t *testing.T) {
	t.Parallel()
	var callCount atomic.Int32
	countAndEcho := func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		callCount.Add(1)
		return echoRegionHeader(ctx, req)
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "test"}, &mcp.ServerOptions{PageSize: 1})
	for _, name := range []string{"another", "do"} {
		schema := json.RawMessage(`{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}`)
		server.AddTool(&mcp.Tool{Name: name, InputSchema: schema}, countAndEcho)
	}
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{Stateless: true})
	caller := openCaller(t, MCP{URL: startServer(t, handler.ServeHTTP).URL, Tool: "do"})
	for i, region := range []string{`"eu"`, `"us"`} {
		assert.Equal(t, "output", requireOutput(t, caller, newRequest(`{"region":`+region+`}`)), region)
		assert.Equal(t, "call count", int(callCount.Load()), i+1)
	}
}

func TestMCPCall_ClassifiesHandshakeFailures(t *testing.T) {
	t.Parallel()
	for _, options := range []mcp.StreamableHTTPOptions{{}, {Stateless: true}, {Stateless: true, JSONResponse: true}} {
		var forcedStatus atomic.Int32
		handler := newSDKHandler(options)
		url := startServer(t, func(w http.ResponseWriter, r *http.Request) {
			if status := int(forcedStatus.Load()); status != 0 {
				http.Error(w, "not "+r.Header.Get("X-Api-Key"), status)
				return
			}
			handler(w, r)
		}).URL
		caller := openCaller(t, MCP{URL: url, Tool: "do", Headers: map[string]string{"X-Api-Key": "sesame"}})
		for status, expected := range map[int]string{
			401: "fallback unhealthy", 404: "fallback unhealthy", 429: "throttled", 503: "retry unhealthy",
		} {
			forcedStatus.Store(int32(status))
			failure := requireFailure(t.Context(), t, caller, newRequest(`{}`))
			assertFailure(t, fmt.Sprintf("status %d", status), failure, expected)
			assert.Equal(t, "status", failure.Status, status)
			assertHasSuffix(t, "message", failure.Message, "not [redacted]")
		}

		forcedStatus.Store(0)
		assert.Equal(t, "output", requireOutput(t, caller, newRequest(`{"word":"hi"}`)), `"hi"`)
		assertFailure(t, "invalid argument", requireFailure(t.Context(), t, caller, newRequest(`{"word":1}`)), "fallback")
		assertFailure(t, "unknown tool",
			requireFailure(t.Context(), t, openCaller(t, MCP{URL: url, Tool: "undo"}), newRequest(`{}`)), "fallback")
	}
}
