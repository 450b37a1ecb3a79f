package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// assertErrorContains checks that actual wraps expected, and that its message contains expectedText.
func assertErrorContains(t *testing.T, actual, expected error, expectedText string) {
	t.Helper()
	assert.ErrorIs(t, "error", actual, expected)
	assert.Contains(t, "error message", fmt.Sprint(actual), expectedText)
}

func TestSubmit_SameIDReturnsExistingJobOrConflict(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(nil)
	env.RegisterPipelines("other")
	env.StartWorker(testenv.NewConfig(component))
	submitJob := func(pipeline, input string) (job.Job, error) {
		return env.Client.Submit(env.Ctx, job.Request{Pipeline: pipeline, ID: "a", Input: []byte(input)})
	}
	const input = `{"a":"é","b":9007199254740993}`
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if _, err := submitJob("p", input); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	env.WaitForJobs(job.Done, "a")

	j, err := submitJob("p", `{ "b": 9007199254740993, "a": "\u00e9" }`)
	assert.NoError(t, err)
	assert.Equal(t, "output", string(j.Output), input)
	_, err = submitJob("p", `{"a":"é","b":9007199254740992}`)
	assertErrorContains(t, err, client.ErrConflict, "another input")
	_, err = submitJob("other", input)
	assertErrorContains(t, err, client.ErrConflict, `pipeline "p"`)
	// The messages are the new record and its dispatch message.
	assert.Equal(t, "messages written", env.GetStream("JOBS").CachedInfo().State.LastSeq, 2)
	assert.Equal(t, "calls", component.CallCount(), 1)
}

func TestSubmitAll_StoresOrRefusesEachJobIndependently(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines("chat", "research")
	input := []byte("1")
	tests := []struct {
		request      job.Request
		expectedErr  error
		expectedText string
	}{
		{request: job.Request{Pipeline: "chat", ID: "a", Input: input}},
		{request: job.Request{Pipeline: "caht", Input: input}, expectedErr: client.ErrUnknownPipeline, expectedText: "chat, research"},
		{request: job.Request{Pipeline: "*", Input: input}, expectedErr: client.ErrUnknownPipeline, expectedText: "chat, research"},
		{request: job.Request{Pipeline: "chat", Input: []byte("{")}, expectedErr: job.ErrInvalid, expectedText: "not valid JSON"},
		{
			request:     job.Request{Pipeline: "chat", Input: make([]byte, job.MaxBody+1)},
			expectedErr: job.ErrTooLarge, expectedText: "16 MiB",
		},
		{
			request:     job.Request{Pipeline: "chat", ID: strings.Repeat("x", 257), Input: input},
			expectedErr: job.ErrInvalid, expectedText: "256",
		},
		{request: job.Request{Pipeline: "chat", ID: "a", Input: input}},
		{
			request:     job.Request{Pipeline: "chat", ID: "a", Input: []byte("2")},
			expectedErr: client.ErrConflict, expectedText: "another input",
		},
		{request: job.Request{Pipeline: "chat", Input: input}},
		{request: job.Request{Pipeline: "chat", Input: input}},
	}
	var requests []job.Request
	for _, test := range tests {
		requests = append(requests, test.request)
	}

	for i, result := range env.Client.SubmitAll(env.Ctx, requests) {
		if tests[i].expectedErr != nil {
			assertErrorContains(t, result.Err, tests[i].expectedErr, tests[i].expectedText)
		} else if result.Err != nil || result.Job.ID == "" || result.Job.State != job.Pending {
			t.Errorf("request %d: actual %+v, expected a pending job with an id", i, result)
		}
	}
	assert.Equal(t, "records", env.CountMessages("JOBS", "_j.>"), 3)
}

