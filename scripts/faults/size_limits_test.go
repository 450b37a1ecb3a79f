//go:build linux

package faults

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

const (
	// memoryLimitMB is the worker's RLIMIT_DATA. That limit counts address space that was never touched, such as
	// each thread's stack, so maxResidentMB is a tighter bound on the memory that the worker really uses.
	memoryLimitMB = 2048
	maxResidentMB = 512
	// oversizedBodyBytes exceeds memoryLimitMB, so a worker that buffered such a body would crash.
	oversizedBodyBytes = 4 << 30

	// shortestSecret has the minimum length that a worker redacts.
	shortestSecret  = "Zq7Xw9Jv"
	longChainLength = 2 * job.MaxHistory
)

// replySpec is a job input that tells serveReplySpec how to reply.
type replySpec struct {
	// Status is the reply's status. Zero means 200.
	Status int `json:"status"`
	// Bytes, if positive, selects a JSON string of that size.
	Bytes int `json:"bytes"`
	// Levels, if positive, selects JSON arrays that are nested to that depth.
	Levels int `json:"levels"`
}

// serveReplySpec replies as the request's replySpec says. For any other input, it replies with the input's size and the API key.
func serveReplySpec(writer http.ResponseWriter, request *http.Request) {
	var spec replySpec
	body, _ := io.ReadAll(request.Body)
	_ = jsonx.Unmarshal(body, &spec) // Any other input leaves spec empty.

	writer.Header().Set("Content-Type", "application/json")
	writer.WriteHeader(cmp.Or(spec.Status, http.StatusOK))
	switch {
	case spec.Bytes > 0:
		_, _ = io.Copy(writer, newLongStringReader("", spec.Bytes, "")) // The worker closes the connection on an oversized body.
	case spec.Levels > 0:
		_, _ = io.WriteString(writer, formatNestedArrays(spec.Levels))
	default:
		_, _ = fmt.Fprintf(writer, `"%d %s"`, len(body), request.Header.Get("X-Api-Key"))
	}
}

// infiniteReader returns the byte 'a' forever.
type infiniteReader struct{}

func (infiniteReader) Read(buffer []byte) (int, error) {
	for i := range buffer {
		buffer[i] = 'a'
	}
	return len(buffer), nil
}

// newLongStringReader returns prefix, then a JSON string of byteCount bytes including its quotes, then suffix.
func newLongStringReader(prefix string, byteCount int, suffix string) io.Reader {
	content := io.LimitReader(infiniteReader{}, int64(byteCount-2))
	return io.MultiReader(strings.NewReader(prefix+`"`), content, strings.NewReader(`"`+suffix))
}

func formatNestedArrays(depth int) string {
	return strings.Repeat("[", depth) + strings.Repeat("]", depth)
}

// newJobBody returns the body of a POST /jobs that has the given JSON members in addition to the pipeline.
func newJobBody(members string) io.Reader {
	return strings.NewReader(`{"pipeline":"` + pipelineName + `",` + members + "}")
}

// memoryLimitedSystem has one worker under memoryLimitMB, whose components call serveReplySpec.
type memoryLimitedSystem struct{ *system }

func startMemoryLimitedSystem(t *testing.T) memoryLimitedSystem {
	endpoint := httptest.NewServer(http.HandlerFunc(serveReplySpec))
	t.Cleanup(endpoint.Close)

	var config strings.Builder
	config.WriteString("components:\n")
	componentNames := newNames("api", longChainLength)
	for _, name := range componentNames {
		fmt.Fprintf(&config, "  %s: {kind: http, url: %q, headers: {X-Api-Key: %s}}\n", name, endpoint.URL, shortestSecret)
	}
	config.WriteString("pipelines:\n")
	for name, chainLength := range map[string]int{pipelineName: 1, "short": job.MaxHistory/2 - 1, "long": longChainLength} {
		fmt.Fprintf(&config, "  %s: {use: [%s]}\n", name, strings.Join(componentNames[:chainLength], ", "))
	}

	s := startSystem(t, embeddedServer, 64, config.String())
	limit := unix.Rlimit{Cur: memoryLimitMB << 20, Max: memoryLimitMB << 20}
	assert.NoError(t, unix.Prlimit(s.worker.getProcess().PID(), unix.RLIMIT_DATA, &limit, nil))
	return memoryLimitedSystem{system: s}
}

