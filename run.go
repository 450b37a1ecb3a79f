package holdfast

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/ingest"
	"github.com/holdfast/holdfast/internal/inprocess"
	"github.com/holdfast/holdfast/internal/maintenance"
	"github.com/holdfast/holdfast/internal/store"
)

// Run serves jobs until ctx ends, and then drains: running calls get the grace period, and jobs
// that have not started are requeued at once. A worker can run only once.
func (w *Worker) Run(ctx context.Context) error {
	hasRun := w.hasRun.Swap(true)
	if hasRun {
		return errors.New("holdfast: the worker has already run")
	}
	// serveCtx ends when the drain begins, and lifetimeCtx when it is complete.
	lifetimeCtx, endLifetime := context.WithCancel(context.WithoutCancel(ctx))
	serveCtx, stopServing := context.WithCancel(ctx)
	context.AfterFunc(serveCtx, func() { w.isServing.Store(false) })

	var loops, probeLoops sync.WaitGroup
	err := w.joinFleet(lifetimeCtx, &loops)
	if err == nil {
		err = w.serveJobs(serveCtx, &loops, &probeLoops)
	}
	if err != nil {
		err = fmt.Errorf("starting the worker: %w", err)
	}

	stopServing()
	w.isServing.Store(false)
	probeLoops.Wait() // A probe can hold a budget reservation.
	w.budget.Close()
	endLifetime()
	loops.Wait()
	w.store.Close()
	return errors.Join(err, w.closeEngine())
}

// joinFleet watches the state that the workers share, archives results and makes this worker known to the others, until ctx ends.
func (w *Worker) joinFleet(ctx context.Context, loops *sync.WaitGroup) error {
	if err := w.store.Batches().Watch(ctx, w.budget.ApplyBatch); err != nil {
		return err
	}
	loops.Go(func() { w.archiver.Run(ctx) })
	return w.member.Join(ctx, loops, w.engine.GetControllers(), w.consumer)
}

// serveJobs starts the background loops, and runs the consumer until ctx has ended and the drain is complete.
func (w *Worker) serveJobs(ctx context.Context, loops, probeLoops *sync.WaitGroup) error {
	ingester, err := ingest.New(w.store, w.client, ingest.Options{Lease: w.cfg.Lease, Log: w.options.log})
	if err != nil {
		return err
	}

	loops.Go(func() { ingester.Run(ctx) })
	loops.Go(func() { w.storageMonitor.Run(ctx) })
	loops.Go(func() {
		maintenance.RunRecovery(ctx, w.store, maintenance.RecoveryOptions{KeepResults: w.cfg.KeepResults, Log: w.options.log})
	})
	loops.Go(func() { w.runDeadLetterMaintenance(ctx) })
	loops.Go(func() { w.consumer.ExpireUnservedJobs(ctx) })
	for _, controller := range w.engine.GetControllers() {
		probeLoops.Go(func() { controller.RunProbes(ctx) })
	}
	return w.consumer.Run(ctx, func() { w.isServing.Store(ctx.Err() == nil) })
}

func (w *Worker) runDeadLetterMaintenance(ctx context.Context) {
	dlq.New(w.store).RunMaintenance(ctx, dlq.MaintenanceOptions{
		WorkerID:     w.id,
		Lease:        w.cfg.Lease,
		NoRedrive:    w.cfg.DLQ.NoRedrive,
		RedriveAfter: w.cfg.DLQ.RedriveAfter,
		Keep:         w.cfg.DLQ.Keep,
		Monitor:      w.engine,
		Log:          w.options.log,
	})
}

// inProcessRunner lets the worker's client start jobs in the worker while it is serving.
type inProcessRunner struct{ worker *Worker }

func (r inProcessRunner) StartInProcess(rec *store.StoredRecord) *inprocess.Job {
	if !r.worker.Ready() {
		return nil
	}
	return r.worker.consumer.StartInProcess(rec)
}
