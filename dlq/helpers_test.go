package dlq_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// newDeadRecord returns a job of pipeline that died age ago.
func newDeadRecord(id, pipeline string, errorType job.ErrorType, component string, age time.Duration) record.Record {
	diedAt := time.Now().Add(-age)
	rec := record.New(testenv.NewRequest(id), diedAt)
	rec.Pipeline = pipeline
	rec.MarkDead(job.Error{Type: errorType, Component: component, Message: "no"}, diedAt)
	return rec
}

// newEnvironmentWithDeadLetters returns an environment that has a dead letter for each id, in no particular order.
func newEnvironmentWithDeadLetters(t *testing.T, ids ...string) *testenv.Environment {
	t.Helper()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	var inserts errgroup.Group
	for _, id := range ids {
		inserts.Go(func() error {
			return env.Store.InsertDeadLetter(env.Ctx, newDeadRecord(id, testenv.Pipeline, job.Rejected, testenv.Component, 0))
		})
	}
	assert.NoError(t, inserts.Wait())
	return env
}

// newEnvironmentWithMixedDeadLetters returns an environment that has the dead letters "a" to "d", in that order.
// The pipeline of "c" is not registered, and "d" is undecodable.
func newEnvironmentWithMixedDeadLetters(t *testing.T) *testenv.Environment {
	t.Helper()
	env := newEnvironmentWithDeadLetters(t)
	for _, rec := range []record.Record{
		newDeadRecord("a", "p", job.Rejected, "llama3:8b", 3*time.Hour),
		newDeadRecord("b", "p", job.Outage, "gpt", 2*time.Hour),
		newDeadRecord("c", "gone.v2", job.Outage, "gpt", 0),
		store.NewUndecodableRecord("d", "", []byte("\xff"), errors.New("no job"), time.Now()),
	} {
		assert.NoError(t, env.Store.InsertDeadLetter(env.Ctx, rec))
	}
	return env
}

// listPages returns the ids on each page of the dead letters that filter selects.
func listPages(t *testing.T, env *testenv.Environment, filter dlq.Filter) (pages [][]string) {
	t.Helper()
	var cursor uint64
	for {
		page, err := env.Client.DeadLetters(env.Ctx, filter, cursor)
		assert.NoError(t, err)
		var ids []string
		for _, deadLetter := range page.DeadLetters {
			ids = append(ids, deadLetter.ID)
		}
		pages = append(pages, ids)
		if page.Next == 0 {
			return pages
		}
		cursor = page.Next
	}
}

// formatPages returns the result of listPages as one string with "|" between the pages, such as "ab|cd".
func formatPages(t *testing.T, env *testenv.Environment, filter dlq.Filter) string {
	t.Helper()
	var pages []string
	for _, ids := range listPages(t, env, filter) {
		pages = append(pages, strings.Join(ids, ""))
	}
	return strings.Join(pages, "|")
}

// newSwitchableFake returns a component that fails every call while isDown is true.
// It always rejects the job "rejected", and always fails the job "failing".
func newSwitchableFake(isDown *atomic.Bool) *testenv.Fake {
	return testenv.NewFake(func(_ context.Context, call testenv.Call) error {
		switch {
		case call.JobID == "rejected":
			return handlers.Reject(errors.New("wrong"))
		case isDown.Load() || call.JobID == "failing":
			return errors.New("down")
		}
		return nil
	})
}
