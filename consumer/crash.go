package consumer

import (
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/scheduler"
	"github.com/holdfast/holdfast/job"
)

// A crash candidate is a job that may have been running in a worker that died. Before it runs, its record is stored with
// InProgress set, which costs an extra write. Loading a record that still has InProgress set counts one crash against the job.
// The scheduler isolates a job according to that count.

// detectCrash decides whether a task that has just been loaded is a crash candidate, and counts a crash if its record is
// marked as in progress. At scheduler.FatalCrashCount it marks the job as dead. It requires c.mu.
func (c *Consumer) detectCrash(task *jobTask, now time.Time) {
	queue := task.message.queue
	jobRecord := &task.record.Record
	task.isCrashCandidate = task.message.Redelivered || queue.crashCandidateCount > 0 || jobRecord.InProgress || jobRecord.Crashes > 0
	queue.crashCandidateCount = max(queue.crashCandidateCount-1, 0)
	if !jobRecord.InProgress {
		return
	}

	jobRecord.InProgress = false
	jobRecord.Crashes++
	jobRecord.AppendEvent(job.Event{At: now, Kind: job.EventCrash, Reason: "the worker died or stalled during the call"})
	if jobRecord.Crashes >= scheduler.FatalCrashCount {
		const format = "the worker died %d times in a row while running this job, the last time with no other job running"
		c.engine.MarkDead(jobRecord, job.Error{Type: job.Crashed, Message: fmt.Sprintf(format, jobRecord.Crashes)}, now)
	}
}
