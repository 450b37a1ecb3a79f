package holdfast

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/consumer"
	"github.com/holdfast/holdfast/internal/batch"
	"github.com/holdfast/holdfast/internal/budget"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/maintenance"
	"github.com/holdfast/holdfast/internal/membership"
	"github.com/holdfast/holdfast/internal/metrics"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/tracing"
)

// New validates cfg, creates the streams that the server lacks and registers the pipelines, which accept jobs
// from then on. Only Run releases the resources that New acquires, so call Run even if its context has ended.
// The caller closes nc, after Run has returned. The worker calls nc.ForceReconnect if its server is isolated
// from the rest of the cluster.
func New(ctx context.Context, nc *nats.Conn, cfg Config, opts ...Option) (*Worker, error) {
	cfg, err := cfg.Normalize()
	if err != nil {
		return nil, err
	}
	w := &Worker{id: nuid.Next(), cfg: cfg}
	w.options, err = newOptions(cfg, opts)
	if err != nil {
		return nil, err
	}

	w.store, err = store.SetupWithLogger(ctx, nc, w.options.namespace, w.options.replicas, w.options.log)
	if err != nil {
		return nil, err
	}
	w.client, err = client.New(ctx, nc, client.Options{Namespace: w.options.namespace, Runner: inProcessRunner{worker: w}})
	if err != nil {
		w.store.Close()
		return nil, err
	}

	if err := w.initializeServices(ctx, nc); err != nil {
		if w.closeHistory != nil {
			w.closeHistory()
		}
		w.client.Close()
		w.store.Close()
		return nil, err
	}
	w.closeHistoryWith(nc)
	return w, nil
}

// hasServerCrashed reports whether nc is connected to an embedded server whose previous run ended in a crash.
// It asserts an interface, because importing package embedded would link the NATS server into every program.
func hasServerCrashed(nc *nats.Conn) bool {
	server, ok := nc.Opts.InProcessServer.(interface{ Unclean() bool })
	return ok && server.Unclean()
}

// initializeServices opens the components, connects the worker's services and registers its breakers and pipelines.
func (w *Worker) initializeServices(ctx context.Context, nc *nats.Conn) error {
	if err := w.openArchiver(ctx, nc); err != nil {
		return err
	}

	pipelines := slices.Sorted(maps.Keys(w.cfg.Pipelines))
	w.member = membership.New(w.store, membership.Options{
		WorkerID: w.id, Pipelines: pipelines, Concurrency: w.options.concurrency, Lease: w.cfg.Lease, Log: w.options.log,
		GetArchiveError: w.archiver.GetError,
	})
	if err := w.openEngine(); err != nil {
		return err
	}
	w.consumer = consumer.New(w.store, w.engine, consumer.Options{
		Pipelines:          pipelines,
		Concurrency:        w.options.concurrency,
		Lease:              w.cfg.Lease,
		Grace:              w.options.grace,
		KeepResults:        w.cfg.KeepResults,
		FollowsServerCrash: hasServerCrashed(nc),
		OnlyBatch:          w.options.onlyBatch,
		Log:                w.options.log,
	})

	// A pipeline accepts jobs as soon as it is registered, so producers must know the storage limit before that.
	w.storageMonitor = maintenance.NewStorageMonitor(w.store, w.options.log)
	w.storageMonitor.DiscoverLimit(ctx)

	if err := w.member.RegisterBreakers(ctx, w.engine.GetControllers()); err != nil {
		return errors.Join(err, w.closeEngine())
	}
	if err := w.store.RegisterPipelines(ctx, w.engine.GetPlans(), w.cfg.KeepResults); err != nil {
		return errors.Join(err, w.closeEngine())
	}
	return nil
}

// openEngine creates w.engine with its observers and its budget manager.
func (w *Worker) openEngine() (err error) {
	sharedState := w.member.NewSharedState()
	// A closure is needed because w.consumer is created after the engine.
	sharedState.OnAvailabilityChange = func() { w.consumer.NotifyDispatcher() }
	sharedState.OnBreakerTransition = w.recordBreakerTransition
	w.engine, err = engine.New(w.cfg, sharedState)
	if err != nil {
		return err
	}

	w.engine.Observer, err = w.createObservers()
	if err != nil {
		return errors.Join(err, w.closeEngine())
	}

	w.budget = budget.NewManager(w.store.Batches(), budget.Options{
		WorkerID: w.id, Concurrency: w.options.concurrency, Lease: w.cfg.Lease, Log: w.options.log, IsServing: w.isServing.Load,
	})
	w.engine.Budget = w.budget
	return nil
}

// createObservers returns the engine's observers. With WithRegisterer, it also registers the metrics.
func (w *Worker) createObservers() (engine.Observers, error) {
	w.failureMonitor = batch.NewFailureMonitor(w.store.Batches(), w.options.concurrency, w.options.log)
	observers := engine.Observers{w.member.GetObserver(), engine.TerminalObserver(w.failureMonitor.OnTerminal)}
	if w.options.tracerProvider != nil {
		observers = append(observers, tracing.New(w.options.tracerProvider))
	}
	if w.options.registerer == nil {
		return observers, nil
	}

	collector := metrics.New(metrics.Names{
		Components: slices.Collect(maps.Keys(w.cfg.Components)),
		Breakers:   slices.Collect(maps.Keys(w.engine.GetControllers())),
		Pipelines:  slices.Collect(maps.Keys(w.cfg.Pipelines)),
	}, w.client.Status)
	if err := w.options.registerer.Register(collector); err != nil {
		return nil, fmt.Errorf("registering the worker's metrics: %w", err)
	}
	w.metrics = collector
	return append(observers, collector), nil
}

func (w *Worker) recordBreakerTransition(name string, state breakers.State) {
	if w.metrics != nil {
		w.metrics.RecordBreakerTransition(name, state)
	}
}

// closeEngine closes the observers and the components. It unregisters the metrics, so that another worker can use the registry.
func (w *Worker) closeEngine() error {
	w.failureMonitor.Close()
	if w.metrics != nil {
		w.options.registerer.Unregister(w.metrics)
	}
	return w.engine.Close()
}
