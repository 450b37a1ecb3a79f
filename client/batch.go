package client

import (
	"context"
	"encoding/json"
	"iter"
	"time"

	"github.com/holdfast/holdfast/internal/batch"
	"github.com/holdfast/holdfast/job"
)

// Batch is the state and the progress of a batch.
type Batch struct {
	Name     string `json:"name"`
	Pipeline string `json:"pipeline"`
	// State is "storing" until a submit has stored every row, then "running", "paused", "done" or "cancelled".
	State string `json:"state"`
	// Reason says why the batch is paused, or why its jobs are waiting.
	Reason string `json:"reason,omitzero"`
	// PausedBy is set if the batch was paused automatically, and is empty if an operator paused it.
	PausedBy PauseCause `json:"paused_by,omitzero"`
	// Rows is the sum of Done, Failed, Cancelled and Pending, which count the rows by the state of their jobs.
	Rows      int     `json:"rows"`
	Done      int     `json:"done"`
	Failed    int     `json:"failed"`
	Cancelled int     `json:"cancelled"`
	Pending   int     `json:"pending"`
	SpentUSD  float64 `json:"spent_usd"`
	// BudgetUSD is zero if the batch has no budget.
	BudgetUSD float64   `json:"budget_usd,omitzero"`
	CreatedAt time.Time `json:"created_at"`
	// Layout is the BatchSpec.Layout that the batch was submitted with.
	Layout json.RawMessage `json:"layout,omitzero"`
}

// PauseCause is the reason for an automatic pause of a batch.
type PauseCause string

// The causes of an automatic pause.
const (
	PausedByBudget   PauseCause = "budget"
	PausedByFailures PauseCause = "failures"
)

// BatchSpec holds the settings of one call of SubmitBatch.
type BatchSpec struct {
	// Name is 1 to 64 letters, digits, '_', '-' or '.'. Pipeline is the pipeline that runs the rows.
	Name, Pipeline string
	// BudgetUSD is an upper bound on the cost of the batch, summed over all its submits. Zero leaves the budget unchanged.
	BudgetUSD float64
	// Layout is JSON of the caller's choice that describes the source of the rows. It is stored unchanged.
	Layout json.RawMessage
	// Sample means that the rows are only the first rows of a file.
	// The submit returns ErrConflict if the batch already has all rows for the same prompts and models.
	Sample bool
	// Exclusive makes the submit return ErrConflict if a batch of that name exists with another Layout,
	// such as one that a concurrent submit has created.
	Exclusive bool
	// WholeRequests means that each input is a request body. Otherwise a model is sent only the fields that are request parameters.
	WholeRequests bool
	// User is the user of the jobs that this submit creates. It is not part of their ids, and an existing job keeps its user.
	User string
	// IgnoreFailures keeps the batch running when nearly all of its recent rows fail. By default that pauses it.
	IgnoreFailures bool
}

// Receipt counts the rows of one call of SubmitBatch.
type Receipt struct {
	// Rows is the sum of New, Rerun and Kept.
	Rows int `json:"rows"`
	// New counts the rows whose job was created.
	New int `json:"new"`
	// Rerun counts the rows whose existing job was enqueued again.
	Rerun int `json:"rerun"`
	// Kept counts the rows whose job was left unchanged, and the rows that repeat an earlier row.
	Kept int `json:"kept"`
}

// SubmitBatch creates a batch with rows, or replaces the rows of an existing batch, and stores the jobs that are missing.
//
// A job's id is a hash of its row and of the pipeline's prompts and models. Submitting the same rows again therefore costs
// nothing, and a changed row never gets the old answer. The order of an input's top-level members does not affect the id.
// A job runs again if it is dead or cancelled, or if its answer came from a fallback template or from other prompts or models.
//
// progress, which may be nil, receives the number of rows stored so far.
func (c *Client) SubmitBatch(
	ctx context.Context, spec BatchSpec, rows iter.Seq2[job.Row, error], progress func(stored int),
) (Receipt, error) {
	receipt, err := c.batches.Submit(ctx, batch.Spec(spec), rows, progress)
	return Receipt(receipt), err
}

// BatchRowsMissing counts the rows of a batch that are not among rows. Submitting rows would remove them from the batch.
func (c *Client) BatchRowsMissing(ctx context.Context, name string, rows iter.Seq2[job.Row, error]) (missing int, err error) {
	return c.batches.CountMissingRows(ctx, name, rows)
}

// Batch returns the current state of a batch, or ErrNotFound.
func (c *Client) Batch(ctx context.Context, name string) (Batch, error) {
	status, err := c.batches.GetStatus(ctx, name)
	return convertBatchStatus(status), err
}

// Batches lists every batch, oldest first.
func (c *Client) Batches(ctx context.Context) ([]Batch, error) {
	statuses, err := c.batches.ListStatuses(ctx)
	if err != nil {
		return nil, err
	}
	batches := make([]Batch, len(statuses))
	for i, status := range statuses {
		batches[i] = convertBatchStatus(status)
	}
	return batches, nil
}

// PauseBatch makes every worker start no more calls for the batch.
func (c *Client) PauseBatch(ctx context.Context, name string) (Batch, error) {
	status, err := c.batches.Pause(ctx, name)
	return convertBatchStatus(status), err
}

// ResumeBatch continues a paused batch. A budgetUSD above zero replaces its budget, and includes what it has already spent.
// A batch that was paused because its rows fail is not paused for that cause again until its next submit.
func (c *Client) ResumeBatch(ctx context.Context, name string, budgetUSD float64) (Batch, error) {
	status, err := c.batches.Resume(ctx, name, budgetUSD)
	return convertBatchStatus(status), err
}

// CancelBatch cancels the batch's jobs that are not in a terminal state, and keeps its results. Submitting the rows again
// runs the cancelled jobs. If the call is interrupted, the batch stays paused until it is cancelled again.
func (c *Client) CancelBatch(ctx context.Context, name string) (Batch, error) {
	status, err := c.batches.Cancel(ctx, name)
	return convertBatchStatus(status), err
}

// DeleteBatch deletes a batch with its jobs, results and dead letters.
// If the call is interrupted, the batch has no rows, and stays paused until it is deleted or submitted again.
func (c *Client) DeleteBatch(ctx context.Context, name string) error {
	return c.batches.Delete(ctx, name)
}

func convertBatchStatus(status batch.Status) Batch {
	return Batch{
		Name:      status.Name,
		Pipeline:  status.Pipeline,
		State:     status.State,
		Reason:    status.Reason,
		PausedBy:  PauseCause(status.PausedBy),
		Rows:      status.Rows,
		Done:      status.Done,
		Failed:    status.Failed,
		Cancelled: status.Cancelled,
		Pending:   status.Pending,
		SpentUSD:  status.SpentUSD,
		BudgetUSD: status.BudgetUSD,
		CreatedAt: status.CreatedAt,
		Layout:    status.Layout,
	}
}
