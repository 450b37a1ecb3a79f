package testenv

import (
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv/jobwait"
	"github.com/holdfast/holdfast/job"
)

// NewRequest returns a request for Pipeline whose input is its id, as a JSON string.
func NewRequest(id string) job.Request {
	return job.Request{Pipeline: Pipeline, ID: id, Input: jsonx.String(id)}
}

// NewIDs returns count ids, each of which is prefix followed by its index.
func NewIDs(prefix string, count int) []string {
	ids := make([]string, count)
	for i := range ids {
		ids[i] = prefix + strconv.Itoa(i)
	}
	return ids
}

// Submit submits NewRequest(id) for each id, in one call to the client.
func (e *Environment) Submit(ids ...string) {
	e.tb.Helper()
	requests := make([]job.Request, len(ids))
	for i, id := range ids {
		requests[i] = NewRequest(id)
	}
	e.SubmitAll(requests...)
}

// SubmitAll submits requests in one call to the client.
func (e *Environment) SubmitAll(requests ...job.Request) {
	e.tb.Helper()
	for _, result := range e.Client.SubmitAll(e.Ctx, requests) {
		assert.NoError(e.tb, result.Err)
	}
}

// RunJob submits request and returns its result, in whichever terminal state.
func (e *Environment) RunJob(request job.Request) job.Job {
	e.tb.Helper()
	submitted, err := e.Client.Submit(e.Ctx, request)
	assert.NoError(e.tb, err)
	return jobwait.WaitForResult(e.tb, e.Client, submitted.ID)
}

// WaitForJobs waits for the result of each job, and stops the test unless its state is expected. It returns the last result.
func (e *Environment) WaitForJobs(expected job.State, ids ...string) (result job.Job) {
	e.tb.Helper()
	deadline := time.Now().Add(assert.WaitTimeout)
	for _, id := range ids {
		result = jobwait.WaitForResult(e.tb, e.Client, id)
		if result.State != expected {
			e.tb.Fatalf("job %q is %s, expected %s (error: %+v, history: %+v)",
				id, result.State, expected, result.Error, result.History)
		}
		if time.Now().After(deadline) {
			e.tb.Fatalf("the jobs up to %q took more than %s", id, assert.WaitTimeout)
		}
	}
	return result
}

// GetRecord returns the stored record of a job.
func (e *Environment) GetRecord(id string) *store.StoredRecord {
	e.tb.Helper()
	rec, err := e.Store.Get(e.Ctx, id)
	assert.NoError(e.tb, err)
	return rec
}

// WaitForState waits until the record of a job is in the expected state, and returns it.
func (e *Environment) WaitForState(expected job.State, id string) (rec *store.StoredRecord) {
	e.tb.Helper()
	assert.WaitUntilEqual(e.tb, "state of job "+id, func() job.State {
		rec = e.GetRecord(id)
		return rec.State
	}, expected)
	return rec
}
