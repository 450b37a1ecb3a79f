package policy

import (
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/record"
)

func TestRecordFailure_ExhaustsOnlyAttemptsThatCount(t *testing.T) {
	timeout := transient
	timeout.TimedOut = true
	for name, test := range map[string]struct {
		failed            FailedCall
		callCount         int
		expectedExhausted bool
	}{
		"transient failure": {failed: FailedCall{Failure: &transient}, callCount: 1, expectedExhausted: true},
		"rate limit":        {failed: FailedCall{Failure: &throttled}, callCount: 1},
		"failed probes":     {failed: FailedCall{Failure: &transient, IsProbe: true, IsBreakerOpen: true}, callCount: 9},
		"timed-out probes": {
			failed: FailedCall{Failure: &timeout, IsProbe: true, IsBreakerOpen: true}, callCount: 2, expectedExhausted: true,
		},
		"breaker opened once":  {failed: FailedCall{Failure: &unauthorized, IsBreakerOpen: true}, callCount: 1},
		"breaker opened twice": {failed: FailedCall{Failure: &transient, IsBreakerOpen: true}, callCount: 2, expectedExhausted: true},
	} {
		var attempt record.AttemptState
		for range test.callCount {
			attempt = RecordFailure(attempt, Retry{Attempts: 1}, test.failed, testTime, 0)
		}
		assert.Equal(t, name+": exhausted", attempt.Exhausted, test.expectedExhausted)
	}
}
