// Package config defines a worker's components, agents and pipelines, and loads them from holdfast.yaml.
//
// Load works in three phases. It parses the YAML into nodes (yaml.go). It decodes the nodes into a Config, and
// expands variables on the way (decode*.go, env.go). It then validates the Config and applies its defaults
// (validate*.go). Config.Normalize runs only the last phase, for a Config that was built in Go.
//
// A new key needs a field here, a decoder, any validation, and an entry in holdfast.schema.json. The settings of a
// component kind are decoded from the "config" tags of its struct in package handlers.
package config

import (
	"encoding/json"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// Config is the components, agents and pipelines of a worker. Their names are 1 to 64 letters, digits, '_', '-',
// '.' or ':'.
type Config struct {
	Components map[string]Component
	// Agents are in order of preference.
	Agents    []Agent
	Pipelines map[string]Pipeline
	DLQ       DLQ
	// KeepResults is how long a done or cancelled job stays readable. Zero means 168 h.
	KeepResults time.Duration
	// StreamResults is how many archived results stay in the results stream. Nil means 100,000.
	StreamResults *int
	// ReclaimAfter is how long an archived job stays in JetStream. Zero means 2 min.
	ReclaimAfter time.Duration
	// Lease is how long after a worker's death its jobs are delivered to other workers. Zero means 10 s.
	Lease time.Duration
	// Secrets are values to redact from errors and results, in addition to those that the handlers declare.
	Secrets []string
}

// Component is one service that a step can call, with its own timeout, retries, breaker and limits.
type Component struct {
	Handler handlers.Handler
	// Timeout limits one call, including the response body. Zero means the kind's default.
	Timeout time.Duration
	// Retry's zero fields are filled from the kind's preset.
	Retry   policy.Retry
	Breaker breakers.Settings
	Limits  Limits
	// Price is nil for a component whose calls report no cost.
	Price *Price
	// Verdicts overrides the verdict of failed calls by HTTP status.
	Verdicts map[int]job.Verdict
	// RejectRefusals makes a job a dead letter when the model or its content filter refuses it.
	// By default the job falls back to the next component.
	RejectRefusals bool
}

// Limits bound the calls of all workers together. Zero means no limit.
type Limits struct {
	// RPM and TPM are requests and tokens per minute. Calls are spread evenly over the minute.
	RPM, TPM int
	// Concurrency is the maximum number of calls in flight.
	Concurrency int
}

// Pipeline is the list of steps that a job runs.
type Pipeline struct {
	Steps []Step
	// MaxWait is how long a job waits for an outage to end. Nil means 24 h, and zero makes it a dead letter immediately.
	MaxWait *time.Duration
	// Webhook, if not nil, receives every job that reaches a terminal state. Its Handler must be a handlers.Webhook.
	Webhook *Component
	// FailsOnBrokenStream makes a job a dead letter if its answer breaks after a part of it has been sent to a client.
	// By default the answer is continued.
	FailsOnBrokenStream bool
}

// Step either tries a chain of components in order, or is assigned to an agent that has a capability.
type Step struct {
	// Name may be empty in a pipeline's only step, which then gets the pipeline's name.
	Name string
	// Use is the chain.
	Use []Choice
	// Needs names the capability. It is the alternative to Use.
	Needs string
	// After names the steps that this one waits for. Nil means all that are listed before it.
	After []string
	// Optional steps are skipped when they fail or have no available component.
	Optional bool
	RequestTemplate
	// Schema is a JSON Schema for the step's output, which is then the parsed value. A model whose answer does not
	// match it is asked to repair the answer.
	Schema json.RawMessage
}

// Choice is one entry of a chain. Its RequestTemplate, where set, overrides the step's.
type Choice struct {
	Component string
	// Pool is the alternative to Component. It names equal components, which share the load.
	Pool []string
	RequestTemplate
}

// ListComponents returns the names of the components of c.
func (c Choice) ListComponents() []string {
	if c.Pool != nil {
		return c.Pool
	}
	return []string{c.Component}
}

// RequestTemplate is what a step sends. Its templates can read .input and .steps.
type RequestTemplate struct {
	// Prompt is the template of a model's user message.
	Prompt string
	// With is a tool's arguments, as JSON in which every string is a template.
	With json.RawMessage
}

// Agent is a named chain with capabilities. A step that needs a capability is assigned to the first available agent
// that has it.
type Agent struct {
	// Name must differ from every component's, because both are used as breaker names.
	Name string
	// Can lists the agent's capabilities.
	Can []string
	// Use is the chain.
	Use []Choice
	// RequestTemplate, where set, overrides the step's.
	RequestTemplate
	// Timeout bounds the agent's calls and backoffs on one step of a job. Zero means that only the limits of its
	// components apply.
	Timeout time.Duration
	// Breaker counts the jobs on which the agent fails.
	Breaker breakers.Settings
}

// DLQ configures the redrive and retention of dead letters.
type DLQ struct {
	// NoRedrive disables the automatic replay of dead letters that had a transient failure.
	NoRedrive bool
	// RedriveAfter is the minimum time from a job's death to its redrive. Zero means 1 min.
	RedriveAfter time.Duration
	// Keep is the age at which dead letters are purged. Zero means never.
	Keep time.Duration
}

// Chain returns a pipeline of one step that tries the components in order.
func Chain(components ...string) Pipeline {
	var step Step
	for _, name := range components {
		step.Use = append(step.Use, Choice{Component: name})
	}
	return Pipeline{Steps: []Step{step}}
}
