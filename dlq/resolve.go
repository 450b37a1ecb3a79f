package dlq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/schema"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// Resolve completes a dead job with an output that a person supplies, and deletes its dead letter.
// The output must meet the schema of the pipeline's last step. Repeating an interrupted call completes it.
func (q *Queue) Resolve(ctx context.Context, id string, output json.RawMessage) (*store.StoredRecord, error) {
	output, err := job.CompactJSON(output)
	if err != nil {
		return nil, fmt.Errorf("%w: the output is %w", job.ErrInvalid, err)
	}
	deadLetter, err := q.findDeadLetter(ctx, id)
	if err != nil {
		return nil, err
	}
	rec, err := q.store.Get(ctx, id)
	if errors.Is(err, store.ErrNotFound) { // The dead letter is the only remaining copy of the job.
		rec = &store.StoredRecord{Record: deadLetter.Record}
	} else if err != nil {
		return nil, err
	}

	switch {
	case matchesDeadLetter(rec, deadLetter):
		err = q.commitManualOutput(ctx, rec, output)
	case rec.State == job.Done && rec.Degradation.Quality == job.Manual:
		err = nil // An interrupted call has already committed an output.
	default:
		err = store.ErrSuperseded
	}
	if errors.Is(err, store.ErrSuperseded) {
		return nil, fmt.Errorf("dead letter %q has just been replayed or resolved: %w", id, store.ErrNotFound)
	}
	if err != nil {
		return rec, err
	}

	if err := q.store.FinalizeJob(ctx, rec); err != nil {
		return rec, err
	}
	_, err = q.store.DeleteDeadLetter(ctx, deadLetter)
	return rec, err
}

// commitManualOutput validates output and commits rec as done with it.
func (q *Queue) commitManualOutput(ctx context.Context, rec *store.StoredRecord, output json.RawMessage) error {
	pipeline, err := q.store.Pipelines().Get(ctx, rec.Pipeline)
	if isUndecodable(&rec.Record) || errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("%w: %q is not a job of a registered pipeline, so it can only be purged", job.ErrInvalid, rec.ID)
	}
	if err != nil {
		return err
	}
	if err := validateOutput(pipeline.Value.Steps, output); err != nil {
		return fmt.Errorf("%w: the output does not meet the step's schema: %w", job.ErrInvalid, err)
	}

	rec.Resolve(output, time.Now())
	return q.store.Commit(ctx, store.Change{Record: rec, Retention: time.Duration(pipeline.Value.KeepResults)})
}

// validateOutput checks output against the schema of the last of steps, if it has one.
func validateOutput(steps []job.StepPlan, output json.RawMessage) error {
	if len(steps) == 0 || steps[len(steps)-1].Schema == nil {
		return nil
	}
	outputSchema, err := schema.Compile(steps[len(steps)-1].Schema)
	if err != nil {
		return err
	}
	return outputSchema.Validate(output)
}
