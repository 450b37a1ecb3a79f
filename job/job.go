// Package job defines the public types that all of Holdfast shares.
//
// A producer submits a [Request]. Every interface then shows it as a [Job], whose history is a list of [Event] values.
// A handler reports a failed call as a [Failure], whose [Verdict] determines what the job does next.
// A plan, which is a list of [StepPlan] values, describes a pipeline to programs that do not have its configuration.
package job

import (
	"encoding/json"
	"time"
)

// State is the lifecycle state of a job.
type State string

// A job is Pending while queued or running, and Waiting during a delay, a backoff or an outage.
// Done, Dead and Cancelled are terminal.
const (
	Pending   State = "pending"
	Waiting   State = "waiting"
	Done      State = "done"
	Dead      State = "dead"
	Cancelled State = "cancelled"
)

// IsTerminal reports whether s is Done, Dead or Cancelled. No worker runs a terminal job again unless it is replayed.
func (s State) IsTerminal() bool { return s == Done || s == Dead || s == Cancelled }

// Level is a degradation level: how far a job's answer is from the pipeline's first choice.
type Level string

// The levels, best first.
const (
	Full      Level = "full"
	Degraded  Level = "degraded"
	Minimal   Level = "minimal"
	Emergency Level = "emergency"
)

// Quality says what produced a job's answer, in a pipeline that has a model.
type Quality string

// The qualities, best first.
const (
	AIGenerated     Quality = "ai-generated"
	TemplateBased   Quality = "template-based"
	QueuedForManual Quality = "queued-for-manual"
	Manual          Quality = "manual"
)

// StepState is the state of one step of a job.
type StepState string

// The states of a step.
const (
	StepPending StepState = "pending"
	StepDone    StepState = "done"
	StepSkipped StepState = "skipped"
	StepFailed  StepState = "failed"
)

// Job is a job as every interface shows it.
type Job struct {
	ID       string `json:"id"`
	Pipeline string `json:"pipeline"`
	State    State  `json:"state"`
	// Output is the output of the last step that finished.
	Output json.RawMessage `json:"output,omitzero"`
	// OutputOmitted is set in a result message whose outputs were removed, because they exceed the NATS message size.
	OutputOmitted bool `json:"output_omitted,omitzero"`
	// Waiting is nil unless State is Waiting.
	Waiting *Wait `json:"waiting,omitzero"`

	// Level is empty until the job is done or dead.
	Level Level `json:"degradation_level,omitzero"`
	// Partial means that at least one step was skipped or failed.
	Partial bool    `json:"partial"`
	Quality Quality `json:"quality,omitzero"`
	// ProviderUsed is the component that produced Output.
	ProviderUsed string `json:"provider_used,omitzero"`
	// IsFallback means that at least one step was not answered by its first choice.
	IsFallback bool `json:"is_fallback"`
	// Notice explains a Level other than Full, in words that can be shown to an end user.
	Notice string `json:"notice,omitzero"`

	// Error and DeadLetterID are set only for a dead job.
	Error        *Error `json:"error,omitzero"`
	DeadLetterID string `json:"dead_letter_id,omitzero"`
	// WillRetry is set only for a dead job, and says whether it will be replayed automatically.
	WillRetry *bool `json:"will_retry,omitzero"`

	// Attempts counts the job's calls, except throttled calls and failed probes.
	Attempts int   `json:"attempts"`
	Usage    Usage `json:"usage,omitzero"`
	// CostUSD is nil when no priced component was called.
	CostUSD *float64 `json:"cost_usd,omitzero"`
	// RetryCostUSD is the part of CostUSD that was charged for failed calls, whose answers were not used.
	RetryCostUSD *float64 `json:"retry_cost_usd,omitzero"`
	// CostIncomplete means that CostUSD omits a call that may have been billed, and whose price or usage is unknown.
	CostIncomplete bool `json:"cost_incomplete,omitzero"`

	Steps   []Step  `json:"steps"`
	History []Event `json:"history,omitzero"`
	// HistoryDropped counts the events that were removed from the middle of History to keep it within MaxHistory.
	HistoryDropped int `json:"history_dropped,omitzero"`

	User      string    `json:"user,omitzero"`
	Priority  Priority  `json:"priority,omitzero"`
	Replays   int       `json:"replays,omitzero"`
	CreatedAt time.Time `json:"created_at"`
	Deadline  time.Time `json:"deadline,omitzero"`
	EndedAt   time.Time `json:"ended_at,omitzero"`

	// Extras is what the provider's reply had beyond Output, such as citations, in a form that only Holdfast reads.
	// It is set only for a request to one of the model APIs under /v1.
	Extras json.RawMessage `json:"-"`
}

// Step is one step of a Job.
type Step struct {
	Name         string    `json:"name"`
	State        StepState `json:"state"`
	Agent        string    `json:"agent,omitzero"`
	ProviderUsed string    `json:"provider_used,omitzero"`
	// Output is set only if the job has several steps.
	Output json.RawMessage `json:"output,omitzero"`
	// Error says why the step was skipped or failed.
	Error string `json:"error,omitzero"`
}

// Wait says why a job waits, and until when.
type Wait struct {
	// Until is when the job runs again. If For is not empty, it is when max_wait expires, or zero for no limit.
	Until  time.Time `json:"until,omitzero"`
	Reason string    `json:"reason"`
	// For names the awaited components. The wait ends when any one of them becomes available.
	For []string `json:"for,omitzero"`
}
