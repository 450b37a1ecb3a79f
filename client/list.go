package client

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

const (
	defaultJobPageSize = 50
	// MaxJobPage is the maximum number of jobs on a page.
	MaxJobPage = 1000
	// maxListedBodyBytes is the size up to which a list has a whole input or output.
	maxListedBodyBytes = 1024
)

// JobFilter selects jobs. A field with its zero value matches every job.
type JobFilter struct {
	User string
	// Pipeline must name an internal webhook pipeline for the jobs of that pipeline to be listed.
	Pipeline string
	State    job.State
	Level    job.Level
	// Provider is the component that produced the job's output.
	Provider string
	// Batch is the name of the job's batch.
	Batch string
	// Since and Until select the jobs that were created at or after Since, and before Until.
	Since, Until time.Time
	// Limit is the size of a page, up to MaxJobPage. Zero means 50.
	Limit int
}

// JobPage is one page of a list of jobs, newest first.
type JobPage struct {
	Jobs []ListedJob `json:"jobs"`
	// Next is the cursor of the next page, or empty on the last page.
	Next string `json:"next_cursor,omitzero"`
}

// ListedJob is a job without its events and the outputs of its steps. An input or an output of more than 1 KiB
// is replaced by a preview, which is the beginning of its JSON.
type ListedJob struct {
	job.Job
	OutputPreview string          `json:"output_preview,omitzero"`
	Input         json.RawMessage `json:"input,omitzero"`
	InputPreview  string          `json:"input_preview,omitzero"`
	// Batch is the name of the job's batch, or empty.
	Batch string `json:"batch,omitzero"`
}

// Jobs returns one page of the jobs that match filter, finished or not. cursor is empty for the first page.
// A job whose state changes between two pages may be left out.
func (c *Client) Jobs(ctx context.Context, filter JobFilter, cursor string) (JobPage, error) {
	if err := filter.validateFields(); err != nil {
		return JobPage{}, queryError{err}
	}
	position, err := parseCursor(cursor)
	if err != nil {
		return JobPage{}, queryError{fmt.Errorf("the cursor %.40q is not the next_cursor of a page", cursor)}
	}

	recs, next, err := c.store.ListJobs(ctx, history.Filter{
		User:      filter.User,
		Pipeline:  filter.Pipeline,
		State:     filter.State,
		Level:     filter.Level,
		Provider:  filter.Provider,
		BatchName: filter.Batch,
		Since:     filter.Since,
		Until:     filter.Until,
	}, position, cmp.Or(filter.Limit, defaultJobPageSize))
	if err != nil {
		return JobPage{}, err
	}

	page := JobPage{Jobs: make([]ListedJob, len(recs))}
	for i, rec := range recs {
		page.Jobs[i] = newListedJob(&rec.Record)
	}
	if next != nil {
		encoded, err := jsonx.Marshal(next)
		page.Next = base64.RawURLEncoding.EncodeToString(encoded)
		return page, err
	}
	return page, nil
}

// queryError is a malformed filter or query. It matches job.ErrInvalid, whose text would wrongly blame a job.
type queryError struct{ error }

func (queryError) Is(target error) bool { return target == job.ErrInvalid }

func (f JobFilter) validateFields() error {
	states := []job.State{"", job.Pending, job.Waiting, job.Done, job.Dead, job.Cancelled}
	levels := []job.Level{"", job.Full, job.Degraded, job.Minimal, job.Emergency}
	longest := max(len(f.User), len(f.Pipeline), len(f.Provider), len(f.Batch))
	switch {
	case !slices.Contains(states, f.State):
		return fmt.Errorf("state must be pending, waiting, done, dead or cancelled, got %.40q", f.State)
	case !slices.Contains(levels, f.Level):
		return fmt.Errorf("level must be full, degraded, minimal or emergency, got %.40q", f.Level)
	case f.Limit < 0 || f.Limit > MaxJobPage:
		return fmt.Errorf("limit must be between 1 and %d, got %d", MaxJobPage, f.Limit)
	case longest > job.MaxID:
		return fmt.Errorf("user, pipeline, provider and batch must have at most %d bytes, got %d", job.MaxID, longest)
	}
	return validatePeriod(f.Since, f.Until)
}

func validatePeriod(since, until time.Time) error {
	if !until.IsZero() && until.Before(since) {
		return fmt.Errorf("since must not be after until, got %s and %s", since.UTC().Format(time.RFC3339), until.UTC().Format(time.RFC3339))
	}
	return nil
}

func parseCursor(cursor string) (position store.ListCursor, err error) {
	if cursor == "" {
		return position, nil
	}
	encoded, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil {
		return position, err
	}
	err = jsonx.Unmarshal(encoded, &position)
	return position, err
}

func newListedJob(rec *record.Record) ListedJob {
	listed := ListedJob{Job: rec.ToJob(), Batch: job.BatchName(rec.Batch)}
	listed.History = nil
	listed.HistoryDropped = 0
	for i := range listed.Steps {
		listed.Steps[i].Output = nil
	}

	listed.Input, listed.InputPreview = abbreviateBody(rec.Input)
	if step := rec.GetLastDoneStep(); step != nil {
		listed.Output, listed.OutputPreview = abbreviateBody(step.Output)
	}
	return listed
}

// abbreviateBody returns either the JSON of body or its preview.
func abbreviateBody(body record.Body) (whole json.RawMessage, preview string) {
	switch {
	case body.Object != "":
		return nil, cmp.Or(body.Prefix, "…")
	case len(body.JSON) > maxListedBodyBytes:
		return nil, record.GetPrefix(body.JSON)
	default:
		return body.JSON, ""
	}
}
