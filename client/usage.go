package client

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/history"
)

// UsageDimension is an attribute by which usage is grouped.
type UsageDimension string

// The dimensions of Usage. ByProvider gives each component the tokens and the cost of its own calls, and the jobs
// that it answered. A group of ByDay is a date in UTC, such as "2027-01-10".
const (
	ByUser     = UsageDimension(history.ByUser)
	ByPipeline = UsageDimension(history.ByPipeline)
	ByProvider = UsageDimension(history.ByProvider)
	ByKey      = UsageDimension(history.ByKey)
	ByDay      = UsageDimension(history.ByDay)
)

// UsageQuery selects the usage of the jobs that ended in a period. A zero time is no bound.
// Usage is stored by the minute, so the period is widened to whole minutes.
type UsageQuery struct {
	By           UsageDimension
	Since, Until time.Time
}

// UsageTotal is the usage of one group.
type UsageTotal struct {
	// Group is empty for the jobs that have no value in the dimension, such as those without a user.
	Group string `json:"group"`
	// Jobs counts each job once, however often it was replayed.
	Jobs         int64   `json:"jobs"`
	InputTokens  int64   `json:"input_tokens"`
	OutputTokens int64   `json:"output_tokens"`
	CostUSD      float64 `json:"cost_usd"`
	// RetryCostUSD is the part of CostUSD that was charged for failed calls.
	RetryCostUSD float64 `json:"retry_cost_usd"`
}

// Usage returns the totals of each group, sorted by group. They include jobs that have expired or been deleted,
// unless the namespace has no history: they then cover the results that JetStream still has.
func (c *Client) Usage(ctx context.Context, query UsageQuery) ([]UsageTotal, error) {
	if !slices.Contains([]UsageDimension{ByUser, ByPipeline, ByProvider, ByKey, ByDay}, query.By) {
		return nil, queryError{fmt.Errorf("by must be user, pipeline, provider, key or day, got %.40q", query.By)}
	}
	if err := validatePeriod(query.Since, query.Until); err != nil {
		return nil, queryError{err}
	}

	sums, err := c.store.SumUsage(ctx, history.UsageQuery{Dimension: history.Dimension(query.By), Since: query.Since, Until: query.Until})
	if err != nil {
		return nil, err
	}
	totals := make([]UsageTotal, len(sums))
	for i, sum := range sums {
		totals[i] = UsageTotal(sum)
	}
	return totals, nil
}
