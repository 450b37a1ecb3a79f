package batch

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// The values of Status.State. The HTTP API and the commands show them to users.
const (
	stateStoring   = "storing"
	stateRunning   = "running"
	statePaused    = "paused"
	stateDone      = "done"
	stateCancelled = "cancelled"
)

// The values of Status.PausedBy.
const (
	pausedByBudget   = "budget"
	pausedByFailures = "failures"
)

// Status is the state and the row counts of a batch. client.Batch documents the fields.
type Status struct {
	Name      string
	Pipeline  string
	State     string
	Reason    string
	PausedBy  string
	Rows      int
	Done      int
	Failed    int
	Cancelled int
	Pending   int
	SpentUSD  float64
	BudgetUSD float64
	CreatedAt time.Time
	Layout    json.RawMessage
}

// GetStatus returns the status of a batch, or store.ErrNotFound.
func (m *Manager) GetStatus(ctx context.Context, name string) (Status, error) {
	b, err := m.getBatch(ctx, name)
	if err != nil {
		return Status{}, err
	}
	return m.describeBatch(ctx, b)
}

// ListStatuses returns the status of every batch, oldest first.
func (m *Manager) ListStatuses(ctx context.Context) ([]Status, error) {
	entries, err := m.store.Batches().List(ctx)
	if err != nil {
		return nil, err
	}

	var batches []store.Batch
	for _, entry := range entries {
		if entry.Value.Key != "" {
			batches = append(batches, entry.Value)
		}
	}
	slices.SortFunc(batches, func(a, b store.Batch) int { return a.Created.Compare(b.Created) })
	return m.describeBatches(ctx, batches)
}

func (m *Manager) describeBatch(ctx context.Context, b store.Batch) (Status, error) {
	statuses, err := m.describeBatches(ctx, []store.Batch{b})
	if err != nil {
		return Status{}, err
	}
	return statuses[0], nil
}

func (m *Manager) describeBatches(ctx context.Context, batches []store.Batch) ([]Status, error) {
	statuses := make([]Status, len(batches))
	if len(batches) == 0 {
		return statuses, nil
	}
	reports, err := m.store.CollectReports(ctx)
	if err != nil {
		return nil, err
	}
	queuedJobCounts, err := m.countQueuedJobs(ctx, batches, reports)
	if err != nil {
		return nil, err
	}

	for i, b := range batches {
		statuses[i], err = m.buildStatus(ctx, b, reports, queuedJobCounts[i])
		if errors.Is(err, errManifestGone) {
			statuses[i], err = m.describeReplacedBatch(ctx, b, err)
		}
		if err != nil {
			return nil, err
		}
	}
	return statuses, nil
}

// describeReplacedBatch describes a batch whose manifest was replaced or deleted after stale was read.
// It returns cause if the batch still names that manifest.
func (m *Manager) describeReplacedBatch(ctx context.Context, stale store.Batch, cause error) (Status, error) {
	current, err := m.getBatch(ctx, job.BatchName(stale.Key))
	switch {
	case errors.Is(err, store.ErrNotFound):
		current = stale
		markDeleting(&current)
	case err != nil:
		return Status{}, err
	case current.Manifest == stale.Manifest:
		return Status{}, cause
	}
	return m.describeBatch(ctx, current)
}

// countQueuedJobs returns, for each of batches, the number of unfinished jobs that its dispatch messages list.
// A count can miss a job that moves between two queues, so a batch with a count of zero is counted a second time.
func (m *Manager) countQueuedJobs(ctx context.Context, batches []store.Batch, reports []store.Report) ([]int, error) {
	jobCounts := make([]int, len(batches))
	for pass := 0; pass < 2 && slices.Contains(jobCounts, 0); pass++ {
		queuesByClass, err := m.listQueuesByClass(ctx)
		if err != nil {
			return nil, err
		}
		for i, b := range batches {
			if jobCounts[i] > 0 {
				continue
			}
			queues := queuesByClass[store.BatchClass(b.Key)]
			backlog, err := m.store.GetQueueBacklog(ctx, b.Pipeline, queues, countLeasedJobs(b, reports))
			if err != nil {
				return nil, err
			}
			jobCounts[i] = backlog.Pending + backlog.Waiting
		}
	}
	return jobCounts, nil
}

// listQueuesByClass groups all queues by scheduling class. Each batch has a class of its own.
func (m *Manager) listQueuesByClass(ctx context.Context) (map[string][]store.Queue, error) {
	entries, err := m.store.Queues().List(ctx)
	if err != nil {
		return nil, err
	}
	queuesByClass := map[string][]store.Queue{}
	for _, entry := range entries {
		queuesByClass[entry.Value.Class] = append(queuesByClass[entry.Value.Class], entry.Value)
	}
	return queuesByClass, nil
}

// countLeasedJobs returns the number of the jobs of b that the workers in reports have under lease.
func countLeasedJobs(b store.Batch, reports []store.Report) (jobCount int) {
	for _, report := range reports {
		jobCount += report.LeasedBatchJobs[store.BatchClass(b.Key)]
	}
	return jobCount
}

func (m *Manager) buildStatus(ctx context.Context, b store.Batch, reports []store.Report, queuedJobCount int) (Status, error) {
	leasedJobCount := countLeasedJobs(b, reports)
	counts, err := m.countRows(ctx, b, queuedJobCount, leasedJobCount)
	if err != nil {
		return Status{}, err
	}
	// While a job is being dead-lettered or replayed, it has both a queue entry and a dead letter. It counts as pending.
	if b.Manifest != "" {
		uncancelledCount := max(b.Rows-counts.cancelled, 0)
		counts.pending = min(counts.pending, uncancelledCount)
		counts.failed = min(counts.failed, uncancelledCount-counts.pending)
	}

	status := Status{
		Name:      job.BatchName(b.Key),
		Pipeline:  b.Pipeline,
		State:     stateRunning,
		Rows:      b.Rows,
		Done:      max(b.Rows-counts.pending-counts.failed-counts.cancelled, 0),
		Failed:    counts.failed,
		Cancelled: counts.cancelled,
		Pending:   counts.pending,
		SpentUSD:  b.Spent,
		BudgetUSD: b.Budget,
		CreatedAt: b.Created,
		Layout:    b.Layout,
	}
	switch {
	case b.Deleting:
		status.State = statePaused
		status.Reason = "it is being deleted; if that was interrupted, delete it again"
	case b.Cancelling:
		status.State = statePaused
		status.Reason = "it is being cancelled; if that was interrupted, cancel it again"
	case b.Cancelled:
		status.State = stateCancelled
	case b.Storing:
		status.State = stateStoring
	case status.Pending == 0:
		status.State = stateDone
	case b.BudgetExhausted:
		status.State = statePaused
		status.PausedBy = pausedByBudget
		status.Reason = formatBudgetReason(b)
	case b.FailureReason != "" && leasedJobCount > 0:
		// The leased jobs may be the last ones, and then the batch becomes done without being reported as paused.
		status.Reason = "pausing once its running rows end: " + b.FailureReason
	case b.FailureReason != "":
		status.State = statePaused
		status.PausedBy = pausedByFailures
		status.Reason = b.FailureReason
	case b.Paused:
		status.State = statePaused
		status.Reason = "paused by an operator"
	default:
		status.Reason, err = m.dependencies.GetWaitReason(ctx, b.Pipeline, reports)
	}
	return status, err
}
