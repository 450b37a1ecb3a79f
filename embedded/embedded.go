// Package embedded runs a NATS server with JetStream inside the process.
// The server syncs every write to disk before it acknowledges it.
// It also owns the SQLite history database in its data directory, and serves it to its clients.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/listen"
)

const (
	// DefaultListen is the standard NATS port, on loopback.
	DefaultListen = "127.0.0.1:4222"

	// maxPayloadBytes lets a producer publish the largest input, with its JSON envelope, as one message.
	maxPayloadBytes = 17 << 20
	// maxAtomicBatchMessages is twice the NATS default, because an atomic batch costs about a dozen disk syncs whatever its size.
	maxAtomicBatchMessages = 2000
	startupTimeout         = 30 * time.Second
)

// Options configures where a Server stores its data and who may connect to it.
type Options struct {
	// Dir is the data directory. It is required, and is created if it is missing.
	Dir string
	// Listen is HOST:PORT, or "off" for in-process connections only. Empty means DefaultListen. Port 0 selects a free port.
	Listen string
	// Token is the token that clients must present. Without one, Start rejects an address other than loopback.
	Token string
	// Logger receives the server's warnings and errors. Nil means slog.Default.
	Logger *slog.Logger
}

// Server is a running NATS server with exclusive use of its data directory.
// It rejects writes before the disk is full, and accepts them again when space is freed.
type Server struct {
	// natsServer is replaced when the server restarts after a write that failed on a full disk.
	natsServer   atomic.Pointer[server.Server]
	natsOptions  *server.Options
	logger       *serverLogger
	directory    *dataDirectory
	getFreeBytes freeBytesFunc
	url          string
	history      servedHistory
	closeOnce    func() error

	mu             sync.Mutex
	inProcessConns []*nats.Conn
}

// Start starts a server, and returns when it has recovered its data and accepts connections.
func Start(opts Options) (*Server, error) { return startWithDisk(opts, getFreeBytes) }

// startWithDisk is Start with a replaceable measurement of the disk's free space.
func startWithDisk(opts Options, getFreeBytes freeBytesFunc) (*Server, error) {
	directory, err := lockDataDirectory(opts.Dir)
	if err != nil {
		return nil, err
	}

	s := &Server{directory: directory, getFreeBytes: getFreeBytes, logger: newServerLogger(cmp.Or(opts.Logger, slog.Default()))}
	s.natsOptions, err = newNATSOptions(opts)
	if err == nil {
		err = s.startNATSServer()
	}
	if err != nil {
		return nil, errors.Join(err, directory.unlockAfterFailedStart())
	}
	if address, ok := s.natsServer.Load().Addr().(*net.TCPAddr); ok {
		s.url = "nats://" + listen.GetDialAddress(address)
		s.natsOptions.Port = address.Port // a restart must reuse a randomly selected port
	}

	if err := s.openExistingHistory(); err != nil {
		stopNATSServer(s.natsServer.Load())
		return nil, errors.Join(err, directory.unlockAfterFailedStart())
	}

	ctx, stopMonitor := context.WithCancel(context.Background())
	var monitor sync.WaitGroup
	monitor.Go(func() { s.monitorDisk(ctx) })
	s.closeOnce = sync.OnceValue(func() error {
		stopMonitor()
		monitor.Wait()
		historyErr := s.history.close()
		s.closeConnections()
		stopNATSServer(s.natsServer.Load())
		return errors.Join(historyErr, s.directory.unlockAfterCleanShutdown())
	})
	return s, nil
}

