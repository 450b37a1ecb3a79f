package consumer_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
)

// sideEffects counts the calls made, the dead letters written and the result messages published.
type sideEffects struct{ calls, deadLetters, results int }

// assertSideEffects waits until no dispatch message is left, and then compares the counts. It counts the calls to component.
func assertSideEffects(t *testing.T, env *testenv.Environment, component *testenv.Fake, expected sideEffects) {
	t.Helper()
	env.WaitUntilIdle()
	actual := sideEffects{calls: component.CallCount(), deadLetters: env.CountDeadLetterWrites(), results: env.CountResults()}
	assert.Equal(t, "side effects", actual, expected)
}

var errTransient = errors.New("transient failure")

func failFirstCall(_ context.Context, call testenv.Call) error {
	if call.Number == 1 {
		return errTransient
	}
	return nil
}

func failEveryCall(context.Context, testenv.Call) error { return errTransient }

// getBreakerState returns the state of the only component's breaker.
func getBreakerState(t *testing.T, env *testenv.Environment) breakers.State {
	t.Helper()
	circuits, err := env.Client.Circuits(env.Ctx)
	assert.NoError(t, err)
	return circuits[0].State
}

// commitChange writes to the store directly, as another worker or a client would.
func commitChange(t *testing.T, env *testenv.Environment, change store.Change) {
	t.Helper()
	assert.NoError(t, env.Store.Commit(env.Ctx, change))
}

// storeDelayedJob stores a job whose dispatch message is due in an hour.
// Unless deadlineCheckAt is zero, it also schedules a deadline check for that time.
func storeDelayedJob(t *testing.T, env *testenv.Environment, id string, deadlineCheckAt time.Time) *store.StoredRecord {
	t.Helper()
	stored := &store.StoredRecord{Record: record.New(testenv.NewRequest(id), time.Now())}
	commitChange(t, env, store.Change{
		Record: stored, EnqueueStage: store.StageNew, EnqueueAt: time.Now().Add(time.Hour), DeadlineCheckAt: deadlineCheckAt,
	})
	return stored
}
