// Package queue encodes and reads dispatch messages, which tell workers which jobs to run. It never reads a job's record.
//
// A dispatch message lists up to 64 entries. An entry is a job's id and a dispatch token: a random number that the job's
// record also holds. If the two tokens differ, the entry is stale, and the worker skips it. A queue is the dispatch messages
// under one subject prefix, and has one durable consumer. A schedule is a dispatch message with a delay:
// the server publishes it to its queue when it is due.
package queue

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/job"
)

// Queue identifies one queue. A queue is created with its first dispatch message.
type Queue struct {
	Pipeline string `json:"pipeline"`
	// Class is what workers schedule as a unit: a priority, the BatchClass of a batch, or DeadlineClass.
	Class string `json:"class"`
	Stage Stage  `json:"stage"`
	// AwaitedComponents lists, separated by spaces, the components that the jobs wait for in
	// StageBlocked, StageFailed or StageLimited.
	AwaitedComponents string `json:"for,omitzero"`
}

// Stage distinguishes the queues of one class. Its values are stored.
type Stage string

const (
	// StageNew holds the jobs that no worker has run since they were submitted or replayed.
	StageNew Stage = "fresh"
	// StageResumed holds the jobs whose backoff has ended, or that were requeued unstarted. They precede the jobs in StageNew.
	StageResumed Stage = "resumed"
	// StageBlocked holds the jobs that wait for a component to recover.
	StageBlocked Stage = "parked"
	// StageFailed holds the blocked jobs that have already failed at their step. They are the last choice for a probe.
	StageFailed Stage = "failed"
	// StageLimited holds the jobs that wait for a rate limit, a concurrency limit or a short pause.
	// If the component becomes unavailable, they select a component again.
	StageLimited Stage = "limited"
)

// DeadlineClass is the class of deadline checks: entries that ask a worker whether a job has
// expired. They match any dispatch token.
const DeadlineClass = "alarm"

const batchClassPrefix = "batch:"

// BatchClass returns the class of the queues of the batch with batchKey.
func BatchClass(batchKey string) string { return batchClassPrefix + batchKey }

// BatchKey reverses BatchClass. It reports false if class does not belong to a batch.
func BatchKey(class string) (batchKey string, ok bool) {
	return strings.CutPrefix(class, batchClassPrefix)
}

// ForRecord returns the queue of rec at stage. It refines StageBlocked to StageFailed or StageLimited according to rec.
func ForRecord(rec *record.Record, stage Stage) Queue {
	queue := Queue{Pipeline: rec.Pipeline, Class: string(cmp.Or(rec.Priority, job.Normal)), Stage: stage}
	if rec.Replays > 0 { // a replay must not delay live traffic
		queue.Class = string(job.Low)
	}
	if rec.Batch != "" {
		queue.Class = BatchClass(rec.Batch)
	}

	if stage == StageBlocked {
		if slices.ContainsFunc(rec.Steps, hasUnhealthyAttempt) {
			queue.Stage = StageFailed
		}
		if rec.Wait.Until.IsZero() { // only a wait for an outage has a deadline
			queue.Stage = StageLimited
		}
		queue.AwaitedComponents = strings.Join(rec.Wait.For, " ")
	}
	return queue
}

func hasUnhealthyAttempt(step record.StepRecord) bool {
	return slices.ContainsFunc(step.AttemptStates, func(attempt record.AttemptState) bool { return attempt.Unhealthy })
}

// ClassKey returns the two subject tokens <pipeline>.<class>, which all queues of a class share.
func (q Queue) ClassKey() string {
	return jsapi.EscapeToken(q.Pipeline) + "." + jsapi.EscapeToken(q.Class)
}

// Key returns the three subject tokens <pipeline>.<class>.<stage>, which identify the queue.
func (q Queue) Key() string {
	stage := string(q.Stage)
	if q.AwaitedComponents != "" {
		stage += "-" + ShortDigest(q.AwaitedComponents)
	}
	return jsapi.EscapeToken(q.Pipeline) + "." + jsapi.EscapeToken(q.Class) + "." + stage
}

// getConsumerName returns the name of the queue's durable consumer, which is within the server's limit on the length of names.
func (q Queue) getConsumerName() string {
	key := q.Key()
	return strings.ReplaceAll(key[:min(len(key), 40)], ".", "_") + "_" + ShortDigest(key)
}

// ShortDigest returns the first 8 bytes of the SHA-256 of text, in hex. Its results are part of stored names.
func ShortDigest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}
