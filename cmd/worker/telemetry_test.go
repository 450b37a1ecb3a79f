package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
)

func TestTelemetry_ExportsTracesAtExit(t *testing.T) {
	sh := newShell(t)
	sh.startProvider(func(fake.Call) fake.Reply { return fake.Reply{Status: http.StatusInternalServerError} })
	var received testenv.LockedBuffer
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/traces" && r.Header.Get("X-Api-Key") == "k" {
			_, _ = io.Copy(&received, r.Body) // A truncated body fails to decode below.
		}
	}))
	defer receiver.Close()
	worker, sh := sh.withEnv("OTEL_EXPORTER_OTLP_ENDPOINT="+receiver.URL,
		"OTEL_EXPORTER_OTLP_HEADERS=x-api-key=k", "OTEL_BSP_SCHEDULE_DELAY=600000").startWorker()
	sh.runCommand(0, "submit", "job", "chat", "private words", "--id", "a")
	sh.waitForField("state", "dead", "submit", "get", "a")
	worker.sendSignal(syscall.SIGINT).waitForExit(0)

	var export collector.ExportTraceServiceRequest
	assert.NoError(t, proto.Unmarshal([]byte(received.String()), &export))
	var names []string
	traces := map[string]bool{}
	for _, resource := range export.GetResourceSpans() {
		for _, span := range resource.GetScopeSpans()[0].GetSpans() {
			names = append(names, span.GetName())
			traces[string(span.GetTraceId())] = true
		}
	}
	assert.DeepEqual(t, "span names", names, []string{"call api", "call api", "process chat"})
	assert.Equal(t, "trace count", len(traces), 1)
	assert.Equal(t, "export contains the job's input", strings.Contains(received.String(), "private words"), false)
}
