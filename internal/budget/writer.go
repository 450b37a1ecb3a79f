package budget

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

const (
	// reservationRetryDelay is the time between writes while a request waits for other calls to release their reservations.
	reservationRetryDelay = 20 * time.Millisecond
	// unbudgetedWriteDelay is the time between writes for a batch without a budget. No call waits for those writes.
	unbudgetedWriteDelay = 100 * time.Millisecond
)

// startWriter starts the batch's writer goroutine unless it is running. It requires m.mu.
func (m *Manager) startWriter(batchKey string, state *batchBudget) {
	if state.isWriting {
		return
	}
	state.isWriting = true
	state.stopRenewal()
	m.writers.Go(func() { m.runWriter(batchKey, state) })
}

// runWriter writes to the batch's stored state until there are no changes to store and no requests to answer.
func (m *Manager) runWriter(batchKey string, state *batchBudget) {
	for {
		m.mu.Lock()
		if !state.isDirty && len(state.requests) == 0 {
			state.isWriting = false
			m.scheduleRenewal(batchKey, state)
			m.mu.Unlock()
			return
		}
		pending := pendingWrite{ledger: state.ledger, requests: state.requests, isDirty: state.isDirty}
		state.requests = nil
		state.ledger.unstoredUSD = 0
		state.isDirty = false
		m.mu.Unlock()

		delay := m.flushWrite(batchKey, state, pending)
		time.Sleep(delay)
	}
}

// scheduleRenewal keeps the stored reservation from expiring during long calls. It requires m.mu.
func (m *Manager) scheduleRenewal(batchKey string, state *batchBudget) {
	if state.ledger.reservedUSD == 0 {
		return
	}
	state.renewalTimer = time.AfterFunc(m.options.Lease, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if state.ledger.reservedUSD > 0 {
			state.isDirty = true
			m.startWriter(batchKey, state)
		}
	})
}

func (b *batchBudget) stopRenewal() {
	if b.renewalTimer != nil {
		b.renewalTimer.Stop()
	}
}

// pendingWrite is the work of one write to a batch's stored state.
type pendingWrite struct {
	ledger   ledger
	requests []*reservationRequest
	isDirty  bool
}

// flushWrite stores the costs and reservations of pending, and answers its requests. It returns the delay before the next write.
func (m *Manager) flushWrite(batchKey string, state *batchBudget, pending pendingWrite) time.Duration {
	var requests []*reservationRequest
	var quotes []engine.Quote
	for _, request := range pending.requests {
		if request.ctx.Err() != nil {
			close(request.reply)
			continue
		}
		requests = append(requests, request)
		quotes = append(quotes, request.getQuote())
	}

	var grants []*engine.Reservation
	row, err := m.batches.Update(context.Background(), job.BatchName(batchKey), func(batch *store.Batch) bool {
		grants = make([]*engine.Reservation, len(quotes))
		if batch.Key != batchKey {
			return false
		}
		isChanged := applyLedger(batch, pending.ledger, quotes, grants, m.options, time.Now())
		return isChanged || pending.isDirty
	})
	if err != nil {
		m.options.Log.Warn("cannot store the cost of a batch", "batch", job.BatchName(batchKey), "error", err)
	} else {
		m.ApplyBatch(row)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil { // the next write includes these costs
		state.ledger.unstoredUSD += pending.ledger.unstoredUSD
		state.isDirty = state.isDirty || pending.isDirty && m.options.IsServing()
	}
	isActive := err == nil && row.Value.Key == batchKey && !row.Value.Paused

	var delay time.Duration
	for i, request := range requests {
		switch {
		case err == nil && grants[i] != nil:
			state.ledger.addReservation(*grants[i])
			state.callCount++
			request.reply <- *grants[i]
		case !isActive || time.Now().After(request.deadline):
			close(request.reply)
		default:
			state.requests = append(state.requests, request)
			delay = reservationRetryDelay
		}
	}
	if row.Value.Budget == 0 && len(state.requests) == 0 {
		delay = unbudgetedWriteDelay
	}
	return delay
}
