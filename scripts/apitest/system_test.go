package apitest

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/httpapi"
	"github.com/holdfast/holdfast/internal/listen"
	"github.com/holdfast/holdfast/policy"
)

// system is a real worker behind the HTTP API. Its "echo" pipeline returns the input, "broken" fails,
// and "chat" falls back from a model that rejects its API key to one that works.
type system struct {
	t                   *testing.T
	url                 string
	client              *client.Client
	echo, model, broken *fake.Server
	stopWorker, stopAPI func()
}

// runInBackground calls run in a goroutine, and cancels its context when stop is called or the test ends.
func runInBackground(t *testing.T, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return stop
}

func startSystem(t *testing.T, token string) *system {
	return startSystemWithTimeouts(t, token, httpapi.Timeouts{})
}

func startSystemWithTimeouts(t *testing.T, token string, timeouts httpapi.Timeouts, workerOptions ...holdfast.Option) *system {
	t.Parallel()
	logger := slog.New(slog.DiscardHandler)
	server, err := embedded.Start(embedded.Options{Dir: t.TempDir(), Listen: listen.Off, Logger: logger})
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	conn, err := server.Connect()
	assert.NoError(t, err)

	echo := fake.HTTP(fake.Echo)
	broken := fake.HTTP(fake.Script(fake.Reply{Status: 500}))
	unauthorized := fake.OpenAI(fake.Script(fake.Reply{Status: 401}))
	model := fake.OpenAI(fake.Script(fake.Reply{Text: "Paris"}))
	for _, provider := range []*fake.Server{echo, broken, unauthorized, model} {
		t.Cleanup(provider.Close)
	}

	worker, err := holdfast.New(t.Context(), conn, config.Config{
		Components: map[string]config.Component{
			"echo":   {Handler: handlers.HTTP{URL: echo.URL}},
			"broken": {Handler: handlers.HTTP{URL: broken.URL}, Retry: policy.Retry{Attempts: 1}},
			"locked": {Handler: handlers.OpenAI{URL: unauthorized.URL, Model: "a"}},
			"model":  {Handler: handlers.OpenAI{URL: model.URL, Model: "b"}},
		},
		Pipelines: map[string]config.Pipeline{
			"echo": config.Chain("echo"), "broken": config.Chain("broken"), "chat": config.Chain("locked", "model"),
		},
	}, append(workerOptions, holdfast.WithLogger(logger), holdfast.WithGrace(time.Millisecond))...)
	assert.NoError(t, err)
	listener, err := listen.TCP("127.0.0.1:0", token)
	assert.NoError(t, err)

	s := &system{t: t, url: "http://" + listener.Addr().String(), client: worker.Client(), echo: echo, model: model, broken: broken}
	options := httpapi.Options{
		Client:   worker.Client(),
		Ready:    worker.Ready,
		Token:    token,
		Logger:   logger,
		Metrics:  http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "up 1\n") }),
		Timeouts: timeouts,
	}
	s.stopWorker = runInBackground(t, worker.Run)
	s.stopAPI = runInBackground(t, func(ctx context.Context) error { return httpapi.Serve(ctx, listener, options) })
	s.waitForField("/readyz", "status", "ready")
	return s
}

// response is a complete HTTP response.
type response struct {
	t *testing.T
	// call is the request, as "METHOD /path".
	call   string
	status int
	header http.Header
	body   string
}

// sendRequest sends call, which is "METHOD /path", with headers as name, value pairs.
// It validates the response against api/openapi.yaml.
func (s *system) sendRequest(call, body string, headers ...string) response {
	s.t.Helper()
	method, path, _ := strings.Cut(call, " ")
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body))
	assert.NoError(s.t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")

	httpResponse, err := http.DefaultTransport.RoundTrip(request)
	assert.NoError(s.t, err)
	defer httpResponse.Body.Close()
	responseBody, err := io.ReadAll(httpResponse.Body)
	assert.NoError(s.t, err)

	assertMatchesSpec(s.t, request, httpResponse, responseBody)
	return response{t: s.t, call: call, status: httpResponse.StatusCode, header: httpResponse.Header, body: string(responseBody)}
}

// waitForField polls GET path until the JSON field of the response equals expected.
func (s *system) waitForField(path, field, expected string) {
	s.t.Helper()
	getActual := func() string { return s.sendRequest("GET "+path, "").getField(field) }
	assert.WaitUntilEqual(s.t, field+" of "+path, getActual, expected)
}

// getField returns the value at a gjson path of the body.
func (r response) getField(field string) string { return gjson.Get(r.body, field).String() }

// assertResponse checks the status, and then calls assertFields.
func (r response) assertResponse(expectedStatus int, expectedFields ...string) response {
	r.t.Helper()
	if r.status != expectedStatus {
		r.t.Errorf("%s: actual status %d, expected %d: %.300s", r.call, r.status, expectedStatus, r.body)
	}
	r.assertFields(expectedFields...)
	return r
}

// assertFields checks the body against pairs of a gjson path and its expected value.
func (r response) assertFields(expectedFields ...string) {
	r.t.Helper()
	for i := 0; i < len(expectedFields); i += 2 {
		actual := r.getField(expectedFields[i])
		if actual != expectedFields[i+1] { // Some values are too large for assert.Equal to print.
			r.t.Errorf("%s: %s: actual %.200q, expected %.200q", r.call, expectedFields[i], actual, expectedFields[i+1])
		}
	}
}

// assertError checks an error response's status and type, and that its message contains expectedCause.
func (r response) assertError(expectedStatus int, expectedType, expectedCause string) {
	r.t.Helper()
	r.assertResponse(expectedStatus, "error.type", expectedType)
	assert.Contains(r.t, r.call+": error.message", r.getField("error.message"), expectedCause)
}
