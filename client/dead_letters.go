package client

import (
	"context"
	"encoding/json"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/job"
)

// DeadLetters returns one page of the dead letters that match filter. cursor is zero for the first page.
func (c *Client) DeadLetters(ctx context.Context, filter dlq.Filter, cursor uint64) (dlq.Page, error) {
	return c.deadLetters.List(ctx, filter, cursor)
}

// DeadLetter returns the dead letter of a job, or ErrNotFound.
func (c *Client) DeadLetter(ctx context.Context, id string) (dlq.DeadLetter, error) {
	return c.deadLetters.Get(ctx, id)
}

// EachDeadLetter calls visit for each dead letter that matches filter, oldest first, with its large bodies loaded.
func (c *Client) EachDeadLetter(ctx context.Context, filter dlq.Filter, visit func(dlq.DeadLetter) error) error {
	return c.deadLetters.Each(ctx, filter, visit)
}

// DeadLetterStats counts the dead letters.
func (c *Client) DeadLetterStats(ctx context.Context) (dlq.Stats, error) {
	return c.deadLetters.Stats(ctx)
}

// Replay runs the jobs of the dead letters that match filter again. It is safe to interrupt, and to call concurrently.
// It stops with ErrFull when the storage lacks the capacity for more jobs to finish.
func (c *Client) Replay(ctx context.Context, filter dlq.Filter, opts dlq.ReplayOptions) (dlq.Report, error) {
	return c.deadLetters.Replay(ctx, filter, opts)
}

// Purge deletes the dead letters that match filter, and their jobs. With dryRun it only counts them.
func (c *Client) Purge(ctx context.Context, filter dlq.Filter, dryRun bool) (dlq.Report, error) {
	return c.deadLetters.Purge(ctx, filter, dryRun)
}

// Resolve marks a dead job as done with an output that a person supplies, and deletes its dead letter.
func (c *Client) Resolve(ctx context.Context, id string, output json.RawMessage) (job.Job, error) {
	rec, err := c.deadLetters.Resolve(ctx, id, output)
	if err != nil {
		return job.Job{}, err
	}
	return c.loadJob(ctx, rec)
}
