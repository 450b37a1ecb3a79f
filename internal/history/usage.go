package history

import "time"

// Dimension is an attribute by which usage is grouped.
type Dimension string

// The dimensions. A group of ByDay is a date in UTC, such as "2027-01-10".
const (
	ByUser     Dimension = "user"
	ByPipeline Dimension = "pipeline"
	ByProvider Dimension = "provider"
	ByKey      Dimension = "key"
	ByDay      Dimension = "day"
)

// UsageQuery selects the usage of the minutes that overlap the period from Since until before Until. A zero time is no bound.
type UsageQuery struct {
	Dimension Dimension `json:"dimension"`
	Since     time.Time `json:"since,omitzero"`
	Until     time.Time `json:"until,omitzero"`
}

// UsageTotal is the usage of one group. Group is empty for the jobs that have no value in the dimension.
type UsageTotal struct {
	Group        string `json:"group"`
	Jobs         int64  `json:"jobs"`
	InputTokens  int64  `json:"input_tokens"`
	OutputTokens int64  `json:"output_tokens"`
	// CostUSD and RetryCostUSD are rounded as by job.AddUSD.
	CostUSD      float64 `json:"cost_usd"`
	RetryCostUSD float64 `json:"retry_cost_usd"`
}

// UsageDelta is the usage of one group's jobs that ended in one minute.
type UsageDelta struct {
	Dimension Dimension
	Minute    time.Time
	UsageTotal
}
