package ingest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func waitUntilIngested(t *testing.T, env *testenv.Environment) {
	t.Helper()
	assert.WaitUntilEqual(t, "remaining submissions", func() int { return env.CountMessages("SUBMIT", ">") }, 0)
}

func newSubmitConsumer(t *testing.T, env *testenv.Environment, lease time.Duration) *store.SubmitConsumer {
	t.Helper()
	submitConsumer, err := env.Store.NewSubmitConsumer(lease)
	assert.NoError(t, err)
	return submitConsumer
}

// getConsumerInfo returns the server's state of the submit consumer, or the zero value if that does not exist yet.
func getConsumerInfo(t *testing.T, env *testenv.Environment) jetstream.ConsumerInfo {
	t.Helper()
	durable, err := env.GetStream("SUBMIT").Consumer(env.Ctx, "intake")
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return jetstream.ConsumerInfo{}
	}
	assert.NoError(t, err)
	return *durable.CachedInfo()
}

func TestIngester_IngestsMessagesPublishedWithoutWorker(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(nil)
	for _, body := range []string{
		`{"input":1}`, `{"input":1}`, // Without ids, these are two jobs.
		`{"id":"a","user":"ann","input":2}`, `{"id":"a","pipeline":"p","input":2}`,
		`{"id":"late","input":3,"deadline":"1ms"}`,
		`{"id":"delayed","input":4,"delay":"1h"}`,
	} {
		env.Publish("submit.p", []byte(body))
	}

	env.StartWorker(testenv.NewConfig(component))
	waitUntilIngested(t, env)
	assert.Equal(t, "user", env.WaitForJobs(job.Done, "a").User, "ann")
	assert.Equal(t, "error type", env.WaitForJobs(job.Dead, "late").Error.Type, job.DeadlineExceeded)
	assert.Equal(t, "state", env.GetRecord("delayed").State, job.Waiting)
	env.WaitUntilIdle()
	assert.Equal(t, "calls", component.CallCount(), 3)
}

func TestIngester_RedeliveredMessageMakesOneJob(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(nil)
	env.RegisterPipelines(testenv.Pipeline)
	env.Publish("submit.p", []byte(`{"input":1}`))
	// Like a worker that crashes, the test stores the job and does not acknowledge the message.
	submissions, err := newSubmitConsumer(t, env, testenv.Lease).Next(env.Ctx)
	assert.NoError(t, err)
	env.SubmitAll(job.Request{Pipeline: testenv.Pipeline, ID: submissions[0].ID, Input: []byte("1")})

	env.StartWorker(testenv.NewConfig(component))
	waitUntilIngested(t, env)
	env.WaitUntilIdle()
	assert.Equal(t, "calls", component.CallCount(), 1)
	assert.Equal(t, "results", env.CountResults(), 1)
}

func TestIngester_DeadLettersInvalidMessageWithCause(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.StartWorker(testenv.NewConfig(testenv.NewFake(nil)))
	env.Submit("taken")
	tests := []struct {
		pipeline, body  string
		expectedType    job.ErrorType
		expectedMessage string
	}{
		{pipeline: "p", body: `{"input":1,"priorty":"high"}`, expectedType: job.Undecodable, expectedMessage: "priorty"},
		{pipeline: "p", body: `{"input":2,"pipeline":"q"}`, expectedType: job.Undecodable, expectedMessage: `names pipeline "q"`},
		{pipeline: strings.Repeat("x", 2000), body: `{"input":3}`, expectedType: job.Undecodable, expectedMessage: "64 characters"},
		{
			pipeline: "p", body: `{"input":4,"id":"taken"}`,
			expectedType: job.Rejected, expectedMessage: `"taken" is taken by a job with another input`,
		},
		{pipeline: "=FF", body: `{"input":5}`, expectedType: job.Rejected, expectedMessage: "unknown pipeline"},
		{pipeline: "future", body: `{"input":6}`, expectedType: job.Rejected, expectedMessage: "unknown pipeline"},
	}
	for _, test := range tests {
		env.Publish("submit."+test.pipeline, []byte(test.body))
		waitUntilIngested(t, env)
	}

	page, err := env.Client.DeadLetters(env.Ctx, dlq.Filter{}, 0)
	assert.NoError(t, err)
	if len(page.DeadLetters) != len(tests) {
		t.Fatalf("dead letters: actual %d, expected %d", len(page.DeadLetters), len(tests))
	}
	for i, test := range tests {
		assert.Equal(t, "error type of "+test.body, page.DeadLetters[i].Error.Type, test.expectedType)
		assert.Contains(t, "error message of "+test.body, page.DeadLetters[i].Error.Message, test.expectedMessage)
	}

	cfg := testenv.NewConfig(testenv.NewFake(nil))
	cfg.Pipelines["future"] = holdfast.Chain(testenv.Component)
	env.StartWorker(cfg)
	_, err = env.Client.Replay(env.Ctx, dlq.Filter{Pipeline: "future"}, dlq.ReplayOptions{})
	assert.NoError(t, err)
	replayed := env.WaitForJobs(job.Done, page.DeadLetters[len(tests)-1].ID)
	assert.Equal(t, "output once the pipeline is served", string(replayed.Output), "6")
}

