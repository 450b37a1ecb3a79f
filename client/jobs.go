package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
)

const (
	// finalReadTimeout bounds the read of large outputs that Wait makes after its context is done.
	finalReadTimeout = 5 * time.Second
	// pollInterval is the time between two reads of a job that Wait is waiting for.
	pollInterval = time.Second
	// maxDeadLetterDelay exceeds the time that workers need to write a dead letter, if the process that ended its job has died.
	maxDeadLetterDelay = time.Minute
)

// Get returns the current state of a job, or ErrNotFound.
func (c *Client) Get(ctx context.Context, id string) (job.Job, error) {
	rec, err := c.getRecord(ctx, id)
	if err != nil {
		return job.Job{}, err
	}
	return c.loadWithDeadLetter(ctx, rec)
}

// getRecord returns the stored record of a job, or an ErrNotFound that names id.
func (c *Client) getRecord(ctx context.Context, id string) (*store.StoredRecord, error) {
	rec, err := c.store.Get(ctx, id)
	if errors.Is(err, ErrNotFound) {
		return nil, fmt.Errorf("job %q: %w", job.TruncateString(id, job.MaxID), err)
	}
	return rec, err
}

// loadJob reads the large outputs of rec, which are stored separately, and converts rec to its public form.
func (c *Client) loadJob(ctx context.Context, rec *store.StoredRecord) (job.Job, error) {
	if err := c.store.FetchOutputs(ctx, &rec.Record); err != nil {
		return job.Job{}, err
	}

	rec.EndElapsedWait(time.Now())
	return rec.ToJob(), nil
}

// loadWithDeadLetter is loadJob for a caller that may look up the dead letter next, which is written just after the result.
func (c *Client) loadWithDeadLetter(ctx context.Context, rec *store.StoredRecord) (job.Job, error) {
	if time.Since(rec.EndedAt) < maxDeadLetterDelay {
		_ = c.store.EnsureDeadLetter(ctx, rec) // after an error, a worker writes it
	}
	return c.loadJob(ctx, rec)
}

// Input returns the input of a job, or ErrNotFound.
func (c *Client) Input(ctx context.Context, id string) (json.RawMessage, error) {
	rec, err := c.getRecord(ctx, id)
	if err != nil {
		return nil, err
	}
	rec.Steps = nil // so that no large output is read
	err = c.store.FetchBodies(ctx, &rec.Record)
	return rec.Input.JSON, err
}

// Wait returns a job once it is in a terminal state. If ctx is done first, it returns the job as last read, with ctx's error.
func (c *Client) Wait(ctx context.Context, id string) (job.Job, error) {
	rec, waitErr := c.waitForRecord(ctx, id)
	if rec == nil {
		return job.Job{}, waitErr
	}
	if waitErr == nil {
		j, err := c.loadJobWithRetries(ctx, rec)
		if err == nil || ctx.Err() == nil {
			return j, err
		}
	}

	finalCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalReadTimeout)
	defer cancel()
	j, err := c.loadJob(finalCtx, rec)
	if err != nil {
		return job.Job{}, cmp.Or(waitErr, ctx.Err())
	}
	return j, waitErr
}

// loadJobWithRetries repeats loadJob after a transient error, until ctx is done.
func (c *Client) loadJobWithRetries(ctx context.Context, rec *store.StoredRecord) (job.Job, error) {
	for {
		j, err := c.loadWithDeadLetter(ctx, rec)
		if err == nil || !store.IsTransient(err) || !timeutil.Sleep(ctx, pollInterval) {
			return j, err
		}
	}
}

// waitForRecord returns the record of id once it is in a terminal state, or else an error and the last record read, if any.
// It reads no large outputs, so a wait keeps none in memory.
func (c *Client) waitForRecord(ctx context.Context, id string) (*store.StoredRecord, error) {
	lastRecord, err := c.getRecord(ctx, id)
	if err != nil {
		return nil, err
	}
	if lastRecord.State.IsTerminal() {
		return lastRecord, nil
	}

	results := make(chan *store.StoredRecord, 1)
	unsubscribe, err := c.store.SubscribeToResult(lastRecord, func(ended *store.StoredRecord) {
		select {
		case results <- ended:
		default:
		}
	})
	if err != nil {
		return lastRecord, err
	}
	defer unsubscribe()
	// The subscription misses a result message that is published during a reconnect, so the loop also polls.
	pollTicker := time.NewTicker(pollInterval)
	defer pollTicker.Stop()

	for {
		rec, err := c.getRecord(ctx, id)
		switch {
		case err == nil && rec.State.IsTerminal():
			return rec, nil
		case err == nil:
			lastRecord = rec
		case ctx.Err() == nil && !store.IsTransient(err):
			return lastRecord, err
		}

		select {
		case <-ctx.Done():
			return lastRecord, ctx.Err()
		case ended := <-results:
			if ended != nil {
				return ended, nil
			}
		case <-pollTicker.C:
		}
	}
}

// Cancel cancels a job that is not in a terminal state, and aborts its running call. Cancelling it again changes nothing.
// For a done or dead job it returns the job and ErrTerminal.
func (c *Client) Cancel(ctx context.Context, id string) (job.Job, error) {
	for {
		rec, err := c.getRecord(ctx, id)
		if err != nil {
			return job.Job{}, err
		}

		previousState := rec.State
		switch {
		case !previousState.IsTerminal():
			err = c.commitCancel(ctx, rec)
			if errors.Is(err, store.ErrSuperseded) {
				continue
			}
		case previousState == job.Cancelled:
			// The first cancel may have been interrupted after it wrote the result, so its remaining steps are repeated.
			err = c.store.FinalizeJob(ctx, rec)
			c.store.Terminations().Send(rec.DispatchToken)
		}
		if err != nil {
			return job.Job{}, err
		}

		j, err := c.loadJob(ctx, rec)
		if err == nil && j.State != job.Cancelled {
			err = fmt.Errorf("%w: %q is %s", ErrTerminal, id, previousState)
		}
		return j, err
	}
}

// commitCancel marks rec as cancelled and stores it. It returns store.ErrSuperseded if the record has changed since it was read.
func (c *Client) commitCancel(ctx context.Context, rec *store.StoredRecord) error {
	pipeline, err := c.store.Pipelines().Get(ctx, rec.Pipeline)
	if err != nil {
		return err
	}

	previousState := rec.State
	// The start of a call is not stored, but a job that a client follows seldom waits in its queue.
	mayBeCalling := previousState == job.Pending && (rec.Synchronous || rec.Stream)
	if mayBeCalling && hasPricedComponent(pipeline.Value.Steps) {
		rec.Cost = cmp.Or(rec.Cost, &record.Cost{})
		rec.CostIncomplete = true
	}

	now := time.Now()
	rec.MarkTerminal(job.Cancelled, now)
	rec.AppendEvent(job.Event{At: now, Kind: job.EventCancel})
	if rec.Batch != "" {
		return c.batches.CommitJobCancel(ctx, rec, previousState)
	}
	return c.store.TerminateJob(ctx, rec, previousState, time.Duration(pipeline.Value.KeepResults))
}

func hasPricedComponent(steps []job.StepPlan) bool {
	return slices.ContainsFunc(steps, func(step job.StepPlan) bool {
		return slices.ContainsFunc(step.Chain, func(option job.Option) bool { return option.Priced })
	})
}
