//go:build interop && linux

package interop

import (
	"io"
	"net/http"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestPromtool_AcceptsMetrics(t *testing.T) {
	t.Parallel()
	// A metric with labels appears only once it has a sample, so first cause a retry, a fallback, a cost and a dead job.
	worker := startChatWorker(t)
	worker.runJob("chat", `"Hello"`)
	_, err := worker.client.Wait(newTimeoutContext(t), worker.submitJob("failing", `"Hello"`))
	assert.NoError(t, err)

	request, err := http.NewRequestWithContext(newTimeoutContext(t), http.MethodGet, worker.url+"/metrics", nil)
	assert.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	assert.NoError(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	assert.NoError(t, err)

	assert.Equal(t, "status", response.StatusCode, http.StatusOK)
	assert.Contains(t, "metrics", string(metrics), "\nholdfast_", `component="second"`)
	runTool(t, string(metrics), "promtool", "check", "metrics")
}

func TestPromtool_AcceptsAlertRules(t *testing.T) {
	t.Parallel()
	runTool(t, "", "promtool", "check", "rules", "--lint-fatal", moduleRoot+"/deploy/prometheus-rules.yaml")
	runTool(t, "", "promtool", "test", "rules", moduleRoot+"/deploy/prometheus-rules_test.yaml")
}