func (s memoryLimitedSystem) callAPI(method, path string, body io.Reader) (status int, responseBody []byte) {
	s.t.Helper()
	status, responseBody, err := s.worker.sendRequest(newTimeoutContext(s.t), method, path, body)
	assert.NoError(s.t, err)
	return status, responseBody
}

// assertAccepted submits body, checks that the job reaches expectedState, and returns the job.
func (s memoryLimitedSystem) assertAccepted(body io.Reader, expectedState job.State) (actual job.Job) {
	s.t.Helper()
	path := "/jobs"
	if expectedState.IsTerminal() {
		path += "?wait=1m"
	}

	status, responseBody := s.callAPI(http.MethodPost, path, body)
	err := jsonx.Unmarshal(responseBody, &actual)
	if err != nil || actual.State != expectedState {
		s.t.Errorf("expected a job in state %s, actual response %d %.600s", expectedState, status, responseBody)
	}
	return actual
}

// assertRejected submits body, and checks that the response is a short client error that contains expectedText.
func (s memoryLimitedSystem) assertRejected(body io.Reader, expectedText string) {
	s.t.Helper()
	status, responseBody := s.callAPI(http.MethodPost, "/jobs", body)
	if status/100 != 4 || !strings.Contains(string(responseBody), expectedText) || len(responseBody) > 1000 {
		s.t.Errorf("expected a 4xx response of at most 1000 bytes that contains %q, actual %d %.600s",
			expectedText, status, responseBody)
	}
}

// assertOutput submits a job with the given JSON members, and checks that it is done with the output expected.
func (s memoryLimitedSystem) assertOutput(members, expected string) {
	s.t.Helper()
	actual := s.assertAccepted(newJobBody(members), job.Done).Output
	if string(actual) != expected { // assert.Equal would print up to 16 MiB.
		s.t.Errorf("output of %.80s: actual %.80s (%d bytes), expected %.80s (%d bytes)",
			members, actual, len(actual), expected, len(expected))
	}
}

// assertJobError submits a job with the given JSON members, and checks that it is dead with an error that contains expectedText.
func (s memoryLimitedSystem) assertJobError(members, expectedText string) {
	s.t.Helper()
	actual := s.assertAccepted(newJobBody(members), job.Dead)
	if actual.Error != nil {
		assert.Contains(s.t, "error of "+members, actual.Error.Message, expectedText)
	}
}

// Each documented limit is tested at its value and far above it, on a worker that would crash if it buffered too much.
func TestSizeLimits_HoldUnderMemoryLimit(t *testing.T) {
	t.Parallel()
	s := startMemoryLimitedSystem(t)
	s.checkBodyLimit()
	s.checkNestingLimit()
	s.checkFieldLimits()
	s.checkHistoryLimit()
	s.checkPageLimit()
	s.assertOutput(`"input":1`, `"1 [redacted]"`) // The worker still runs jobs, and redacts shortestSecret.

	peakMB := s.worker.readPeakResidentMB()
	t.Logf("the worker's peak was %d MB", peakMB)
	if peakMB > maxResidentMB {
		t.Errorf("peak resident memory: actual %d MB, expected at most %d MB", peakMB, maxResidentMB)
	}
}

func (s memoryLimitedSystem) checkBodyLimit() {
	const bodyPrefix = `{"pipeline":"` + pipelineName + `","input":`
	largest := s.assertAccepted(newLongStringReader(bodyPrefix, job.MaxBody, "}"), job.Done)
	if !strings.HasPrefix(string(largest.Output), fmt.Sprint(`"`, job.MaxBody)) {
		s.t.Errorf("input size that the endpoint received: actual %s, expected %d", largest.Output, job.MaxBody)
	}
	s.assertRejected(newLongStringReader(bodyPrefix, job.MaxBody+1, "}"), "limit of 16 MiB")
	s.assertRejected(newLongStringReader(bodyPrefix, oversizedBodyBytes, "}"), "limit of 16 MiB")

	s.assertOutput(fmt.Sprintf(`"input":{"bytes":%d}`, job.MaxBody), `"`+strings.Repeat("a", job.MaxBody-2)+`"`)
	s.assertJobError(fmt.Sprintf(`"input":{"bytes":%d}`, oversizedBodyBytes), "limit of 16 MiB")
}

