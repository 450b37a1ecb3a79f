// Package consumer is a worker's main loop: it fetches jobs for free slots, renews their leases, executes them,
// commits each outcome, and drains at shutdown. Programs use it through package holdfast.
//
// A dispatch message lists up to 64 jobs, each with a dispatch token. An entry is current if its token equals the one in
// the job's record, and stale otherwise. Dispatch messages wait in queues: one for each pipeline, scheduling class and stage.
// The worker holds a delivered message under a lease, and acknowledges it when it has released all of the message's jobs.
//
// A job passes through these files in order:
//
//   - dispatch.go: one goroutine starts ready jobs and decides which queues to fetch from, using package scheduler.
//   - fetch.go: fetches dispatch messages, and loads the records of their jobs.
//   - lease.go: tracks each leased message until it is acknowledged.
//   - execute.go: runs a job in a slot, using package engine.
//   - commit.go: stores the outcome, which is a new record or a result.
package consumer

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nuid"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/scheduler"
	"github.com/holdfast/holdfast/internal/store"
)

// Options are the settings of a Consumer. All are required except FollowsServerCrash and OnlyBatch.
type Options struct {
	// Pipelines names the pipelines that the worker serves.
	Pipelines []string
	// Concurrency is the number of slots.
	Concurrency int
	// Lease is how long the server waits for a renewal before it redelivers a dispatch message.
	Lease time.Duration
	// Grace is how long running calls may continue after a drain begins.
	Grace time.Duration
	// KeepResults is how long a done job stays readable.
	KeepResults time.Duration
	// FollowsServerCrash means that the embedded server crashed with the previous process,
	// so it may deliver messages again without marking them as redelivered.
	FollowsServerCrash bool
	// OnlyBatch, if not empty, restricts the worker to the jobs of the named batch and to webhook deliveries.
	OnlyBatch string
	Log       *slog.Logger
}

// Consumer serves the pipelines of one worker.
type Consumer struct {
	options  Options
	store    *store.Store
	engine   *engine.Engine
	log      *slog.Logger
	warnings warningLog
	// dispatchRequests holds at most one pending request to run the dispatcher.
	dispatchRequests chan struct{}

	workerID        string
	claimTopic      store.Topic[leaseClaim]
	peerClaims      peerClaims
	renewalRequests chan struct{}
	takeoverGrace   time.Duration

	// A drain cancels fetchCtx at once, callCtx after Options.Grace, and commitCtx last.
	fetchCtx  context.Context
	callCtx   context.Context
	commitCtx context.Context
	// activeFetches counts the goroutines that may still add a leased message, and activeLeases the leased messages.
	activeFetches sync.WaitGroup
	activeLeases  sync.WaitGroup
	goroutines    goroutinePool

	// mu guards the fields below, and the mutable fields of everything that they point to.
	mu        sync.Mutex
	scheduler *scheduler.Scheduler[*jobTask]
	pipelines map[string]*pipelineState
	// activePipelines is the set of pipelines that the dispatcher must examine.
	// It omits those that have no ready job and are long polling all of their queues.
	activePipelines map[*pipelineState]struct{}
	leasedMessages  map[uint64]*leasedMessage         // by stream sequence
	tasks           map[uint64]*jobTask               // by dispatch token
	batches         map[string]store.Row[store.Batch] // by name
	// deferredMessages holds, by stream sequence, the delivered messages that another live worker may still hold.
	deferredMessages map[uint64]*store.DispatchMessage
	// deletedBatches is the set of keys of the batches that were deleted while this worker ran.
	deletedBatches map[string]bool
	// deletedQueues is the set of names of the queues of deleted batches. Such a name is never used again.
	deletedQueues map[string]bool
	// foreignDeadlineQueues lists the deadline queues of the pipelines that this worker does not serve.
	foreignDeadlineQueues []store.Queue
	isDraining            bool
}

