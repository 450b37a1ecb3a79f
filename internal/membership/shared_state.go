package membership

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/internal/store"
)

// NewSharedState returns the state that the worker's admission controllers share with the fleet.
// The caller sets OnAvailabilityChange and OnBreakerTransition.
func (m *Member) NewSharedState() admission.SharedState {
	return admission.SharedState{
		Breakers:  newStateStore(m.store.Breakers()),
		Throttles: newStateStore(m.store.Throttles()),
		Shares:    newStateStore(m.store.Shares()),
		WorkerID:  m.options.WorkerID,
		Lease:     m.options.Lease,
		Log:       m.options.Log,
		OnUsage:   m.heartbeats.requestFlush,
	}
}

// tableStateStore adapts a store.Table to admission.StateStore.
type tableStateStore[T any] struct{ table store.Table[T] }

func newStateStore[T any](table store.Table[T]) admission.StateStore[T] {
	return tableStateStore[T]{table: table}
}

// Update implements admission.StateStore.
func (s tableStateStore[T]) Update(ctx context.Context, name string, change func(*T) bool) (T, uint64, error) {
	row, err := s.table.Update(ctx, name, change)
	return row.Value, row.Revision, err
}

// RegisterBreakers stores a closed breaker for each controller that has none, so that clients can list and set it.
func (m *Member) RegisterBreakers(ctx context.Context, controllers Controllers) error {
	for name := range controllers {
		_, err := m.store.Breakers().Update(ctx, name, func(status *breakers.Status) bool {
			isMissing := status.State == ""
			if isMissing {
				status.State = breakers.Closed
			}
			return isMissing
		})
		if err != nil {
			return fmt.Errorf("registering the breaker of %q: %w", name, err)
		}
	}
	return nil
}

func (m *Member) watchSharedState(ctx context.Context, controllers Controllers) error {
	return errors.Join(
		watchTable(ctx, m.store.Breakers(), controllers, (*admission.Controller).ApplyStatus),
		watchTable(ctx, m.store.Throttles(), controllers, (*admission.Controller).ApplyThrottle),
		watchTable(ctx, m.store.Shares(), controllers, (*admission.Controller).ApplyShares),
	)
}

// watchTable calls apply with each revision of a row of table and the controller of the same name, until ctx ends.
func watchTable[T any](
	ctx context.Context, table store.Table[T], controllers Controllers, apply func(*admission.Controller, T, uint64),
) error {
	return table.Watch(ctx, func(row store.Row[T]) {
		if controller, ok := controllers[row.Name]; ok {
			apply(controller, row.Value, row.Revision)
		}
	})
}
