package apitest

import (
	"fmt"
	"testing"

	"github.com/holdfast/holdfast/holdfasttest/fake"
)

// createDeadLetter runs a job that fails, with the breaker forced closed so that the job dies instead of waiting.
func (s *system) createDeadLetter(id string) {
	s.t.Helper()
	s.sendRequest("POST /circuits/broken/close", "").assertResponse(200)
	s.sendRequest("POST /jobs?wait=30s", `{"pipeline": "broken", "input": 1}`, "Idempotency-Key", id).
		assertResponse(200, "state", "dead")
	s.waitForField("/dlq/"+id, "id", id)
}

func TestDeadLetters_PurgeResolveRetryAndReplay(t *testing.T) {
	s := startSystem(t, "")
	for _, id := range []string{"replay", "retry/a", "b", "c", "d"} {
		s.createDeadLetter(id)
	}
	s.sendRequest("DELETE /dlq/replay", "").assertResponse(200, "purged", "1")
	s.sendRequest("DELETE /dlq/retry/a", "").assertResponse(200, "purged", "1")

	for body, cause := range map[string]string{
		`{}`:                          "no dead letters",
		`null`:                        "no dead letters",
		`{"ids": [], "all": true}`:    "empty",
		`{"ids": ["b"], "all": true}`: "both",
		`{"pipline": "x"}`:            "pipline",
		`{"all": true, "rate": -1}`:   "negative",
		`{"all": 1}`:                  "all",
		`[]`:                          "object",
		``:                            "JSON",
	} {
		s.sendRequest("POST /dlq/replay", body).assertError(400, "invalid_request", cause)
	}
	s.sendRequest("POST /dlq/replay?dry_run=true", `{"all": true}`).assertError(400, "invalid_request", "body")
	s.sendRequest("POST /dlq/replay", `{"all": true, "dry_run": true}`).assertResponse(200, "matched", "3", "dry_run", "true")
	s.sendRequest("POST /dlq/retry/none", "").assertResponse(404)
	s.sendRequest("POST /dlq/resolve/b", `{}`).assertError(400, "invalid_request", "output")
	s.sendRequest("POST /dlq/resolve/b", `{"output": "manual answer"}`).
		assertResponse(200, "state", "done", "output", "manual answer")

	s.broken.Respond(fake.Echo)
	s.sendRequest("POST /dlq/retry/c?wait=30s", "").assertResponse(200, "status", "success", "job.output", "1")
	s.sendRequest("POST /dlq/replay", `{"pipeline": "broken"}`).assertResponse(200, "replayed", "1")
	s.waitForField("/jobs/d", "state", "done")
}

func TestRetryDeadLetter_ReportsFailedAgainOrQueued(t *testing.T) {
	s := startSystem(t, "")
	s.createDeadLetter("a")
	s.createDeadLetter("b")
	s.sendRequest("POST /dlq/retry/a?wait=30s", "").assertResponse(200, "status", "failed_again")
	s.broken.Respond(fake.Script(fake.Reply{Hang: true}))
	s.sendRequest("POST /dlq/retry/b", "").assertResponse(200, "status", "queued")
}

func TestDeadLetters_ListFilterReadAndDelete(t *testing.T) {
	s := startSystem(t, "")
	s.sendRequest("GET /dlq", "").assertResponse(200, "letters", "[]")
	for i, id := range []string{"a/1", "b", "stats"} {
		s.sendRequest("POST /jobs?wait=30s", fmt.Sprintf(`{"pipeline": "broken", "input": "in", "id": %q}`, id)).
			assertResponse(200, "state", "dead", "dead_letter_id", id)
		s.waitForField("/dlq/stats", "total", fmt.Sprint(i+1))
	}
	s.sendRequest("GET /dlq/stats", "").assertResponse(200, "by_error_type.all_providers_failed", "3")
	s.sendRequest("GET /circuits", "").assertResponse(200, `circuits.#(name=="broken").state`, "closed")

	firstPage := s.sendRequest("GET /dlq?limit=2&pipeline=broken&since=1h", "").assertResponse(200, "letters.#.id", `["a/1","b"]`)
	s.sendRequest("GET /dlq?limit=2&cursor="+firstPage.getField("next_cursor"), "").
		assertResponse(200, "letters.#.id", `["stats"]`, "next_cursor", "")
	for _, filter := range []string{"pipeline=echo", "error=rejected", "older_than=1h"} {
		s.sendRequest("GET /dlq?"+filter, "").assertResponse(200, "letters", "[]")
	}
	s.sendRequest("GET /dlq?error=oops", "").assertError(400, "invalid_request", "all_providers_failed")
	s.sendRequest("GET /dlq?limit=-1", "").assertError(400, "invalid_request", "limit")

	s.sendRequest("GET /dlq/?id=stats", "").assertResponse(200, "id", "stats")
	s.sendRequest("GET /dlq/a/1", "").assertResponse(200, "id", "a/1", "input", "in")
	s.sendRequest("DELETE /dlq/a/1?dry_run=true", "").assertError(400, "invalid_request", "dry_run")
	s.sendRequest("DELETE /dlq/a/1", "").assertResponse(200)
	s.sendRequest("GET /dlq/a/1", "").assertError(404, "not_found", "a/1")
	s.sendRequest("DELETE /dlq/a/1", "").assertError(404, "not_found", "a/1")
	s.sendRequest("GET /dlq/stats", "").assertResponse(200, "total", "2")
}
