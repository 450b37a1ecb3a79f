package dlq_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestGet_ReturnsWholeJob(t *testing.T) {
	t.Parallel()
	const cause = "out of cheese"
	env := testenv.New(t)
	env.StartWorker(testenv.NewConfig(testenv.NewFailingFake(cause)))
	start := time.Now()
	env.SubmitAll(job.Request{Pipeline: testenv.Pipeline, ID: "a", User: "ann", Priority: job.High, Input: []byte(`{"q": [1, "é"]}`)})
	env.WaitForJobs(job.Dead, "a")

	deadLetter, err := env.Client.DeadLetter(env.Ctx, "a")
	assert.NoError(t, err)
	assert.Equal(t, "input", string(deadLetter.Input), `{"q":[1,"é"]}`)
	assert.Equal(t, "user", deadLetter.User, "ann")
	assert.Equal(t, "priority", deadLetter.Priority, job.High)
	assert.Equal(t, "level", deadLetter.Level, job.Emergency)
	assert.Equal(t, "error type", deadLetter.Error.Type, job.AllProvidersFailed)
	assert.Equal(t, "component", deadLetter.Error.Component, testenv.Component)
	assert.Contains(t, "error message", deadLetter.Error.Message, cause)
	assert.Equal(t, "breaker state", deadLetter.Breakers[testenv.Component], "closed")
	assert.Equal(t, "EndedAt is within the test", deadLetter.EndedAt.After(start) && deadLetter.EndedAt.Before(time.Now()), true)
	assert.Equal(t, "attempts", deadLetter.Attempts, 3)
	failedCalls := slices.DeleteFunc(deadLetter.History, func(event job.Event) bool {
		return event.Kind != job.EventCall || event.Reason != cause
	})
	assert.Equal(t, "failed calls in the history", len(failedCalls), 3)
}

func TestGet_WritesMissingDeadLetterOfDeadJob(t *testing.T) {
	t.Parallel()
	env := newEnvironmentWithDeadLetters(t)
	rec := &store.StoredRecord{Record: newDeadRecord("a", testenv.Pipeline, job.Rejected, "", time.Minute)}
	assert.NoError(t, env.Store.Commit(env.Ctx, store.Change{Record: rec}))

	deadLetter, err := env.Client.DeadLetter(env.Ctx, "a")
	assert.NoError(t, err)
	assert.Equal(t, "id", deadLetter.ID, "a")
	assert.Equal(t, "dead letters written", env.CountDeadLetterWrites(), 1)
}

func TestList_AppliesFilter(t *testing.T) {
	t.Parallel()
	env := newEnvironmentWithMixedDeadLetters(t)
	for _, test := range []struct {
		filter   dlq.Filter
		expected string
	}{
		{filter: dlq.Filter{}, expected: "abcd"},
		{filter: dlq.Filter{Limit: 2}, expected: "ab|cd"},
		{filter: dlq.Filter{Limit: 3}, expected: "abc|d"},
		{filter: dlq.Filter{Pipeline: "p"}, expected: "ab"},
		{filter: dlq.Filter{Pipeline: "gone.v2"}, expected: "c"},
		{filter: dlq.Filter{Pipeline: "*"}, expected: ""},
		{filter: dlq.Filter{Error: job.Outage, Limit: 1}, expected: "b|c"},
		{filter: dlq.Filter{Error: job.Outage, Pipeline: "p"}, expected: "b"},
		{filter: dlq.Filter{Component: "llama3:8b"}, expected: "a"},
		{filter: dlq.Filter{Since: time.Hour}, expected: "cd"},
		{filter: dlq.Filter{OlderThan: time.Hour}, expected: "ab"},
		{filter: dlq.Filter{Since: 150 * time.Minute, OlderThan: time.Hour}, expected: "b"},
		{filter: dlq.Filter{IDs: []string{"d", "a", "c", "a"}, Limit: 2}, expected: "ac|d"},
		{filter: dlq.Filter{IDs: []string{"a", "b"}, Error: job.Outage}, expected: "b"},
	} {
		assert.Equal(t, fmt.Sprintf("pages of %+v", test.filter), formatPages(t, env, test.filter), test.expected)
	}

	for _, filter := range []dlq.Filter{{Limit: -1}, {Limit: -2}, {Since: -1}, {OlderThan: -1}} {
		_, err := env.Client.DeadLetters(env.Ctx, filter, 0)
		assert.ErrorIs(t, fmt.Sprintf("filter %+v", filter), err, job.ErrInvalid)
	}
}

func TestList_ReturnsEveryDeadLetterOnce(t *testing.T) {
	t.Parallel()
	ids := testenv.NewIDs("j", 600)
	slices.Sort(ids)
	env := newEnvironmentWithDeadLetters(t, ids...)

	for limit, expectedPageCount := range map[int]int{0: 12, 256: 3, 599: 2, 600: 1, 5000: 1} {
		pages := listPages(t, env, dlq.Filter{Limit: limit})
		listedIDs := slices.Concat(pages...)
		slices.Sort(listedIDs)
		assert.Equal(t, fmt.Sprint("pages with limit ", limit), len(pages), expectedPageCount)
		assert.DeepEqual(t, fmt.Sprint("ids with limit ", limit), listedIDs, ids)
	}
}

func TestStats_CountsByErrorTypePipelineAndComponent(t *testing.T) {
	t.Parallel()
	env := newEnvironmentWithMixedDeadLetters(t)

	stats, err := env.Client.DeadLetterStats(env.Ctx)
	assert.NoError(t, err)
	assert.DeepEqual(t, "stats", stats, dlq.Stats{
		Total:       4,
		ByErrorType: map[job.ErrorType]int{job.Rejected: 1, job.Outage: 2, job.Undecodable: 1},
		ByPipeline:  map[string]int{"p": 2, "gone.v2": 1},
		ByComponent: map[string]int{"llama3:8b": 1, "gpt": 2},
	})
}

func TestPurge_DeletesDeadLettersAndFreesTheirIDs(t *testing.T) {
	t.Parallel()
	env := newEnvironmentWithMixedDeadLetters(t)
	_, err := env.Client.Purge(env.Ctx, dlq.Filter{IDs: []string{"a", "typo"}}, false)
	assert.ErrorIs(t, "unknown id", err, client.ErrNotFound)

	for _, test := range []struct {
		filter            dlq.Filter
		expectedReport    dlq.Report
		expectedRemaining string
	}{
		{filter: dlq.Filter{}, expectedReport: dlq.Report{Matched: 4, DryRun: true}, expectedRemaining: "abcd"},
		{filter: dlq.Filter{Error: job.Outage, Limit: 1}, expectedReport: dlq.Report{Matched: 1, Purged: 1}, expectedRemaining: "acd"},
		{filter: dlq.Filter{}, expectedReport: dlq.Report{Matched: 3, Purged: 3}, expectedRemaining: ""},
	} {
		report, err := env.Client.Purge(env.Ctx, test.filter, test.expectedReport.DryRun)
		assert.NoError(t, err)
		assert.Equal(t, "report", report, test.expectedReport)
		assert.Equal(t, "remaining dead letters", formatPages(t, env, dlq.Filter{}), test.expectedRemaining)
	}

	submitted, err := env.Client.Submit(env.Ctx, job.Request{Pipeline: testenv.Pipeline, ID: "a", Input: []byte("2")})
	assert.NoError(t, err)
	assert.Equal(t, "state of a new job with a purged id", submitted.State, job.Pending)
}
