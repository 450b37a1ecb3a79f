package budget

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/store"
)

const batchKey = "b@1"

// newManager returns a manager over a real store that holds the batch "b".
func newManager(t *testing.T, budgetUSD float64) (*Manager, *nats.Conn) {
	log := slog.New(slog.DiscardHandler)
	server, err := embedded.Start(embedded.Options{Dir: t.TempDir(), Listen: "off", Logger: log})
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	conn, err := server.Connect()
	assert.NoError(t, err)
	jobStore, err := store.Setup(t.Context(), conn, "", 0)
	assert.NoError(t, err)
	t.Cleanup(jobStore.Close)
	_, err = jobStore.Batches().Update(t.Context(), "b", func(batch *store.Batch) bool {
		*batch = store.Batch{Key: batchKey, Budget: budgetUSD}
		return true
	})
	assert.NoError(t, err)
	manager := NewManager(jobStore.Batches(), Options{WorkerID: "w", Concurrency: 1, Lease: time.Second, Log: log})
	t.Cleanup(manager.Close)
	return manager, conn
}

func getOneDollarQuote() engine.Quote {
	return engine.Quote{MinimumUSD: 1, TargetUSD: 1, PreferredUSD: 1}
}

func TestReconcile_RetriesFailedWrite(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	manager, conn := newManager(t, 0)
	js, err := jetstream.New(conn)
	assert.NoError(t, err)
	limitValueSize := func(size int32) error {
		_, err := js.UpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "HOLDFAST_STATE", MaxValueSize: size})
		return err
	}
	// The manager calls IsServing only after a failed write, which is when the test removes the fault.
	failureCount := 0
	manager.options.IsServing = func() bool {
		failureCount++
		return limitValueSize(-1) == nil
	}

	reservation, _ := manager.Reserve(ctx, batchKey, getOneDollarQuote)
	assert.NoError(t, limitValueSize(1))
	manager.Reconcile(batchKey, reservation, 2)
	manager.Close()

	row, err := manager.batches.Get(ctx, "b")
	assert.NoError(t, err)
	assert.Equal(t, "spent USD", row.Value.Spent, 2)
	assert.Equal(t, "failed writes", failureCount, 1)
}

// cancelAfterCheck is a context that is cancelled just after its first check.
type cancelAfterCheck struct {
	context.Context
	cancel context.CancelFunc
}

func (c cancelAfterCheck) Err() error {
	defer c.cancel()
	return c.Context.Err()
}

func TestReserve_AnswersRequestCancelledDuringWrite(t *testing.T) {
	t.Parallel()
	manager, _ := newManager(t, 10)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()

	reservation, isGranted := manager.Reserve(cancelAfterCheck{Context: ctx, cancel: cancel}, batchKey, getOneDollarQuote)
	if !isGranted || reservation.USD != 1 {
		t.Fatalf("Reserve = %+v, %t, expected $1 granted", reservation, isGranted)
	}
	manager.Reconcile(batchKey, reservation, 0)
}

func TestApplyLedger_CountsDeadWorkersReservationAsSpent(t *testing.T) {
	t.Parallel()
	now := time.Now()
	batch := &store.Batch{Budget: 2.5, Reserved: map[string]store.Reservation{"dead": {USD: 2, Until: now.Add(time.Second)}}}
	options := Options{WorkerID: "w", Concurrency: 1, Lease: time.Second}
	quotes := []engine.Quote{getOneDollarQuote()}
	grants := make([]*engine.Reservation, 1)

	applyLedger(batch, ledger{}, quotes, grants, options, now)
	if grants[0] != nil || batch.Paused {
		t.Fatalf("before expiry: grant %v and batch %+v, expected no grant and no pause", grants[0], batch)
	}

	applyLedger(batch, ledger{}, quotes, grants, options, now.Add(2*time.Second))
	if grants[0] != nil || !batch.BudgetExhausted || batch.Spent != 2 || batch.RefusedCallUSD != 1 {
		t.Errorf("after expiry: grant %v and batch %+v, expected no grant, $2 spent and a pause for a $1 call", grants[0], batch)
	}
}
