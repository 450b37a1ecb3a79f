// Package record defines the stored form of a job, and the state transitions on it.
//
// A [Record] holds everything that Holdfast stores about one job, and [Record.ToJob] converts it to the form that users
// see. The JSON member names in this package are part of the storage format and must not change, so some differ from
// the Go field names.
package record

import (
	"encoding/json"
	"encoding/json/jsontext"
	"regexp"
	"slices"
	"time"

	"github.com/holdfast/holdfast/job"
)

// ReaderVersion is the highest Record.MinReader that this code can run. A release raises it when it adds members
// that an earlier release could keep, but would not obey.
const ReaderVersion = 2

// Record is the stored state of one job.
type Record struct {
	ID       string    `json:"id,omitzero"`
	Pipeline string    `json:"pipeline,omitzero"`
	State    job.State `json:"state,omitzero"`
	// MinReader is the lowest ReaderVersion that can run the job. Zero means every reader of this format.
	MinReader int `json:"min_reader,omitzero"`
	// Generation is a random number that identifies one run of the job, from its submit or replay to its result.
	// The store sets it when it is zero.
	Generation uint64 `json:"generation,omitzero"`
	// DispatchToken must match the token of a dispatch message for a worker to run the job. A mismatch marks that message as stale.
	DispatchToken uint64 `json:"turn"`
	// Input is stored outside the record's JSON, as are the outputs of the steps.
	Input Body `json:"-"`

	User string `json:"user,omitzero"`
	// KeyName is the name of the API key with which the job was submitted, or empty.
	KeyName string `json:"key,omitzero"`
	// Priority is empty for job.Normal.
	Priority job.Priority `json:"priority,omitzero"`
	// Batch is the key of the job's batch, or empty. job.BatchName extracts the batch's name from it.
	Batch string `json:"batch,omitzero"`
	// Trace is the producer's W3C traceparent, or empty.
	Trace string `json:"trace,omitzero"`
	// Synchronous means that a caller is waiting for the result. See job.Request.Synchronous.
	Synchronous bool `json:"attended,omitzero"`
	// WholeRequest means that Input is the body of a Batch API request, all of which is sent to a model.
	WholeRequest bool `json:"whole_request,omitzero"`
	// Stream means that the last step's text is sent to clients while it is generated. See job.Request.Stream.
	Stream bool `json:"stream,omitzero"`
	// Delivery marks a job that sends another job's result to a webhook. No result message is published for it.
	Delivery  bool      `json:"delivery,omitzero"`
	CreatedAt time.Time `json:"created,omitzero"`
	Deadline  time.Time `json:"deadline,omitzero"`
	EndedAt   time.Time `json:"ended,omitzero"`
	// ExpiresAt is when a terminal job stops existing, and its id becomes free. Zero means never.
	ExpiresAt time.Time `json:"expires,omitzero"`
	// HasWebhook means that the pipeline had a webhook when the job ended.
	HasWebhook bool `json:"webhook,omitzero"`
	// AwaitsResult marks a record that was stored in a terminal state before the job's result message.
	AwaitsResult bool `json:"awaits_result,omitzero"`

	// Wait is nil unless State is job.Waiting.
	Wait *job.Wait `json:"wait,omitzero"`
	// InProgress is stored before a job runs again after a worker crashed while holding it, and cleared by the outcome
	// of a call. A worker that finds it set knows that the job was running in another crash.
	InProgress bool `json:"started,omitzero"`
	// Promoted means that the job was moved to the front of the queue to probe a breaker, and has made no call since.
	Promoted bool `json:"promoted,omitzero"`
	// Crashes counts the worker crashes attributed to the job since its last recorded call.
	Crashes int `json:"crashes,omitzero"`
	// Replays counts all replays, and Redrives those that were automatic.
	Replays  int `json:"replays,omitzero"`
	Redrives int `json:"redrives,omitzero"`
	// WillRetry means that the job is dead and will be redriven.
	WillRetry bool `json:"will_retry,omitzero"`

	// PlanVersion is the job.PlanVersion with which a batch's job ran, or "mixed" if its steps ran with different ones.
	PlanVersion string `json:"plan,omitzero"`
	// Steps is empty until a worker first runs the job.
	Steps []StepRecord `json:"steps,omitzero"`
	// FailedAgents names the agents that are not assigned to this job again, unless it is replayed.
	FailedAgents []string    `json:"failed_agents,omitzero"`
	History      []job.Event `json:"history,omitzero"`
	// HistoryDropped counts the events that AppendEvent has removed from History.
	HistoryDropped int `json:"history_dropped,omitzero"`

	// Attempts counts the job's calls, except throttled calls and failed probes.
	Attempts int       `json:"attempts,omitzero"`
	Usage    job.Usage `json:"usage,omitzero"`
	// Cost is nil until a component with a price is called.
	Cost *Cost `json:"cost,omitzero"`
	// CostIncomplete means that Cost omits a call that may have been billed, and whose price or usage is unknown.
	CostIncomplete bool `json:"unpriced,omitzero"`
	// Reported is the part of Usage and Cost that the job's earlier results have reported. It is nil if there were none.
	Reported *Reported `json:"reported,omitzero"`

	Degradation Degradation `json:"grade,omitzero"`
	// Error is the cause of a dead job.
	Error *job.Error `json:"error,omitzero"`
	// Breakers holds the state of each breaker of the pipeline at the time when the job became dead.
	Breakers map[string]string `json:"breakers,omitzero"`

	// Unknown holds the members that a later release has written, and UnknownBodies the lines after the last known body.
	// Both are written back unchanged.
	Unknown       jsontext.Value `json:",embed"`
	UnknownBodies []byte         `json:"-"`
}

