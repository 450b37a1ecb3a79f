package handlers

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

func TestFunc_ErrorsCarryVerdict(t *testing.T) {
	for _, test := range []struct {
		err      error
		expected job.Failure
	}{
		{err: io.EOF, expected: job.Failure{Verdict: job.Retry, Unhealthy: true}},
		{err: RetryAfter(io.EOF, time.Minute), expected: job.Failure{Verdict: job.Retry, Unhealthy: true, Wait: time.Minute}},
		{err: Fallback(io.EOF), expected: job.Failure{Verdict: job.Fallback}},
		{err: Reject(Fallback(io.EOF)), expected: job.Failure{Verdict: job.Reject}},
	} {
		handler := Func(func(context.Context, int) (int, error) { return 0, fmt.Errorf("looking up: %w", test.err) })
		test.expected.Message = "looking up: EOF"
		assert.Equal(t, "failure", *requireFailure(t.Context(), t, openCaller(t, handler), newRequest(`1`)), test.expected)
		assert.ErrorIs(t, "wrapped error", test.err, io.EOF)
	}
	assert.NoError(t, Reject(nil))
}

func TestFunc_EncodesValues(t *testing.T) {
	req := newRequest(`1`)
	req.With = []byte(`{"n":12345678901234567891}`)
	echo := Func(func(_ context.Context, input json.RawMessage) (json.RawMessage, error) { return input, nil })
	assert.Equal(t, "output", requireOutput(t, openCaller(t, echo), req), string(req.With))

	for _, invalidResult := range []any{make(chan int), strings.Repeat("x", job.MaxBody)} {
		handler := Func(func(context.Context, any) (any, error) { return invalidResult, nil })
		assertFailure(t, fmt.Sprintf("%T", invalidResult), requireFailure(t.Context(), t, openCaller(t, handler), req), "fallback")
	}
}

func TestFunc_RejectsNilFunction(t *testing.T) {
	_, err := Func[int, int](nil).Open(nil)
	assert.Equal(t, "error", fmt.Sprint(err), "the function is nil")
}
