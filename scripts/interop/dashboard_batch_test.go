//go:build interop && linux

package interop

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

func TestDashboard_PausesResumesAndCancelsBatch(t *testing.T) {
	t.Parallel()
	api := fake.HTTP(fake.Echo)
	t.Cleanup(api.Close)
	worker := startWorker(t, fmt.Sprintf(`
components:
  api: {kind: http, url: %q, price: {call: 1}}
pipelines:
  ask: {use: [api]}
`, api.URL))
	rows := func(yield func(job.Row, error) bool) {
		for i := range 20 {
			if !yield(job.Row{Input: fmt.Append(nil, i)}, nil) {
				return
			}
		}
	}
	spec := client.BatchSpec{Name: "night", Pipeline: "ask", BudgetUSD: 3}
	_, err := worker.client.SubmitBatch(newTimeoutContext(t), spec, rows, func(int) {})
	assert.NoError(t, err)

	tab := openTab(t, worker.url)
	tab.waitForText("#batches .badge", "paused")
	tab.waitForText("#batches", "3 of 20 done")
	tab.waitForText("#batches", "$3.00 of $3.00")
	tab.waitForText("#batches .note", "budget")

	// The paused pipeline keeps the batch unfinished after it resumes.
	tab.clickButton("Pause ask")
	tab.waitForText("#level", "Paused: ask")
	tab.clickButton("Resume batch night")
	tab.waitForText("dialog", "$3.00 spent")
	_, err = chromedp.Run(tab.ctx, chromedp.Evaluate[string](`document.querySelector("dialog input").value = "50"`))
	assert.NoError(t, err)
	tab.submitDialog("")
	tab.waitForText("#batches", "of $50.00")

	tab.clickButton("Pause batch night")
	tab.waitForText("#batches .badge", "paused")
	tab.clickButton("Cancel batch night")
	tab.submitDialog("")
	tab.waitForText("#batches .badge", "cancelled")
}
