package apitest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

// createResponse posts a request to the Responses API with the additional members, and returns the path of its response.
func (s *system) createResponse(members string) (path string) {
	s.t.Helper()
	created := s.sendRequest("POST /v1/responses", `{"model": "chat", "input": "Capital?"`+members+`}`).assertResponse(200)
	return "/v1/responses/" + created.getField("id")
}

func TestResponses_PreviousResponseContinuesConversationWithoutInstructions(t *testing.T) {
	s := startSystem(t, "")
	path := s.createResponse(`, "instructions": "Be brief."`)
	stored := s.sendRequest("GET "+path, "").
		assertResponse(200, "status", "completed", "output.0.content.0.text", "Paris", "instructions", "Be brief.")

	s.createResponse(`, "previous_response_id": "` + stored.getField("id") + `"`)
	assert.Equal(t, "messages", gjson.Get(s.model.Calls()[1].Body, "messages.#.content").Raw, `["Capital?","Paris","Capital?"]`)
}

func TestResponses_DeleteAndStoreFalseLeaveNoResponse(t *testing.T) {
	s := startSystem(t, "")
	s.sendRequest("GET "+s.createResponse(`, "store": false`), "").assertResponse(404, "error.code", "not_found")

	path := s.createResponse("")
	s.sendRequest("DELETE "+path, "").assertResponse(200, "deleted", "true")
	s.sendRequest("GET "+path, "").assertResponse(404)
	s.sendRequest("GET /jobs/"+strings.TrimPrefix(path, "/v1/responses/resp_"), "").assertResponse(404)
	s.sendRequest("POST /v1/responses", `{"model": "chat", "input": "More", "previous_response_id": "resp_gone"}`).
		assertResponse(400, "error.code", "previous_response_not_found")

	s.sendRequest("POST /jobs?wait=30s", `{"pipeline": "echo", "id": "plain", "input": 1}`).assertResponse(200)
	s.sendRequest("DELETE /v1/responses/resp_plain", "").assertResponse(404)
}

func TestResponses_BackgroundResponseCanBePolledAndCancelled(t *testing.T) {
	s := startSystem(t, "")
	s.waitForField(s.createResponse(`, "background": true`), "output.0.content.0.text", "Paris")

	s.model.Respond(fake.Script(fake.Reply{Hang: true}))
	path := s.createResponse(`, "background": true`)
	s.sendRequest("GET "+path, "").assertResponse(200, "status", "in_progress", "background", "true")
	for range 2 {
		s.sendRequest("POST "+path+"/cancel", "").assertResponse(200, "status", "cancelled")
	}

	s.model.Respond(fake.Script(fake.Reply{Status: 400, Text: "bad prompt"}))
	s.waitForField(s.createResponse(`, "background": true`), "status", "failed")
}

func TestModelAPIs_UseTheirOwnErrorFormats(t *testing.T) {
	s := startSystem(t, "secret-token")
	const message = `{"model": "%s", "max_tokens": 10, "messages": [{"role": "user", "content": "Hi"}]}`
	key := []string{"X-Api-Key", "secret-token"}
	s.sendRequest("POST /v1/messages", fmt.Sprintf(message, "chat"), "X-Api-Key", "wrong").assertError(401, "authentication_error", "TOKEN")
	s.sendRequest("POST /v1/messages", fmt.Sprintf(message, "chat"), key...).assertResponse(200, "content.0.text", "Paris")
	s.sendRequest("POST /v1/messages", fmt.Sprintf(message, "caht"), key...).assertError(404, "not_found_error", "chat")
	s.sendRequest("POST /v1/messages", `{"model": "chat"}`, key...).assertError(400, "invalid_request_error", "messages")
	s.sendRequest("POST /v1/responses", `{"model": "chat", "input": 7}`, key...).assertError(400, "invalid_request_error", "input")
	s.sendRequest("POST /v1/embeddings", `{"model": "chat", "input": [""]}`, key...).assertError(400, "invalid_request_error", "empty")
	s.sendRequest("POST /v1/embeddings", `{"model": "echo", "input": "Hi"}`, key...).assertError(400, "invalid_request_error", "vector")
	s.sendRequest("GET /v1/models/chat", "", key...).assertResponse(200, "id", "chat", "object", "model")
	s.sendRequest("GET /v1/models/chat", "", append(key, "Anthropic-Version", "2023-06-01")...).assertResponse(200, "type", "model")
	s.sendRequest("GET /v1/models/caht", "", key...).assertResponse(404, "error.code", "model_not_found")
}

func TestResponses_StreamResumesAfterLastEventID(t *testing.T) {
	s := startSystem(t, "")
	path := s.createResponse(`, "background": true`) + "?stream=true"
	whole := s.sendRequest("GET "+path, "").assertResponse(200).body
	resumed := s.sendRequest("GET "+path, "", "Last-Event-ID", "4").assertResponse(200).body
	_, expected, _ := strings.Cut(whole, "response.output_text.delta\nid: 4\n")
	_, expected, _ = strings.Cut(expected, "\n\n")
	assert.Contains(t, "resumed stream", resumed, "response.completed")
	assert.Equal(t, "resumed stream", resumed, expected)
}
