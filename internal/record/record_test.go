package record

import (
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

func TestAppendEvent_KeepsFirstAndLastEvents(t *testing.T) {
	const eventCount = 1000
	var rec Record
	for i := range eventCount {
		rec.AppendEvent(job.Event{Status: i, Reason: strings.Repeat("é", job.MaxReason)})
	}

	history := rec.History
	assert.Equal(t, "events kept", len(history), job.MaxHistory)
	assert.Equal(t, "events dropped", rec.HistoryDropped, eventCount-job.MaxHistory)
	assert.Equal(t, "first event", history[0].Status, 0)
	assert.Equal(t, "last event", history[len(history)-1].Status, eventCount-1)
	assert.Equal(t, "reason bytes", len(history[0].Reason), job.MaxReason+len("…"))
}
