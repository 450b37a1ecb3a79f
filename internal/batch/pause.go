package batch

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// Pause makes every worker start no more calls for the batch.
func (m *Manager) Pause(ctx context.Context, name string) (Status, error) {
	b, err := m.updateBatch(ctx, name, func(b *store.Batch) { b.Paused = true })
	if err != nil {
		return Status{}, err
	}
	return m.describeBatch(ctx, b)
}

// Resume ends a pause of any cause. A budgetUSD above zero replaces the budget.
// If a FailureMonitor paused the batch, the monitor ignores it until the next submit.
func (m *Manager) Resume(ctx context.Context, name string, budgetUSD float64) (Status, error) {
	b, err := m.getBatch(ctx, name)
	if err != nil {
		return Status{}, err
	}
	plan, err := m.dependencies.GetPlan(ctx, b.Pipeline)
	if err != nil {
		return Status{}, err
	}
	if err := validateBudget(b.Pipeline, plan, budgetUSD); err != nil {
		return Status{}, err
	}
	if err := checkResumable(name, b, budgetUSD); err != nil {
		return Status{}, err
	}

	b, err = m.updateBatch(ctx, name, func(b *store.Batch) {
		b.IgnoreFailures = b.IgnoreFailures || b.FailureReason != ""
		b.FailureReason = ""
		clearPause(b, budgetUSD)
	})
	if err != nil {
		return Status{}, err
	}
	return m.describeBatch(ctx, b)
}

// checkResumable returns job.ErrInvalid if b cannot continue with budgetUSD.
func checkResumable(name string, b store.Batch, budgetUSD float64) error {
	switch {
	case b.Deleting:
		return newDeletingError(name)
	case b.Cancelled:
		return fmt.Errorf("%w: batch %q was cancelled; submit its file again", job.ErrInvalid, name)
	case b.BudgetExhausted && budgetUSD <= b.Budget:
		return fmt.Errorf("%w: batch %q has spent $%g of its budget of $%g; give a larger one", job.ErrInvalid, name, b.Spent, b.Budget)
	}
	return nil
}

// clearPause ends every pause of b except one that b.FailureReason records. A budgetUSD above zero replaces b.Budget.
func clearPause(b *store.Batch, budgetUSD float64) {
	b.Paused = b.FailureReason != ""
	b.BudgetExhausted = false
	b.RefusedCallUSD = 0
	if budgetUSD > 0 {
		b.Budget = budgetUSD
	}
}
