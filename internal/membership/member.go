// Package membership connects a worker to its fleet, which is the set of workers in one namespace.
//
// A worker exchanges three kinds of information with the fleet:
//   - Shared state is each component's breaker, rate-limit pause and concurrency shares. It is stored, and every worker watches it.
//   - A heartbeat is a broadcast that shows that a worker is alive, and carries its rate-limit usage. It is not stored.
//   - A report is a worker's reply to a status request: its counters, leased jobs and recent failures. It is not stored.
package membership

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/store"
)

// Options describe the worker that a Member represents.
type Options struct {
	WorkerID    string
	Pipelines   []string
	Concurrency int
	// Lease is how long a dead worker keeps a probe or a concurrency share.
	Lease time.Duration
	Log   *slog.Logger
	// GetArchiveError returns why the worker cannot archive finished jobs, or nil.
	GetArchiveError func() error
}

// Controllers holds a worker's admission controllers by the name of their component.
type Controllers = map[string]*admission.Controller

// Member is one worker's membership of the fleet.
type Member struct {
	store      *store.Store
	options    Options
	heartbeats *heartbeatExchange
	counters   jobCounters
}

// New returns a Member that does no I/O until one of its methods is called.
func New(jobStore *store.Store, options Options) *Member {
	return &Member{store: jobStore, options: options, heartbeats: newHeartbeatExchange(jobStore, options.WorkerID)}
}

// GetObserver returns the observer that collects the counters for the worker's reports.
func (m *Member) GetObserver() engine.Observer { return &m.counters }

// Join applies the shared state to controllers, exchanges heartbeats and serves reports, until ctx ends.
// It returns once all three have started, and adds its goroutines to loops.
func (m *Member) Join(ctx context.Context, loops *sync.WaitGroup, controllers Controllers, leases LeaseCounter) error {
	if err := m.watchSharedState(ctx, controllers); err != nil {
		return err
	}
	if err := m.heartbeats.startExchange(ctx, loops, controllers); err != nil {
		return err
	}
	for _, controller := range controllers {
		loops.Go(func() { controller.MaintainShare(ctx) })
	}
	return m.serveReports(ctx, controllers, leases)
}
