package httpapi

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/job"
)

// submitJob responds with 200 if the job is terminal by the end of the wait, and otherwise with 202.
func (s *server) submitJob(r *http.Request) (endpoint.Response, error) {
	wait, err := parseWaitParameter(r)
	if err != nil {
		return endpoint.Response{}, err
	}
	request, err := readJobRequest(r)
	if err != nil {
		return endpoint.Response{}, err
	}

	submitted, err := s.Client.Submit(r.Context(), request)
	if err != nil {
		return endpoint.Response{}, err
	}
	endpoint.GetScope(r.Context()).RequestBody.Release()

	latest := s.jobWaiter.WaitForStored(r.Context(), submitted, wait)
	status := http.StatusAccepted
	if latest.State.IsTerminal() {
		status = http.StatusOK
	}
	header := http.Header{"Location": {endpoint.FormatJobPath(latest.ID)}}
	return endpoint.Response{Status: status, Header: header, Body: latest}, nil
}

// readJobRequest parses the body of r, and fills its id and trace context from the headers.
func readJobRequest(r *http.Request) (job.Request, error) {
	body, err := endpoint.ReadBody(r)
	if err != nil {
		return job.Request{}, err
	}
	request, err := job.ParseRequest(body)
	if err != nil {
		return job.Request{}, endpoint.Invalidf("the body %v", err)
	}

	idempotencyKey := r.Header.Get("Idempotency-Key")
	if idempotencyKey != "" && request.ID != "" && request.ID != idempotencyKey {
		return job.Request{}, endpoint.Invalidf("Idempotency-Key and the body's id differ: send one of them")
	}
	request.ID = cmp.Or(request.ID, idempotencyKey)
	request.TraceParent = cmp.Or(request.TraceParent, r.Header.Get("traceparent"))
	return request, nil
}

func (s *server) getJob(r *http.Request) (endpoint.Response, error) {
	wait, err := parseWaitParameter(r, "id", "include")
	if err != nil {
		return endpoint.Response{}, err
	}
	includesInput := false
	for _, name := range r.URL.Query()["include"] {
		if name != "input" {
			return endpoint.Response{}, endpoint.Invalidf(`include must be "input", got %q`, job.TruncateString(name, maxQuotedLength))
		}
		includesInput = true
	}

	id := r.PathValue("id")
	if wait > 0 {
		latest, err := s.jobWaiter.WaitForID(r.Context(), id, wait)
		needsRead := errors.Is(err, endpoint.ErrWaitExpired) || err == nil && includesInput
		if !needsRead {
			return endpoint.RespondOK(latest, err)
		}
	}
	if includesInput {
		return endpoint.RespondOK(endpoint.ReadJobWithInput(r.Context(), s.Client, id))
	}
	return endpoint.RespondOK(s.Client.Get(r.Context(), id))
}

func (s *server) cancelJob(r *http.Request) (endpoint.Response, error) {
	if err := checkParameterNames(r, "id"); err != nil {
		return endpoint.Response{}, err
	}
	return endpoint.RespondOK(s.Client.Cancel(r.Context(), r.PathValue("id")))
}
