package engine

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// Expiry is the outcome of a deadline check.
type Expiry int

const (
	// NotExpired means that neither the job's deadline nor its max_wait has passed.
	NotExpired Expiry = iota
	// Expired means that the record has been marked dead.
	Expired
	// ExpiryDeferred means that max_wait has passed, but the job can make progress again. The caller must check again later.
	ExpiryDeferred
)

// ExpireIfOverdue marks a job as dead if its deadline has passed, or if it has been blocked for longer than its
// pipeline's max_wait. It makes no call, so it can be used on a job for which the caller holds no lease.
func (e *Engine) ExpireIfOverdue(rec *record.Record, now time.Time) Expiry {
	if !rec.Deadline.IsZero() && !now.Before(rec.Deadline) {
		e.MarkDead(rec, policy.NewDeadlineError(rec.Deadline), now)
		return Expired
	}

	isBlocked := rec.Wait != nil && len(rec.Wait.For) > 0
	if !isBlocked || rec.Wait.Until.IsZero() || now.Before(rec.Wait.Until) {
		return NotExpired
	}

	if e.pipelines[rec.Pipeline] == nil {
		e.MarkDead(rec, newUnservedPipelineError(rec), now)
		return Expired
	}

	decisions := e.newExecution(rec, now).decideSteps(nil, now)
	if decisions.fatalError == nil {
		return ExpiryDeferred
	}
	e.MarkDead(rec, *decisions.fatalError, now)
	return Expired
}

// newUnservedPipelineError returns the error of a blocked job whose max_wait has passed, and whose pipeline has no worker.
func newUnservedPipelineError(rec *record.Record) job.Error {
	awaited := rec.Wait.For[0] // It is either "component" or "agent/component".
	_, componentName, _ := strings.Cut(awaited, "/")
	return job.Error{
		Type:      job.Outage,
		Component: cmp.Or(componentName, awaited),
		Transient: true,
		Message: fmt.Sprintf("max_wait passed and no worker serves pipeline %q; the job was waiting because %s",
			rec.Pipeline, rec.Wait.Reason),
	}
}
