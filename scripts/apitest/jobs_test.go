package apitest

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

func TestSubmitJob_IsIdempotent(t *testing.T) {
	s := startSystem(t, "")
	const body = `{"pipeline": "echo", "input": {"n": 1}}`
	for range 2 {
		s.sendRequest("POST /jobs?wait=30s", body, "Idempotency-Key", "k").
			assertResponse(200, "id", "k", "state", "done", "output.n", "1")
	}
	s.sendRequest("POST /jobs", `{"pipeline": "echo", "input": {"n": 1}, "id": "k"}`).assertResponse(200, "state", "done")
	assert.Equal(t, "call count", s.echo.Count(), 1)

	s.sendRequest("POST /jobs", `{"pipeline": "echo", "input": 2, "id": "k"}`).assertError(409, "conflict", "k")
	s.sendRequest("POST /jobs", `{"pipeline": "echo", "input": 2, "id": "j"}`, "Idempotency-Key", "k").
		assertError(400, "invalid_request", "differ")
	s.sendRequest("DELETE /jobs/k", "").assertError(409, "already_ended", "done")
}

func TestCancelJob_TerminatesDelayedJob(t *testing.T) {
	s := startSystem(t, "")
	s.sendRequest("POST /jobs?wait=1ns", `{"pipeline": "echo", "input": 1, "id": "later", "delay": "1h"}`).
		assertResponse(202, "id", "later", "state", "waiting")
	s.sendRequest("GET /jobs/later?wait=0.02", "").assertResponse(200, "state", "waiting")
	s.sendRequest("GET /pipelines", "").
		assertResponse(200, "pipelines.#.name", `["broken","chat","echo"]`, "pipelines.2.waiting", "1")
	s.sendRequest("DELETE /jobs/later", "").assertResponse(200, "state", "cancelled")
	s.sendRequest("GET /jobs/later?wait=10m", "").assertResponse(200, "state", "cancelled")
}

func TestServe_ShutdownRespondsToWaitingRequests(t *testing.T) {
	s := startSystem(t, "")
	s.echo.Respond(fake.Script(fake.Reply{Hang: true}))
	go func() {
		if s.echo.Await(t.Context(), 1) == nil {
			s.stopAPI()
		}
	}()
	s.sendRequest("POST /jobs?wait=10m", `{"pipeline": "echo", "input": 1, "id": "slow"}`).
		assertResponse(202, "id", "slow", "state", "pending")
}

func TestGetJob_AcceptsAnyTextAsID(t *testing.T) {
	s := startSystem(t, "")
	longestID := strings.Repeat("é", job.MaxID/2)
	for _, id := range []string{"a/b", "a//b/", "/", ".", "..", "../dlq", "a b?c#d%2F+", "*.>", "日本語", longestID} {
		posted := s.sendRequest("POST /jobs?wait=30", fmt.Sprintf(`{"pipeline": "echo", "input": 1, "id": %q}`, id)).assertResponse(200)
		for _, path := range []string{posted.header.Get("Location"), "/jobs/" + url.PathEscape(id), "/jobs/?id=" + url.QueryEscape(id)} {
			s.sendRequest("GET "+path, "").assertResponse(200, "id", id)
		}
	}
	s.sendRequest("GET /jobs/a//b/", "").assertResponse(200, "id", "a//b/")
}

func TestSubmitJob_AcceptsByteOrderMarkAndUTF16(t *testing.T) {
	s := startSystem(t, "")
	const body = "{\"pipeline\": \"echo\",\r\n \"input\": \"café\"}\r\n"
	utf16Body, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(body)
	assert.NoError(t, err)
	for _, variant := range []string{"\ufeff" + body, utf16Body} {
		s.sendRequest("POST /jobs?wait=30s", variant).assertResponse(200, "output", "café")
	}
}

func TestServe_InvalidRequestErrorsNameTheCause(t *testing.T) {
	s := startSystem(t, "")
	formatNestedJob := func(depth int) string {
		return `{"pipeline": "echo", "input": ` + strings.Repeat("[", depth) + strings.Repeat("]", depth) + "}"
	}
	for body, cause := range map[string]string{
		``:                                  "not valid JSON",
		`{"pipeline": "echo", "input": {`:   "not valid JSON",
		`[1]`:                               "must be a JSON object",
		`{"pipeline": "echo"}`:              "input is missing",
		`{"pipeline": "echo", "imput": 1}`:  `unknown field "imput"`,
		`{"pipeline": "echo", "id": 7}`:     `"id": it must be a string`,
		`{"input": 1, "delay": "tomorrow"}`: "not a duration",
		"{\"input\": \"caf\xe9\"}":          "UTF-8",
		formatNestedJob(job.MaxDepth + 1):   "256 levels",
		formatNestedJob(100_000):            "256 levels",
	} {
		s.sendRequest("POST /jobs", body).assertError(400, "invalid_request", cause)
	}
	for _, size := range []int{job.MaxBody, job.MaxBody + 100_000} {
		s.sendRequest("POST /jobs", `{"pipeline": "echo", "input": "`+strings.Repeat("x", size)+`"}`, "Expect", "100-continue").
			assertError(413, "too_large", "16 MiB")
	}
	s.sendRequest("POST /jobs", `{"pipeline": "ecko", "input": 1}`).assertError(404, "unknown_pipeline", "echo")
	for query, cause := range map[string]string{
		"wait=soon": "duration", "wait=-1s": "duration", "wait=11m": "10m", "wiat=1s": "wiat", "wait=%zz": "malformed",
	} {
		s.sendRequest("POST /jobs?"+query, `{"pipeline": "echo", "input": 1}`).assertError(400, "invalid_request", cause)
	}
	assert.Equal(t, "calls made by rejected jobs", s.echo.Count(), 0)

	s.sendRequest("GET /jobs/none", "").assertError(404, "not_found", "none")
	s.sendRequest("DELETE /jobs/none", "").assertError(404, "not_found", "none")
	s.sendRequest("DELETE /dlq/", "").assertError(400, "invalid_request", "id is missing")
	s.sendRequest("GET //nowhere", "").assertError(404, "not_found", "/nowhere")
	wrongMethod := s.sendRequest("PUT /jobs/1", "")
	wrongMethod.assertError(405, "method_not_allowed", "GET")
	assert.Equal(t, "Allow", wrongMethod.header.Get("Allow"), "DELETE, GET")
}
