package consumer_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestCorruptMessage_BecomesDeadLetterAndLeaksNoSlot(t *testing.T) {
	t.Parallel()
	payloads := []string{" ", "\xff\x00\xfe", "{", `{"id":"x"}`, "null", strings.Repeat("a b c\n", 30_000)}
	ids := testenv.NewIDs("j", len(payloads))
	for name, getSubject := range map[string]func(id string) string{
		"dispatch messages": func(id string) string { return "_t.p.normal.fresh.1." + id },
		"records":           func(id string) string { return "_j." + id },
		"submissions":       func(string) string { return "submit.p" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := testenv.New(t)
			component := testenv.NewFake(nil)
			env.RegisterPipelines(testenv.Pipeline)
			if name == "records" {
				env.Submit(ids...)
			}
			for i, id := range ids {
				env.Publish(getSubject(id), []byte(payloads[i]))
			}

			worker := env.StartWorker(testenv.NewConfig(component), holdfast.WithConcurrency(1))
			env.Submit("valid")
			assert.WaitUntilEqual(t, "result messages", env.CountResults, len(payloads)+1)
			env.Submit("later")
			assertSideEffects(t, env, component, sideEffects{calls: 2, deadLetters: len(payloads), results: len(payloads) + 2})
			assert.WaitUntilEqual(t, "submissions left", func() int { return env.CountMessages("SUBMIT", ">") }, 0)

			page, err := env.Client.DeadLetters(env.Ctx, dlq.Filter{Pipeline: testenv.Pipeline, Error: job.Undecodable}, 0)
			assert.NoError(t, err)
			var actualPayloads []string
			for _, listed := range page.DeadLetters {
				deadLetter, err := env.Client.DeadLetter(env.Ctx, listed.ID)
				assert.NoError(t, err)
				actualPayloads = append(actualPayloads, string(deadLetter.Raw))
			}
			difference := cmp.Diff(slices.Sorted(slices.Values(payloads)), slices.Sorted(slices.Values(actualPayloads)))
			if difference != "" { // truncated, because one payload has 180 kB
				t.Errorf("bytes of the dead letters (-expected +actual): %.500s", difference)
			}
			assert.Equal(t, "dead letters logged", strings.Count(worker.Log(), "job dead-lettered"), len(payloads))
		})
	}
}

func TestCheckDeadline_DeadLettersCorruptRecord(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(nil)
	storeDelayedJob(t, env, "a", time.Now())
	env.Publish("_j.a", []byte("corrupt"))

	env.StartWorker(testenv.NewConfig(component))

	assertSideEffects(t, env, component, sideEffects{deadLetters: 1, results: 1})
}

func TestAdvanceJob_DeadLettersJobWhoseLargeInputIsLost(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(nil)
	env.RegisterPipelines(testenv.Pipeline)
	env.SubmitAll(job.Request{Pipeline: testenv.Pipeline, ID: "a", Input: jsonx.String(strings.Repeat("x", 100<<10))})
	bodies, err := env.JS.Stream(env.Ctx, "OBJ_HOLDFAST_BODIES")
	assert.NoError(t, err)
	assert.NoError(t, bodies.Purge(env.Ctx))

	env.StartWorker(testenv.NewConfig(component))

	assert.Equal(t, "error message", env.WaitForJobs(job.Dead, "a").Error.Message, store.ErrBodyLost.Error())
	assertSideEffects(t, env, component, sideEffects{deadLetters: 1, results: 1})
}
