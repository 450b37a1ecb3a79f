package job

import "time"

// Verdict classifies a failed call, and determines what its step does next.
type Verdict string

const (
	// Retry is a transient failure. The step calls the same component again after a backoff, and falls back when its
	// attempts are exhausted.
	Retry Verdict = "retry"
	// Throttled is a rate limit. The component is paused, and the call does not count as an attempt.
	Throttled Verdict = "throttled"
	// Fallback means that this component cannot serve this job. The step calls the next component immediately.
	Fallback Verdict = "fallback"
	// Repair means that the output is invalid. The step calls the model again, with that output and its problem.
	Repair Verdict = "repair"
	// Reject means that no component can serve this job. The job becomes a dead letter immediately.
	Reject Verdict = "reject"
)

// Failure is the classified error of a failed call. A handler returns a *Failure as its error.
type Failure struct {
	Verdict Verdict
	Message string
	// Unhealthy means that the failure counts against the component's breaker.
	Unhealthy bool
	// Wait is the delay that the component requested before the next call, as in Retry-After. Zero means none.
	Wait time.Duration
	// Status is the reply's HTTP status code, or zero if there was no HTTP reply.
	Status int
	// TimedOut marks a call that got no answer in time, and may have been billed.
	TimedOut bool
	// Unanswered marks a request that was sent, and whose connection failed before the reply. It may have been billed.
	Unanswered bool
	// Refused marks a content filter or a model's refusal.
	Refused bool
	// UnsupportedInput marks a Reject whose only cause is the format of the input.
	// The verdict becomes Fallback if a later component in the chain may support that format.
	UnsupportedInput bool
	// EmptyPrompt marks a Reject for a prompt without text. An optional step is skipped instead.
	EmptyPrompt bool
	// Output is the invalid output of a Repair, in the form in which the handler expects it in InvalidOutput.Output.
	Output string
	// Truncated marks a Repair whose answer was truncated by the token limit.
	Truncated bool
	// Usage counts the tokens that were billed for the failed call.
	Usage Usage
}

// Error returns f.Message.
func (f *Failure) Error() string { return f.Message }

// InvalidOutput is an output that failed validation. It is stored so that the next call can ask the model to repair it.
type InvalidOutput struct {
	Output string `json:"output,omitzero"`
	// Problem is the validation error.
	Problem string `json:"problem"`
	// Truncations counts the answers so far that the token limit truncated.
	Truncations int `json:"truncations,omitzero"`
}

// Role is the category of a component. It determines how a fallback or a skipped step affects the degradation level.
type Role string

// The roles. RoleTool is the zero value.
const (
	RoleTool     Role = ""
	RoleModel    Role = "model"
	RoleTemplate Role = "template"
)
