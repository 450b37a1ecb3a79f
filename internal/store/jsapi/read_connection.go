package jsapi

import (
	"context"
	"net/url"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// redialInterval is the shortest time between two attempts to open the read connection.
const redialInterval = 5 * time.Second

// readConnection is a second connection, for large direct reads. The server answers a direct read
// on the goroutine that reads from the connection. While such a read waits for the disk sync of a
// commit, the server processes nothing else on that connection.
//
// It is used only while it leads to the same server as the main connection, whose health checks then cover it too.
// An isolated server would answer it from a stale replica.
type readConnection struct {
	mu   sync.Mutex
	conn *nats.Conn
	// stopCleanup unregisters the function that closes conn when the client is closed.
	stopCleanup func() bool
	isDialing   bool
	dialedAt    time.Time
}

// getReadConnection returns the read connection if it is usable. Otherwise it starts to replace
// it, and returns the main connection.
func (c *Client) getReadConnection() *nats.Conn {
	read := &c.readConnection
	read.mu.Lock()
	defer read.mu.Unlock()
	if read.conn != nil && read.conn.ConnectedServerId() == *c.monitor.serverID.Load() && read.conn.IsConnected() {
		return read.conn
	}

	if !read.isDialing && time.Since(read.dialedAt) >= redialInterval {
		read.isDialing = true
		go c.replaceReadConnection()
	}
	return c.conn
}

func (c *Client) replaceReadConnection() {
	var replacement *nats.Conn
	serverURL, err := url.Parse(c.conn.ConnectedUrl())
	if err == nil && serverURL.Host != "" {
		replacement, _ = dialServer(c.conn, serverURL, "reads") // after a failure, reads use the main connection
	}

	read := &c.readConnection
	read.mu.Lock()
	previous := read.conn
	stopPreviousCleanup := read.stopCleanup
	read.conn = replacement
	if replacement != nil {
		read.stopCleanup = context.AfterFunc(c.lifetimeCtx, replacement.Close)
	}
	read.isDialing = false
	read.dialedAt = time.Now()
	read.mu.Unlock()

	if previous != nil {
		stopPreviousCleanup()
		previous.Close()
	}
}
