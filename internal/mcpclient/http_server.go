package mcpclient

import (
	"bytes"
	"context"
	"io"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

const (
	sessionHeader = "Mcp-Session-Id"
	versionHeader = "Mcp-Protocol-Version"
)

// unknownSessionPattern matches the messages of servers that answer an unknown session id with status 400.
var unknownSessionPattern = regexp.MustCompile(`(?i)session|not initialized`)

type httpServer struct {
	client *httpclient.Client
	url    *url.URL
	header http.Header
}

// NewHTTPServer returns the Server that speaks streamable HTTP at endpoint, which must have no template actions.
// It fails if the URL of endpoint cannot be rendered.
func NewHTTPServer(endpoint *httpclient.Endpoint) (Server, error) {
	target, header, err := endpoint.RenderLiteral()
	if err != nil {
		return nil, err
	}
	return &httpServer{client: httpclient.New(), url: target, header: header}, nil
}

func (s *httpServer) close() { s.client.Close() }

func (*httpServer) listProtocolVersions() []string { return []string{latestProtocolVersion} }

func (s *httpServer) newConnection() (*connection, error) {
	conn := &connection{startTimeout: time.Minute, describeError: error.Error, release: func() {}}
	conn.transport = &mcp.StreamableClientTransport{
		// The SDK's errors quote the endpoint, so it gets only the host. sessionTransport sets the real URL.
		Endpoint:             "http://" + s.url.Host,
		HTTPClient:           &http.Client{Transport: sessionTransport{server: s, connection: conn}},
		DisableStandaloneSSE: true,
		MaxEventSize:         2 * job.MaxBody, // The limit of limitedEventStream is reached first.
	}
	return conn, nil
}

// sessionTransport sends the HTTP requests of one session. It converts every bad response into an error, which fails only
// its own call. If the SDK saw the response, it would discard the status and end the session for all calls.
type sessionTransport struct {
	server     *httpServer
	connection *connection
}

// RoundTrip implements http.RoundTripper.
func (t sessionTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	current := getExchange(ctx)
	if current == nil || request.Method == http.MethodDelete {
		// Nothing depends on a cancellation or on the deletion of a session, and Close must not wait long for them.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Second)
		defer cancel()
		current = &exchange{isNotification: true}
	}

	response, failure := t.sendRequest(request.Clone(ctx), current)
	if failure == nil {
		return response, nil
	}
	if request.Method == http.MethodGet { // A GET resumes an event stream, so the tool has already been called.
		failure = newOutageFailure("the reply was truncated and could not be resumed: " + failure.Message)
		current.cancel(failure)
	}
	return nil, failure
}

// sendRequest adds the server's URL and headers to request, and sends it.
func (t sessionTransport) sendRequest(request *http.Request, current *exchange) (*http.Response, *requestFailure) {
	request.URL = t.server.url
	request.Host = t.server.header.Get("Host")
	for name, value := range t.server.header {
		if request.Header[name] == nil {
			request.Header[name] = value
		}
	}
	// The SDK sets the version header only if its own connection is not wrapped.
	if version := t.connection.protocolVersion.Load(); version != nil && request.Header[versionHeader] == nil {
		request.Header.Set(versionHeader, *version)
	}
	if current.idempotencyKey != "" && request.Method == http.MethodPost {
		httpclient.SetIdempotencyKey(request.Header, current.idempotencyKey)
	}

	var response *http.Response
	retryable, err := retryablehttp.FromRequest(request)
	if err == nil {
		response, err = t.server.client.Retrier.Do(retryable)
	}
	if err != nil {
		return nil, &requestFailure{
			Failure: *httpclient.ClassifyTransportError(request.Context(), "no reply from "+request.URL.Host, err),
		}
	}

	failure := checkResponse(request, response, current)
	if failure != nil {
		return nil, failure
	}
	return response, nil
}

// checkResponse returns the failure for a response that the SDK must not see. Otherwise it prepares response.Body for the SDK.
func checkResponse(request *http.Request, response *http.Response, current *exchange) *requestFailure {
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	isSuccess := response.StatusCode/100 == 2
	if isSuccess && current.isNotification {
		_ = response.Body.Close() // The body of the response to a notification is not needed.
		response.Body = http.NoBody
		return nil
	}
	if isSuccess && mediaType == "text/event-stream" {
		response.Body = &limitedEventStream{ReadCloser: response.Body, exchange: current}
		return nil
	}

	buffered, readFailure := httpclient.ReadResponse(request.Context(), request.URL.Host, response, job.MaxBody)
	if readFailure != nil {
		return &requestFailure{Failure: *readFailure}
	}
	if !isSuccess {
		return classifyErrorResponse(buffered, request.Header.Get(sessionHeader) != "")
	}
	if _, err := jsonrpc.DecodeMessage(buffered.Body); err != nil || mediaType != "application/json" {
		bodyPrefix := buffered.Body[:min(len(buffered.Body), httpclient.MaxErrorBodyBytes)]
		failure := newOutageFailure("the reply from " + request.URL.Host + " is not an MCP message: " + string(bodyPrefix))
		failure.Status = buffered.Status
		return failure
	}
	response.Body = io.NopCloser(bytes.NewReader(buffered.Body))
	return nil
}

// classifyErrorResponse returns the failure for a response whose status is not 2xx.
// hasSession means that the request had a session id.
func classifyErrorResponse(response *httpclient.Response, hasSession bool) *requestFailure {
	failure := &requestFailure{Failure: *httpclient.ClassifyStatus(response, time.Now())}
	if failure.Verdict == job.Reject { // Another component may accept a request that this server rejects.
		failure.Verdict = job.Fallback
	}

	var body struct {
		Error jsonrpc.Error `json:"error"`
	}
	message := string(response.DecodeText())
	if jsonx.Unmarshal(response.Body, &body) == nil && body.Error.Message != "" {
		message = classifyRPCError(&body.Error).Message
	}
	failure.Message = strings.TrimSuffix(failure.Message+": "+message, ": ")

	code := body.Error.Code
	isUnknownSession := response.Status == http.StatusNotFound ||
		response.Status == http.StatusBadRequest && unknownSessionPattern.MatchString(message)
	switch {
	case failure.Verdict != job.Fallback, code == jsonrpc.CodeMethodNotFound, code == jsonrpc.CodeInvalidParams:
		// These failures say nothing about the session.
	case code == mcp.CodeHeaderMismatch:
		failure.needsNewSession = true
		failure.canResend = true
		failure.lacksParamHeader = true
	case code == jsonrpc.CodeInternalError:
		failure.isInternalError = true
	case hasSession && response.Status == http.StatusUnauthorized:
		failure.needsNewSession = true
		failure.canResend = true
	case hasSession && isUnknownSession:
		failure.needsNewSession = true
		failure.canResend = true
		failure.Verdict = job.Retry
		failure.Unhealthy = true
	default:
		failure.needsNewSession = true
	}
	return failure
}

// limitedEventStream fails its exchange once more than job.MaxBody bytes have been read.
type limitedEventStream struct {
	io.ReadCloser
	exchange  *exchange
	readBytes int
}

func (s *limitedEventStream) Read(buffer []byte) (int, error) {
	byteCount, err := s.ReadCloser.Read(buffer)
	s.readBytes += byteCount
	if s.readBytes > job.MaxBody {
		s.exchange.cancel(newFallbackFailure("the reply is " + job.ErrTooLarge.Error()))
		return 0, job.ErrTooLarge
	}
	return byteCount, err
}