func newNATSOptions(opts Options) (*server.Options, error) {
	natsOptions := &server.Options{
		ServerName:        "holdfast",
		JetStream:         true,
		JetStreamMaxStore: serverLimitBytes,
		JetStreamLimits:   server.JSLimitOpts{MaxBatchSize: maxAtomicBatchMessages},
		StoreDir:          opts.Dir,
		SyncAlways:        true,
		MaxPayload:        maxPayloadBytes,
		Authorization:     opts.Token,
		NoSigs:            true,
		DontListen:        opts.Listen == listen.Off,
	}
	if natsOptions.DontListen {
		return natsOptions, nil
	}

	// The server opens its port only after it has recovered its data, which can be slow. Binding here
	// reports a bad address at once.
	listener, err := listen.TCP(cmp.Or(opts.Listen, DefaultListen), opts.Token)
	if err != nil {
		return nil, fmt.Errorf("embedded NATS: %w", err)
	}
	address := listener.Addr().(*net.TCPAddr)
	if err := listener.Close(); err != nil {
		return nil, fmt.Errorf("embedded NATS: %w", err)
	}

	natsOptions.Host = address.IP.String()
	natsOptions.Port = address.Port
	_, requestedPort, _ := net.SplitHostPort(opts.Listen)
	if requestedPort == "0" {
		natsOptions.Port = server.RANDOM_PORT
	}
	return natsOptions, nil
}

// startNATSServer starts a new NATS server, waits until it is ready, and stores it in s.natsServer.
func (s *Server) startNATSServer() error {
	natsServer, err := server.NewServer(s.natsOptions.Clone())
	if err != nil {
		return fmt.Errorf("embedded NATS: %w", err)
	}
	natsServer.SetLogger(s.logger, false, false)
	if err := s.directory.createRunningMarker(); err != nil {
		return err
	}

	natsServer.Start()
	err = s.logger.takeFatalError()
	if err == nil && !natsServer.ReadyForConnections(startupTimeout) {
		err = cmp.Or(s.logger.takeFatalError(), fmt.Errorf("not ready after %s", startupTimeout))
	}
	if err != nil {
		stopNATSServer(natsServer)
		return fmt.Errorf("embedded NATS: %w", err)
	}

	s.updateStorageLimit(natsServer)
	s.natsServer.Store(natsServer)
	return nil
}

func stopNATSServer(natsServer *server.Server) {
	natsServer.Shutdown()
	natsServer.WaitForShutdown()
}

// inProcessDialer connects to the current NATS server, so that a connection can reconnect after a restart.
// Workers find its other methods by a type assertion on nats.Options.InProcessServer.
type inProcessDialer struct{ server *Server }

// InProcessConn implements nats.InProcessConnProvider.
func (d inProcessDialer) InProcessConn() (net.Conn, error) {
	return d.server.natsServer.Load().InProcessConn()
}

// Unclean reports whether the server crashed in its last run, and so may have lost the state of its latest deliveries.
func (d inProcessDialer) Unclean() bool { return d.server.Unclean() }

// MaxBatch returns the most messages in an atomic batch, which NATS does not report to clients.
func (inProcessDialer) MaxBatch() int { return maxAtomicBatchMessages }

// Connect opens an in-process connection. Close closes it if it is still open.
func (s *Server) Connect(opts ...nats.Option) (*nats.Conn, error) {
	defaults := []nats.Option{nats.InProcessServer(inProcessDialer{server: s}), nats.Token(s.natsOptions.Authorization)}
	conn, err := nats.Connect("", append(defaults, opts...)...)
	if err != nil {
		return nil, fmt.Errorf("connect to embedded NATS: %w", err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.inProcessConns = append(slices.DeleteFunc(s.inProcessConns, (*nats.Conn).IsClosed), conn)
	return conn, nil
}

// URL returns the URL at which other processes on this machine can connect. It contains no token,
// and is empty if Listen is "off".
func (s *Server) URL() string { return s.url }

// Unclean reports whether the previous server on this data directory exited without a call to Close.
func (s *Server) Unclean() bool { return s.directory.wasUnclean }

// Close stops the server and unlocks its data directory. Later calls return the result of the first.
func (s *Server) Close() error { return s.closeOnce() }

// closeConnections closes the in-process connections, which would otherwise keep reconnecting to the stopped server.
func (s *Server) closeConnections() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.inProcessConns {
		conn.Close()
	}
}
