package apitest

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/httpapi"
	"github.com/holdfast/holdfast/internal/testpostgres"
)

// submitListedJobs stores, in this order, two done jobs, a dead one and a waiting one, and waits until three are archived.
func (s *system) submitListedJobs() {
	s.t.Helper()
	s.sendRequest("POST /jobs?wait=30s", `{"id": "a", "pipeline": "echo", "user": "ann", "input": "first"}`).assertResponse(200)
	s.sendRequest("POST /jobs?wait=30s", `{"id": "b", "pipeline": "chat", "user": "bob", "input": "second"}`).assertResponse(200)
	s.sendRequest("POST /jobs?wait=30s", `{"id": "c", "pipeline": "broken", "user": "ann", "input": "third"}`).assertResponse(200)
	s.sendRequest("POST /jobs", `{"id": "d", "pipeline": "echo", "delay": "1h", "input": "fourth"}`).assertResponse(202)
	s.waitForField("/usage?by=pipeline", "usage.#.jobs", "[1,1,1]")
}

func TestListJobs_AppliesFilters(t *testing.T) {
	s := startSystem(t, "")
	s.sendRequest("GET /jobs", "").assertResponse(200, "jobs", "[]")
	s.submitListedJobs()

	for query, expectedIDs := range map[string]string{
		"user=&state=&since=&limit=":      `["d","c","b","a"]`,
		"user=ann":                        `["c","a"]`,
		"pipeline=echo":                   `["d","a"]`,
		"pipeline=echo&state=done":        `["a"]`,
		"state=waiting":                   `["d"]`,
		"level=emergency":                 `["c"]`,
		"provider=model":                  `["b"]`,
		"batch=none":                      `[]`,
		"since=1h":                        `["d","c","b","a"]`,
		"until=1h":                        `[]`,
		"since=2020-01-01T00:00:00+02:00": `["d","c","b","a"]`,
		"since=0001-01-02":                `["d","c","b","a"]`,
		"until=9999-12-31":                `["d","c","b","a"]`,
		"since=9999-12-31":                `[]`,
	} {
		s.sendRequest("GET /jobs?"+query, "").assertResponse(200, "jobs.#.id", expectedIDs, "next_cursor", "")
	}
}

func TestListJobs_PagesWithCursor(t *testing.T) {
	s := startSystem(t, "")
	s.submitListedJobs()
	first := s.sendRequest("GET /jobs?limit=3", "").assertResponse(200, "jobs.#.id", `["d","c","b"]`)
	s.sendRequest("GET /jobs?limit=3&cursor="+first.getField("next_cursor"), "").
		assertResponse(200, "jobs.#.id", `["a"]`, "jobs.0.input", "first", "jobs.0.output", "first", "next_cursor", "")
}

func TestListJobs_ReplacesLargeBodiesWithPreviews(t *testing.T) {
	s := startSystem(t, "")
	s.runJob("large", "echo", mediumSize)
	listed := s.sendRequest("GET /jobs", "").assertResponse(200, "jobs.0.input", "", "jobs.0.output", "")
	assert.Contains(t, "input_preview", listed.getField("jobs.0.input_preview"), `"llll`)
	assert.Contains(t, "output_preview", listed.getField("jobs.0.output_preview"), `"llll`)
}

func TestGetUsage_GroupsByDimension(t *testing.T) {
	s := startSystem(t, "")
	s.sendRequest("GET /usage?by=user", "").assertResponse(200, "usage", "[]")
	s.submitListedJobs()
	for _, period := range []string{"since=1h", "since=0001-01-02&until=9999-12-31"} {
		s.sendRequest("GET /usage?by=user&"+period, "").assertResponse(200, "usage.#.group", `["ann","bob"]`, "usage.#.jobs", "[2,1]")
	}
	s.sendRequest("GET /usage?by=user&until=1h", "").assertResponse(200, "usage", "[]")
}

