// Package batch owns the lifecycle of a batch: submit, status, pause, resume, cancel, delete and results.
// Package client exposes these operations to users. Package batchfile converts files to rows, and results to files.
//
// Terms:
//   - A batch is a named list of rows that run in one pipeline. Its state is one store.Batch entry in the key-value store.
//   - A row is one input. Its digest is a hash of the row and of the plan version, and is the last part of its job's id.
//   - The plan is the pipeline's steps as a worker registered them. The plan version is a hash of their prompts and models.
//   - A duplicate row has the digest of an earlier row, and so shares that row's job.
//   - The manifest is the stored list of the rows in their order. Each submit writes a new manifest.
//   - A removed row is in the previous manifest and not in the new one.
//   - A dispatch message is a queue message that lists job ids. A stale entry is a listed id whose job was cancelled.
//     A stale marker records one stale entry, so that it can be subtracted from the length of the queue.
package batch

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// ErrConflict means that a submit would replace something that must be kept. Package client exports it.
var ErrConflict = errors.New("conflict")

// Dependencies are the operations on pipelines and on single jobs that a Manager needs. Package client supplies all of them.
type Dependencies struct {
	// GetPlan returns the steps of a pipeline, or an error if no worker has registered it.
	GetPlan func(ctx context.Context, pipeline string) ([]job.StepPlan, error)
	// GetWaitReason returns why the jobs of a pipeline cannot run now, or "" if they can. reports has one element per worker.
	GetWaitReason func(ctx context.Context, pipeline string, reports []store.Report) (string, error)
	// GetRecord returns the current record of a job.
	GetRecord func(ctx context.Context, id string) (*store.StoredRecord, error)
	// LoadJob converts a record to its public form, which includes its large outputs.
	LoadJob func(ctx context.Context, rec *store.StoredRecord) (job.Job, error)
}

// Manager operates on the batches of one namespace. It is safe for concurrent use.
type Manager struct {
	store        *store.Store
	deadLetters  *dlq.Queue
	dependencies Dependencies
	rowTrackers  rowTrackerCache
}

// NewManager returns a Manager for the batches in s.
func NewManager(s *store.Store, deadLetters *dlq.Queue, dependencies Dependencies) *Manager {
	return &Manager{store: s, deadLetters: deadLetters, dependencies: dependencies}
}

// getBatch returns the stored state of a batch, or store.ErrNotFound. A deleted batch leaves an entry with an empty Key.
func (m *Manager) getBatch(ctx context.Context, name string) (store.Batch, error) {
	name = job.TruncateString(name, job.MaxID)
	entry, err := m.store.Batches().Get(ctx, name)
	if errors.Is(err, store.ErrNotFound) || err == nil && entry.Value.Key == "" {
		err = newNotFoundError(name)
	}
	return entry.Value, err
}

// updateBatch applies change to the stored state of a batch, and returns the new state or store.ErrNotFound.
// It calls change again if another process writes the entry first.
func (m *Manager) updateBatch(ctx context.Context, name string, change func(*store.Batch)) (store.Batch, error) {
	name = job.TruncateString(name, job.MaxID)
	entry, err := m.store.Batches().Update(ctx, name, func(b *store.Batch) bool {
		if b.Key == "" {
			return false
		}
		change(b)
		return true
	})
	if err == nil && entry.Value.Key == "" {
		err = newNotFoundError(name)
	}
	return entry.Value, err
}

func newNotFoundError(name string) error {
	return fmt.Errorf("batch %q: %w", name, store.ErrNotFound)
}
