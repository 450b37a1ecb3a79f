package engine

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/schema"
	"github.com/holdfast/holdfast/internal/tmpl"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// pipeline is a compiled config.Pipeline.
type pipeline struct {
	steps []*step
	// plan describes steps without secrets, and planVersion is its digest.
	plan        []job.StepPlan
	planVersion string
	maxWait     time.Duration
	// hasModel means that some chain entry calls a model.
	hasModel            bool
	failsOnBrokenStream bool
}

// step is a compiled config.Step.
type step struct {
	name  string
	rules policy.Rules
	// entries is the step's chain in order of preference. If the step asks for a capability, it is the concatenated
	// chains of the agents that have that capability.
	entries   []*chainEntry
	poolCount int
	// dependencies holds the indexes of the steps that must finish first. The step can read their outputs.
	dependencies []int
	// definitionHash identifies the step after a deploy, and has the form "<template hash>.<component hash>".
	// It is empty in a pipeline of one step, because no later step reads that step's checkpoint.
	definitionHash string
	// schema is compiled from schemaSource. Both are nil if the step has no schema.
	schema       *schema.Schema
	schemaSource json.RawMessage
	// expectsString means that the schema declares the output to be a string.
	expectsString bool
}

// chainEntry is one position in a step's chain.
type chainEntry struct {
	*component
	// agent is nil if the entry is in the step's own chain.
	agent *agent
	// pool is nil unless the entry is a member of one.
	pool *pool
	// occurrence counts the earlier entries of the same chain that name the same component.
	occurrence int
	// prompt and with are compiled from promptSource and withSource. Each is nil if its source is empty.
	prompt       *tmpl.Text
	with         *tmpl.JSON
	promptSource string
	withSource   string
	answerSizes  answerSizeTracker
}

// getAgentName returns "" for an entry without an agent.
func (entry *chainEntry) getAgentName() string {
	if entry.agent == nil {
		return ""
	}
	return entry.agent.Name
}

// getAvailability returns the availability of the entry's component or of its agent, whichever is more restrictive.
func (entry *chainEntry) getAvailability(now time.Time, demand admission.Demand) admission.Snapshot {
	componentSnapshot := entry.controller.GetAvailability(now, demand)
	if entry.combiner != nil {
		componentSnapshot = entry.combiner.adjustAvailability(componentSnapshot)
	}
	if entry.agent == nil || componentSnapshot.State == policy.Down {
		return componentSnapshot
	}

	agentSnapshot := entry.agent.controller.GetAvailability(now, demand)
	if agentSnapshot.State == policy.Down || agentSnapshot.AvailablePermits < componentSnapshot.AvailablePermits {
		return agentSnapshot
	}
	return componentSnapshot
}

// getAttemptState returns the entry's attempt state in progress, or an initial state if the entry has not failed.
func (entry *chainEntry) getAttemptState(progress *record.StepRecord) record.AttemptState {
	index := slices.IndexFunc(progress.AttemptStates, entry.ownsAttemptState)
	if index < 0 {
		return record.AttemptState{Component: entry.name, Agent: entry.getAgentName(), EntryIndex: entry.occurrence}
	}
	return progress.AttemptStates[index]
}

// setAttemptState adds or replaces the entry's attempt state in progress.
func (entry *chainEntry) setAttemptState(progress *record.StepRecord, attempt record.AttemptState) {
	index := slices.IndexFunc(progress.AttemptStates, entry.ownsAttemptState)
	if index < 0 {
		progress.AttemptStates = append(progress.AttemptStates, attempt)
		return
	}
	progress.AttemptStates[index] = attempt
}

func (entry *chainEntry) ownsAttemptState(attempt record.AttemptState) bool {
	return attempt.Component == entry.name && attempt.Agent == entry.getAgentName() && attempt.EntryIndex == entry.occurrence
}
