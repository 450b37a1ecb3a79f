package mcpclient

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/holdfast/holdfast/job"
)

// session is one MCP session, which concurrent calls share.
type session struct {
	cancel context.CancelFunc
	// ready is closed once either startFailure, or connection and sdkSession, are set.
	ready        chan struct{}
	startFailure *requestFailure
	connection   *connection
	sdkSession   *mcp.ClientSession
	// activeCallCount is guarded by Client.mu.
	activeCallCount int
}

// acquireSession returns the current session, which may still be starting, or nil after Close.
func (c *Client) acquireSession() *session {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lifetimeCtx.Err() != nil {
		return nil
	}

	if c.current == nil {
		ctx, cancel := context.WithCancel(c.lifetimeCtx)
		started := &session{cancel: cancel, ready: make(chan struct{})}
		c.current = started
		c.runningSessions.Go(func() { c.runSession(ctx, started) })
	}
	c.current.activeCallCount++
	return c.current
}

// releaseSession ends one call's use of session, and detaches the session if needsNewSession is set.
// A detached session stops only after its last call, so that the calls in progress can finish.
func (c *Client) releaseSession(session *session, needsNewSession bool) {
	if needsNewSession {
		c.detachSession(session)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	session.activeCallCount--
	if session.activeCallCount == 0 && c.current != session {
		session.cancel()
	}
}

// detachSession makes sure that later calls do not use session.
func (c *Client) detachSession(session *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == session {
		c.current = nil
	}
}

// runSession starts session, and closes it when ctx ends or its connection fails.
// ctx belongs to no call, so a start may take longer than the timeout of any call.
func (c *Client) runSession(ctx context.Context, session *session) {
	defer session.cancel()
	failure := c.negotiateSession(ctx, session)
	if failure != nil {
		if failure.isInternalError {
			failure.Verdict = job.Retry
		}
		failure.Unhealthy = failure.Verdict != job.Throttled // A failure to start affects every job.
		failure.canResend = false
		session.startFailure = failure
		c.detachSession(session)
		close(session.ready)
		return
	}

	defer session.connection.release()
	close(session.ready)
	select {
	case <-ctx.Done():
	case <-session.connection.readFailed:
	}
	c.detachSession(session)
	_ = session.connection.Close() // Closing sdkSession would wait for the calls in progress.
}

// negotiateSession starts session with each of the server's protocol versions, until one is not rejected.
func (c *Client) negotiateSession(ctx context.Context, session *session) (failure *requestFailure) {
	for _, version := range c.server.listProtocolVersions() {
		previousFailure := failure
		failure = c.startSession(ctx, session, version)
		if failure != nil && previousFailure != nil {
			failure.Message = previousFailure.Message + "; then, with the latest protocol version: " + failure.Message
		}
		if failure == nil || !failure.isVersionDependent {
			break
		}
	}
	return failure
}

// startSession sets session.connection and session.sdkSession. If it fails, it leaves nothing running.
func (c *Client) startSession(ctx context.Context, session *session, version string) *requestFailure {
	conn, err := c.server.newConnection()
	if err != nil {
		return newFallbackFailure("cannot start the server: " + err.Error())
	}
	sdkSession, failure := c.performHandshake(ctx, conn, version)
	if failure != nil {
		conn.release()
		return failure
	}

	session.connection = conn
	session.sdkSession = sdkSession
	return nil
}

func (c *Client) performHandshake(ctx context.Context, conn *connection, version string) (*mcp.ClientSession, *requestFailure) {
	needsParamHeaders := c.needsParamHeaders.Load()
	timeoutFailure := newOutageFailure("the server did not start a session within " + conn.startTimeout.String())
	ctx, cancel := context.WithTimeoutCause(ctx, conn.startTimeout, timeoutFailure)
	defer cancel()
	ctx, exchange := newExchange(ctx, "")
	defer exchange.cancel(nil)

	sdkClient := mcp.NewClient(&mcp.Implementation{Name: "holdfast", Version: "1"}, &mcp.ClientOptions{
		Capabilities:   &mcp.ClientCapabilities{},
		MultiRoundTrip: &mcp.MultiRoundTripOptions{Disabled: true}, // This feature would call the tool again.
	})
	sdkSession, err := sdkClient.Connect(ctx, conn, &mcp.ClientSessionOptions{ProtocolVersion: version})
	if err != nil {
		return nil, conn.classifyError(ctx, err)
	}
	conn.protocolVersion.Store(&sdkSession.InitializeResult().ProtocolVersion)
	if !needsParamHeaders {
		return sdkSession, nil
	}

	// The SDK sends a tool's Mcp-Param headers only after it has seen the tool's schema in a listing.
	for tool, err := range sdkSession.Tools(ctx, nil) {
		if err != nil {
			failure := conn.classifyError(ctx, err)
			_ = conn.Close() // The failure of the listing is the more useful error.
			return nil, failure
		}
		if tool.Name == c.tool {
			break
		}
	}
	return sdkSession, nil
}
