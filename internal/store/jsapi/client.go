// Package jsapi makes the store's requests to JetStream. It knows streams, subjects and sequences, but not jobs.
//
// A leader read is answered by a stream's leader, and is always current. A direct read is answered by any replica: it
// returns many messages at once, but in a cluster it may be stale. A conditional write is stored only if the last
// sequence of its subject is the expected one. An atomic batch is a list of messages that are all stored, or none.
// A standalone server is one that is not part of a cluster.
//
// Every request has a timeout, and Retry is the only loop that repeats failed requests. The methods in leader.go and
// direct.go call Retry themselves. Publish and the methods in management.go make one attempt.
package jsapi

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// requestTimeout is how long one request waits for its reply.
const requestTimeout = 5 * time.Second

// Client sends JetStream requests on one connection, and monitors the health of that connection.
type Client struct {
	conn      *nats.Conn
	jetStream jetstream.JetStream
	// healthCheckSubject is the STREAM.INFO subject that the health checks request.
	healthCheckSubject string
	isClustered        bool
	createdAt          time.Time

	monitor        connectionMonitor
	readConnection readConnection
	health         healthState

	lifetimeCtx    context.Context
	cancelLifetime context.CancelFunc
}

// NewClient returns a client that runs until Close is called or conn is closed. It keeps the values of ctx, but not its
// cancellation. Health checks of healthCheckStream start at once, because conn may lead to an isolated server.
func NewClient(ctx context.Context, conn *nats.Conn, healthCheckStream string) (*Client, error) {
	jetStream, err := jetstream.New(conn,
		jetstream.WithDefaultTimeout(requestTimeout), jetstream.WithPublishAsyncTimeout(requestTimeout))
	if err != nil {
		return nil, err
	}

	c := &Client{
		conn:               conn,
		jetStream:          jetStream,
		healthCheckSubject: StreamInfoSubject(healthCheckStream),
		isClustered:        conn.ConnectedClusterName() != "",
		createdAt:          time.Now(),
		health: healthState{
			recovered:      make(chan struct{}, 1),
			checkRequests:  make(chan struct{}, 1),
			reconnectCount: conn.Stats().Reconnects,
		},
	}
	c.lifetimeCtx, c.cancelLifetime = context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(c.lifetimeCtx, jetStream.CleanupPublisher)

	c.monitor.startMonitoring(c.lifetimeCtx, conn, c.handleReconnect, c.cancelLifetime)
	if conn.Opts.InProcessServer == nil {
		go c.monitorHealth(c.lifetimeCtx)
	}
	return c, nil
}

// Close cancels the client's context. It leaves the connection open.
func (c *Client) Close() { c.cancelLifetime() }

// Context returns a context that is cancelled when the client or its connection is closed.
func (c *Client) Context() context.Context { return c.lifetimeCtx }

// Conn returns the connection, for core NATS publishes and subscriptions.
func (c *Client) Conn() *nats.Conn { return c.conn }

// CreatedAt returns when the client began to observe its connection.
func (c *Client) CreatedAt() time.Time { return c.createdAt }

// IsClustered reports whether the server is part of a cluster, in which a direct read may be stale.
func (c *Client) IsClustered() bool { return c.isClustered }

// IsConnected reports whether JetStream is reachable. It stays true during a leader election.
func (c *Client) IsConnected() bool { return !c.health.isUnreachable.Load() && c.conn.IsConnected() }

// MaxPayload returns the server's limit on the size of a message, in bytes.
func (c *Client) MaxPayload() int { return int(c.monitor.maxPayload.Load()) }

// Subscribe calls handle with each message on subject, one at a time, until ctx ends.
func (c *Client) Subscribe(ctx context.Context, subject string, handle nats.MsgHandler) error {
	subscription, err := c.conn.Subscribe(subject, handle)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = subscription.Unsubscribe() })
	return nil
}

// sendRequest sends message once. It returns nats.ErrTimeout after requestTimeout, or as soon as the connection reconnects.
func (c *Client) sendRequest(ctx context.Context, message *nats.Msg) (*nats.Msg, error) {
	ctx, cancel := c.monitor.newRequestContext(ctx, requestTimeout)
	defer cancel()

	reply, err := c.conn.RequestMsgWithContext(ctx, message)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return reply, err
}
