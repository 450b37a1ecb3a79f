package client_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"testing"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// newRows returns a row for each of inputs.
func newRows(inputs []string) iter.Seq2[job.Row, error] {
	return func(yield func(job.Row, error) bool) {
		for _, input := range inputs {
			if !yield(job.Row{Input: []byte(input)}, nil) {
				return
			}
		}
	}
}

// storeBatch submits rowCount rows whose inputs are their indexes.
func storeBatch(t *testing.T, env *testenv.Environment, name string, rowCount int) {
	t.Helper()
	inputs := make([]string, rowCount)
	for i := range inputs {
		inputs[i] = strconv.Itoa(i)
	}
	_, err := env.Client.SubmitBatch(env.Ctx, client.BatchSpec{Name: name, Pipeline: testenv.Pipeline}, newRows(inputs), nil)
	assert.NoError(t, err)
}

// submitInputs submits inputs as batch "b", with the other settings of spec.
func submitInputs(env *testenv.Environment, spec client.BatchSpec, inputs ...string) (client.Receipt, error) {
	spec.Name = "b"
	spec.Pipeline = testenv.Pipeline
	return env.Client.SubmitBatch(env.Ctx, spec, newRows(inputs), nil)
}

func TestBatches_ListsWhatPauseResumeAndCancelReturn(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	formatBatch := func(b client.Batch, err error) string {
		assert.NoError(t, err)
		return fmt.Sprintf("%s %s, %d pending, %d cancelled", b.Name, b.State, b.Pending, b.Cancelled)
	}
	for i, name := range []string{"a", "b", "c"} {
		storeBatch(t, env, name, 3+i)
		actual := formatBatch(env.Client.PauseBatch(env.Ctx, name))
		assert.Equal(t, "paused", actual, fmt.Sprintf("%s paused, %d pending, 0 cancelled", name, 3+i))
	}
	expected := map[string]string{
		"a": "a paused, 3 pending, 0 cancelled",
		"b": "b running, 4 pending, 0 cancelled",
		"c": "c cancelled, 0 pending, 5 cancelled",
	}
	assert.Equal(t, "resumed", formatBatch(env.Client.ResumeBatch(env.Ctx, "b", 0)), expected["b"])
	assert.Equal(t, "cancelled", formatBatch(env.Client.CancelBatch(env.Ctx, "c")), expected["c"])
	_, err := env.Client.PauseBatch(env.Ctx, "missing")
	assert.ErrorIs(t, "pausing a missing batch", err, client.ErrNotFound)

	listed, err := env.Client.Batches(env.Ctx)
	assert.Equal(t, "batches", len(listed), len(expected))
	for _, b := range listed {
		assert.Equal(t, "listed", formatBatch(b, err), expected[b.Name])
	}
}

func TestBatchResults_VisitsRowsInOrderUntilVisitorFails(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	storeBatch(t, env, "rows", 2500)
	errVisitor := errors.New("the visitor failed")
	visitedCount := 0
	err := env.Client.BatchResults(env.Ctx, "rows", func(row job.Row, _ job.Job) error {
		assert.Equal(t, "row", string(row.Input), strconv.Itoa(visitedCount))
		visitedCount++
		if visitedCount == 1500 {
			return errVisitor
		}
		return nil
	})
	assert.ErrorIs(t, "result of BatchResults", err, errVisitor)
	assert.Equal(t, "rows visited", visitedCount, 1500)
}

func TestSubmitBatch_DigestIgnoresOnlyTopLevelMemberOrder(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	const sorted = `{"a\"":"\u00e9","b":{"y":1.0,"x":[2]},"c":null}`
	receipt, err := submitInputs(env, client.BatchSpec{},
		sorted, `{"c": null, "b": {"y": 1.0, "x": [2]}, "a\"": "\u00e9"}`, `{"a\"":"\u00e9","b":{"x":[2],"y":1.0},"c":null}`, `{}`)
	assert.NoError(t, err)
	assert.Equal(t, "receipt", receipt, client.Receipt{Rows: 4, New: 3, Kept: 1})

	plan, err := env.Client.Plan(env.Ctx, testenv.Pipeline)
	assert.NoError(t, err)
	digest := sha256.Sum256([]byte(job.PlanVersion(plan) + `""` + sorted))
	_, err = env.Client.Get(env.Ctx, fmt.Sprintf("batch/b/%x", digest[:16]))
	assert.NoError(t, err)
}

func TestSubmitBatch_ExclusiveRefusesAnotherLayout(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	for range 2 {
		_, err := submitInputs(env, client.BatchSpec{Exclusive: true, Layout: []byte(`{"path":"R&D/é.csv"}`)}, "1", "2")
		assert.NoError(t, err)
	}
	_, err := submitInputs(env, client.BatchSpec{Exclusive: true, Layout: []byte(`{"path":"other.csv"}`)}, "3")
	assert.ErrorIs(t, "submitting another layout", err, client.ErrConflict)
	b, err := env.Client.Batch(env.Ctx, "b")
	assert.NoError(t, err)
	assert.Equal(t, "batch status", fmt.Sprintf("%s, %d of %d pending", b.State, b.Pending, b.Rows), "running, 2 of 2 pending")
}
