// Package httpclient makes the HTTP calls of components, and classifies their failures.
//
// An Endpoint renders a configured URL and headers into a Request for one Call of a job's step. A Client sends the Request.
// A wait hint is a header, such as Retry-After, in which a server asks for a delay before the next request.
package httpclient

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/holdfast/holdfast/job"
)

const maxIdleConnections = 16384

// Client sends the requests of one component over its own connection pool. It follows no redirect.
type Client struct {
	// Retrier resends a request only if it cannot have reached the server.
	Retrier *retryablehttp.Client
	pool    *http.Transport
}

// Request is an HTTP request. A nil Body means that it has none.
type Request struct {
	Method string
	URL    *url.URL
	Header http.Header
	Body   []byte
}

// uncloseableTransport hides a pool's CloseIdleConnections, which retryablehttp calls whenever one request fails.
type uncloseableTransport struct{ http.RoundTripper }

// New returns a Client with an empty connection pool.
func New() *Client {
	pool := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
		TLSHandshakeTimeout: 30 * time.Second,
		ForceAttemptHTTP2:   true,
		MaxIdleConnsPerHost: maxIdleConnections,
		IdleConnTimeout:     90 * time.Second,
		// Without pings, every call would keep using an HTTP/2 connection that was lost without a reset.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
	}
	retrier := &retryablehttp.Client{
		HTTPClient: &http.Client{
			Transport:     uncloseableTransport{RoundTripper: pool},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		RetryMax:     2,
		RetryWaitMin: 5 * time.Millisecond,
		RetryWaitMax: 10 * time.Millisecond,
		Backoff:      retryablehttp.DefaultBackoff,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
		CheckRetry: func(ctx context.Context, _ *http.Response, err error) (bool, error) {
			return err != nil && ctx.Err() == nil && isUnsent(err), nil
		},
	}
	return &Client{Retrier: retrier, pool: pool}
}

// isUnsent reports whether err is a failure to connect, or means that the server had closed an idle connection
// before the request was written. net/http does not export the second error, so its text is compared.
func isUnsent(err error) bool {
	if opError, ok := errors.AsType[*net.OpError](err); ok {
		return opError.Op == "dial" || opError.Op == "proxyconnect"
	}
	return strings.HasSuffix(err.Error(), "http: server closed idle connection")
}

// Close closes the idle connections.
func (c *Client) Close() {
	c.pool.CloseIdleConnections()
}

// Send sends request and reads the response, whatever its status. It modifies request.Header.
// Its error is a *job.Failure that names only the host of the URL, because the rest may contain a secret.
func (c *Client) Send(ctx context.Context, request Request) (*Response, error) {
	httpResponse, err := c.StartRequest(ctx, request)
	if err != nil {
		return nil, err
	}
	response, failure := ReadResponse(ctx, request.URL.Host, httpResponse, job.MaxBody)
	if failure != nil {
		return nil, failure
	}
	return response, nil
}

// StartRequest is Send for a caller that reads and closes the body of the response itself.
func (c *Client) StartRequest(ctx context.Context, request Request) (*http.Response, error) {
	var body any
	if request.Body != nil {
		body = request.Body
	}
	httpRequest, err := retryablehttp.NewRequestWithContext(ctx, request.Method, "", body)
	if err != nil {
		return nil, &job.Failure{Verdict: job.Fallback, Message: err.Error()}
	}
	httpRequest.URL = request.URL
	httpRequest.Header = request.Header
	httpRequest.Host = request.Header.Get("Host")
	lowercaseIdempotencyHeaders(httpRequest.Header)

	httpResponse, err := c.Retrier.Do(httpRequest)
	if err != nil {
		failure := ClassifyTransportError(ctx, "no reply from "+request.URL.Host, err)
		failure.Unanswered = !isUnsent(err)
		return nil, failure
	}

	return httpResponse, nil
}
