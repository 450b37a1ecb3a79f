package endpoint

import (
	"context"
	"encoding/json"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/inflight"
	"github.com/holdfast/holdfast/job"
)

// JobWithInput is the response of GET /jobs/{id}?include=input.
type JobWithInput struct {
	job.Job
	Input json.RawMessage `json:"input,omitzero"`
}

// ReadJobWithInput reads a job and its input, each under a reservation of the Scope in ctx.
// The caller must have dropped any job that the request read earlier.
func ReadJobWithInput(ctx context.Context, jobClient *client.Client, id string) (JobWithInput, error) {
	scope := GetScope(ctx)
	scope.responseBody.Release() // See MemoryLimiter for the order of the pools.

	input, err := jobClient.Input(inflight.NewContext(ctx, scope.jobInput), id)
	if err != nil {
		return JobWithInput{}, err
	}
	if err := scope.jobInput.Resize(ctx, int64(len(input))); err != nil {
		return JobWithInput{}, err
	}

	current, err := jobClient.Get(ctx, id)
	return JobWithInput{Job: current, Input: input}, err
}
