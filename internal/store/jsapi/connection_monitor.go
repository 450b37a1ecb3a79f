package jsapi

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// connectionMonitor cancels the requests in flight when the connection reconnects, because their
// replies are lost with the old socket.
type connectionMonitor struct {
	// socketCtx is cancelled and replaced at each reconnect.
	socketCtx atomic.Pointer[context.Context]
	// maxPayload and serverID are cached, because the connection returns them only under the lock that publishing holds.
	maxPayload atomic.Int64
	serverID   atomic.Pointer[string]
}

// startMonitoring monitors conn in a goroutine. It calls onReconnect after each reconnect, and
// onStop when conn is closed or ctx ends.
func (m *connectionMonitor) startMonitoring(ctx context.Context, conn *nats.Conn, onReconnect, onStop func()) {
	cancelRequests := m.recordNewSocket(conn)
	statusChanges := conn.StatusChanged(nats.CONNECTED, nats.CLOSED)

	go func() {
		defer onStop()
		defer conn.RemoveStatusListener(statusChanges)
		for !conn.IsClosed() {
			select {
			case <-ctx.Done():
				return
			case <-statusChanges:
				// The new context is stored first, so that the retry of a cancelled request is not cancelled too.
				cancelOldRequests := cancelRequests
				cancelRequests = m.recordNewSocket(conn)
				cancelOldRequests()
				onReconnect()
			}
		}
	}()
}

// recordNewSocket caches the properties of conn's current server. It returns the function that cancels the requests sent to it.
func (m *connectionMonitor) recordNewSocket(conn *nats.Conn) context.CancelFunc {
	socketCtx, cancel := context.WithCancel(context.Background())
	m.socketCtx.Store(&socketCtx)
	m.maxPayload.Store(conn.MaxPayload())
	m.serverID.Store(new(conn.ConnectedServerId()))
	return cancel
}

// newRequestContext returns the context of one request. It is cancelled with the cause
// nats.ErrTimeout after timeout, or at a reconnect.
func (m *connectionMonitor) newRequestContext(ctx context.Context, timeout time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	cancelWithTimeout := func() { cancel(nats.ErrTimeout) }
	timer := time.AfterFunc(timeout, cancelWithTimeout)
	stopWatchingSocket := context.AfterFunc(*m.socketCtx.Load(), cancelWithTimeout)

	return ctx, func() {
		timer.Stop()
		stopWatchingSocket()
		cancel(nil)
	}
}
