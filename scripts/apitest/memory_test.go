package apitest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/httpapi"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

const (
	// largeSize exceeds the sockets' buffers, and largeCapacity bodies of that size fit in the limit of 64 MiB.
	largeSize     = 15 << 20
	largeCapacity = 4
	mediumSize    = 200 << 10
)

var (
	shortQueueTimeout    = httpapi.Timeouts{Queue: 50 * time.Millisecond, Transfer: time.Hour}
	shortTransferTimeout = httpapi.Timeouts{Queue: time.Hour, Transfer: 2 * time.Second}
)

// sendHeaders sends a request without its body, and reads no more than the headers of the first response.
func (s *system) sendHeaders(call string, headers ...string) (net.Conn, *http.Response) {
	s.t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	assert.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	assert.NoError(s.t, conn.SetDeadline(time.Now().Add(assert.WaitTimeout)))

	lines := append([]string{call + " HTTP/1.1", "Host: localhost"}, headers...)
	_, err = io.WriteString(conn, strings.Join(lines, "\r\n")+"\r\n\r\n")
	assert.NoError(s.t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	assert.NoError(s.t, err)
	return conn, response
}

// stallUploads exhausts the memory limit with requests that have their reservation and never send their bodies.
func (s *system) stallUploads() (conns []net.Conn) {
	s.t.Helper()
	for range largeCapacity {
		conn, response := s.sendHeaders("POST /jobs", fmt.Sprint("Content-Length: ", largeSize), "Expect: 100-continue")
		assert.Equal(s.t, "status", response.StatusCode, http.StatusContinue)
		conns = append(conns, conn)
	}
	return conns
}

// stallDownloads exhausts the memory limit with responses for the job "large" that are never read.
func (s *system) stallDownloads() (conns []net.Conn) {
	s.t.Helper()
	for range largeCapacity {
		conn, response := s.sendHeaders("GET /jobs/large")
		assert.Equal(s.t, "status", response.StatusCode, http.StatusOK)
		conns = append(conns, conn)
	}
	return conns
}

func (s *system) runJob(id, pipeline string, inputSize int) {
	s.t.Helper()
	input := jsonx.String(strings.Repeat(id[:1], inputSize))
	_, err := s.client.Submit(s.t.Context(), job.Request{ID: id, Pipeline: pipeline, Input: input})
	assert.NoError(s.t, err)
	_, err = s.client.Wait(s.t.Context(), id)
	assert.NoError(s.t, err)
}

func (s *system) assertSmallRequestsSucceed() {
	s.t.Helper()
	s.sendRequest("GET /readyz", "").assertResponse(200)
	s.sendRequest("GET /dlq", "").assertResponse(200)
	s.sendRequest("POST /jobs?wait=30s", formatJob("echo", 10)).assertResponse(200, "state", "done")
	s.sendRequest("POST /jobs?wait=30s", formatJob("echo", mediumSize)).assertResponse(200, "output", strings.Repeat("x", mediumSize))
}

func (r response) assertOverloaded() {
	r.t.Helper()
	field := "error.type"
	if strings.Contains(r.call, "/v1/") {
		field = "error.code"
	}
	r.assertResponse(http.StatusServiceUnavailable, field, "overloaded")
	assert.Equal(r.t, "Retry-After", r.header.Get("Retry-After"), "5")
}

func formatJob(pipeline string, inputSize int) string {
	return fmt.Sprintf(`{"pipeline": %q, "input": "%s"}`, pipeline, strings.Repeat("x", inputSize))
}

func formatChat(contentSize int) string {
	return fmt.Sprintf(`{"model": "chat", "messages": [{"role": "user", "content": "%s"}]}`, strings.Repeat("c", contentSize))
}

func (s *system) postChunked(body string) int {
	s.t.Helper()
	response, err := http.Post(s.url+"/jobs", "application/json", io.MultiReader(strings.NewReader(body)))
	assert.NoError(s.t, err)
	assert.NoError(s.t, response.Body.Close())
	return response.StatusCode
}

func TestServe_RejectsLargeRequestsOverLimit(t *testing.T) {
	s := startSystemWithTimeouts(t, "", shortQueueTimeout)
	conns := s.stallUploads()

	body := formatJob("echo", 5<<20)
	for _, path := range []string{"/jobs", "/dlq/replay", "/dlq/resolve/a"} {
		s.sendRequest("POST "+path, body).assertOverloaded()
	}
	chat := s.sendRequest("POST /v1/chat/completions", formatChat(5<<20))
	chat.assertOverloaded()
	assert.Equal(t, "X-Should-Retry", chat.header.Get("X-Should-Retry"), "true")
	assert.Equal(t, "status of a chunked upload", s.postChunked(body), http.StatusServiceUnavailable)
	assert.Equal(t, "status of a chunked upload", s.postChunked(formatJob("echo", 10)), http.StatusAccepted)
	s.assertSmallRequestsSucceed()

	for _, conn := range conns {
		assert.NoError(t, conn.Close())
	}
	assert.WaitUntilEqual(t, "status after the uploads closed", func() int { return s.postChunked(body) }, http.StatusAccepted)
}

func TestServe_RejectsLargeResponsesOverLimit(t *testing.T) {
	s := startSystemWithTimeouts(t, "", shortQueueTimeout)
	s.runJob("large", "echo", largeSize)
	s.runJob("dead", "broken", 5<<20)
	conns := s.stallDownloads()

	for _, call := range []string{"GET /jobs/large", "GET /jobs/large?wait=10ms", "DELETE /jobs/large", "GET /dlq/dead"} {
		s.sendRequest(call, "").assertOverloaded()
	}
	s.sendRequest("POST /jobs", `{"id": "large", "pipeline": "echo", "input": "other"}`).assertOverloaded()
	s.assertSmallRequestsSucceed()

	// An error would hide the id of a job that is stored.
	s.echo.Respond(fake.Script(fake.Reply{Body: string(jsonx.String(strings.Repeat("r", 5<<20)))}))
	id := s.sendRequest("POST /jobs?wait=1s", formatJob("echo", 10)).assertResponse(http.StatusAccepted).getField("id")

	assert.NoError(t, conns[0].Close())
	assert.Equal(t, "output size", len(s.sendRequest("GET /jobs/"+id+"?wait=30s", "").assertResponse(200).getField("output")), 5<<20)
}

func TestServe_DropsStalledUploads(t *testing.T) {
	s := startSystemWithTimeouts(t, "", shortTransferTimeout)
	conns := s.stallUploads()

	_, queued := s.sendHeaders("POST /jobs", fmt.Sprint("Content-Length: ", largeSize), "Expect: 100-continue")
	assert.Equal(t, "status of the queued request", queued.StatusCode, http.StatusContinue)
	response, err := http.ReadResponse(bufio.NewReader(conns[0]), nil)
	assert.NoError(t, err)
	assert.Equal(t, "status", response.StatusCode, http.StatusRequestTimeout)
}

func TestServe_DropsStalledDownloads(t *testing.T) {
	s := startSystemWithTimeouts(t, "", shortTransferTimeout)
	s.runJob("large", "echo", largeSize)
	s.stallDownloads()

	_, queued := s.sendHeaders("GET /jobs/large")
	assert.Equal(t, "status of the queued request", queued.StatusCode, http.StatusOK)
}

func TestServe_WaitingRequestsHoldNoReservation(t *testing.T) {
	s := startSystemWithTimeouts(t, "", shortQueueTimeout)
	assert.NoError(t, s.client.Pause(t.Context(), "echo"))
	assert.NoError(t, s.client.Pause(t.Context(), "chat"))

	bodyByPath := map[string]string{"/jobs?wait=10m": formatJob("echo", 5<<20), "/v1/chat/completions": formatChat(5 << 20)}
	for path, body := range bodyByPath {
		conn, _ := s.sendHeaders("POST "+path, fmt.Sprint("Content-Length: ", len(body)), "Expect: 100-continue")
		_, err := io.WriteString(conn, body)
		assert.NoError(t, err)
	}
	s.waitForField("/pipelines", "pipelines.#(pending==1)#.name", `["chat","echo"]`)

	for range largeCapacity {
		assert.WaitUntilEqual(t, "status of an upload", func() int {
			_, response := s.sendHeaders("POST /jobs", fmt.Sprint("Content-Length: ", largeSize), "Expect: 100-continue")
			return response.StatusCode
		}, http.StatusContinue)
	}
}

func TestServe_LimitsBatchDownloadsAndDeadLetterPages(t *testing.T) {
	s := startSystemWithTimeouts(t, "", shortQueueTimeout)
	// Each body is stored in its record, and together they exceed the sockets' buffers.
	const rowCount, downloadCapacity = 200, 8
	padding := strings.Repeat("p", 60<<10)
	assert.NoError(t, s.client.Pause(t.Context(), "echo"))
	spec := client.BatchSpec{Name: "night", Pipeline: "echo"}
	_, err := s.client.SubmitBatch(t.Context(), spec, func(yield func(job.Row, error) bool) {
		for index := range rowCount {
			if !yield(job.Row{Input: jsonx.String(fmt.Sprint(index, padding))}, nil) {
				return
			}
		}
	}, func(int) {})
	assert.NoError(t, err)

	for range downloadCapacity {
		_, response := s.sendHeaders("GET /batches/night/results")
		assert.Equal(t, "status", response.StatusCode, http.StatusOK)
	}
	s.sendRequest("GET /batches/night/results", "").assertOverloaded()
	s.sendRequest("GET /batches/night", "").assertResponse(200)

	s.broken.Respond(fake.Script(fake.Reply{Status: http.StatusBadRequest}))
	for index := range rowCount {
		_, err := s.client.Submit(t.Context(), job.Request{Pipeline: "broken", Input: jsonx.String(fmt.Sprint(index, padding))})
		assert.NoError(t, err)
	}
	s.waitForField("/dlq/stats", "total", fmt.Sprint(rowCount))
	_, response := s.sendHeaders("GET /dlq?limit=1000")
	assert.Equal(t, "status", response.StatusCode, http.StatusOK)
	s.sendRequest("GET /dlq?limit=1000", "").assertOverloaded()
	s.sendRequest("GET /dlq?limit=1", "").assertResponse(200, "letters.#", "1")
}
