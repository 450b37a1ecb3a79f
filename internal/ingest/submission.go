package ingest

import (
	"cmp"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

const maxPipelineNameLength = 64

// parseSubmission returns the validated request in submission. The message's subject, id and trace header supply
// the fields that its body omits.
func parseSubmission(submission store.Submission) (job.Request, error) {
	request, err := job.ParseRequest(submission.Data)
	if err != nil {
		return request, fmt.Errorf("the message is not a job: it %w", err)
	}
	if len(submission.Pipeline) > maxPipelineNameLength {
		return request, fmt.Errorf("the subject's pipeline is over the limit of %d characters", maxPipelineNameLength)
	}
	request.Pipeline = cmp.Or(request.Pipeline, submission.Pipeline)
	if request.Pipeline != submission.Pipeline {
		bodyPipeline := job.TruncateString(request.Pipeline, maxPipelineNameLength)
		return request, fmt.Errorf("the message names pipeline %q, and its subject %q", bodyPipeline, submission.Pipeline)
	}

	request.ID = cmp.Or(request.ID, submission.ID)
	request.TraceParent = cmp.Or(request.TraceParent, submission.TraceParent)
	request, err = request.Normalize()
	if err != nil {
		return request, err
	}

	// Delay and Deadline count from when the message was stored. An expired Deadline becomes 1 ns, because zero means none.
	messageAge := job.Duration(max(time.Since(submission.Time), 0))
	request.Delay = max(request.Delay-messageAge, 0)
	if request.Deadline > 0 {
		request.Deadline = max(request.Deadline-messageAge, 1)
	}
	return request, nil
}

// newUndecodableRecord returns the dead job for a submission that is not a valid request. It keeps the message's bytes.
func newUndecodableRecord(submission store.Submission, cause error) record.Record {
	pipeline := job.TruncateString(submission.Pipeline, maxPipelineNameLength)
	return store.NewUndecodableRecord(submission.ID, pipeline, submission.Data, cause, time.Now())
}

// newRejectedRecord returns the dead job for a valid request whose pipeline is unknown or whose id is in use.
// The job gets the id of the submission, which is unique, so that its dead letter can be replayed.
func newRejectedRecord(submission store.Submission, request job.Request, cause error) record.Record {
	request.ID = submission.ID
	rec := record.New(request, submission.Time)
	rec.MarkDead(job.Error{Type: job.Rejected, Message: job.TruncateString(cause.Error(), job.MaxReason)}, time.Now())
	return rec
}
