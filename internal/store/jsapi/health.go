package jsapi

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// healthCheckInterval is the time between checks of a connection that is healthy and in use.
	healthCheckInterval = 2 * time.Second
	// probeAttemptCount is how many probe requests in a row must fail before JetStream counts as unavailable.
	probeAttemptCount = 2
	// electionTimeout exceeds a NATS leader election, which takes 4 to 9 s.
	electionTimeout = 15 * time.Second
)

// healthState is what the health checks know about JetStream's availability through the client's connection.
type healthState struct {
	// isUnreachable means that the failure is not an election: the server is unresponsive
	// or isolated, or JetStream has been unavailable for longer than electionTimeout.
	isUnreachable atomic.Bool
	// recovered receives a value after a reconnect, and when a check passes after a failure.
	recovered chan struct{}
	// checkRequests receives a value after a reconnect, to run a check at once.
	checkRequests chan struct{}

	mu sync.Mutex
	// failingSince is when the first of the consecutive failed checks began. It is zero if the last check passed.
	failingSince time.Time
	// recoveredAt is when the last reconnect or failure ended. It is zero if there was none.
	recoveredAt    time.Time
	reconnectedAt  time.Time
	reconnectCount uint64
}

// monitorHealth runs until ctx ends. nats.go detects only a broken connection,
// and stays connected to a server that is partitioned from the rest of its cluster.
func (c *Client) monitorHealth(ctx context.Context) {
	var sentCount uint64
	for isHealthy := true; !c.conn.IsClosed(); {
		delay := healthCheckInterval
		if !isHealthy {
			delay /= 10
		}
		select {
		case <-ctx.Done():
			return
		case <-c.health.checkRequests:
		case <-time.After(delay):
			isIdle := c.conn.Stats().OutMsgs == sentCount
			if isHealthy && isIdle {
				continue
			}
		}

		isHealthy = c.checkHealth(ctx)
		sentCount = c.conn.Stats().OutMsgs
	}
}

// checkHealth reports whether the connection reaches the leader of the monitored stream. If it does not and a
// new connection does, checkHealth forces a reconnect. During an election no connection reaches a leader, so it does not.
func (c *Client) checkHealth(ctx context.Context) bool {
	start := time.Now()
	if !c.conn.IsConnected() {
		c.health.recordFailure(start, electionTimeout)
		return false
	}

	before := c.conn.Stats()
	if _, ok := probeLeader(ctx, c.conn, c.healthCheckSubject, probeAttemptCount); ok {
		c.health.recordSuccess()
		return true
	}
	c.health.recordFailure(start, electionTimeout)

	// A connection that receives messages but no timely PONG is congested, and another server would not help.
	hasPong := c.conn.FlushTimeout(probeTimeout) == nil
	isUnresponsive := !hasPong && c.conn.Stats().InMsgs == before.InMsgs
	if isUnresponsive {
		c.health.recordFailure(start, requestTimeout)
	}
	if !c.isClustered || !hasPong && !isUnresponsive {
		return false
	}

	excludedServerID := ""
	if hasPong {
		excludedServerID = c.conn.ConnectedServerId()
	}
	if !hasAlternativeServer(ctx, c.conn, c.healthCheckSubject, excludedServerID) {
		return false
	}
	// An election may have ended since the first probe.
	if _, ok := probeLeader(ctx, c.conn, c.healthCheckSubject, 1); ok {
		c.health.recordSuccess()
		return true
	}

	// The count differs if nats.go, or another Client on this connection, has already reconnected.
	if ctx.Err() == nil && c.conn.IsConnected() && c.conn.Stats().Reconnects == before.Reconnects {
		c.health.isUnreachable.Store(true)
		if c.conn.Opts.AllowReconnect {
			_ = c.conn.ForceReconnect() // fails only if the connection is closed
		}
	}
	return false
}

// recordFailure sets isUnreachable once consecutive checks have failed for longer than timeout.
func (h *healthState) recordFailure(checkStart time.Time, timeout time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failingSince.IsZero() {
		h.failingSince = checkStart
	}
	if time.Since(h.failingSince) > timeout {
		h.isUnreachable.Store(true)
	}
}

func (h *healthState) recordSuccess() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.failingSince.IsZero() {
		h.failingSince = time.Time{}
		h.recoveredAt = time.Now()
		sendSignal(h.recovered)
	}
	h.isUnreachable.Store(false)
}

func (c *Client) handleReconnect() {
	c.GetReconnectTime() // records the reconnect
	sendSignal(c.health.recovered)
	sendSignal(c.health.checkRequests)
}

func sendSignal(signals chan<- struct{}) {
	select {
	case signals <- struct{}{}:
	default:
	}
}

// Recovered returns a channel, for one receiver, that gets a value when a reconnect or a JetStream outage ends.
func (c *Client) Recovered() <-chan struct{} { return c.health.recovered }

// GetReconnectTime returns when the connection last reconnected, or the zero time. It reads the connection's
// own counter, because a message can arrive on the new connection before the status listener runs.
func (c *Client) GetReconnectTime() time.Time {
	reconnectCount := c.conn.Stats().Reconnects

	c.health.mu.Lock()
	defer c.health.mu.Unlock()
	if reconnectCount > c.health.reconnectCount {
		c.health.reconnectCount = reconnectCount
		c.health.reconnectedAt = time.Now()
		c.health.recoveredAt = c.health.reconnectedAt
	}
	return c.health.reconnectedAt
}

// GetRecoveryTime returns when the last reconnect or JetStream outage that this client observed ended.
// It returns the current time during an outage, and the zero time if there was none.
func (c *Client) GetRecoveryTime() time.Time {
	isConnected := c.conn.IsConnected()
	c.GetReconnectTime() // records a reconnect

	c.health.mu.Lock()
	defer c.health.mu.Unlock()
	if !isConnected || !c.health.failingSince.IsZero() {
		return time.Now()
	}
	return c.health.recoveredAt
}

// GetReconnectDelay returns the longest time that the connection waits between two rounds
// of reconnect attempts, according to its options. It is zero for an in-process connection.
func (c *Client) GetReconnectDelay() time.Duration {
	options := &c.conn.Opts
	switch {
	case options.InProcessServer != nil:
		return 0
	case options.Secure:
		return options.ReconnectWait + options.ReconnectJitterTLS
	default:
		return options.ReconnectWait + options.ReconnectJitter
	}
}
