package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/httpapi"
	"github.com/holdfast/holdfast/internal/listen"
)

// serviceHooks let a command extend a service. Either may be nil.
type serviceHooks struct {
	// beforeSetup runs before the worker writes anything to NATS. An error aborts the start.
	beforeSetup func(context.Context, *nats.Conn) error
	// whileRunning runs in its own goroutine. Its context is cancelled when the drain begins.
	whileRunning func(context.Context, *client.Client, serviceURLs)
}

// serviceURLs are the URLs of a service, without credentials. The URL of a disabled listener is empty.
type serviceURLs struct{ nats, http string }

// errServiceStopped is the cancellation cause of a service that stopped without a failure.
var errServiceStopped = errors.New("stopped")

// runUntilSignal starts the service, runs it until signalCtx is cancelled or a part of it fails, and then drains it.
func (s *service) runUntilSignal(signalCtx context.Context, cfg config.Config, hooks serviceHooks) (err error) {
	ctx, stop := context.WithCancelCause(signalCtx)
	defer stop(errServiceStopped)

	// The HTTP port is opened before NATS starts, but its error is reported afterwards: for a second worker on the
	// same machine, the locked data directory is the more useful error.
	listener, listenErr := s.listenHTTP()
	if listener != nil {
		defer listener.Close()
	}
	backend, err := s.openBackend(stop)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, backend.close()) }()
	if listenErr != nil {
		return listenErr
	}
	if hooks.beforeSetup != nil {
		if err := hooks.beforeSetup(ctx, backend.conn); err != nil {
			return err
		}
	}

	telemetry, err := newTelemetry(ctx, s.logger)
	if err != nil {
		return err
	}
	defer telemetry.flushTraces()
	workerOptions := []holdfast.Option{
		holdfast.WithNamespace(s.namespace), holdfast.WithConcurrency(s.concurrency), holdfast.WithReplicas(s.replicas),
		holdfast.WithGrace(s.gracePeriod), holdfast.WithLogger(s.logger), holdfast.WithHistory(s.history.GetLocation()),
		holdfast.WithRegisterer(telemetry.registry), holdfast.WithTracerProvider(telemetry.tracerProvider),
	}
	if s.history.ShouldAdopt {
		workerOptions = append(workerOptions, holdfast.WithAdoptedHistory())
	}
	worker, err := holdfast.New(ctx, backend.conn, cfg, workerOptions...)
	if err != nil {
		if signalCtx.Err() != nil {
			return nil
		}
		return err
	}
	defer worker.Client().Close()

	// The HTTP API stops only after the drain, so that callers get the results of the last calls.
	httpCtx, stopHTTP := context.WithCancel(context.WithoutCancel(ctx))
	var goroutines sync.WaitGroup
	urls := serviceURLs{nats: backend.url}
	if listener != nil {
		urls.http = "http://" + listen.GetDialAddress(listener.Addr())
		options := httpapi.Options{
			Client: worker.Client(), Ready: worker.Ready, Token: cli.GetToken(), Logger: s.logger, Metrics: telemetry.metricsHandler,
		}
		goroutines.Go(func() {
			if err := httpapi.Serve(httpCtx, listener, options); err != nil {
				stop(fmt.Errorf("HTTP API: %w", err))
			}
		})
	}
	s.logger.Info("worker started", "nats", cmp.Or(urls.nats, listen.Off), "http", cmp.Or(urls.http, listen.Off),
		"data", backend.dataDirectory, "history", s.describeHistory(ctx, worker.Client()),
		"namespace", s.namespace, "pipelines", joinSortedKeys(cfg.Pipelines), "concurrency", s.concurrency)
	if hooks.whileRunning != nil {
		goroutines.Go(func() { hooks.whileRunning(ctx, worker.Client(), urls) })
	}
	cancelDrainLog := context.AfterFunc(signalCtx, func() { s.logger.Info("draining; a second signal exits at once") })
	defer cancelDrainLog()

	err = worker.Run(ctx)
	stop(errServiceStopped)
	stopHTTP()
	goroutines.Wait()

	cause := context.Cause(ctx)
	if signalCtx.Err() == nil && !errors.Is(cause, errServiceStopped) {
		return errors.Join(cause, err)
	}
	return err
}

// describeHistory says where finished jobs are archived, without any password.
func (s *service) describeHistory(ctx context.Context, jobClient *client.Client) string {
	if s.redactedHistory != "" {
		return s.redactedHistory
	}
	if s.externalURL == "" {
		return filepath.Join(s.dataDirectory, "history.db")
	}

	status, err := jobClient.History(ctx)
	switch {
	case err != nil:
		return "unknown"
	case status.State == client.HistoryOff:
		return string(client.HistoryOff)
	}
	return "on another worker"
}

// listenHTTP returns a nil listener for --http off.
func (s *service) listenHTTP() (*net.TCPListener, error) {
	if s.httpAddress == listen.Off {
		return nil, nil
	}
	listener, err := listen.TCP(s.httpAddress, cli.GetToken())
	if err != nil {
		return nil, fmt.Errorf("HTTP API: %w: choose another address with --http, or --http off", err)
	}
	return listener, nil
}