// New returns a consumer that does nothing until Run is called.
func New(jobStore *store.Store, jobEngine *engine.Engine, options Options) *Consumer {
	c := &Consumer{
		options:          options,
		store:            jobStore,
		engine:           jobEngine,
		log:              options.Log,
		warnings:         warningLog{log: options.Log, lastLoggedAt: map[string]time.Time{}},
		dispatchRequests: make(chan struct{}, 1),

		workerID:        nuid.Next(),
		claimTopic:      store.NewTopic[leaseClaim](jobStore, "leases"),
		peerClaims:      peerClaims{byWorker: map[string]receivedClaim{}},
		renewalRequests: make(chan struct{}, 1),
		takeoverGrace:   getTakeoverGrace(options.Lease, jobStore.GetReconnectDelay()),

		scheduler:        scheduler.New[*jobTask](options.Concurrency, len(options.Pipelines)),
		pipelines:        map[string]*pipelineState{},
		activePipelines:  map[*pipelineState]struct{}{},
		leasedMessages:   map[uint64]*leasedMessage{},
		tasks:            map[uint64]*jobTask{},
		batches:          map[string]store.Row[store.Batch]{},
		deferredMessages: map[uint64]*store.DispatchMessage{},
		deletedBatches:   map[string]bool{},
		deletedQueues:    map[string]bool{},
	}
	for _, name := range options.Pipelines {
		c.pipelines[name] = &pipelineState{name: name, scheduling: scheduler.NewPipeline[*jobTask]()}
	}
	return c
}

// NotifyDispatcher makes the consumer re-evaluate which jobs it can start and fetch. It never blocks.
func (c *Consumer) NotifyDispatcher() {
	select {
	case c.dispatchRequests <- struct{}{}:
	default:
	}
}

// CountLeasedJobs returns the number of jobs that the consumer holds, by pipeline and by scheduling class.
func (c *Consumer) CountLeasedJobs() (byPipeline, byClass map[string]int) {
	c.mu.Lock()
	defer c.mu.Unlock()

	byPipeline = map[string]int{}
	byClass = map[string]int{}
	for pipelineName, pipeline := range c.pipelines {
		for className, class := range pipeline.scheduling.Classes() {
			if class.LeasedJobCount > 0 {
				byPipeline[pipelineName] += class.LeasedJobCount
				byClass[className] += class.LeasedJobCount
			}
		}
	}
	return byPipeline, byClass
}

// Run serves jobs until ctx is cancelled, and then drains. It calls onReady just before its first fetch.
func (c *Consumer) Run(ctx context.Context, onReady func()) error {
	var cancelCommits, cancelCalls, cancelFetches context.CancelFunc
	c.commitCtx, cancelCommits = context.WithCancel(context.WithoutCancel(ctx))
	c.callCtx, cancelCalls = context.WithCancel(c.commitCtx)
	c.fetchCtx, cancelFetches = context.WithCancel(ctx)
	var loops sync.WaitGroup
	defer func() {
		cancelFetches()
		cancelCalls()
		cancelCommits()
		loops.Wait()
		c.goroutines.close()
	}()

	if err := c.startSubscriptions(c.commitCtx); err != nil {
		return err
	}
	loops.Go(c.runLeaseRenewal)
	loops.Go(func() { c.runReclamation(c.fetchCtx) })
	onReady()

	c.runDispatcher(ctx)
	c.drainJobs(cancelCalls, cancelCommits)
	return nil
}

// startSubscriptions follows the broadcasts and the tables that the consumer depends on, until ctx is cancelled.
func (c *Consumer) startSubscriptions(ctx context.Context) error {
	if err := c.store.Terminations().Listen(ctx, c.handleTermination); err != nil {
		return err
	}
	if err := c.claimTopic.Listen(ctx, c.handleClaim); err != nil {
		return err
	}
	if err := c.store.Pipelines().Watch(ctx, c.applyPipelineRow); err != nil {
		return err
	}
	if err := c.store.Batches().Watch(ctx, c.applyBatchRow); err != nil {
		return err
	}
	return c.store.Queues().Watch(ctx, c.applyQueueRow)
}
