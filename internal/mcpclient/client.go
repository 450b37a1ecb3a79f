// Package mcpclient calls one tool of a Model Context Protocol (MCP) server, over streamable HTTP or stdio.
//
// A Client shares one session among its calls, and starts a new one when that session fails. A session runs on one
// connection to a Server. An exchange is one request of a session: a tool call or the initial handshake.
// "The SDK" is the official Go SDK, which implements the protocol.
package mcpclient

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/redact"
	"github.com/holdfast/holdfast/job"
)

// latestProtocolVersion makes the SDK negotiate its latest version.
const latestProtocolVersion = ""

// Server is a way to connect to an MCP server. See NewHTTPServer and NewStdioServer.
type Server interface {
	// newConnection prepares the connection of one session.
	newConnection() (*connection, error)
	// listProtocolVersions returns the versions to try in a handshake, each if the server rejected the previous one.
	listProtocolVersions() []string
	// close releases the resources that sessions share.
	close()
}

// Client calls one tool of one server. It is safe for concurrent use.
type Client struct {
	// SilenceTimeout is how long a server may send nothing, while calls time out, before its session is replaced.
	SilenceTimeout time.Duration

	server  Server
	tool    string
	secrets []string

	// lifetimeCtx is cancelled by Close.
	lifetimeCtx     context.Context
	cancelLifetime  context.CancelFunc
	runningSessions sync.WaitGroup
	// needsParamHeaders is set once the server has shown that it requires some arguments in Mcp-Param headers too.
	needsParamHeaders atomic.Bool

	mu sync.Mutex
	// current is the session for new calls, or nil if the next call has to start one.
	current *session
}

// New returns a Client that connects to server at its first call. It redacts secrets from failures.
func New(server Server, tool string, secrets []string) *Client {
	client := &Client{SilenceTimeout: time.Minute, server: server, tool: tool, secrets: secrets}
	client.lifetimeCtx, client.cancelLifetime = context.WithCancel(context.Background())
	return client
}

// Close interrupts the calls in progress, and waits until every session and child process has stopped.
func (c *Client) Close() {
	c.mu.Lock()
	c.cancelLifetime()
	c.mu.Unlock()

	c.runningSessions.Wait()
	c.server.close()
}

// CallTool calls the tool with the arguments of call, and returns its output. Its error is a *job.Failure.
// A request that did not reach the tool is sent once more, in a new session.
func (c *Client) CallTool(ctx context.Context, call httpclient.Call) (json.RawMessage, error) {
	arguments := bytes.TrimSpace(call.GetArguments())
	if !bytes.HasPrefix(arguments, []byte("{")) {
		const format = `the arguments of tool %q must be a JSON object: ` +
			`submit one as the input, or name them in the step, as in with: {query: "{{.input}}"}`
		return nil, &job.Failure{Verdict: job.Reject, UnsupportedInput: true, Message: fmt.Sprintf(format, c.tool)}
	}

	idempotencyKey := call.ComputeIdempotencyKey(arguments, c.tool)
	result, failure := c.sendToolCall(ctx, arguments, idempotencyKey)
	if failure != nil && failure.canResend {
		result, failure = c.sendToolCall(ctx, arguments, idempotencyKey)
	}

	var output json.RawMessage
	if failure == nil {
		output, failure = decodeToolResult(result)
	}
	if failure != nil {
		redacted := failure.Failure // This is a copy, because concurrent calls share the failure of a handshake.
		redacted.Message = redact.Excerpt(redacted.Message, c.secrets)
		return nil, &redacted
	}
	return output, nil
}

// sendToolCall sends one request in the current session, and returns the result as the server encoded it.
func (c *Client) sendToolCall(ctx context.Context, arguments json.RawMessage, idempotencyKey string) (json.RawMessage, *requestFailure) {
	session := c.acquireSession()
	if session == nil {
		return nil, newClosedFailure()
	}

	var failure *requestFailure
	defer func() { c.releaseSession(session, failure != nil && failure.needsNewSession) }()
	result, failure := c.callInSession(ctx, session, arguments, idempotencyKey)
	if failure != nil && c.lifetimeCtx.Err() != nil {
		failure = newClosedFailure()
	}
	return result, failure
}

// callInSession waits until session has started, and then calls the tool in it.
func (c *Client) callInSession(
	ctx context.Context, session *session, arguments json.RawMessage, idempotencyKey string,
) (json.RawMessage, *requestFailure) {
	select {
	case <-session.ready:
	case <-ctx.Done():
		return nil, &requestFailure{Failure: *httpclient.ClassifyTransportError(ctx, "the server is still starting", ctx.Err())}
	}
	if session.startFailure != nil {
		return nil, session.startFailure
	}

	exchangeCtx, exchange := newExchange(context.WithoutCancel(ctx), idempotencyKey)
	cancelExchange := func() { exchange.cancel(nil) }
	stopWatchingCall := context.AfterFunc(ctx, cancelExchange)
	defer stopWatchingCall()
	stopWatchingClient := context.AfterFunc(c.lifetimeCtx, cancelExchange)
	defer stopWatchingClient()

	_, err := session.sdkSession.CallTool(exchangeCtx, &mcp.CallToolParams{Name: c.tool, Arguments: arguments})
	session.connection.pendingCalls.Delete(exchange.requestID)
	if err == nil {
		// An event stream ends shortly after its result. Cancelling it at once would close its reusable HTTP connection.
		time.AfterFunc(time.Second, cancelExchange)
		return exchange.result, nil
	}
	defer cancelExchange()

	if ctx.Err() != nil {
		failure := &requestFailure{Failure: *httpclient.ClassifyTransportError(ctx, "no reply from the tool", ctx.Err())}
		if failure.TimedOut {
			silence := session.connection.recordTimeout(time.Now())
			failure.needsNewSession = silence >= c.SilenceTimeout
		}
		return nil, failure
	}

	failure := session.connection.classifyError(exchangeCtx, err)
	if failure.lacksParamHeader {
		c.needsParamHeaders.Store(true)
	}
	if !exchange.isSent {
		return nil, &requestFailure{Failure: failure.Failure, needsNewSession: true, canResend: true}
	}
	return nil, failure
}
