package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/llm/responses"
	"github.com/holdfast/holdfast/job"
)

// createResponse serves OpenAI's Responses API. The job's input is the whole conversation in the chat form.
func (g *Gateway) createResponse(r *http.Request) (endpoint.Response, error) {
	request, fields, err := readModelRequest(r, `{"model": "chat", "input": "Hello"}`)
	if err != nil {
		return endpoint.Response{}, err
	}
	delete(fields, "stream_options")
	chat, err := g.decodeResponseRequest(r.Context(), fields)
	if err != nil {
		return endpoint.Response{}, err
	}
	parameters, ok := responses.GetParameters(chat)
	if !ok {
		return endpoint.Response{}, endpoint.Invalidf("the parameters of the request are malformed")
	}
	request.setInput(chat)
	if parameters.IsBackground() {
		return g.startBackgroundResponse(r.Context(), request, parameters)
	}

	request.setResultEncoder(func(result llm.Result) json.RawMessage {
		return responses.Response{Result: result, Parameters: parameters, Status: responses.StatusCompleted}.Encode()
	})
	request.newStreamEncoder = func(start llm.Result) llm.StreamEncoder { return responses.NewStreamEncoder(start, parameters, 0) }
	return g.serveRequest(r, request)
}

// decodeResponseRequest returns fields in the chat form, with the earlier responses and items that it refers to.
func (g *Gateway) decodeResponseRequest(ctx context.Context, fields llm.Fields) (llm.Fields, error) {
	earlierMessages, err := g.readConversation(ctx, fields.GetString("previous_response_id"))
	if err != nil {
		return nil, err
	}
	chat, err := responses.DecodeRequest(fields, earlierMessages, g.newItemFinder(ctx))
	if errors.Is(err, responses.ErrInvalidRequest) {
		return nil, endpoint.Invalidf("%v", err)
	}
	return chat, err
}

// readConversation returns the messages up to and including the output of a response. It returns nil if responseID is empty.
func (g *Gateway) readConversation(ctx context.Context, responseID string) ([]llm.Fields, error) {
	if responseID == "" {
		return nil, nil
	}
	previous, err := g.readResponse(ctx, responseID)
	switch {
	case errors.Is(err, client.ErrNotFound):
		return nil, endpoint.Problemf(http.StatusBadRequest, "previous_response_not_found", "previous_response_id: %v", err)
	case err != nil:
		return nil, err
	case previous.job.State != job.Done:
		return nil, endpoint.Invalidf("previous_response_id: the response is %s, and only a completed one can be continued", previous.getStatus())
	}
	return responses.ContinueConversation(previous.chat, llm.NewResult(previous.job, 0))
}

// newItemFinder returns the finder for the item references of one request.
func (g *Gateway) newItemFinder(ctx context.Context) responses.ItemFinder {
	var lastResult llm.Result // The items of one response are adjacent.
	totalBytes := 0
	return func(id string) (llm.Fields, error) {
		jobID, ok := responses.ParseItemID(id)
		if ok && jobID != lastResult.ID {
			source, err := g.client.Get(ctx, jobID)
			if err != nil && !errors.Is(err, client.ErrNotFound) {
				return nil, err
			}
			lastResult = llm.NewResult(source, 0)
		}

		item := responses.FindItem(lastResult, id)
		totalBytes += len(item.Encode())
		switch {
		case item == nil:
			return nil, endpoint.Problemf(http.StatusNotFound, "not_found", "input: no stored response has the item %.100q", id)
		case totalBytes > job.MaxBody:
			return nil, fmt.Errorf("the referenced items are %w", job.ErrTooLarge)
		}
		return item, nil
	}
}

// startBackgroundResponse stores a job that continues without its client.
func (g *Gateway) startBackgroundResponse(ctx context.Context, request *modelRequest, parameters responses.Parameters) (endpoint.Response, error) {
	request.job.Stream = true // A later request may ask for the stream.
	run, err := g.startJob(ctx, request)
	if err != nil {
		return endpoint.Response{}, err
	}
	stored := storedResponse{job: run.Job, parameters: parameters}
	if request.isStreamed {
		return g.streamStoredResponse(stored, 0), nil
	}
	return stored.toResponse(), nil
}
