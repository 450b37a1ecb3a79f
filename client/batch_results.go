package client

import (
	"context"
	"encoding/json"

	"github.com/holdfast/holdfast/internal/batch"
	"github.com/holdfast/holdfast/job"
)

// BatchRow is a row of a batch with its job.
type BatchRow struct {
	Row job.Row
	Job job.Job
	// UsedFallbackTemplate means that the job is done, and that a template answered a step instead of an earlier
	// component of the chain. SubmitBatch runs such a row again.
	UsedFallbackTemplate bool
}

// VisitBatchRows calls visit for every row of a batch in order, with the current state of its job.
// It stops at the first error of visit, and returns that error.
func (c *Client) VisitBatchRows(ctx context.Context, name string, visit func(BatchRow) error) error {
	return c.batches.VisitResults(ctx, name, func(result batch.RowResult) error { return visit(BatchRow(result)) })
}

// BatchResults is VisitBatchRows for a caller that needs only each row and its job.
func (c *Client) BatchResults(ctx context.Context, name string, visit func(job.Row, job.Job) error) error {
	return c.VisitBatchRows(ctx, name, func(row BatchRow) error { return visit(row.Row, row.Job) })
}

// BatchResult is one line of a batch's results in JSON Lines: the job, with the id and the input of its row.
type BatchResult struct {
	job.Job
	RowID string `json:"row_id,omitzero"`
	// Input is the row as it was in its file.
	Input json.RawMessage `json:"input,omitzero"`
}

// ResultOf combines a row and its job, as BatchResults passes them to visit.
func ResultOf(row job.Row, j job.Job) BatchResult {
	result := BatchResult{Job: j, RowID: row.ID, Input: row.Input}
	if len(row.Source) > 0 {
		result.Input = row.Source
	}
	return result
}

// RowUsage is what the latest run of one row's job consumed, including its retries and fallbacks.
type RowUsage struct {
	Input json.RawMessage
	Usage job.Usage
	// CostUSD is zero if no priced component was called.
	CostUSD float64
}

// MeasureBatch returns the usage of up to 1,000 distinct rows of a batch that became done or dead with the prompts and
// models of plan. It omits the rows that consumed nothing. For a batch that does not exist, it returns nil and no error.
func (c *Client) MeasureBatch(ctx context.Context, name string, plan []job.StepPlan) ([]RowUsage, error) {
	measured, err := c.batches.MeasureUsage(ctx, name, plan)
	var usages []RowUsage
	for _, usage := range measured {
		usages = append(usages, RowUsage(usage))
	}
	return usages, err
}