func (s memoryLimitedSystem) checkNestingLimit() {
	s.assertAccepted(newJobBody(`"input":`+formatNestedArrays(job.MaxDepth)), job.Done)
	s.assertOutput(fmt.Sprintf(`"input":{"levels":%d}`, job.MaxDepth), formatNestedArrays(job.MaxDepth))
	for _, depth := range []int{job.MaxDepth + 1, selectByForm(1<<20, job.MaxBody/2)} {
		s.assertRejected(newJobBody(`"input":`+formatNestedArrays(depth)), "limit of 256 levels")
		s.assertJobError(fmt.Sprintf(`"input":{"levels":%d}`, depth), "limit of 256 levels")
	}
}

func (s memoryLimitedSystem) checkFieldLimits() {
	longestID := strings.Repeat("é. ", job.MaxID/4) // Each of these bytes is escaped to three bytes in a subject.
	actual := s.assertAccepted(newJobBody(fmt.Sprintf(`"input":1,"id":%q,"user":%[1]q`, longestID)), job.Done)
	assert.Equal(s.t, "id", actual.ID, longestID)
	assert.Equal(s.t, "user", actual.User, longestID)
	for _, field := range []string{"id", "user"} {
		s.assertRejected(newJobBody(fmt.Sprintf(`"input":1,%q:%q`, field, strings.Repeat("a", 1<<20))), "limit of 256")
	}

	s.assertAccepted(newJobBody(`"input":1,"deadline":"3650d"`), job.Done)
	delayed := s.assertAccepted(newJobBody(`"input":1,"delay":"3650d"`), job.Waiting)
	cancelled, err := s.client.Cancel(newTimeoutContext(s.t), delayed.ID)
	assert.NoError(s.t, err)
	assert.Equal(s.t, "state of the delayed job", cancelled.State, job.Cancelled)
	for _, member := range []string{`"delay":"3651d"`, `"delay":"99999999999h"`, `"deadline":1e30`} {
		s.assertRejected(newJobBody(`"input":1,`+member), "limit of 10 years")
	}
}

// checkHistoryLimit fails every component of a chain whose events just fit in the history, and of one whose events do not.
func (s memoryLimitedSystem) checkHistoryLimit() {
	isReasonTooLong := func(event job.Event) bool { return len(event.Reason) > job.MaxReason+len("…") }
	for pipeline, isDropExpected := range map[string]bool{"short": false, "long": true} {
		actual := s.assertAccepted(strings.NewReader(`{"pipeline":"`+pipeline+`","input":{"status":404,"bytes":2000}}`), job.Dead)
		eventCount := len(actual.History)
		if eventCount > job.MaxHistory || eventCount < job.MaxHistory-4 {
			s.t.Errorf("events of the %s chain: actual %d, expected %d to %d: %.600s",
				pipeline, eventCount, job.MaxHistory-4, job.MaxHistory, formatJob(actual))
			continue
		}

		assert.Equal(s.t, pipeline+" chain: whether events were dropped", actual.HistoryDropped > 0, isDropExpected)
		assert.Equal(s.t, pipeline+" chain: component of the first event", actual.History[0].Component, "api-0")
		assert.Equal(s.t, pipeline+" chain: kind of the last event", actual.History[eventCount-1].Kind, job.EventDead)
		assert.Equal(s.t, pipeline+" chain: whether a reason is too long", slices.ContainsFunc(actual.History, isReasonTooLong), false)
	}
}

func (s memoryLimitedSystem) checkPageLimit() {
	rejectedRequest := job.Request{Pipeline: pipelineName, Input: []byte(`{"status":400}`)}
	for _, result := range s.client.SubmitAll(newTimeoutContext(s.t), slices.Repeat([]job.Request{rejectedRequest}, dlq.MaxPage)) {
		assert.NoError(s.t, result.Err)
	}
	assert.WaitUntilNoError(s.t, getWaitTimeout(), func() error {
		var page dlq.Page
		_, responseBody := s.callAPI(http.MethodGet, fmt.Sprint("/dlq?limit=", dlq.MaxPage), nil)
		err := jsonx.Unmarshal(responseBody, &page)
		if err != nil || len(page.DeadLetters) != dlq.MaxPage || page.Next == 0 {
			return fmt.Errorf("expected %d dead letters and a next page, actual %d and cursor %d: %.200s",
				dlq.MaxPage, len(page.DeadLetters), page.Next, responseBody)
		}
		return nil
	})

	status, responseBody := s.callAPI(http.MethodGet, "/dlq?limit=999999999", nil)
	assert.Equal(s.t, "status for a limit above dlq.MaxPage", status, http.StatusBadRequest)
	assert.Contains(s.t, "response for a limit above dlq.MaxPage", string(responseBody), "limit", " 1000")
}
