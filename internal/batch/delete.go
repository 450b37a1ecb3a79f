package batch

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// Delete deletes a batch with its jobs, results and dead letters.
// It stores the Deleting flag first, so that the next Delete or Submit can complete an interrupted delete.
func (m *Manager) Delete(ctx context.Context, name string) error {
	b, err := m.updateBatch(ctx, name, markDeleting)
	if err != nil {
		return err
	}
	return m.store.DeleteBatch(ctx, b)
}

func markDeleting(b *store.Batch) {
	b.Paused = true
	b.Cancelled = true
	b.Deleting = true
	b.Manifest = ""
	b.Rows = 0
}

func newDeletingError(name string) error {
	return fmt.Errorf("%w: batch %q is being deleted; if that was interrupted, delete it again", job.ErrInvalid, name)
}

// completeInterruptedDelete deletes the rest of the named batch if its Deleting flag is set.
func (m *Manager) completeInterruptedDelete(ctx context.Context, name string) error {
	b, err := m.getBatch(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil || !b.Deleting {
		return err
	}
	return m.store.DeleteBatch(ctx, b)
}
