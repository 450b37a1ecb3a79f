package apitest

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

// submitBatch stores rowCount rows, whose inputs count from 0.
func (s *system) submitBatch(name, pipeline string, rowCount int) {
	s.t.Helper()
	spec := client.BatchSpec{Name: name, Pipeline: pipeline}
	_, err := s.client.SubmitBatch(s.t.Context(), spec, func(yield func(job.Row, error) bool) {
		for i := range rowCount {
			if !yield(job.Row{ID: fmt.Sprint("row-", i), Input: fmt.Appendf(nil, `{"n":%d}`, i)}, nil) {
				return
			}
		}
	}, func(int) {})
	assert.NoError(s.t, err)
}

func TestBatchResults_KeepInputOrderUntilDeleted(t *testing.T) {
	s := startSystem(t, "")
	s.sendRequest("GET /batches", "").assertResponse(200, "batches", "[]")
	const rowCount = 40
	s.submitBatch("night", "echo", rowCount)
	s.waitForField("/batches/night", "state", "done")
	s.sendRequest("GET /batches", "").
		assertResponse(200, "batches.#", "1", "batches.0.name", "night", "batches.0.done", strconv.Itoa(rowCount))

	lines := strings.Split(s.sendRequest("GET /batches/night/results", "").assertResponse(200).body, "\n")
	if len(lines) != rowCount+1 || lines[rowCount] != "" {
		t.Fatalf("actual %d line terminators, expected %d", len(lines)-1, rowCount)
	}
	spec, err := loadSpec()
	assert.NoError(t, err)
	for i, line := range lines[:rowCount] {
		index := strconv.Itoa(i)
		result := response{t: t, call: "line " + index, body: line}
		result.assertFields("state", "done", "input.n", index, "output.n", index, "row_id", "row-"+index)
		assert.NoError(t, spec.Components.Schemas["BatchResult"].Value.VisitJSON(gjson.Parse(line).Value()))
	}

	for name, expectedStatus := range map[string]int{"night": 200, "day": 404} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodHead, s.url+"/batches/"+name+"/results", nil)
		assert.NoError(t, err)
		httpResponse, err := http.DefaultClient.Do(request)
		assert.NoError(t, err)
		assert.NoError(t, httpResponse.Body.Close())
		assert.Equal(t, "status of HEAD for the results of "+name, httpResponse.StatusCode, expectedStatus)
	}

	s.sendRequest("DELETE /batches/night?dry_run=1", "").assertError(400, "invalid_request", "dry_run")
	s.sendRequest("DELETE /batches/night", "").assertResponse(200, "deleted", "night")
	for _, call := range []string{
		"GET /batches/night", "GET /batches/night/results", "POST /batches/night/pause", "DELETE /batches/night",
	} {
		s.sendRequest(call, "").assertError(404, "not_found", "night")
	}
}

func TestSetBatchState_PausesResumesAndCancels(t *testing.T) {
	s := startSystem(t, "")
	s.sendRequest("POST /pipelines/chat/pause", "").assertResponse(200)
	s.stopWorker()
	s.submitBatch("night", "chat", 3)
	s.sendRequest("POST /batches/night/pause", "").assertResponse(200, "state", "paused", "pending", "3")
	for _, budget := range []string{"", "0", "-1", "NaN", "Inf", "1,5"} {
		s.sendRequest("POST /batches/night/resume?budget="+budget, "").assertError(400, "invalid_request", "dollars")
	}
	s.sendRequest("POST /batches/night/resume?budget=5", "").assertError(400, "invalid_request", "price")
	s.sendRequest("POST /batches/night/pause?budget=5", "").assertError(400, "invalid_request", "budget")
	s.sendRequest("POST /batches/night/stop", "").assertError(404, "not_found", "/cancel")
	s.sendRequest("GET /batches/night/cancel", "").assertError(404, "not_found", "/results")
	s.sendRequest("GET /batches/night", "").assertResponse(200, "state", "paused")
	s.sendRequest("POST /batches/?id=night/resume", "").assertResponse(200, "state", "running")
	s.sendRequest("POST /batches/night/cancel", "").assertResponse(200, "state", "cancelled")
	s.waitForField("/batches/night", "cancelled", "3")
}

func TestBatchResults_RequireCompleteSubmitAndIncludeSourceRows(t *testing.T) {
	s := startSystem(t, "")
	submitRow := func(failure error) error {
		spec := client.BatchSpec{Name: "night", Pipeline: "echo"}
		_, err := s.client.SubmitBatch(t.Context(), spec, func(yield func(job.Row, error) bool) {
			yield(job.Row{Input: []byte(`"Hi"`), Source: []byte(`{"prompt":"Hi","note":"x"}`)}, failure)
		}, nil)
		return err
	}
	if submitRow(io.ErrUnexpectedEOF) == nil {
		t.Fatal("SubmitBatch returned nil, expected the error of its row iterator")
	}
	s.sendRequest("GET /batches/night/results", "").assertError(400, "invalid_request", "submit its file again")
	assert.NoError(t, submitRow(nil))
	s.sendRequest("GET /batches/night/results", "").assertResponse(200, "input.note", "x")
}
