package httpclient

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/redact"
	"github.com/holdfast/holdfast/internal/tmpl"
	"github.com/holdfast/holdfast/job"
)

// MaxHeadBytes limits the total size of a request's URL and headers.
// Servers close the connection on larger ones, which would be classified as an outage.
const MaxHeadBytes = 256 << 10

var headerNamePattern = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")

// IsHeaderName reports whether name is a valid HTTP header name.
func IsHeaderName(name string) bool { return headerNamePattern.MatchString(name) }

// Endpoint is a method, a URL template and header templates. It is safe for concurrent use after the last AddHeader.
type Endpoint struct {
	// Secrets holds the credentials in the literal parts of the URL and the headers, longest first.
	Secrets []string
	// Steps names the steps whose outputs the templates read.
	Steps []string
	// HasJobCredentials means that a credential header is a template.
	// An authentication failure then concerns one job, and does not count against the component's breaker.
	HasJobCredentials bool

	method  string
	url     *tmpl.URL
	headers []headerTemplate
}

type headerTemplate struct {
	name     string
	value    *tmpl.Text
	isSecret bool
}

// NewEndpoint returns an Endpoint without headers. It fails if urlTemplate is invalid.
func NewEndpoint(method, urlTemplate string) (*Endpoint, error) {
	parsed, err := tmpl.ParseURL(urlTemplate)
	if err != nil {
		return nil, err
	}
	secrets := redact.SortLongestFirst(redact.ListURLSecrets(parsed.Fixed()))
	return &Endpoint{Secrets: secrets, Steps: parsed.Steps(), method: method, url: parsed}, nil
}

// AddHeader adds the header name, whose value is rendered from valueTemplate for each request.
func (e *Endpoint) AddHeader(name, valueTemplate string) error {
	value, err := tmpl.ParseHeader(valueTemplate)
	if err != nil {
		return err
	}

	name = http.CanonicalHeaderKey(name)
	literal, isLiteral := value.Literal()
	isSecret := redact.IsSecretName(name)
	switch {
	case slices.Contains([]string{"Accept-Encoding", "Connection", "Content-Length", "Transfer-Encoding", "Upgrade"}, name):
		return fmt.Errorf("the HTTP client sets the %s header: remove it", name)
	case e.HasHeader(name):
		return fmt.Errorf("the %s header is set twice", name)
	case name == "Host" && !isLiteral:
		return errors.New("the host cannot come from a template")
	case isSecret && isLiteral:
		e.AddSecrets(redact.ListHeaderSecrets(literal)...)
	case isSecret:
		e.HasJobCredentials = true
	}

	e.headers = append(e.headers, headerTemplate{name: name, value: value, isSecret: isSecret})
	e.Steps = tmpl.Union(e.Steps, value.Steps())
	return nil
}

// AddSecrets adds to e.Secrets and keeps its order.
func (e *Endpoint) AddSecrets(secrets ...string) {
	e.Secrets = redact.SortLongestFirst(append(e.Secrets, secrets...))
}

// HasHeader reports whether a header with the canonical name has been added.
func (e *Endpoint) HasHeader(name string) bool {
	return slices.ContainsFunc(e.headers, func(header headerTemplate) bool { return header.name == name })
}

// HasTemplatedHeader reports whether a header reads the job, so that a request without a job cannot be built.
func (e *Endpoint) HasTemplatedHeader() bool {
	return slices.ContainsFunc(e.headers, func(header headerTemplate) bool {
		_, isLiteral := header.value.Literal()
		return !isLiteral
	})
}

// RenderLiteral returns the URL and the headers of an endpoint that has no template actions.
func (e *Endpoint) RenderLiteral() (*url.URL, http.Header, error) {
	target, err := e.url.Render(tmpl.NewScope(nil, nil))
	if err != nil {
		return nil, nil, err
	}

	headers := http.Header{"User-Agent": {"holdfast"}}
	for _, header := range e.headers {
		value, _ := header.value.Literal()
		headers.Set(header.name, value)
	}
	return target, headers, nil
}

