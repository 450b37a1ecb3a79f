// Package handlers defines how Holdfast calls a component, and the settings of each built-in kind of component.
//
// A Handler holds the settings of one component. Opening it returns a Caller, which turns a Request into a Reply or into
// a *job.Failure. The verdict of the failure decides whether the job retries, falls back or is rejected.
// The kinds are OpenAI, Anthropic, Embeddings, HTTP, MCP, LocalSearch, Template, Webhook and Func.
package handlers

import (
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/redact"
	"github.com/holdfast/holdfast/job"
)

// Handler is the settings of one component.
// A Handler that holds a map or a slice should also have the method Clone() Handler, which returns a deep copy.
type Handler interface {
	// Traits describes the component.
	Traits() Traits
	// Open validates the settings and returns the component's Caller. It connects to no other system.
	Open(log *slog.Logger) (Caller, error)
}

// Traits is what Holdfast needs to know of a component without calling it.
type Traits struct {
	// Kind is the name of the kind in holdfast.yaml.
	Kind string
	Role job.Role
	// Model is the name of the model that the component requests, or empty if the component is not a model.
	Model string
	// Preset names the default retry policy.
	Preset string
	// Timeout is the default timeout of one call.
	Timeout time.Duration
	// HeedsContext promises that a call returns soon after its context ends. Otherwise each call runs in its own goroutine.
	HeedsContext bool
	// AcceptsProbe promises that a Request with Probe set makes a minimal call without side effects.
	AcceptsProbe bool
	// Streams promises that a call heeds Request.SentText. It may then pass its text to Request.OnText. It requires HeedsContext.
	Streams bool
	// VectorSpace names what the component's embeddings can be compared with. It is empty if it returns none.
	VectorSpace string
	// Secrets are the values, such as keys, that must be redacted from the outputs and errors of calls.
	Secrets []string
	// Steps names the steps whose outputs the component's own templates read. "*" stands for all earlier ones.
	Steps []string
}

// SettingError is the error of Open for one invalid setting. Its path locates the setting's line in holdfast.yaml.
type SettingError struct {
	// Path is the setting's keys in holdfast.yaml, below the component.
	Path []string
	Err  error
}

func (e *SettingError) Error() string { return strings.Join(e.Path, ".") + ": " + e.Err.Error() }
func (e *SettingError) Unwrap() error { return e.Err }

func newSettingError(err error, path ...string) error { return &SettingError{Path: path, Err: err} }

// IsSecretName reports whether a header, parameter, field or variable called name is assumed to hold a credential.
func IsSecretName(name string) bool { return redact.IsSecretName(name) }

// Caller makes the calls of one component. It is safe for concurrent use.
type Caller interface {
	// Call makes one call, and never resends a request that the server may have acted on.
	// The error should be a *job.Failure. Any other error is transient, and counts against the component's breaker.
	Call(ctx context.Context, req *Request) (Reply, error)
	// Close releases connections and terminates child processes.
	Close() error
}

// Request is one call for one step of a job. A Caller must not change it.
type Request struct {
	JobID string
	Step  string
	// Submitted is the time of submission, which distinguishes this job from an earlier one with the same id.
	Submitted time.Time
	Input     json.RawMessage
	// Steps holds the outputs of the earlier steps. The output of a skipped step is nil.
	Steps map[string]json.RawMessage
	// Prompt is the step's prompt, rendered, or nil if it has none.
	Prompt *string
	// With is the step's arguments, rendered, or nil if it has none.
	With json.RawMessage
	// Schema is the JSON Schema that the output must meet, or nil. It is sent to a model, and the engine checks it.
	Schema json.RawMessage
	// InvalidOutput is this component's last answer and its validation error, if this call is a repair.
	InvalidOutput *job.InvalidOutput
	// PassThrough means that the output is sent unchanged to a waiting client of a model API under /v1.
	PassThrough bool
	// IsLastStep means that the output is the job's answer, which must meet the response_format and tool_choice in Input.
	IsLastStep bool
	// IsWholeRequest means that Input is a request body, all of whose fields are meant for the provider.
	// Otherwise a model is sent only the fields that are request parameters.
	IsWholeRequest bool
	// MaxOutputTokens is the token limit to send if the request has none of its own. Zero means no limit. See TokenBounder.
	MaxOutputTokens int64
	// Probe marks a synthetic request that tests the component's health, and belongs to no job. See Traits.AcceptsProbe.
	Probe bool

	// SentText is the beginning of the answer, which a client has received from earlier calls. The output's text must start with it.
	SentText string
	// OnText, unless nil, may be given each next part of the output's text after SentText, until the call returns.
	// OnPrelude may be given the Reply.Extras that are known before the first part. Neither blocks.
	OnText    func(text string)
	OnPrelude func(extras json.RawMessage)
}

// Reply is a successful call.
type Reply struct {
	// Output is one JSON value.
	Output json.RawMessage
	Usage  job.Usage
	// WithheldFields names the fields of the input that were not sent. It may also be set when Call returns an error.
	WithheldFields []string
	// Extras is job.Job.Extras. Only the built-in model kinds set it.
	Extras json.RawMessage
}

// SecretRotator is a Caller whose credential can change while it is open.
type SecretRotator interface {
	// OnNewSecret is called once, before the first call. The Caller passes each later credential to addSecret before it uses it.
	OnNewSecret(addSecret func(secret string))
}

// toCall returns the part of r from which the request to a tool is built.
func (r *Request) toCall() httpclient.Call {
	return httpclient.Call{JobID: r.JobID, Step: r.Step, Submitted: r.Submitted, Input: r.Input, Steps: r.Steps, With: r.With}
}