func TestSubmit_AcceptsAnyTextAsID(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(func(_ context.Context, call testenv.Call) error {
		if call.Number == 1 {
			return handlers.Reject(errors.New("not yet"))
		}
		return nil
	})
	env.StartWorker(testenv.NewConfig(component))
	ids := []string{
		"a", "A", "a.b", "a=2Eb", ".", "*", ">", "a.>", "=", " ", "a b", "a\r\nb", "\x00", "@x", "../x", `"\`, "日本語 🎉",
		strings.Repeat("x", 256), strings.Repeat(".", 256), strings.Repeat("é", 128),
	}
	env.Submit(ids...)
	env.WaitForJobs(job.Dead, ids...)
	for _, id := range ids {
		deadLetter, err := env.Client.DeadLetter(env.Ctx, id)
		assert.NoError(t, err)
		assert.Equal(t, "id of the dead letter", deadLetter.ID, id)
	}
	_, err := env.Client.Replay(env.Ctx, dlq.Filter{IDs: ids}, dlq.ReplayOptions{})
	assert.NoError(t, err)
	for _, id := range ids {
		assert.Equal(t, "output", string(env.WaitForJobs(job.Done, id).Output), string(jsonx.String(id)))
	}
	assert.Equal(t, "calls", component.CallCount(), 2*len(ids))

	for _, id := range []string{"", "a.*", "\xff", strings.Repeat("x", 1<<20)} {
		_, err = env.Client.Wait(env.Ctx, id)
		assertErrorContains(t, err, client.ErrNotFound, "job")
		_, err = env.Client.DeadLetter(env.Ctx, id)
		assertErrorContains(t, err, client.ErrNotFound, "dead letter")
	}
}

func TestSubmit_RoundTripsLargestInputAndOutput(t *testing.T) {
	t.Parallel()
	input := jsonx.String(strings.Repeat("0123456789abcdef", job.MaxBody/16)[2:])
	for name, startServer := range map[string]func(testing.TB) testenv.Server{
		"embedded": testenv.StartEmbeddedServer,
		"stock":    testenv.StartStockServer,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := testenv.NewOnServer(t, startServer(t), store.DefaultNamespace)
			cfg := testenv.NewConfig(testenv.NewFake(nil))
			cfg.Lease = time.Minute
			env.StartWorker(cfg)
			env.SubmitAll(job.Request{Pipeline: testenv.Pipeline, ID: "a", Input: input})
			env.WaitUntilIdle()
			assert.Equal(t, "the output equals the input", bytes.Equal(env.WaitForJobs(job.Done, "a").Output, input), true)

			message, err := env.GetStream("RESULTS").GetMsg(env.Ctx, 1)
			assert.NoError(t, err)
			var published job.Job
			assert.NoError(t, jsonx.Unmarshal(message.Data, &published))
			assert.Equal(t, "the result message omits the output", published.OutputOmitted, name == "stock")
			assert.Equal(t, "the result message has the output", bytes.Equal(published.Output, input), name != "stock")
		})
	}
}

func TestWait_ReturnsLastReadJobOnTimeout(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	env.Submit("a")
	ctx, cancel := context.WithTimeout(env.Ctx, time.Second)
	defer cancel()
	j, err := env.Client.Wait(ctx, "a")
	assertErrorContains(t, err, context.DeadlineExceeded, "")
	assert.Equal(t, "state", j.State, job.Pending)
}

func TestCancel_AbortsCallAndFreesSlot(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component, release := testenv.NewBlockingFake()
	env.StartWorker(testenv.NewConfig(component))
	env.Submit("a")
	assert.WaitUntilEqual(t, "calls", component.CallCount, 1)
	for range 2 {
		j, err := env.Client.Cancel(env.Ctx, "a")
		assert.NoError(t, err)
		assert.Equal(t, "state", j.State, job.Cancelled)
	}
	env.WaitUntilIdle()
	assert.Equal(t, "result messages", env.CountResults(), 1)

	release()
	env.Submit("b")
	env.WaitForJobs(job.Done, "b")
	j, err := env.Client.Cancel(env.Ctx, "b")
	assertErrorContains(t, err, client.ErrTerminal, "done")
	assert.Equal(t, "state", j.State, job.Done)
	_, err = env.Client.Cancel(env.Ctx, "c")
	assertErrorContains(t, err, client.ErrNotFound, `"c"`)
}

func TestCancel_SecondCallCompletesInterruptedCancel(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	callAborted := make(chan struct{})
	component := testenv.NewFake(func(ctx context.Context, _ testenv.Call) error {
		<-ctx.Done()
		close(callAborted)
		return ctx.Err()
	})
	env.StartWorker(testenv.NewConfig(component))
	env.Submit("a")
	assert.WaitUntilEqual(t, "calls", component.CallCount, 1)
	rec := env.GetRecord("a")
	rec.MarkTerminal(job.Cancelled, time.Now().Add(-time.Minute))
	assert.NoError(t, env.Store.Commit(env.Ctx, store.Change{Record: rec}))

	_, err := env.Client.Cancel(env.Ctx, "a")
	assert.NoError(t, err)
	resultCount := env.CountResults()
	if resultCount != 1 {
		t.Fatalf("result messages after the second cancel: actual %d, expected 1", resultCount)
	}
	<-callAborted
	env.WaitUntilIdle()
	assert.Equal(t, "result messages", env.CountResults(), 1)
}
