package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/listen"
)

// natsBackend is a service's connection to NATS, either to an embedded server or to an external one.
type natsBackend struct {
	conn *nats.Conn
	// url has no credentials. It is empty for an embedded server with --listen off.
	url string
	// dataDirectory is empty for an external server.
	dataDirectory string
	// close closes the connection, and stops an embedded server.
	close func() error
}

// openBackend connects to the server that --nats names, or else starts an embedded one.
// onClosed is called if the connection closes permanently.
func (s *service) openBackend(onClosed func(error)) (natsBackend, error) {
	options := []nats.Option{
		nats.Name("holdfast worker"), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(), nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { s.logger.Warn("lost NATS; reconnecting", "error", err) }),
		nats.ReconnectHandler(func(conn *nats.Conn) { s.logger.Info("reconnected to NATS", "server", conn.ConnectedAddr()) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { s.logger.Warn("NATS error", "error", err) }),
		nats.ClosedHandler(func(conn *nats.Conn) {
			onClosed(fmt.Errorf("NATS closed the connection: %w", cmp.Or(conn.LastError(), nats.ErrConnectionClosed)))
		}),
	}
	if s.externalURL != "" {
		return s.connectExternal(options)
	}
	return s.startEmbedded(options)
}

func (s *service) connectExternal(options []nats.Option) (natsBackend, error) {
	conn, err := s.credentials.Connect(s.externalURL, options...)
	if err != nil {
		return natsBackend{}, err
	}
	closeConn := func() error {
		conn.Close()
		return nil
	}
	return natsBackend{conn: conn, url: cli.Redact(s.externalURL), close: closeConn}, nil
}

func (s *service) startEmbedded(options []nats.Option) (natsBackend, error) {
	tuneRuntime()
	server, err := embedded.Start(embedded.Options{Dir: s.dataDirectory, Listen: s.natsAddress, Token: cli.GetToken(), Logger: s.logger})
	if errors.Is(err, listen.ErrAddressInUse) {
		return natsBackend{}, fmt.Errorf("%w: join the server there with --nats nats://%s, or choose another address with --listen",
			err, s.natsAddress)
	}
	if err != nil {
		return natsBackend{}, err
	}

	conn, err := server.Connect(options...)
	if err != nil {
		return natsBackend{}, errors.Join(err, server.Close())
	}
	return natsBackend{conn: conn, url: server.URL(), dataDirectory: s.dataDirectory, close: server.Close}, nil
}
