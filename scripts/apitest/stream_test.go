package apitest

import (
	"bufio"
	"context"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/httpapi"
	"github.com/holdfast/holdfast/job"
)

// openStream sends a request, and returns a function that reads its response up to the next line with a given part.
func (s *system) openStream(method, path, body string, headers ...string) (readThrough func(part string) string, closeStream func()) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), assert.WaitTimeout)
	s.t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, method, s.url+path, strings.NewReader(body))
	assert.NoError(s.t, err)
	for header := range slices.Chunk(headers, 2) {
		request.Header.Set(header[0], header[1])
	}
	opened, err := http.DefaultTransport.RoundTrip(request) //nolint:bodyclose // Cancelling ctx closes it.
	assert.NoError(s.t, err)
	assert.Equal(s.t, "content type", opened.Header.Get("Content-Type"), "text/event-stream")

	reader := bufio.NewReader(opened.Body)
	return func(part string) (text string) {
		s.t.Helper()
		for !strings.Contains(text, part) {
			line, err := reader.ReadString('\n')
			text += line
			if err != nil {
				s.t.Fatalf("expected %q, actual %v after %q", part, err, text)
			}
		}
		return text
	}, cancel
}

const streamedChat = `{"model": "chat", "stream": true, "messages": [{"role": "user", "content": "Hi"}]}`

func TestStream_SendsHeadersAndKeepAlivesBeforeAnswerAndCancelsOnDisconnect(t *testing.T) {
	s := startSystemWithTimeouts(t, "", httpapi.Timeouts{Transfer: time.Second})
	s.model.Respond(fake.Script(fake.Reply{Hang: true}))
	readThrough, closeStream := s.openStream(http.MethodPost, "/v1/chat/completions", streamedChat)
	firstChunk := strings.TrimPrefix(readThrough("assistant"), "data: ")
	for range 6 { // These take longer than the transfer timeout.
		readThrough("keep-alive")
	}

	closeStream()
	s.waitForField("/jobs/"+strings.TrimPrefix(gjson.Get(firstChunk, "id").Str, "chatcmpl-"), "state", "cancelled")
}

func TestStream_RelaysTextBeforeAnswerEnds(t *testing.T) {
	s := startSystem(t, "")
	for _, idempotencyKey := range []string{"", "key"} { // A request with a key is run through the queue.
		resume := make(chan struct{})
		s.model.Respond(fake.Script(fake.Reply{Text: "first second", Fault: fake.Stall, FaultAfter: 1, Resume: resume}))
		readThrough, _ := s.openStream(http.MethodPost, "/v1/chat/completions", streamedChat, "Idempotency-Key", idempotencyKey)
		readThrough("first")
		close(resume)
		assert.Contains(t, "rest of the stream", readThrough("[DONE]"), `" second"`)
	}
}

func TestJobEvents_ResumeAfterLastEventID(t *testing.T) {
	s := startSystem(t, "")
	resume := make(chan struct{})
	s.model.Respond(fake.Script(fake.Reply{Text: "first second", Fault: fake.Stall, FaultAfter: 1, Resume: resume}))
	s.sendRequest("POST /jobs", `{"pipeline": "chat", "id": "a/events", "input": "Hi", "stream": true}`).assertResponse(202)
	const path = "/jobs/a%2Fevents/events"
	readThrough, closeStream := s.openStream(http.MethodGet, path, "")
	lastEventID := regexp.MustCompile(`event: delta\nid: (.*)\ndata: {"text":"first"}`).FindStringSubmatch(readThrough("first"))[1]
	closeStream()

	close(resume)
	s.waitForField("/jobs/a%2Fevents", "output", "first second")
	resumed := s.sendRequest("GET "+path, "", "Last-Event-ID", lastEventID).assertResponse(200).body
	assert.DeepEqual(t, "events", regexp.MustCompile(`event: \w+|"text":"[^"]*"`).FindAllString(resumed, -1),
		[]string{"event: delta", `"text":" second"`, "event: step", "event: end"})

	s.sendRequest("GET "+path, "", "Last-Event-ID", "x").assertError(400, "invalid_request", "event")
	s.sendRequest("GET /jobs/none/events", "").assertError(404, "not_found", "none")
}

func TestStream_ClientThatStopsReadingDoesNotHoldJob(t *testing.T) {
	s := startSystem(t, "")
	const wordCount = 300_000 // The events exceed the socket's buffers.
	s.model.Respond(fake.Script(fake.Reply{Text: strings.Repeat(" \x01\x01\x01\x01\x01\x01\x01", wordCount)}))
	readThrough, _ := s.openStream(http.MethodPost, "/v1/chat/completions", streamedChat)
	firstChunk := strings.TrimPrefix(readThrough("assistant"), "data: ")

	done, err := s.client.Wait(t.Context(), strings.TrimPrefix(gjson.Get(firstChunk, "id").Str, "chatcmpl-"))
	assert.NoError(t, err)
	assert.Equal(t, "state", done.State, job.Done)
}