// BuildRequest returns the request for call, with an idempotency key unless a header sets one.
// The arguments become the query of a GET, DELETE or HEAD, and otherwise the body. The error is a *job.Failure.
func (e *Endpoint) BuildRequest(call Call) (Request, error) {
	scope := tmpl.NewScope(call.Input, call.Steps)
	target, err := e.url.Render(scope)
	if err != nil {
		return Request{}, NewRenderFailure("url", err)
	}
	request := Request{Method: e.method, URL: target, Header: http.Header{
		"Accept":     {"application/json, */*;q=0.8"},
		"User-Agent": {"holdfast"},
	}}

	switch e.method {
	case http.MethodGet, http.MethodDelete, http.MethodHead:
		isObject := addQueryParameters(target, call.GetArguments())
		if !isObject && call.With != nil {
			return Request{}, &job.Failure{Verdict: job.Reject, Message: "with must be an object to become the query of a " + e.method}
		}
	default:
		request.Body = call.GetArguments()
		request.Header.Set("Content-Type", "application/json")
	}

	requestURI := target.RequestURI()
	keyParts := []string{e.method, target.Host, requestURI}
	headBytes := len(requestURI)
	for _, header := range e.headers {
		value, err := header.value.Render(scope)
		if err != nil {
			return Request{}, NewRenderFailure(header.name+" header", err)
		}
		request.Header[header.name] = []string{value}
		headBytes += len(value)
		if !header.isSecret { // Rotating a credential must not change the idempotency key.
			keyParts = append(keyParts, header.name, value)
		}
	}
	if headBytes > MaxHeadBytes {
		message := fmt.Sprintf("the URL and headers have %d bytes, over the limit of 256 KiB", headBytes)
		return Request{}, &job.Failure{Verdict: job.Fallback, Message: message}
	}

	if request.Header.Get(IdempotencyHeader) == "" {
		request.Header.Set(IdempotencyHeader, call.ComputeIdempotencyKey(request.Body, keyParts...))
	}
	return request, nil
}

// addQueryParameters adds the members of arguments to the query of target, if arguments is an object.
// A list repeats its parameter, and null omits it. A job cannot override a parameter that target already has.
func addQueryParameters(target *url.URL, arguments json.RawMessage) (isObject bool) {
	var members map[string]json.RawMessage
	if jsonx.Unmarshal(arguments, &members) != nil {
		return false
	}

	isInURL := map[string]bool{}
	for pair := range strings.SplitSeq(target.RawQuery, "&") {
		name, _, _ := strings.Cut(pair, "=")
		name, _ = url.QueryUnescape(name)
		isInURL[strings.ToLower(name)] = true
	}

	added := url.Values{}
	for name, member := range members {
		var items []json.RawMessage
		if jsonx.Unmarshal(member, &items) != nil {
			items = []json.RawMessage{member}
		}
		for _, item := range items {
			var text string
			if jsonx.Unmarshal(item, &text) != nil {
				text = string(item)
			}
			if string(item) != "null" && !isInURL[strings.ToLower(name)] {
				added.Add(name, text)
			}
		}
	}
	if len(added) > 0 {
		target.RawQuery = strings.TrimPrefix(target.RawQuery+"&"+added.Encode(), "&")
	}
	return true
}

// ClassifyResponse returns the failure for an unsuccessful response to request.
// Its message has an excerpt of the body, without the request's query and credentials.
func (e *Endpoint) ClassifyResponse(request Request, response *Response) *job.Failure {
	failure := ClassifyStatus(response, time.Now())
	if e.HasJobCredentials && failure.Verdict == job.Fallback {
		failure.Unhealthy = false
	}

	secrets := slices.Clone(e.Secrets)
	if request.URL.RawQuery != "" {
		secrets = append(secrets, "?"+request.URL.RawQuery)
	}
	for _, header := range e.headers {
		if header.isSecret {
			secrets = append(secrets, redact.ListHeaderSecrets(request.Header.Get(header.name))...)
		}
	}

	excerpt := redact.Excerpt(string(response.DecodeText()), redact.SortLongestFirst(secrets))
	if excerpt != "" {
		failure.Message += ": " + excerpt
	}
	return failure
}
