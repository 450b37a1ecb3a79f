// Package jobwait waits for a job's result in a test. It is separate from testenv, which imports holdfasttest,
// so that both packages can use it.
package jobwait

import (
	"context"
	"testing"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

// WaitForResult returns job id once it is in a terminal state. It stops the test after assert.WaitTimeout.
func WaitForResult(tb testing.TB, jobClient *client.Client, id string) job.Job {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), assert.WaitTimeout)
	defer cancel()
	result, err := jobClient.Wait(ctx, id)
	if err != nil {
		tb.Fatalf("waiting for job %q: %v (state: %s, waiting: %+v, history: %+v)",
			id, err, result.State, result.Waiting, result.History)
	}
	return result
}
