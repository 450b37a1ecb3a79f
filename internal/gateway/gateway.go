// Package gateway serves the provider-compatible protocols under /v1, so that a provider's SDK can run a pipeline
// as if it were a model. Package httpapi mounts its routes.
//
// Each request becomes a synchronous job: one whose caller waits for the result, and which is cancelled when no
// caller waits any longer. synchronous.go runs such a job for every protocol, and stream.go relays its text. Only a
// background response continues without its caller. A protocol's own file, such as chat.go, connects its codec.
package gateway

import (
	"log/slog"
	"maps"
	"net/http"
	"strings"

	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/llm/anthropic"
	"github.com/holdfast/holdfast/internal/llm/openai"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/endpoint"
)

// Options are the dependencies of a Gateway.
type Options struct {
	Client    *client.Client
	JobWaiter *endpoint.JobWaiter
	Logger    *slog.Logger
}

// Gateway holds the endpoints under /v1.
type Gateway struct {
	client    *client.Client
	jobWaiter *endpoint.JobWaiter
	logger    *slog.Logger
	callers   callerCounter
}

// New returns a Gateway.
func New(options Options) *Gateway {
	return &Gateway{client: options.Client, jobWaiter: options.JobWaiter, logger: options.Logger}
}

// ListRoutes returns the gateway's routes. Each must be described in api/openapi.yaml.
func (g *Gateway) ListRoutes() []endpoint.Route {
	return []endpoint.Route{
		{Path: "/v1/chat/completions", Methods: endpoint.Methods{http.MethodPost: g.createChatCompletion}},
		{Path: "/v1/responses", Methods: endpoint.Methods{http.MethodPost: g.createResponse}},
		{Path: "/v1/responses/", Methods: endpoint.Methods{
			http.MethodGet: g.getResponse, http.MethodPost: g.cancelResponse, http.MethodDelete: g.deleteResponse,
		}},
		{Path: "/v1/messages", Methods: endpoint.Methods{http.MethodPost: g.createMessage}},
		{Path: "/v1/embeddings", Methods: endpoint.Methods{http.MethodPost: g.createEmbeddings}},
		{Path: "/v1/models", Methods: endpoint.Methods{http.MethodGet: g.listModels}},
		{Path: "/v1/models/", Methods: endpoint.Methods{http.MethodGet: g.getModel}},
	}
}

// FormatProblem returns problem in the error format of the protocol that r uses. ok is false if the path of r is
// not under /v1. Paths with no route and rejected tokens are covered too, because an SDK parses those errors as well.
func FormatProblem(r *http.Request, problem *endpoint.Problem) (response endpoint.Response, ok bool) {
	if !strings.HasPrefix(r.URL.Path+"/", "/v1/") {
		return endpoint.Response{}, false
	}
	body := openai.EncodeError(convertProblem(problem))
	if isAnthropicRequest(r) {
		body = anthropic.EncodeError(convertProblem(problem))
	}

	// The SDK must not retry on top of the job's own retries. Retry-After is set only if no job was started.
	header := http.Header{"X-Should-Retry": {"false"}}
	maps.Copy(header, problem.Header)
	if header.Get("Retry-After") != "" {
		header.Set("X-Should-Retry", "true")
	}
	return endpoint.Response{Status: problem.Status, Header: header, Body: body}, true
}

func isAnthropicRequest(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path, "/v1/messages") || r.Header.Get("Anthropic-Version") != ""
}

func convertProblem(problem *endpoint.Problem) llm.Error {
	return llm.Error{Status: problem.Status, Code: problem.Detail.Type, Message: problem.Detail.Message}
}
