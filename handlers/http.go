package handlers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/suggest"
)

// HTTP calls an endpoint with the step's arguments, or else the job's input. The output is the reply's JSON, or else its text.
type HTTP struct {
	// URL is a template. Its scheme, host and port are literal, and what its actions print is escaped.
	URL string `config:"url,template,required"`
	// Method is POST when empty. POST, PUT and PATCH send JSON; GET, DELETE and HEAD send an object as query parameters.
	Method string `config:"method"`
	// Headers maps header names to templates.
	Headers map[string]string `config:"headers,template"`
}

// Clone returns a copy that shares no memory with h.
func (h HTTP) Clone() Handler {
	h.Headers = maps.Clone(h.Headers)
	return h
}

// Traits implements Handler.
func (h HTTP) Traits() Traits {
	traits := Traits{Kind: "http", Preset: "tool_web", Timeout: 30 * time.Second, HeedsContext: true}
	if endpoint, err := h.parseEndpoint(); err == nil {
		traits.Secrets = endpoint.Secrets
		traits.Steps = endpoint.Steps
	}
	return traits
}

// Open implements Handler.
func (h HTTP) Open(*slog.Logger) (Caller, error) {
	endpoint, err := h.parseEndpoint()
	if err != nil {
		return nil, err
	}
	return &httpCaller{client: httpclient.New(), endpoint: endpoint}, nil
}

// parseEndpoint validates the settings. Every kind that has a URL uses it.
func (h HTTP) parseEndpoint() (*httpclient.Endpoint, error) {
	method := strings.ToUpper(cmp.Or(h.Method, http.MethodPost))
	if err := checkOneOf("method", method, []string{"POST", "PUT", "PATCH", "GET", "DELETE", "HEAD"}); err != nil {
		return nil, err
	}
	endpoint, err := httpclient.NewEndpoint(method, h.URL)
	if err != nil {
		return nil, newSettingError(err, "url")
	}

	for _, name := range slices.Sorted(maps.Keys(h.Headers)) {
		// The error omits the name, which may be a whole header line with its credential.
		if !httpclient.IsHeaderName(name) {
			return nil, newSettingError(errors.New("a header's name must be one word, such as X-Api-Key"), "headers")
		}
		if err := endpoint.AddHeader(name, h.Headers[name]); err != nil {
			return nil, newSettingError(err, "headers", name)
		}
	}
	return endpoint, nil
}

// checkOneOf returns a *SettingError for setting unless value is one of options.
func checkOneOf(setting, value string, options []string) error {
	if slices.Contains(options, value) {
		return nil
	}
	err := fmt.Errorf("must be one of %s, got %.40q%s", strings.Join(options, ", "), value, suggest.Nearest(value, options))
	return newSettingError(err, setting)
}

type httpCaller struct {
	client   *httpclient.Client
	endpoint *httpclient.Endpoint
}

func (c *httpCaller) Call(ctx context.Context, req *Request) (Reply, error) {
	request, err := c.endpoint.BuildRequest(req.toCall())
	if err != nil {
		return Reply{}, err
	}
	response, err := c.client.Send(ctx, request)
	if err != nil {
		return Reply{}, err
	}
	if !response.IsSuccess() {
		return Reply{}, c.endpoint.ClassifyResponse(request, response)
	}

	output, err := response.DecodeOutput()
	return Reply{Output: output, Usage: llm.ParseUsage(output)}, err
}

// GetTokenBound implements TokenBounder.
func (c *httpCaller) GetTokenBound(req *Request) TokenBound {
	call := req.toCall()
	request, err := c.endpoint.BuildRequest(call)
	if err != nil {
		return TokenBound{}
	}
	return TokenBound(llm.GetHTTPTokenBound(request, call.GetArguments()))
}

func (c *httpCaller) Close() error {
	c.client.Close()
	return nil
}
