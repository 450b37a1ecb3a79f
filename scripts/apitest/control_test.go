package apitest

import "testing"

func TestControls_PausePipelineAndForceBreaker(t *testing.T) {
	s := startSystem(t, "")
	pipeline := s.sendRequest("GET /pipelines", "").getField("pipelines.0.name")
	s.sendRequest("POST /pipelines/"+pipeline+"/pause", "").assertResponse(200, "paused", "true")
	s.sendRequest("POST /pipelines/"+pipeline+"/resume", "").assertResponse(200, "paused", "false")
	s.sendRequest("POST /pipelines/"+pipeline+"/pause?for=10m", "").assertError(400, "invalid_request", `"for"`)
	s.sendRequest("GET /health", "").assertResponse(200, "degradation_level", "full", "down", "[]")

	name := s.sendRequest("GET /circuits", "").getField("circuits.0.name")
	s.sendRequest("POST /circuits/"+name+"/open?for=1h", "").assertResponse(200, "state", "open")
	s.sendRequest("GET /health", "").assertResponse(200, "degradation_level", "emergency", "down.0", name,
		"reasons.0.type", "breaker_open", "reasons.0.component", name)
	s.sendRequest("POST /circuits/"+name+"/auto", "").assertResponse(200, "state", "half_open")
	s.sendRequest("POST /circuits/"+name+"/shut", "").assertError(404, "not_found", "/open")
	s.sendRequest("POST /circuits/none/open", "").assertError(404, "not_found", name)
}
