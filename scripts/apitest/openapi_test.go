package apitest

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/httpapi"
)

// loadSpec loads and validates api/openapi.yaml once.
var loadSpec = sync.OnceValues(func() (*openapi3.T, error) {
	loader := openapi3.NewLoader()
	spec, err := loader.LoadFromFile("../../api/openapi.yaml")
	if err != nil {
		return nil, err
	}
	return spec, spec.Validate(loader.Context)
})

// findOperation returns the operation whose path template matches the longest part of the request's path.
// Its Operation is nil if spec does not describe the request.
func findOperation(spec *openapi3.T, request *http.Request) routers.Route {
	route := routers.Route{Spec: spec, Method: request.Method}
	path := request.URL.EscapedPath()
	for template, item := range spec.Paths.Map() {
		prefix, _, takesID := strings.Cut(template, "{")
		suffix := ""
		if takesID {
			suffix = template[strings.LastIndex(template, "}")+1:]
		}

		operation := item.GetOperation(request.Method)
		matches := path == template || takesID && strings.HasPrefix(path, prefix) && strings.HasSuffix(path, suffix)
		if operation != nil && matches && len(prefix+suffix) > len(route.Path) {
			route.Path = prefix + suffix
			route.PathItem = item
			route.Operation = operation
		}
	}
	return route
}

// assertMatchesSpec validates actual against api/openapi.yaml. A request that is not described there must get an error.
func assertMatchesSpec(t *testing.T, request *http.Request, actual *http.Response, body []byte) {
	t.Helper()
	spec, err := loadSpec()
	assert.NoError(t, err)
	path := request.URL.EscapedPath()
	route := findOperation(spec, request)
	if route.Operation == nil {
		if actual.StatusCode < 400 || !gjson.GetBytes(body, "error.message").Exists() {
			t.Errorf("%s %s is not described: actual status %d, expected an error: %.200s", request.Method, path, actual.StatusCode, body)
		}
		return
	}

	err = openapi3filter.ValidateResponse(t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: &openapi3filter.RequestValidationInput{Request: request, Route: &route},
		Status:                 actual.StatusCode,
		Header:                 actual.Header,
		Body:                   io.NopCloser(bytes.NewReader(body)),
		Options:                &openapi3filter.Options{IncludeResponseStatus: true},
	})
	if err != nil {
		t.Errorf("%s %.80s: %.400v", request.Method, path, err)
	}
}

func TestOpenAPI_DescribesEveryRoute(t *testing.T) {
	spec, err := loadSpec()
	assert.NoError(t, err)
	var described []string
	for template, item := range spec.Paths.Map() {
		prefix, _, _ := strings.Cut(template, "{")
		for method := range item.Operations() {
			described = append(described, method+" "+prefix)
		}
	}
	slices.Sort(described)

	served := httpapi.ListRoutes(httpapi.Options{Metrics: http.NotFoundHandler()})
	assert.DeepEqual(t, "routes in api/openapi.yaml", slices.Compact(described), served)
}

func TestOpenAPI_ResponsesMatchSpec(t *testing.T) {
	s := startSystem(t, "")
	const chat = `"model": "chat", "messages": [{"role": "user", "content": "Hi"}]`
	s.sendRequest("POST /v1/chat/completions", "{"+chat+"}").assertResponse(200, "choices.0.message.content", "Paris")
	s.sendRequest("POST /v1/chat/completions", `{"stream": true, `+chat+"}").assertResponse(200)
	s.sendRequest("POST /v1/chat/completions", `{"model": "chat"}`).assertError(400, "invalid_request_error", "messages")
	s.createDeadLetter("a")
	for _, path := range []string{"/v1/models", "/status", "/health", "/healthz", "/pipelines", "/circuits", "/dlq", "/dlq/stats"} {
		s.sendRequest("GET "+path, "").assertResponse(200)
	}
}
