// Package budget enforces the budgets of batches across all workers.
//
// A call starts only after the upper bound on its cost is stored as a reservation, and the sum of what is spent and
// reserved never exceeds the budget. The reservations of a worker that dies count as spent.
package budget

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
)

// maxReservationWait is how long a call waits for other calls to release their reservations.
// It holds a slot meanwhile, so after that its job is requeued.
const maxReservationWait = time.Second

// Options are the settings of a Manager. All are required.
type Options struct {
	WorkerID string
	// Concurrency is the worker's slot count. Reservations are sized so that this many fit, if the budget allows.
	Concurrency int
	Lease       time.Duration
	Log         *slog.Logger
	// IsServing reports whether the worker is still running. A failed write is retried only if it is.
	IsServing func() bool
}

// Manager reserves and records one worker's costs for every batch. It implements engine.Budget.
// All requests and costs that arrive during one write are combined into the next, so a busy batch needs few writes.
type Manager struct {
	options Options
	batches store.Table[store.Batch]
	writers sync.WaitGroup

	mu      sync.Mutex
	budgets map[string]*batchBudget // by batch key
}

// batchBudget is one worker's state for one batch.
type batchBudget struct {
	// stored is the batch's stored state as of revision.
	stored   store.Batch
	revision uint64
	ledger   ledger
	// requests lists the calls that wait for a reservation.
	requests []*reservationRequest
	// callCount counts the calls in flight, with or without a reservation.
	callCount int
	// isDirty means that ledger has changes to store, or that the reservation's expiry must be renewed.
	isDirty bool
	// isWriting means that runWriter is running for the batch.
	isWriting    bool
	renewalTimer *time.Timer
}

// reservationRequest is one call of Reserve that waits for a write.
type reservationRequest struct {
	ctx      context.Context
	getQuote func() engine.Quote
	deadline time.Time
	// reply receives the reservation, or is closed for a refusal.
	reply chan engine.Reservation
}

// NewManager returns a manager for the budgets that are stored in batches.
func NewManager(batches store.Table[store.Batch], options Options) *Manager {
	return &Manager{options: options, batches: batches, budgets: map[string]*batchBudget{}}
}

// Close waits until the costs of all reconciled calls are stored.
func (m *Manager) Close() {
	m.mu.Lock()
	for _, state := range m.budgets {
		state.stopRenewal()
	}
	m.mu.Unlock()
	m.writers.Wait()
}

// ApplyBatch records a batch's stored state, unless the same or a later revision is known.
func (m *Manager) ApplyBatch(row store.Row[store.Batch]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for batchKey, state := range m.budgets {
		if job.BatchName(batchKey) != row.Name || row.Revision <= state.revision {
			continue
		}
		state.stored = row.Value
		state.revision = row.Revision
		if row.Value.Key != batchKey && !state.isWriting && state.callCount == 0 {
			delete(m.budgets, batchKey)
		}
	}
}

// Reserve implements engine.Budget.
func (m *Manager) Reserve(ctx context.Context, batchKey string, getQuote func() engine.Quote) (engine.Reservation, bool) {
	state, err := m.lockBudget(ctx, batchKey)
	if err != nil {
		timeutil.Sleep(ctx, time.Second)
		return engine.Reservation{}, false
	}

	isActive := state.stored.Key == batchKey && !state.stored.Paused
	if !isActive || state.stored.Budget == 0 {
		defer m.mu.Unlock()
		if isActive {
			state.callCount++
		}
		return engine.Reservation{}, isActive
	}

	request := &reservationRequest{
		ctx:      ctx,
		getQuote: getQuote,
		deadline: time.Now().Add(maxReservationWait),
		reply:    make(chan engine.Reservation, 1),
	}
	state.requests = append(state.requests, request)
	m.startWriter(batchKey, state)
	m.mu.Unlock()

	reservation, isGranted := <-request.reply
	return reservation, isGranted
}

// lockBudget returns the state of a batch with m.mu held, unless it returns an error.
func (m *Manager) lockBudget(ctx context.Context, batchKey string) (*batchBudget, error) {
	m.mu.Lock()
	if state, ok := m.budgets[batchKey]; ok {
		return state, nil
	}
	m.mu.Unlock()

	row, err := m.batches.Get(ctx, job.BatchName(batchKey))
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	if m.budgets[batchKey] == nil {
		m.budgets[batchKey] = &batchBudget{stored: row.Value, revision: row.Revision}
	}
	return m.budgets[batchKey], nil
}

// Reconcile implements engine.Budget.
func (m *Manager) Reconcile(batchKey string, reservation engine.Reservation, costUSD float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	state := m.budgets[batchKey]
	state.ledger.releaseReservation(reservation, costUSD)
	state.callCount--
	if state.callCount == 0 { // discard rounding errors
		state.ledger.reservedUSD = 0
		state.ledger.speculativeUSD = 0
	}
	if reservation.USD+costUSD > 0 {
		state.isDirty = true
		m.startWriter(batchKey, state)
	}
}
