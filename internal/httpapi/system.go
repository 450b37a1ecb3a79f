package httpapi

import (
	"net/http"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/endpoint"
)

func (s *server) listPipelines(r *http.Request) (endpoint.Response, error) {
	pipelines, err := s.Client.Pipelines(r.Context())
	return endpoint.RespondOK(map[string][]client.Pipeline{"pipelines": pipelines}, err)
}

// setPipelineState serves /pipelines/NAME/pause and /resume.
func (s *server) setPipelineState(r *http.Request) (endpoint.Response, error) {
	name, action, err := parseAction(r, "pause", "resume")
	if err != nil {
		return endpoint.Response{}, err
	}
	if err := checkParameterNames(r, "id"); err != nil {
		return endpoint.Response{}, err
	}

	applyAction := s.Client.Resume
	if action == "pause" {
		applyAction = s.Client.Pause
	}
	if err := applyAction(r.Context(), name); err != nil {
		return endpoint.Response{}, err
	}
	return endpoint.RespondOK(s.Client.Pipeline(r.Context(), name))
}

func (s *server) listCircuits(r *http.Request) (endpoint.Response, error) {
	circuits, err := s.Client.Circuits(r.Context())
	return endpoint.RespondOK(map[string][]client.Circuit{"circuits": circuits}, err)
}

// setCircuitState serves /circuits/NAME/open, /close and /auto.
func (s *server) setCircuitState(r *http.Request) (endpoint.Response, error) {
	name, action, err := parseAction(r, string(client.ForceOpen), string(client.ForceClosed), string(client.Auto))
	if err != nil {
		return endpoint.Response{}, err
	}
	query := newQueryParser(r, "id", "for")
	duration := query.parseDuration("for")
	if query.err != nil {
		return endpoint.Response{}, query.err
	}
	return endpoint.RespondOK(s.Client.SetCircuit(r.Context(), name, client.Setting(action), duration))
}

func (s *server) getStatus(r *http.Request) (endpoint.Response, error) {
	return endpoint.RespondOK(s.Client.Status(r.Context()))
}

// getHealth responds with 200 at every degradation level. Orchestrators use /healthz and /readyz instead.
func (s *server) getHealth(r *http.Request) (endpoint.Response, error) {
	return endpoint.RespondOK(s.Client.Health(r.Context()))
}

// checkResponse is the body of a successful liveness or readiness check.
type checkResponse struct {
	Status string `json:"status"`
}

func (s *server) checkLiveness(*http.Request) (endpoint.Response, error) {
	return endpoint.RespondOK(checkResponse{Status: "ok"}, nil)
}

func (s *server) checkReadiness(*http.Request) (endpoint.Response, error) {
	if !s.Ready() {
		return endpoint.Response{}, endpoint.Problemf(http.StatusServiceUnavailable, "not_ready",
			"the worker is starting, draining or disconnected from NATS")
	}
	return endpoint.RespondOK(checkResponse{Status: "ready"}, nil)
}
