package history

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// NewRow returns the row of the terminal record rec, without its Private and Result.
func NewRow(rec *record.Record) Row {
	row := Row{
		ID:           rec.ID,
		Input:        rec.Input.JSON,
		Pipeline:     rec.Pipeline,
		State:        rec.State,
		Level:        rec.GetLevel(),
		User:         rec.User,
		Provider:     rec.GetProvider(),
		Batch:        rec.Batch,
		KeyName:      rec.KeyName,
		CreatedAt:    rec.CreatedAt,
		EndedAt:      rec.EndedAt,
		ExpiresAt:    rec.ExpiresAt,
		Attempts:     rec.Attempts,
		InputTokens:  rec.Usage.InputTokens,
		OutputTokens: rec.Usage.OutputTokens,
	}
	if rec.Cost != nil {
		row.CostUSD = &rec.Cost.Total
		row.RetryCostUSD = &rec.Cost.Retry
	}
	return row
}

// MatchesRecord reports whether f selects the job of rec.
func (f Filter) MatchesRecord(rec *record.Record) bool {
	return (f.User == "" || f.User == rec.User) &&
		(f.Pipeline == rec.Pipeline || f.Pipeline == "" && !job.IsDelivery(rec.Pipeline)) &&
		(f.State == "" || f.State == rec.State) &&
		(f.Level == "" || f.Level == rec.GetLevel()) &&
		(f.Provider == "" || f.Provider == rec.GetProvider()) &&
		(f.BatchName == "" || f.BatchName == job.BatchName(rec.Batch)) &&
		!rec.CreatedAt.Before(f.Since) &&
		(f.Until.IsZero() || rec.CreatedAt.Before(f.Until))
}

// UsageCounter adds up the usage of results. Its zero value is empty.
type UsageCounter struct {
	totals map[usageKey]*UsageTotal
	// lastMinute and lastDate cache the date of the previous result, in Unix minutes and as text.
	lastMinute int64
	lastDate   string
}

type usageKey struct {
	dimension Dimension
	minute    int64
	group     string
}

// AddResult adds what the terminal record rec has used since the job's previous result. A job counts once, at its first result.
// A webhook job does not count.
func (c *UsageCounter) AddResult(rec *record.Record) {
	if rec.Delivery {
		return
	}
	minute := rec.EndedAt.Unix() / 60
	if c.totals == nil {
		c.totals = map[usageKey]*UsageTotal{}
	}
	if minute != c.lastMinute || c.lastDate == "" {
		c.lastMinute = minute
		c.lastDate = rec.EndedAt.UTC().Format(time.DateOnly)
	}

	used := getUnreportedUsage(rec)
	c.addUsage(usageKey{dimension: ByUser, minute: minute, group: rec.User}, used)
	c.addUsage(usageKey{dimension: ByPipeline, minute: minute, group: rec.Pipeline}, used)
	c.addUsage(usageKey{dimension: ByKey, minute: minute, group: rec.KeyName}, used)
	c.addUsage(usageKey{dimension: ByDay, minute: minute, group: c.lastDate}, used)

	// Each call counts for its component. The job, and any calls that its history has dropped, count for the one that answered.
	for _, event := range slices.Backward(rec.History) {
		if rec.Reported != nil && (event.Kind == job.EventReplay || event.Kind == job.EventResolve) {
			break
		}
		if call := getCallUsage(&event); call != (UsageTotal{}) {
			c.addUsage(usageKey{dimension: ByProvider, minute: minute, group: event.Component}, call)
			used.AddScaled(call, -1)
		}
	}
	if used != (UsageTotal{}) {
		c.addUsage(usageKey{dimension: ByProvider, minute: minute, group: rec.GetProvider()}, used)
	}
}

func getUnreportedUsage(rec *record.Record) UsageTotal {
	used := UsageTotal{Jobs: 1, InputTokens: rec.Usage.InputTokens, OutputTokens: rec.Usage.OutputTokens}
	if rec.Cost != nil {
		used.CostUSD = rec.Cost.Total
		used.RetryCostUSD = rec.Cost.Retry
	}
	if reported := rec.Reported; reported != nil {
		used.AddScaled(UsageTotal{
			Jobs:         1,
			InputTokens:  reported.Usage.InputTokens,
			OutputTokens: reported.Usage.OutputTokens,
			CostUSD:      reported.Cost.Total,
			RetryCostUSD: reported.Cost.Retry,
		}, -1)
	}
	return used
}

func getCallUsage(event *job.Event) (call UsageTotal) {
	if event.Kind != job.EventCall {
		return call
	}
	call.InputTokens = event.Usage.InputTokens
	call.OutputTokens = event.Usage.OutputTokens
	if event.CostUSD != nil {
		call.CostUSD = *event.CostUSD
	}
	if event.Verdict != "" {
		call.RetryCostUSD = call.CostUSD
	}
	return call
}

func (c *UsageCounter) addUsage(key usageKey, used UsageTotal) {
	total := c.totals[key]
	if total == nil {
		total = &UsageTotal{Group: key.group}
		c.totals[key] = total
	}
	total.AddScaled(used, 1)
}

// AddScaled adds factor times other to the figures of t.
func (t *UsageTotal) AddScaled(other UsageTotal, factor int64) {
	t.Jobs += factor * other.Jobs
	t.InputTokens += factor * other.InputTokens
	t.OutputTokens += factor * other.OutputTokens
	t.CostUSD = job.AddUSD(t.CostUSD, float64(factor)*other.CostUSD)
	t.RetryCostUSD = job.AddUSD(t.RetryCostUSD, float64(factor)*other.RetryCostUSD)
}

// ListDeltas returns the usage that has been added, in any order.
func (c *UsageCounter) ListDeltas() []UsageDelta {
	deltas := make([]UsageDelta, 0, len(c.totals))
	for key, total := range c.totals {
		deltas = append(deltas, UsageDelta{Dimension: key.dimension, Minute: time.Unix(60*key.minute, 0).UTC(), UsageTotal: *total})
	}
	return deltas
}