func TestIngester_PublicSubjectsUseUnescapedPipelineName(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	cfg := testenv.NewConfig(testenv.NewFake(nil))
	names := []string{"chat", "llama3:8b", "report.v2"}
	for _, name := range names {
		cfg.Pipelines[name] = holdfast.Chain(testenv.Component)
	}
	env.StartWorker(cfg)

	for _, name := range names {
		env.Publish("submit."+name, fmt.Appendf(nil, `{"input":"for %s"}`, name))
		waitUntilIngested(t, env)
		env.WaitUntilIdle()

		message, err := env.GetStream("RESULTS").GetLastMsgForSubject(env.Ctx, "holdfast.results."+name+".>")
		assert.NoError(t, err)
		var result job.Job
		assert.NoError(t, jsonx.Unmarshal(message.Data, &result))
		assert.Equal(t, "pipeline", result.Pipeline, name)
		assert.Equal(t, "output", string(result.Output), `"for `+name+`"`)
	}
}

func TestIngester_IngestsMessageThatConsumerSkipped(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	// Only a crash leaves an acknowledged message in a work queue, so the test uses a stream that keeps every message.
	streamConfig := env.GetStream("SUBMIT").CachedInfo().Config
	streamConfig.Retention = jetstream.LimitsPolicy
	assert.NoError(t, env.JS.DeleteStream(env.Ctx, streamConfig.Name))
	_, err := env.JS.CreateStream(env.Ctx, streamConfig)
	assert.NoError(t, err)

	env.Publish("submit.p", []byte(`{"id":"a","input":1}`))
	submissions, err := newSubmitConsumer(t, env, testenv.Lease).Next(env.Ctx)
	assert.NoError(t, err)
	submissions[0].Ack()
	assert.WaitUntilEqual(t, "acknowledgement floor", func() uint64 { return getConsumerInfo(t, env).AckFloor.Stream }, 1)

	env.StartWorker(testenv.NewConfig(testenv.NewFake(nil)))
	waitUntilIngested(t, env)
	env.WaitForJobs(job.Done, "a")
}

func TestSubmitConsumer_CloseReturnsMessageDeliveredDuringDrain(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	submitConsumer := newSubmitConsumer(t, env, time.Hour)
	ctx, beginDrain := context.WithCancel(env.Ctx)
	var fetch sync.WaitGroup
	fetch.Go(func() { _, _ = submitConsumer.Next(ctx) })
	assert.WaitUntilEqual(t, "waiting fetches", func() int { return getConsumerInfo(t, env).NumWaiting }, 1)
	beginDrain()
	fetch.Wait()

	// The server counts a message as delivered before it sends it, so the test waits for the bytes to reach the connection.
	// The body is far larger than all the other traffic on that connection.
	body := fmt.Appendf(nil, `{"input":%q}`, strings.Repeat("x", 512<<10))
	expectedBytes := env.Conn.Stats().InBytes + uint64(len(body))
	env.Publish("submit.p", body)
	assert.WaitUntilEqual(t, "the message has arrived", func() bool { return env.Conn.Stats().InBytes >= expectedBytes }, true)

	assert.Equal(t, "submissions returned by Close", len(submitConsumer.Close()), 1)
}