// Reported is the usage and the cost of a job at one of its results.
type Reported struct {
	Usage job.Usage `json:"usage,omitzero"`
	Cost  Cost      `json:"cost,omitzero"`
}

// IsExpired reports whether the job has stopped existing at now.
func (r *Record) IsExpired(now time.Time) bool {
	return !r.ExpiresAt.IsZero() && !now.Before(r.ExpiresAt)
}

// Body is a JSON value that is stored either with its record or, if it is too large for that, in the Object Store.
type Body struct {
	// JSON is compact. It is nil if there is no value, or if the value is in Object and has not been fetched.
	JSON json.RawMessage
	// Object is the value's name in the Object Store, or empty if it is not stored there.
	Object string
	// Size and Prefix describe a value that has an Object, so that it need not be fetched for that.
	// Size is its length in bytes, and Prefix is the result of GetPrefix. They are zero if they are unknown.
	Size   int
	Prefix string
	// IsArchived means that the value must be fetched from the history, because Object may have been deleted.
	IsArchived bool
}

// GetPrefix returns the beginning of value, to be shown in place of it.
func GetPrefix(value json.RawMessage) string {
	const prefixBytes = 200
	return job.TruncateString(string(value[:min(len(value), prefixBytes+1)]), prefixBytes)
}

// Cost is the cost of a job's calls, in USD.
type Cost struct {
	Total float64 `json:"total"`
	// Retry is the part of Total that was charged for failed calls.
	Retry float64 `json:"retry,omitzero"`
}

// Degradation summarizes how the result of a terminal job differs from the pipeline's first choices.
type Degradation struct {
	// Level is empty for job.Full.
	Level   job.Level   `json:"level,omitzero"`
	Quality job.Quality `json:"quality,omitzero"`
	// Fallback means that at least one step was not answered by its first choice.
	Fallback bool `json:"fallback,omitzero"`
	// Notice explains the degradation in words that can be shown to an end user.
	Notice string `json:"notice,omitzero"`
}

var traceParentPattern = regexp.MustCompile(`^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$`)

// New returns the initial record for request, which must be normalized, and was submitted at now.
func New(request job.Request, now time.Time) Record {
	now = job.NormalizeTime(now)
	rec := Record{
		ID:          request.ID,
		Pipeline:    request.Pipeline,
		State:       job.Pending,
		Input:       Body{JSON: request.Input},
		User:        request.User,
		Synchronous: request.Synchronous,
		Stream:      request.Stream,
		CreatedAt:   now,
	}

	if traceParentPattern.MatchString(request.TraceParent) {
		rec.Trace = request.TraceParent
	}
	if request.Priority != job.Normal {
		rec.Priority = request.Priority
	}
	if request.Deadline > 0 {
		rec.Deadline = job.NormalizeTime(now.Add(time.Duration(request.Deadline)))
	}
	if request.Delay > 0 {
		rec.State = job.Waiting
		rec.Wait = &job.Wait{Until: job.NormalizeTime(now.Add(time.Duration(request.Delay))), Reason: "delayed by its producer"}
	}
	return rec
}

// Bodies returns pointers to the input and then to the output of each step.
func (r *Record) Bodies() []*Body {
	bodies := make([]*Body, 0, 1+len(r.Steps))
	bodies = append(bodies, &r.Input)
	for i := range r.Steps {
		bodies = append(bodies, &r.Steps[i].Output)
	}
	return bodies
}

// GetChunkSizes returns the StepRecord.ChunkSizes of the last step.
func (r *Record) GetChunkSizes() []int {
	if len(r.Steps) == 0 {
		return nil
	}
	return r.Steps[len(r.Steps)-1].ChunkSizes
}

// HasLargeOutputs reports whether the output of any step is in the Object Store.
func (r *Record) HasLargeOutputs() bool {
	return slices.ContainsFunc(r.Steps, func(step StepRecord) bool { return step.Output.Object != "" })
}

// UsedFallbackTemplate reports whether a template answered any step as a fallback.
func (r *Record) UsedFallbackTemplate() bool {
	return slices.ContainsFunc(r.Steps, func(step StepRecord) bool { return step.IsFallbackTemplate() })
}

// AppendEvent adds event to the history. If the history is full, it removes the oldest event after the first quarter.
func (r *Record) AppendEvent(event job.Event) {
	event.At = job.NormalizeTime(event.At)
	event.Reason = job.TruncateString(event.Reason, job.MaxReason)

	if len(r.History) >= job.MaxHistory {
		const keptOldestCount = job.MaxHistory / 4
		r.History = slices.Delete(r.History, keptOldestCount, keptOldestCount+1)
		r.HistoryDropped++
	}
	r.History = append(r.History, event)
}
