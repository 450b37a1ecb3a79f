package holdfasttest

import (
	"log/slog"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/internal/assert"
)

// Server is an embedded NATS server that stops when its test ends. It opens no port.
type Server struct {
	tb     testing.TB
	server *embedded.Server
}

// NewServer starts a server with empty storage.
func NewServer(tb testing.TB) *Server {
	tb.Helper()
	server, err := embedded.Start(embedded.Options{Dir: tb.TempDir(), Listen: "off", Logger: slog.New(slog.DiscardHandler)})
	assert.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, server.Close()) })
	return &Server{tb: tb, server: server}
}

// Connect opens a connection that is closed when the test ends.
func (s *Server) Connect() *nats.Conn {
	s.tb.Helper()
	nc, err := s.server.Connect()
	assert.NoError(s.tb, err)
	s.tb.Cleanup(nc.Close)
	return nc
}
