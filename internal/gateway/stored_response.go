package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/llm/responses"
	"github.com/holdfast/holdfast/job"
)

// storedResponse is a job that a request to the Responses API has created.
type storedResponse struct {
	job job.Job
	// chat is the job's input.
	chat       llm.Fields
	parameters responses.Parameters
}

// readResponse returns client.ErrNotFound unless id is that of a response which its client allowed to be stored.
func (g *Gateway) readResponse(ctx context.Context, id string) (storedResponse, error) {
	notFound := fmt.Errorf("response %.100q: %w", id, client.ErrNotFound)
	jobID, ok := responses.ParseResponseID(id)
	if !ok {
		return storedResponse{}, notFound
	}
	source, err := endpoint.ReadJobWithInput(ctx, g.client, jobID)
	if err != nil && !errors.Is(err, client.ErrNotFound) {
		return storedResponse{}, err
	}

	stored := storedResponse{job: source.Job, chat: llm.ParseFields(source.Input)}
	stored.parameters, ok = responses.GetParameters(stored.chat)
	if !ok || !stored.parameters.IsStored() {
		return storedResponse{}, notFound
	}
	return stored, nil
}

func (s storedResponse) getStatus() responses.Status {
	switch s.job.State {
	case job.Done:
		return responses.StatusCompleted
	case job.Dead:
		return responses.StatusFailed
	case job.Cancelled:
		return responses.StatusCancelled
	case job.Waiting:
		return responses.StatusQueued
	default: // The start of a call is not stored, so a queued job cannot be told from a running one.
		return responses.StatusInProgress
	}
}

func (s storedResponse) toResponse() endpoint.Response {
	response := responses.Response{Result: llm.NewResult(s.job, 0), Parameters: s.parameters, Status: s.getStatus()}
	if s.job.State == job.Dead {
		response.Error = convertProblem(convertTerminalJob(s.job))
	}
	return endpoint.Response{Status: http.StatusOK, Header: buildJobHeader(s.job), Body: response.Encode()}
}

// getResponse returns a response, or with stream=true its events after the one numbered starting_after.
func (g *Gateway) getResponse(r *http.Request) (endpoint.Response, error) {
	query := r.URL.Query()
	lastEventID := cmp.Or(r.Header.Get("Last-Event-ID"), query.Get("starting_after"), "-1") // A reconnect repeats its first URL.
	lastSequence, err := strconv.ParseInt(lastEventID, 10, 32)
	if err != nil {
		return endpoint.Response{}, endpoint.Invalidf("starting_after must be the sequence_number of an event, got %.40q", lastEventID)
	}
	body, err := endpoint.ReadBody(r)
	if err != nil {
		return endpoint.Response{}, err
	}
	isStreamed := strings.EqualFold(query.Get("stream"), "true") || gjson.GetBytes(body, "stream").Bool() // OpenAI's Go SDK uses the body.

	if strings.Contains(r.PathValue("id"), "/") {
		return endpoint.Response{}, endpoint.Problemf(http.StatusNotFound, "not_found", "no endpoint has the path %.200s", r.URL.EscapedPath())
	}
	stored, err := g.readResponse(r.Context(), r.PathValue("id"))
	switch {
	case err != nil:
		return endpoint.Response{}, err
	case !isStreamed:
		return stored.toResponse(), nil
	case !stored.parameters.IsBackground(): // its deltas were not stored as they were sent
		return endpoint.Response{}, endpoint.Invalidf("only a response that was created with background: true can be streamed again")
	}
	endpoint.GetScope(r.Context()).ReleaseInputs()
	return g.streamStoredResponse(stored, int(lastSequence)+1), nil
}

// streamStoredResponse responds with the events of a background response from firstSequence on.
func (g *Gateway) streamStoredResponse(stored storedResponse, firstSequence int) endpoint.Response {
	jobID := stored.job.ID
	start := llm.Result{ID: jobID, Model: stored.job.Pipeline, CreatedAt: stored.job.CreatedAt}
	encoder := responses.NewStreamEncoder(start, stored.parameters, firstSequence)
	handler := func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := g.jobWaiter.LimitWait(r.Context(), 0)
		defer cancel()
		stream := answerStream{EventStream: endpoint.OpenEventStream(w, r), encoder: encoder}
		defer stream.Close()

		terminal, err := stream.relayText(g.client.Events(ctx, jobID, ""))
		switch {
		case terminal.State == job.Cancelled:
			stream.sendEnd(llm.Result{}, endpoint.Problemf(http.StatusConflict, "cancelled", "the response was cancelled"))
		case err == nil:
			stream.sendEnd(llm.NewResult(terminal, 0), convertTerminalJob(terminal))
		case errors.Is(err, errTextReplaced), errors.Is(err, client.ErrNotFound):
			stream.sendEnd(llm.Result{}, endpoint.NewProblem(err))
		default:
			panic(http.ErrAbortHandler) // The job continues, and an aborted connection tells the client to resume.
		}
	}
	return endpoint.Response{Header: buildJobHeader(stored.job), Handler: http.HandlerFunc(handler)}
}

// cancelResponse serves POST /v1/responses/ID/cancel. A response that has already ended is returned unchanged.
func (g *Gateway) cancelResponse(r *http.Request) (endpoint.Response, error) {
	id, hasSuffix := strings.CutSuffix(r.PathValue("id"), "/cancel")
	if !hasSuffix {
		return endpoint.Response{}, endpoint.Problemf(http.StatusNotFound, "not_found", "the path must end in /cancel")
	}
	stored, err := g.readResponse(r.Context(), id)
	if err != nil {
		return endpoint.Response{}, err
	}
	stored.job, err = g.client.Cancel(r.Context(), stored.job.ID)
	if err != nil && !errors.Is(err, client.ErrTerminal) {
		return endpoint.Response{}, err
	}
	return stored.toResponse(), nil
}

func (g *Gateway) deleteResponse(r *http.Request) (endpoint.Response, error) {
	id := r.PathValue("id")
	stored, err := g.readResponse(r.Context(), id)
	if err != nil {
		return endpoint.Response{}, err
	}
	body := llm.Fields{"id": jsonx.String(id), "object": jsonx.String("response"), "deleted": json.RawMessage("true")}
	return endpoint.RespondOK(body.Encode(), g.client.Delete(r.Context(), stored.job.ID))
}
