package membership

import (
	"fmt"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/outcomes"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// jobCounters is an engine.Observer that counts a worker's calls and terminal jobs for its reports. The zero value is ready to use.
type jobCounters struct {
	mu     sync.Mutex
	totals job.Totals
	// windows holds the recent outcomes of each pipeline.
	windows map[string]*outcomes.Window
}

// OnCall implements engine.Observer.
func (c *jobCounters) OnCall(_ *record.Record, call engine.CallEvent) {
	increment := job.Totals{Calls: 1}
	if call.IsRetry {
		increment.Retries = 1
	}
	if call.IsFallback {
		increment.Fallbacks = 1
	}
	if call.CostUSD != nil {
		increment.CostUSD = *call.CostUSD
	}
	if call.Verdict != "" { // Only a failed call has a verdict.
		increment.RetryCostUSD = increment.CostUSD
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals = c.totals.Plus(increment)
}

// OnTerminal implements engine.Observer.
func (c *jobCounters) OnTerminal(rec *record.Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	window := c.ensureWindow(rec.Pipeline)
	if rec.State == job.Dead {
		c.totals.Dead++
		window.AddDead(time.Now(), fmt.Sprintf("%s: %s", rec.Error.Type, job.TruncateString(rec.Error.Message, job.MaxReason)))
	} else {
		c.totals.Done++
		window.AddDone(time.Now())
	}
}

// ensureWindow returns the window of pipeline, which it creates on first use. The caller holds c.mu.
func (c *jobCounters) ensureWindow(pipeline string) *outcomes.Window {
	if window, ok := c.windows[pipeline]; ok {
		return window
	}
	if c.windows == nil {
		c.windows = map[string]*outcomes.Window{}
	}
	window := &outcomes.Window{}
	c.windows[pipeline] = window
	return window
}

func (c *jobCounters) getTotals() job.Totals {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.totals
}

func (c *jobCounters) summarizeOutcomes() map[string]outcomes.Summary {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	summaries := make(map[string]outcomes.Summary, len(c.windows))
	for pipeline, window := range c.windows {
		summaries[pipeline] = window.Summarize(now)
	}
	return summaries
}
