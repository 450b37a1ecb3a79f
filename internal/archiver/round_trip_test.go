package archiver_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// fillValue sets every exported field that value contains to a value other than zero, and gives each slice two elements.
func fillValue(t *testing.T, value reflect.Value, counter *int) {
	*counter++
	switch value.Type() {
	case reflect.TypeFor[time.Time]():
		value.Set(reflect.ValueOf(job.NormalizeTime(time.Now().Add(time.Duration(*counter) * time.Hour))))
		return
	case reflect.TypeFor[record.Body]():
		value.Set(reflect.ValueOf(record.Body{JSON: fmt.Appendf(nil, `{"body":%d}`, *counter)}))
		return
	case reflect.TypeOf(record.Record{}.Unknown):
		value.SetBytes(fmt.Appendf(nil, `{"later":[%d]}`, *counter))
		return
	case reflect.TypeFor[[]byte]():
		value.SetBytes([]byte("first later body\n@second"))
		return
	}

	switch value.Kind() {
	case reflect.Bool:
		value.SetBool(true)
	case reflect.String:
		value.SetString(fmt.Sprint("text", *counter))
	case reflect.Int, reflect.Int64:
		value.SetInt(int64(*counter))
	case reflect.Uint64:
		value.SetUint(uint64(*counter))
	case reflect.Float64:
		value.SetFloat(float64(*counter) / 8)
	case reflect.Map:
		value.Set(reflect.ValueOf(map[string]string{"key": "value"}))
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fillValue(t, value.Elem(), counter)
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 2, 2))
		for i := range value.Len() {
			fillValue(t, value.Index(i), counter)
		}
	case reflect.Struct:
		for _, field := range value.Fields() {
			fillValue(t, field, counter)
		}
	default:
		t.Fatalf("fillValue does not support the type %s", value.Type())
	}
}

// commitFilledJob stores a job, and ends it in state with a value in every field. It returns the terminal record.
func commitFilledJob(t *testing.T, env *testenv.Environment, id string, state job.State, modify func(*record.Record)) record.Record {
	t.Helper()
	rec := &store.StoredRecord{}
	fillValue(t, reflect.ValueOf(&rec.Record).Elem(), new(0))
	rec.ID = id
	rec.Pipeline = "filled"
	rec.State = job.Pending
	rec.Delivery = false // a webhook job has no result
	rec.WillRetry = state == job.Dead
	rec.Steps[0].State = job.StepDone
	rec.Steps[1].State = job.StepPending
	rec.Steps[1].Error = ""             // a pending step has none
	rec.Steps[1].Output = record.Body{} // the text that a pending step has streamed is needed only to continue it
	modify(&rec.Record)
	assert.NoError(t, env.Store.Commit(env.Ctx, store.Change{Record: rec}))

	rec.State = state
	assert.NoError(t, env.Store.Commit(env.Ctx, store.Change{Record: rec}))
	return rec.Record
}

// A new field of a record fails this test unless a result keeps it, or it is listed here as needed only by a running job.
var ignoreRunningState = cmp.Options{
	cmpopts.IgnoreFields(record.Record{}, "FailedAgents"),
	cmpopts.IgnoreFields(record.StepRecord{}, "AttemptStates", "BlockedSince"),
}

func TestTerminalRecord_KeepsEveryFieldInItsResultAndInTheHistory(t *testing.T) {
	t.Parallel()
	runOnDeployments(t, defaultDeployments, func(t *testing.T, env *testenv.Environment, _ []holdfast.Option) {
		expectedRecords := []record.Record{
			commitFilledJob(t, env, "dead", job.Dead, func(*record.Record) {}),
			commitFilledJob(t, env, "cancelled", job.Cancelled, func(rec *record.Record) { rec.Cost = nil }),
			commitFilledJob(t, env, "one step", job.Done, func(rec *record.Record) { rec.Steps = rec.Steps[:1] }),
			commitFilledJob(t, env, "oversized private part", job.Done, func(rec *record.Record) {
				rec.Steps[0].FallbackReason = strings.Repeat("x", 70<<10)
			}),
			commitFilledJob(t, env, "control characters", job.Done, func(rec *record.Record) { rec.KeyName = " a\r\nb: \x00\x7f é\u2028 " }),
		}
		assertRecords := func(source string) {
			assert.NoError(t, env.Store.SweepBodies(env.Ctx, time.Now().Add(time.Hour)))
			for _, expected := range expectedRecords {
				assert.DeepEqual(t, expected.ID+" "+source, env.GetRecord(expected.ID).Record, expected, ignoreRunningState)
			}
		}
		assertRecords("from its result")

		cfg := newConfig(testenv.NewFake(nil))
		cfg.KeepResults = time.Second
		env.StartWorker(cfg)
		assert.WaitUntilEqual(t, "results", env.CountResults, 0)
		assertRecords("without its result")
	})
}

func TestUnknownMembers_SurviveCheckpointRetryResultAndReplay(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	component := testenv.NewFake(func(_ context.Context, call testenv.Call) error {
		return map[int]error{2: errors.New("transient failure"), 3: handlers.Reject(errors.New("rejected"))}[call.Number]
	})
	cfg := newConfig(component)
	cfg.Pipelines[testenv.Pipeline] = holdfast.Pipeline{Steps: []config.Step{
		testenv.NewStep("one", testenv.Component), testenv.NewStep("two", testenv.Component),
	}}
	env.StartWorker(cfg)
	const members, bodies = `{"later":{"a":[1,2]}}`, "first later body\n\n@third"
	rec := &store.StoredRecord{Record: record.New(testenv.NewRequest("a"), time.Now())}
	rec.Unknown = []byte(members)
	rec.UnknownBodies = []byte(bodies)
	assert.NoError(t, env.Store.Commit(env.Ctx, store.Change{Record: rec, EnqueueStage: store.StageNew}))
	assertUnknownParts := func(state job.State) {
		actual := env.WaitForState(state, "a")
		assert.Equal(t, "unknown members when "+string(state), string(actual.Unknown), members)
		assert.Equal(t, "unknown bodies when "+string(state), string(actual.UnknownBodies), bodies)
	}

	assertUnknownParts(job.Dead)
	env.WaitUntilReclaimed(0)
	_, err := env.Client.Replay(env.Ctx, dlq.Filter{}, dlq.ReplayOptions{})
	assert.NoError(t, err)
	assertUnknownParts(job.Done)
	assert.Equal(t, "calls", component.CallCount(), 4)
}
