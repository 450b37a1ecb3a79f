// Package testenv runs real workers on a real NATS server inside a test. It builds on holdfasttest, and adds what only
// Holdfast's own tests need: several workers and namespaces, access to the store and its streams, and ready-made components.
//
// An error in this package fails the test, so call its functions from the test's own goroutine.
package testenv

import (
	"context"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/holdfasttest"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
)

// Server opens a connection to a NATS server. Both last until the test ends.
type Server func() *nats.Conn

// StartEmbeddedServer starts the server that a worker embeds, with empty storage.
func StartEmbeddedServer(tb testing.TB) Server {
	tb.Helper()
	return holdfasttest.NewServer(tb).Connect
}

// StartStockServer starts a server with JetStream and otherwise the defaults of NATS, such as a 1 MB limit on a message.
func StartStockServer(tb testing.TB) Server {
	tb.Helper()
	natsServer, err := server.NewServer(&server.Options{JetStream: true, StoreDir: tb.TempDir(), DontListen: true, NoSigs: true})
	assert.NoError(tb, err)
	natsServer.Start()
	tb.Cleanup(func() {
		natsServer.Shutdown()
		natsServer.WaitForShutdown()
	})
	if !natsServer.ReadyForConnections(assert.WaitTimeout) {
		tb.Fatalf("the NATS server is not ready after %s", assert.WaitTimeout)
	}

	return func() *nats.Conn {
		tb.Helper()
		nc, err := nats.Connect("", nats.InProcessServer(natsServer))
		assert.NoError(tb, err)
		tb.Cleanup(nc.Close)
		return nc
	}
}

// Environment is one namespace whose streams exist. No worker runs until StartWorker is called.
type Environment struct {
	// Ctx ends with the test, or after three times assert.WaitTimeout.
	Ctx    context.Context
	Conn   *nats.Conn
	JS     jetstream.JetStream
	Store  *store.Store
	Client *client.Client

	tb        testing.TB
	connect   Server
	namespace string
}

// New returns the default namespace on an embedded server of its own.
func New(tb testing.TB) *Environment {
	tb.Helper()
	return NewOnServer(tb, StartEmbeddedServer(tb), store.DefaultNamespace)
}

// NewOnServer sets up namespace on an existing server.
func NewOnServer(tb testing.TB, connect Server, namespace string) *Environment {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), 3*assert.WaitTimeout)
	tb.Cleanup(cancel)
	e := &Environment{Ctx: ctx, Conn: connect(), tb: tb, connect: connect, namespace: namespace}

	var err error
	e.JS, err = jetstream.New(e.Conn)
	assert.NoError(tb, err)
	e.Store, err = store.Setup(ctx, e.Conn, namespace, 0)
	assert.NoError(tb, err)
	tb.Cleanup(e.Store.Close)
	e.Client, err = client.New(ctx, e.Conn, client.Options{Namespace: namespace})
	assert.NoError(tb, err)
	tb.Cleanup(e.Client.Close)
	return e
}
