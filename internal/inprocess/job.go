// Package inprocess connects a caller that waits for a job to the worker in the same process that runs it.
// Such a job is stored like any other, but needs no dispatch message, and its text and result need not be read back.
package inprocess

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// Runner is a worker that can run a new job at once.
type Runner interface {
	// StartInProcess starts to store and to run rec, a new job that has a deadline and no id.
	// It returns nil, and stores nothing, if the job would have to wait.
	StartInProcess(rec *store.StoredRecord) *Job
}

// Job is a job that runs in this process. The worker calls its Set and Append methods, none of which blocks.
type Job struct {
	// submitted and storeErr are set before isStored is closed.
	submitted job.Job
	storeErr  error
	isStored  chan struct{}

	// changed holds at most one signal that the fields below have changed.
	changed chan struct{}
	mu      sync.Mutex
	update  Update
	// text is the text that has not been taken. It is at most one answer.
	text []byte
}

// Update is what has happened to a Job since the last Update.
type Update struct {
	Prelude json.RawMessage
	Text    string
	// IsReleased means that the worker no longer holds the job. Terminal is then its stored terminal state,
	// or nil if the caller must follow the job through the store.
	IsReleased bool
	Terminal   *record.Record
}

// NewJob returns a job that has not been stored yet.
func NewJob() *Job { return &Job{isStored: make(chan struct{}), changed: make(chan struct{}, 1)} }

// SetStored reports the outcome of the job's first write. It is called once.
func (j *Job) SetStored(submitted job.Job, err error) {
	j.submitted = submitted
	j.storeErr = err
	close(j.isStored)
}

// WaitUntilStored returns the job as it was submitted, once it is on disk. The store's own timeouts bound the wait.
func (j *Job) WaitUntilStored() (job.Job, error) {
	<-j.isStored
	return j.submitted, j.storeErr
}

// SetPrelude reports what the provider sent before the first text.
func (j *Job) SetPrelude(extras json.RawMessage) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.update.Prelude = extras
}

// AppendText reports the next part of the answer.
func (j *Job) AppendText(text string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.text = append(j.text, text...)
	j.signalChange()
}

// SetReleased reports that the worker no longer holds the job. See Update.IsReleased.
func (j *Job) SetReleased(terminal *record.Record) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.update.IsReleased = true
	j.update.Terminal = terminal
	j.signalChange()
}

func (j *Job) signalChange() {
	select {
	case j.changed <- struct{}{}:
	default:
	}
}

// WaitForUpdate returns the next update, which may be empty. It must not be called after one with IsReleased.
func (j *Job) WaitForUpdate(ctx context.Context) (Update, error) {
	select {
	case <-j.changed:
	case <-ctx.Done():
		return Update{}, ctx.Err()
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	update := j.update
	update.Text = string(j.text)
	j.text = j.text[:0]
	if update.Text == "" { // the prelude is passed on with its text
		update.Prelude = nil
	} else {
		j.update.Prelude = nil
	}
	return update, nil
}
