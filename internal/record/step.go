package record

import (
	"encoding/json/jsontext"
	"time"

	"github.com/holdfast/holdfast/job"
)

// StepRecord is the progress of one step. Once the step is done, it is the step's checkpoint.
type StepRecord struct {
	Name  string        `json:"name,omitzero"`
	State job.StepState `json:"state"`
	// DefinitionHash is a digest of the templates and the component of the step's first choice. After a deploy, it
	// recognizes a renamed step, and distinguishes the step from a different one with the same name.
	DefinitionHash string `json:"shape,omitzero"`
	// Agent is the agent that answered. In a dead job's unfinished step, it is that of the last attempt state.
	Agent string `json:"agent,omitzero"`
	// Provider is the component that answered, and Role is that component's role.
	Provider string   `json:"provider,omitzero"`
	Role     job.Role `json:"role,omitzero"`
	// Output of a step that is not done is the text that it has streamed, as a JSON string, or nothing.
	Output Body `json:"-"`
	// Extras is job.Job.Extras.
	Extras jsontext.Value `json:"extras,omitzero"`
	// ChunkSizes holds the size in bytes of each part in which the beginning of Output's text was streamed.
	ChunkSizes []int `json:"chunks,omitzero"`
	// WasContinued means that Output joins the answers of several calls, because a stream broke.
	WasContinued bool `json:"continued,omitzero"`
	// FallbackReason says why each choice ahead of Provider did not answer. It is empty if Provider is the first choice.
	FallbackReason string `json:"passed,omitzero"`
	// Error says why the step was skipped or failed.
	Error string `json:"error,omitzero"`

	// SkipIsFinal means that this step was skipped and a step that depends on it is done, so a replay leaves it skipped.
	SkipIsFinal bool `json:"missed,omitzero"`

	// AttemptStates has one element for each chain entry that has failed. It is discarded when the step is done.
	AttemptStates []AttemptState `json:"tries,omitzero"`
	// BlockedSince is the time since which no component of the step has been available, or zero. max_wait counts from it.
	BlockedSince time.Time `json:"blocked,omitzero"`
	// Unknown holds the members that a later release has written.
	Unknown jsontext.Value `json:",embed"`
}

// IsFallbackTemplate reports whether a template answered the step as a fallback.
func (s *StepRecord) IsFallbackTemplate() bool {
	return s.Role == job.RoleTemplate && s.FallbackReason != ""
}

// AttemptState is the retry state of one chain entry in one step.
type AttemptState struct {
	Agent     string `json:"agent,omitzero"`
	Component string `json:"component"`
	// EntryIndex is the index of the entry among the entries of its chain that name Component.
	EntryIndex int `json:"entry,omitzero"`
	// Repairs counts invalid outputs, Throttles rate-limited calls, and Attempts the other failed calls except probes.
	Attempts  int `json:"attempts,omitzero"`
	Repairs   int `json:"repairs,omitzero"`
	Throttles int `json:"throttles,omitzero"`
	// Exhausted means that the step does not call this entry again.
	Exhausted bool `json:"spent,omitzero"`
	// NotBefore is the end of the current backoff, or zero.
	NotBefore time.Time `json:"not_before,omitzero"`
	// AttemptRefunded means that the entry got one extra attempt, because its breaker was open after the last one failed.
	AttemptRefunded bool      `json:"forgiven,omitzero"`
	FirstFailureAt  time.Time `json:"since,omitzero"`
	LastFailureAt   time.Time `json:"last,omitzero"`
	// JobSpecificFailure means that the component has served other jobs since FirstFailureAt, or that the job is a
	// replay. Further failures of this job then do not count against the component's breaker.
	JobSpecificFailure bool `json:"singled,omitzero"`
	// Verdict, Cause and Unhealthy describe the last failure.
	Verdict   job.Verdict `json:"verdict,omitzero"`
	Cause     string      `json:"cause,omitzero"`
	Unhealthy bool        `json:"unhealthy,omitzero"`
	// InvalidOutput is the output that the next call asks the model to repair, or nil.
	InvalidOutput *job.InvalidOutput `json:"flaw,omitzero"`
	// ElapsedTime is the duration of the failed calls and their backoffs. It counts against the agent's timeout.
	ElapsedTime job.Duration `json:"used,omitzero"`
	// EmptyPrompt means that the last failure was a prompt without text.
	EmptyPrompt bool             `json:"empty_prompt,omitzero"`
	TokenLimit  TokenLimitSearch `json:"token_limit,omitzero"`
	// Unknown holds the members that a later release has written.
	Unknown jsontext.Value `json:",embed"`
}

// TokenLimitSearch is the state of a step's search for a usable token limit, which Holdfast sends to enforce a budget.
type TokenLimitSearch struct {
	// Next is the limit for the next call. Zero means that no limit has failed.
	Next int64 `json:"next,omitzero"`
	// Truncated is the highest limit that truncated an answer, and Refused the lowest that the provider refused. Zero means none.
	Truncated int64 `json:"truncated,omitzero"`
	Refused   int64 `json:"refused,omitzero"`
}
