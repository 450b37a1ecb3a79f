package client

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/inprocess"
	"github.com/holdfast/holdfast/job"
)

// maxInProcessInputBytes leaves larger inputs to the queue, so that a worker loads them only as slots become free.
const maxInProcessInputBytes = 1 << 20

// Run is a stored job that its submitter follows. Only one of its methods may be called, and only once.
type Run struct {
	// Job is the job as it was submitted.
	Job job.Job

	client *Client
	// inProcess is nil unless the client's worker has started the job itself.
	inProcess *inprocess.Job
}

// Start is Submit for a caller that follows the job. The client of a worker runs a synchronous job that has a deadline
// and no id in that worker, if a slot is free. Its text then reaches the caller without waiting for the disk.
func (c *Client) Start(ctx context.Context, request job.Request) (*Run, error) {
	run := &Run{client: c}
	var err error
	run.inProcess, err = c.startInProcess(ctx, request)
	switch {
	case err != nil:
	case run.inProcess != nil:
		run.Job, err = run.inProcess.WaitUntilStored()
	default:
		run.Job, err = c.Submit(ctx, request)
	}
	if err != nil {
		return nil, err
	}
	return run, nil
}

// startInProcess returns nil and no error if the job must be submitted to its queue.
func (c *Client) startInProcess(ctx context.Context, request job.Request) (*inprocess.Job, error) {
	isEligible := request.Synchronous && request.ID == "" && request.Deadline > 0 && request.Delay == 0 &&
		len(request.Input) <= maxInProcessInputBytes
	if c.runner == nil || !isEligible {
		return nil, nil
	}
	change, err := c.prepareChange(ctx, request, time.Now())
	if err == nil {
		err = c.store.ReserveCapacity(len(request.Input))
	}
	if err != nil {
		return nil, err
	}
	return c.runner.StartInProcess(change.Record), nil
}

// WaitInProcess returns the job in its terminal state if it has ended in this process. If the job continues elsewhere or
// ctx ends, it returns r.Job, for which the caller can use Client.Wait.
func (r *Run) WaitInProcess(ctx context.Context) job.Job {
	for r.inProcess != nil {
		update, err := r.inProcess.WaitForUpdate(ctx)
		if update.Terminal != nil {
			return update.Terminal.ToJob()
		}
		if err != nil || update.IsReleased {
			break
		}
	}
	return r.Job
}

// Events is Client.Events from the start of the job. The events of a job that runs in this process have no ID.
func (r *Run) Events(ctx context.Context) iter.Seq2[job.StreamEvent, error] {
	return func(yield func(job.StreamEvent, error) bool) {
		var sentText strings.Builder
		for r.inProcess != nil {
			update, err := r.inProcess.WaitForUpdate(ctx)
			if err != nil {
				yield(job.StreamEvent{}, err)
				return
			}
			sentText.WriteString(update.Text)
			if update.Text != "" && !yield(job.StreamEvent{Kind: job.StreamDelta, Text: update.Text, Prelude: update.Prelude}, nil) {
				return
			}

			if update.IsReleased {
				f := &follower{client: r.client, id: r.Job.ID, yield: yield, directText: sentText.String()}
				f.followFrom(ctx, update.Terminal)
				return
			}
		}
		r.client.Events(ctx, r.Job.ID, "")(yield)
	}
}
