package client

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// Submit stores a job, and returns once it is on disk.
//
// If a job with the same id, pipeline and input exists, Submit stores nothing and returns the current state of that job.
// If the id belongs to a job with another pipeline or input, it returns ErrConflict.
// It returns ErrFull for a new job while the disk is nearly full, and ErrUnavailable if the id cannot be checked.
func (c *Client) Submit(ctx context.Context, request job.Request) (job.Job, error) {
	result := c.SubmitAll(ctx, []job.Request{request})[0]
	return result.Job, result.Err
}

// Submitted is the outcome of one request of SubmitAll.
type Submitted struct {
	Job job.Job
	Err error
}

// SubmitAll is Submit for many jobs, and is many times faster than a loop over Submit.
// Each job is stored or refused independently. The results are in the order of requests.
func (c *Client) SubmitAll(ctx context.Context, requests []job.Request) []Submitted {
	results := make([]Submitted, len(requests))
	changes := make([]store.Change, 0, len(requests))
	requestIndexes := make([]int, 0, len(requests)) // changes[i] stores requests[requestIndexes[i]].
	now := time.Now()
	for i, request := range requests {
		change, err := c.prepareChange(ctx, request, now)
		if err != nil {
			results[i].Err = err
			continue
		}
		if err := c.store.ReserveCapacity(len(change.Record.Input.JSON)); err != nil {
			results[i].Job, results[i].Err = c.refuseUnlessStored(ctx, change.Record, err)
			continue
		}
		changes = append(changes, change)
		requestIndexes = append(requestIndexes, i)
	}

	var conflictIndexes []int // These are the indexes in changes of the jobs whose id already exists.
	var conflictIDs []string
	for i, err := range c.store.CommitAll(ctx, changes) {
		switch {
		case errors.Is(err, store.ErrSuperseded):
			conflictIndexes = append(conflictIndexes, i)
			conflictIDs = append(conflictIDs, changes[i].Record.ID)
		case err != nil:
			results[requestIndexes[i]].Err = err
		default:
			results[requestIndexes[i]].Job = changes[i].Record.ToJob()
		}
	}

	existingRecords, err := c.store.GetAllConfirmed(ctx, conflictIDs)
	for i, changeIndex := range conflictIndexes {
		requestIndex := requestIndexes[changeIndex]
		result := &results[requestIndex]
		switch {
		case err != nil:
			result.Err = err
		case existingRecords[i] == nil: // The existing job expired or was purged after the commit failed.
			result.Err = c.store.ReleaseExpiredID(ctx, conflictIDs[i])
			if result.Err == nil {
				result.Job, result.Err = c.Submit(ctx, requests[requestIndex])
			}
		default:
			result.Job, result.Err = c.resolveDuplicateID(ctx, existingRecords[i], changes[changeIndex].Record)
		}
	}
	return results
}

// prepareChange validates request, and returns the write that stores and enqueues its job.
func (c *Client) prepareChange(ctx context.Context, request job.Request, now time.Time) (store.Change, error) {
	request, err := request.Normalize()
	if err != nil {
		return store.Change{}, err
	}
	if job.IsDelivery(request.Pipeline) {
		name := job.TruncateString(request.Pipeline, job.MaxID)
		return store.Change{}, fmt.Errorf("%w %q: it only delivers a webhook", ErrUnknownPipeline, name)
	}
	if err := c.checkPipeline(ctx, request.Pipeline); err != nil {
		return store.Change{}, err
	}

	rec := &store.StoredRecord{Record: record.New(request, now)}
	change := store.Change{Record: rec, EnqueueStage: store.StageNew, DeadlineCheckAt: rec.Deadline}
	if rec.Wait != nil {
		change.EnqueueAt = rec.Wait.Until
	}
	return change, nil
}

// refuseUnlessStored returns refusal, unless a job with the id of requested is already stored.
// A caller that gets the refusal must be able to rely on the job not running.
func (c *Client) refuseUnlessStored(ctx context.Context, requested *store.StoredRecord, refusal error) (job.Job, error) {
	if requested.ID == "" {
		return job.Job{}, refusal
	}
	existing, err := c.store.Get(ctx, requested.ID)
	if errors.Is(err, store.ErrNotFound) {
		return job.Job{}, refusal
	}
	if err != nil {
		return job.Job{}, err
	}
	return c.resolveDuplicateID(ctx, existing, requested)
}

// resolveDuplicateID returns the existing job if requested has the same pipeline and input, and ErrConflict otherwise.
func (c *Client) resolveDuplicateID(ctx context.Context, existing, requested *store.StoredRecord) (job.Job, error) {
	if existing.Pipeline != requested.Pipeline {
		return job.Job{}, fmt.Errorf("%w: the id %q is taken by a job in pipeline %q", ErrConflict, existing.ID, existing.Pipeline)
	}
	if err := c.store.FetchBodies(ctx, &existing.Record); err != nil {
		return job.Job{}, err
	}
	if !isEqualJSON(existing.Input.JSON, requested.Input.JSON) {
		return job.Job{}, fmt.Errorf("%w: the id %q is taken by a job with another input", ErrConflict, existing.ID)
	}
	return c.loadJob(ctx, existing)
}

// isEqualJSON compares two JSON values. It ignores the order of object members and the escaping of strings.
func isEqualJSON(first, second []byte) bool {
	return bytes.Equal(first, second) || bytes.Equal(canonicalizeJSON(first), canonicalizeJSON(second))
}

func canonicalizeJSON(text []byte) []byte {
	value := jsontext.Value(bytes.Clone(text))
	_ = value.Format(jsontext.ReorderRawObjects(true), jsontext.AllowDuplicateNames(true)) // An error leaves value unchanged.
	return value
}
