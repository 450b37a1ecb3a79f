//go:build interop && linux

package interop

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// htmlText appears in a job's id, input, error and output. The dashboard must show it as text, and not as elements.
const htmlText = `<img src=x onerror=alert(1)><b>tides</b>`

func TestDashboard_RecoversDeadJobs(t *testing.T) {
	t.Parallel()
	var isHealthy atomic.Bool
	endpoint := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, _ *http.Request) {
		if !isHealthy.Load() {
			http.Error(writer, htmlText, http.StatusUnprocessableEntity)
			return
		}
		fmt.Fprint(writer, strconv.Quote("recovered "+htmlText))
	}))
	t.Cleanup(endpoint.Close)
	worker := startWorker(t, fmt.Sprintf("components:\n  api: {kind: http, url: %q}\npipelines:\n  ask: {use: [api]}\n", endpoint.URL))
	const (
		replayedID = htmlText + "?#%"
		resolvedID = "resolved"
		bulkID     = "bulk"
	)
	for _, id := range []string{replayedID, resolvedID, bulkID} {
		worker.submitRequest(job.Request{ID: id, Pipeline: "ask", Input: []byte(strconv.Quote(htmlText))})
		worker.waitForJob(id, job.Dead)
	}
	tab := openTab(t, worker.url)
	checkBreakerAndPauseButtons(tab)

	tab.waitForText("#dlq", htmlText)
	tab.clickButton("Show " + replayedID)
	tab.waitForText("#job pre", htmlText)
	tab.waitForText("#timeline", "reject · 422")
	tab.waitForText("#timeline", "dead")

	isHealthy.Store(true)
	tab.clickButton("Replay " + replayedID)
	tab.waitForText("#job-state .badge", "done")
	tab.waitForText("#job pre", "recovered "+htmlText)
	tab.waitForText("#timeline", "replay")
	imageCount, err := chromedp.Run(tab.ctx, chromedp.Evaluate[int](`document.querySelectorAll("main img, #toast img").length`))
	assert.NoError(t, err)
	assert.Equal(t, "img elements made from the job's text", imageCount, 0)

	// A JavaScript number cannot represent this integer, so the dashboard must send the text unchanged.
	const largeIntegerJSON = `{"n":9007199254740993}`
	tab.waitForText("#dlq tbody tr", resolvedID)
	tab.clickButton("Resolve " + resolvedID)
	tab.submitDialog(largeIntegerJSON)
	assert.Equal(t, "output of the resolved job", string(worker.waitForJob(resolvedID, job.Done).Output), largeIntegerJSON)

	tab.waitForText("#dlq tbody tr", bulkID)
	tab.clickButton("Replay all matching")
	tab.waitForText("dialog", "Replay 1 job?")
	tab.submitDialog("")
	worker.waitForJob(bulkID, job.Done)
	tab.waitForText("#dlq", "No dead letters")

	isHealthy.Store(false)
	checkPaginationAndFilter(tab, worker)
	checkRateTracker(tab)

	worker.Stop(syscall.SIGKILL)
	tab.waitForText("#lost", "Lost contact")
}

func checkBreakerAndPauseButtons(tab browserTab) {
	tab.clickButton("Force open api")
	tab.waitForText("#breakers .badge", "open")
	tab.waitForText("#level", "api is forced open since")
	tab.clickButton("Back to auto api")
	tab.waitForText("#breakers .bar", "Force open\nForce closed")
	tab.clickButton("Force closed api")
	tab.waitForText("#breakers", "forced")
	tab.waitForText("#breakers .badge", "closed")

	tab.clickButton("Pause ask")
	tab.waitForText("#level", "Paused: ask")
	tab.clickButton("Resume ask")
	tab.waitForText("#pipelines button", "Pause")
}

// checkPaginationAndFilter creates one more dead letter than a page holds. The DLQ must be empty, and every call must fail.
func checkPaginationAndFilter(tab browserTab, worker *workerProcess) {
	for range 11 {
		worker.submitJob("ask", `"again"`)
	}
	tab.waitForText("#dlq select", "ask (11)")
	tab.waitForText("#dlq .tools", "Next")
	tab.clickButton("Next page")
	tab.waitForText("#dlq .tools", "Page 2")

	tab.typeText("#dlq select", "ask")
	tab.waitForText("#dlq .tools", "Page 1")
	tab.clickButton("Replay all matching")
	tab.waitForText("dialog", "Replay 11 jobs?")
	tab.waitForText("dialog", "letters of ask")
}

// checkRateTracker passes four status samples to the dashboard's rate computation. Worker a finishes one job a second
// throughout. Worker b joins with large totals, restarts and leaves, none of which may change the rate.
func checkRateTracker(tab browserTab) {
	rates, err := chromedp.Run(tab.ctx, chromedp.Evaluate[string](`import("/assets/rates.js").then(({rateTracker}) => {
		const addSample = rateTracker();
		const newWorker = (id, started, done) => ({id, started, totals: {done}});
		return [[], [newWorker("b", 1, 9000)], [newWorker("b", 2, 50)], []]
			.map((others, i) => addSample({at: new Date(i * 1000).toISOString(), workers: [newWorker("a", 1, i), ...others]}))
			.at(-1).map((point) => point.done).join();
	})`, chromedp.EvalAwaitPromise))
	assert.NoError(tab.t, err)
	assert.Equal(tab.t, "done jobs per second", rates, "1,1,1")
}

func TestDashboard_PromptsForToken(t *testing.T) {
	t.Parallel()
	const token = "dashboard-test-token-0123456789"
	assert.NoError(t, buildWorkerOnce())
	httpAddress := findFreeAddress(t)
	workerURL := "http://" + httpAddress
	checkReady := func() error { return proc.CheckURL(t.Context(), workerURL+"/readyz") }
	startProcess(t, checkReady, []string{"HOLDFAST_TOKEN=" + token},
		filepath.Join(binaryDirectory, "worker"), "demo", "--http", httpAddress, "--listen", "off", "--data", t.TempDir())

	tab := openTab(t, workerURL)
	tab.waitForText("dialog", "needs its HOLDFAST_TOKEN")
	tab.typeText("dialog input", "wrong\r")
	tab.waitForText("dialog", "refused that token")
	tab.submitDialog(token)
	tab.waitForText("#pipelines", "research")

	// The dashboard keeps the token when the page is loaded again.
	tab.loadPage(workerURL)
	tab.waitForText("#pipelines", "research")
}
