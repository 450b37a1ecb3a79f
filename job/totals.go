package job

import "math"

// Totals holds the counters of one or more workers, since those workers started.
type Totals struct {
	Done      int64 `json:"done"`
	Dead      int64 `json:"dead"`
	Calls     int64 `json:"calls"`
	Retries   int64 `json:"retries"`
	Fallbacks int64 `json:"fallbacks"`
	// CostUSD is the cost of all priced calls, and RetryCostUSD is the part that was charged for failed calls.
	CostUSD      float64 `json:"cost_usd"`
	RetryCostUSD float64 `json:"retry_cost_usd"`
}

// Plus returns the sum of t and u.
func (t Totals) Plus(u Totals) Totals {
	return Totals{
		Done:         t.Done + u.Done,
		Dead:         t.Dead + u.Dead,
		Calls:        t.Calls + u.Calls,
		Retries:      t.Retries + u.Retries,
		Fallbacks:    t.Fallbacks + u.Fallbacks,
		CostUSD:      AddUSD(t.CostUSD, u.CostUSD),
		RetryCostUSD: AddUSD(t.RetryCostUSD, u.RetryCostUSD),
	}
}

// AddUSD returns a+b rounded to nine decimal places, so that a sum prints without floating-point noise.
func AddUSD(a, b float64) float64 { return math.Round((a+b)*1e9) / 1e9 }
