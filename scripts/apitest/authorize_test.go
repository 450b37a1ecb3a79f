package apitest

import (
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestAuthorize_RejectsCrossOriginRequests(t *testing.T) {
	s := startSystem(t, "")
	for _, header := range [][]string{
		{"Origin", "https://example.com"}, {"Origin", "null"}, {"Sec-Fetch-Site", "cross-site"}, {"Host", "example.com"},
	} {
		s.sendRequest("POST /jobs", `{"pipeline": "echo", "input": 1}`, header...).assertResponse(403, "error.type", "forbidden")
		s.sendRequest("GET /dlq", "", header...).assertResponse(403)
	}
	for _, header := range [][]string{
		{"Origin", s.url}, {"Sec-Fetch-Site", "same-origin"}, {"Host", "localhost:1"}, {"Host", "[::1]:1"},
	} {
		s.sendRequest("GET /dlq", "", header...).assertResponse(200)
	}
}

func TestAuthorize_HealthChecksNeedNoToken(t *testing.T) {
	s := startSystem(t, "s3cret")
	s.sendRequest("GET /dlq", "").assertError(401, "unauthorized", "HOLDFAST_TOKEN")
	s.sendRequest("GET /nowhere", "", "Authorization", "Bearer s3cre").assertResponse(401)
	s.sendRequest("GET /dlq", "", "Authorization", "bearer s3cret", "Host", "holdfast.example").assertResponse(200)

	s.stopWorker()
	s.sendRequest("GET /healthz", "").assertResponse(200, "status", "ok")
	s.sendRequest("GET /readyz", "").assertError(503, "not_ready", "draining")
}

func TestAuthorize_DashboardNeedsNoTokenButMetricsDo(t *testing.T) {
	s := startSystem(t, "secret")
	s.sendRequest("GET /", "").assertResponse(200)
	s.sendRequest("GET /", "", "Sec-Fetch-Site", "cross-site").assertResponse(403)
	s.sendRequest("GET /assets/none.js", "").assertResponse(404)
	s.sendRequest("GET /metrics", "").assertResponse(401)
	metrics := s.sendRequest("GET /metrics", "", "Authorization", "Bearer secret").assertResponse(200)
	assert.Equal(t, "metrics", metrics.body, "up 1\n")
}