func TestHistoryEndpoints_RejectInvalidParameters(t *testing.T) {
	s := startSystem(t, "")
	for path, expectedCause := range map[string]string{
		"/jobs?usr=ann":               `unknown parameter "usr"`,
		"/jobs?state=finished":        "state must be",
		"/jobs?state=done&state=dead": "state must be given once",
		"/jobs?level=low":             "level must be",
		"/jobs?limit=1001":            "limit must be",
		"/jobs?cursor=x":              "cursor",
		"/jobs?since=yesterday":       "since must be",
		"/jobs?since=1h&until=2h":     "since must not be after until",
		"/jobs/a?include=output":      "include must be",
		"/usage":                      "by must be",
		"/usage?by=week":              "by must be",
		"/usage?by=day&until=5":       "until must be",
		"/usage?by=day&user=ann":      `unknown parameter "user"`,
	} {
		s.sendRequest("GET "+path, "").assertError(400, "invalid_request", expectedCause)
	}
}

func TestGetJob_IncludesInputOnRequest(t *testing.T) {
	s := startSystem(t, "")
	s.submitListedJobs()
	s.sendRequest("GET /jobs/b", "").assertResponse(200, "input", "")
	s.sendRequest("GET /jobs/b?include=input", "").assertResponse(200, "input", "second", "output", "Paris")
	s.sendRequest("GET /jobs/c?include=input&wait=30s", "").assertResponse(200, "input", "third", "state", "dead")
	s.sendRequest("GET /jobs/d?include=input&wait=10ms", "").assertResponse(200, "input", "fourth", "state", "waiting")
	s.sendRequest("GET /jobs/none?include=input&wait=30s", "").assertError(404, "not_found", "none")
}

func TestGetJob_CountsInputAsBytesInFlight(t *testing.T) {
	s := startSystemWithTimeouts(t, "", shortQueueTimeout)
	input := strings.Repeat("x", largeSize)
	s.sendRequest("POST /jobs", fmt.Sprintf(`{"id": "large", "pipeline": "echo", "delay": "1h", "input": %q}`, input)).assertResponse(202)
	var conns []net.Conn
	for range largeCapacity {
		conn, response := s.sendHeaders("GET /jobs/large?include=input")
		assert.Equal(t, "status", response.StatusCode, http.StatusOK)
		conns = append(conns, conn)
	}

	s.sendRequest("GET /jobs/large?include=input", "").assertOverloaded()
	s.sendRequest("GET /jobs/large", "").assertResponse(200)

	assert.NoError(t, conns[0].Close())
	isReturned := func() bool { return s.sendRequest("GET /jobs/large?include=input", "").getField("input") == input }
	assert.WaitUntilEqual(t, "whether the input is returned", isReturned, true)
}

func TestHistoryOutage_RefusesWithRetryAfterAndShowsInHealth(t *testing.T) {
	postgres := testpostgres.Start(t)
	s := startSystemWithTimeouts(t, "", httpapi.Timeouts{}, holdfast.WithHistory(postgres.URL()))
	s.sendRequest("GET /health", "").assertResponse(200, "degradation_level", "full", "history.state", "ok")
	postgres.Stop(t)

	const chat = `{"model": "chat", "messages": [{"role": "user", "content": "Hi"}]}`
	refusedChat := s.sendRequest("POST /v1/chat/completions", chat, "Idempotency-Key", "b")
	refusedChat.assertResponse(503, "error.code", "history_unavailable")
	assert.Equal(t, "x-should-retry", refusedChat.header.Get("X-Should-Retry"), "true")
	assert.Equal(t, "Retry-After of /v1", refusedChat.header.Get("Retry-After"), "5")
	const submitted = `{"id": "a", "pipeline": "echo", "input": 1}`
	for _, call := range []string{"POST /jobs", "GET /jobs", "GET /usage?by=day", "GET /jobs/a?include=input"} {
		refused := s.sendRequest(call, submitted)
		refused.assertError(503, "history_unavailable", "history database is unavailable")
		assert.Equal(t, "Retry-After of "+call, refused.header.Get("Retry-After"), "5")
		assert.Equal(t, "password in "+call, strings.Contains(refused.body, testpostgres.Password), false)
	}
	s.sendRequest("POST /jobs?wait=30s", formatJob("echo", 10)).assertResponse(200, "state", "done")
	s.sendRequest("GET /health", "").assertResponse(200, "degradation_level", "emergency", "history.state", "unavailable")
	s.sendRequest("GET /status", "").assertResponse(200, "health.degradation_level", "emergency", "history.backlog", "1")

	postgres.Restart(t)
	s.waitForField("/health", "history", `{"state":"ok","backlog":0}`)
	s.sendRequest("POST /jobs?wait=30s", submitted).assertResponse(200, "state", "done")
}
