package httpapi

import (
	"net/http"
	"time"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/job"
)

// replayRequest is the body of POST /dlq/replay.
type replayRequest struct {
	IDs       []string      `json:"ids"`
	All       bool          `json:"all"`
	Pipeline  string        `json:"pipeline"`
	Error     job.ErrorType `json:"error"`
	Component string        `json:"component"`
	Since     job.Duration  `json:"since"`
	OlderThan job.Duration  `json:"older_than"`
	Limit     int           `json:"limit"`
	DryRun    bool          `json:"dry_run"`
	FromStart bool          `json:"from_start"`
	Rate      float64       `json:"rate"`
	Force     bool          `json:"force"`
}

// validateFields requires an explicit selection, so that an empty body cannot replay every dead letter.
func (r replayRequest) validateFields() error {
	hasFilter := r.Pipeline != "" || r.Error != "" || r.Component != "" || r.Since != 0 || r.OlderThan != 0
	switch {
	case r.Since < 0 || r.OlderThan < 0 || r.Limit < 0 || r.Rate < 0:
		return endpoint.Invalidf("since, older_than, limit and rate must not be negative, got %s, %s, %d and %g",
			time.Duration(r.Since), time.Duration(r.OlderThan), r.Limit, r.Rate)
	case r.IDs != nil && len(r.IDs) == 0:
		return endpoint.Invalidf("no dead letters are selected: ids is empty")
	case r.IDs != nil && r.All:
		return endpoint.Invalidf("the body has both ids and all: send one of them")
	case r.IDs == nil && !r.All && !hasFilter:
		return endpoint.Invalidf(`no dead letters are selected: send ids, a filter or "all": true`)
	}
	return CheckErrorType(r.Error)
}

func (s *server) replayDeadLetters(r *http.Request) (endpoint.Response, error) {
	// Ignoring the query would turn ?dry_run=true into a real replay.
	if r.URL.RawQuery != "" {
		return endpoint.Response{}, endpoint.Invalidf("this endpoint accepts no query parameters: put them in the JSON body")
	}
	var request replayRequest
	if err := endpoint.ReadObject(r, &request, `{"pipeline": "chat", "dry_run": true}`); err != nil {
		return endpoint.Response{}, err
	}
	if err := request.validateFields(); err != nil {
		return endpoint.Response{}, err
	}

	filter := dlq.Filter{
		IDs:       request.IDs,
		Pipeline:  request.Pipeline,
		Error:     request.Error,
		Component: request.Component,
		Since:     time.Duration(request.Since),
		OlderThan: time.Duration(request.OlderThan),
		Limit:     request.Limit,
	}
	options := dlq.ReplayOptions{DryRun: request.DryRun, FromStart: request.FromStart, Rate: request.Rate, Force: request.Force}
	return endpoint.RespondOK(s.Client.Replay(r.Context(), filter, options))
}

// retryResponse is the body of the response to POST /dlq/retry/{id}.
type retryResponse struct {
	Status string  `json:"status"`
	Job    job.Job `json:"job"`
}

// retryDeadLetter replays one dead letter, and optionally waits for its result.
func (s *server) retryDeadLetter(r *http.Request) (endpoint.Response, error) {
	wait, err := parseWaitParameter(r, "id")
	if err != nil {
		return endpoint.Response{}, err
	}

	id := r.PathValue("id")
	report, err := s.Client.Replay(r.Context(), dlq.Filter{IDs: []string{id}}, dlq.ReplayOptions{})
	if err != nil {
		return endpoint.Response{}, err
	}
	if report.Skipped > 0 {
		return endpoint.Response{}, endpoint.Problemf(http.StatusConflict, "conflict",
			"the dead letter cannot be replayed: it is undecodable, or its pipeline is unknown")
	}

	replayed, err := s.Client.Get(r.Context(), id)
	if err != nil {
		return endpoint.Response{}, err
	}
	latest := s.jobWaiter.WaitForStored(r.Context(), replayed, wait)
	return endpoint.RespondOK(retryResponse{Status: getRetryStatus(latest.State), Job: latest}, nil)
}

func getRetryStatus(state job.State) string {
	switch {
	case state == job.Done:
		return "success"
	case state.IsTerminal():
		return "failed_again"
	}
	return "queued"
}
