package batchfile

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/job"
)

// Summary holds the totals of a batch's results. It counts rows, but sums the costs of jobs, because duplicate rows cost nothing.
type Summary struct {
	Rows   int               `json:"rows"`
	States map[job.State]int `json:"states"`
	// TemplateRows counts the rows among States[job.Done] that a fallback template answered.
	TemplateRows int `json:"template_rows"`
	// Levels and Providers count the rows that are done.
	Levels    map[job.Level]int `json:"levels"`
	Providers map[string]int    `json:"providers"`
	CostUSD   float64           `json:"cost_usd"`
	// RetryCostUSD is the part of CostUSD for calls whose answers were not used.
	RetryCostUSD float64 `json:"retry_cost_usd"`
	// CostIncomplete means that CostUSD omits calls whose price or usage is unknown.
	CostIncomplete bool `json:"cost_incomplete,omitzero"`
}

// Summarize returns the summary of a batch's results without writing them.
func Summarize(ctx context.Context, c *client.Client, name string) (Summary, error) {
	builder := newSummaryBuilder()
	err := c.VisitBatchRows(ctx, name, func(row client.BatchRow) error {
		builder.addRow(row)
		return nil
	})
	return builder.summary, err
}

// String formats the summary for a terminal.
func (s Summary) String() string {
	lines := []string{strings.TrimSuffix(fmt.Sprintf("Rows:      %d: %s", s.Rows, formatCounts(s.countOutcomes())), ": ")}
	if len(s.Levels) > 0 {
		lines = append(lines, "Levels:    "+formatCounts(s.Levels))
	}
	if len(s.Providers) > 0 {
		lines = append(lines, "Providers: "+formatCounts(s.Providers))
	}

	switch {
	case s.CostUSD > 0:
		cost := fmt.Sprintf("Cost:      $%s, of which $%s on retries", formatDecimal(s.CostUSD), formatDecimal(s.RetryCostUSD))
		if s.CostIncomplete {
			cost += ", and more on calls with no price"
		}
		lines = append(lines, cost)
	case s.CostIncomplete:
		lines = append(lines, "Cost:      unknown, as calls had no price or reported no usage")
	}
	return strings.Join(lines, "\n")
}

// countOutcomes returns the non-zero counts of States, with TemplateRows separated from the other rows that are done.
func (s Summary) countOutcomes() map[string]int {
	outcomes := map[string]int{"answered by a fallback template": s.TemplateRows}
	for state, rowCount := range s.States {
		outcomes[string(state)] = rowCount
	}
	outcomes[string(job.Done)] -= s.TemplateRows
	maps.DeleteFunc(outcomes, func(_ string, rowCount int) bool { return rowCount == 0 })
	return outcomes
}

// formatCounts lists counts in descending order, as in "3 done, 1 dead".
func formatCounts[Key ~string](counts map[Key]int) string {
	keys := slices.SortedFunc(maps.Keys(counts), func(a, b Key) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
	parts := make([]string, len(keys))
	for i, key := range keys {
		parts[i] = fmt.Sprintf("%d %s", counts[key], key)
	}
	return strings.Join(parts, ", ")
}

// formatDecimal formats number with all its digits and without an exponent.
func formatDecimal(number float64) string { return strconv.FormatFloat(number, 'f', -1, 64) }

// summaryBuilder accumulates rows into a Summary.
type summaryBuilder struct {
	summary Summary
	// countedJobs is the set of jobs whose cost is in summary. It stores hashes of their ids, so that millions of rows
	// take little memory.
	countedJobs map[uint64]struct{}
	hashSeed    maphash.Seed
}

func newSummaryBuilder() *summaryBuilder {
	return &summaryBuilder{
		summary:     Summary{States: map[job.State]int{}, Levels: map[job.Level]int{}, Providers: map[string]int{}},
		countedJobs: map[uint64]struct{}{},
		hashSeed:    maphash.MakeSeed(),
	}
}

// addRow counts row, and reports whether an earlier row has already added the cost of its job.
func (b *summaryBuilder) addRow(row client.BatchRow) (isCostCounted bool) {
	summary := &b.summary
	j := row.Job
	summary.Rows++
	summary.States[j.State]++
	if row.UsedFallbackTemplate {
		summary.TemplateRows++
	}
	if j.State == job.Done {
		summary.Levels[cmp.Or(j.Level, job.Full)]++
		if j.ProviderUsed != "" {
			summary.Providers[j.ProviderUsed]++
		}
	}
	summary.CostIncomplete = summary.CostIncomplete || j.CostIncomplete
	if j.CostUSD == nil && j.Usage == (job.Usage{}) {
		return false
	}

	idHash := maphash.String(b.hashSeed, j.ID)
	if _, ok := b.countedJobs[idHash]; ok {
		return true
	}
	b.countedJobs[idHash] = struct{}{}
	if j.CostUSD != nil {
		summary.CostUSD = job.AddUSD(summary.CostUSD, *j.CostUSD)
	}
	if j.RetryCostUSD != nil {
		summary.RetryCostUSD = job.AddUSD(summary.RetryCostUSD, *j.RetryCostUSD)
	}
	return false
}
