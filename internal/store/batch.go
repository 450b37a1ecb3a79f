package store

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/holdfast/holdfast/job"
)

// Batch is the state of a batch that all workers and clients share. The zero value represents a deleted batch.
type Batch struct {
	// Key is the batch's name and a random suffix. Records and queues carry it, so a later batch with the same name shares none.
	Key      string    `json:"key,omitzero"`
	Pipeline string    `json:"pipeline,omitzero"`
	Created  time.Time `json:"created,omitzero"`
	// Manifest is the name of the manifest, which lists Rows rows. It is empty until a submit has stored every row.
	Manifest string          `json:"manifest,omitzero"`
	Rows     int             `json:"rows,omitzero"`
	Layout   json.RawMessage `json:"layout,omitzero"`
	// Storing means that a submit has begun and has not finished.
	Storing bool `json:"storing,omitzero"`
	// CompletePlanVersion is the version of the plan for which the rows were stored. It is empty if they are only a sample.
	CompletePlanVersion string `json:"whole_for,omitzero"`
	// Submitted is when the latest submit began.
	Submitted time.Time `json:"submitted,omitzero"`
	// JobCount is the number of distinct jobs among Rows. Zero means unknown.
	JobCount int `json:"job_count,omitzero"`
	// StaleSequence is the sequence up to which dispatch messages may list cancelled jobs that have no stale marker, or zero.
	StaleSequence uint64 `json:"stale_sequence,omitzero"`

	Paused bool `json:"paused,omitzero"`
	// FailureReason is set if a worker paused the batch because its rows fail. IgnoreFailures disables that pause.
	FailureReason  string `json:"failure_reason,omitzero"`
	IgnoreFailures bool   `json:"ignore_failures,omitzero"`
	// BudgetExhausted means that the batch is paused because a call does not fit in its budget.
	BudgetExhausted bool `json:"broke,omitzero"`
	Cancelled       bool `json:"cancelled,omitzero"`
	// Cancelling means that a cancel of the whole batch has begun and has not finished.
	Cancelling bool `json:"cancelling,omitzero"`
	// CancelledRows counts rows if Cancelled is set, and otherwise the jobs that were cancelled individually.
	CancelledRows int `json:"cancelled_rows,omitzero"`
	// OpenRowCancels counts the individual cancels that have begun and are not in CancelledRows yet.
	OpenRowCancels int `json:"open_row_cancels,omitzero"`
	// Deleting means that a delete has begun, so any part of the batch may be missing.
	Deleting bool `json:"deleting,omitzero"`

	// Budget is the upper bound on the batch's cost, or zero for none. Budget and Spent are in USD.
	Budget float64 `json:"budget,omitzero"`
	Spent  float64 `json:"spent,omitzero"`
	// LargestOverrunUSD is the highest cost so far of a call that cost more than was reserved for it.
	LargestOverrunUSD float64 `json:"largest,omitzero"`
	// Reserved holds each worker's reservation.
	Reserved map[string]Reservation `json:"reserved,omitzero"`
	// RefusedCallUSD is the cost bound of the call that did not fit in the budget. It is meaningful while BudgetExhausted is set.
	RefusedCallUSD float64 `json:"refused_call_usd,omitzero"`
}

// Reservation is the most that one worker's calls in flight may cost. After Until, it counts as spent.
type Reservation struct {
	USD   float64   `json:"usd"`
	Until time.Time `json:"until"`
}

// getBatchClassQueue returns a Queue with the pipeline and the class of batch, and no stage.
func getBatchClassQueue(batch Batch) Queue {
	return Queue{Pipeline: batch.Pipeline, Class: BatchClass(batch.Key)}
}

// ListBatchQueues returns the queues of the batch with batchKey.
func (s *Store) ListBatchQueues(ctx context.Context, batchKey string) (queues []Queue, err error) {
	rows, err := s.Queues().List(ctx)
	for _, row := range rows {
		if row.Value.Class == BatchClass(batchKey) {
			queues = append(queues, row.Value)
		}
	}
	return queues, err
}

// DeleteBatchMessages deletes the dispatch messages, schedules and stale markers of a batch whose jobs are all terminal.
func (s *Store) DeleteBatchMessages(ctx context.Context, batch Batch) error {
	classFilter := getBatchClassQueue(batch).ClassKey() + ".>"
	return s.client.PurgeAll(ctx, s.names.jobsStream,
		s.names.schedulePrefix+classFilter, s.names.dispatchPrefix+classFilter, s.getBatchStaleMarkerFilter(batch))
}

// DeleteBatch deletes everything that is stored for a paused batch. If it is interrupted, a second call completes it.
func (s *Store) DeleteBatch(ctx context.Context, batch Batch) error {
	name := job.BatchName(batch.Key)
	queues, err := s.ListBatchQueues(ctx, batch.Key)
	err = errors.Join(err, s.client.PurgeAll(ctx, s.names.jobsStream, s.getBatchRecordFilter(batch)))
	err = errors.Join(err, s.client.PurgeAll(ctx, s.names.batchesStream, s.getManifestFilter(name)))
	err = errors.Join(err, s.deleteBatchHistory(ctx, batch.Key))
	err = errors.Join(err, s.DeleteBatchMessages(ctx, batch))
	err = errors.Join(err, s.client.PurgeAll(ctx, s.names.deadLetterStream, s.getBatchDeadLetterFilter(batch)))
	for _, jobQueue := range queues {
		_, updateErr := s.Queues().Update(ctx, jobQueue.Key(), resetToZero)
		err = errors.Join(err, updateErr, s.DeleteConsumer(ctx, jobQueue))
	}
	if err != nil {
		return err
	}

	_, err = s.Batches().Update(ctx, name, resetToZero)
	return err
}

// PurgeEarlierRecords deletes the records that have the name of batch, up to lastSequence. A crash of the server can bring back
// records of a deleted batch (see tombstone.go), which a new batch with its name would take for its own.
func (s *Store) PurgeEarlierRecords(ctx context.Context, batch Batch, lastSequence uint64) error {
	return s.client.PurgeUpTo(ctx, s.names.jobsStream, s.getBatchRecordFilter(batch), lastSequence)
}

func (s *Store) deleteBatchHistory(ctx context.Context, batchKey string) error {
	service, err := s.GetHistory(ctx)
	if service == nil {
		return err
	}
	return service.DeleteBatch(ctx, batchKey)
}

// resetToZero is an argument for Table.Update that stores the zero value, which watchers treat as a deletion.
func resetToZero[T any](stored *T) (isModified bool) {
	var zero T
	*stored = zero
	return true
}
