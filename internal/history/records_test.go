package history_test

import (
	"testing"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

func TestUsageCounter_AttributesCallsOfDroppedEventsToTheProviderThatAnswered(t *testing.T) {
	const failedCallCount = job.MaxHistory + 10
	rec := record.Record{State: job.Done, EndedAt: baseTime, Steps: []record.StepRecord{{State: job.StepDone, Provider: "second"}}}
	callUsage := job.Usage{InputTokens: 1}
	for range failedCallCount {
		rec.AppendEvent(job.Event{Kind: job.EventCall, Component: "first", Usage: callUsage})
		rec.Usage = rec.Usage.Plus(callUsage)
	}

	var counter history.UsageCounter
	counter.AddResult(&rec)
	counter.AddResult(&record.Record{State: job.Dead, EndedAt: baseTime, Delivery: true})

	totals := map[string]history.UsageTotal{}
	for _, delta := range counter.ListDeltas() {
		if delta.Dimension == history.ByProvider {
			totals[delta.Group] = delta.UsageTotal
		}
	}
	assertEqual(t, "usage by provider", totals, map[string]history.UsageTotal{
		"first":  {Group: "first", InputTokens: job.MaxHistory},
		"second": {Group: "second", Jobs: 1, InputTokens: failedCallCount - job.MaxHistory},
	})
}
