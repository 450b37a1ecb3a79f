package engine

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/internal/schema"
	"github.com/holdfast/holdfast/internal/tmpl"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// compilePipeline compiles the steps of cfg, and builds the plan that describes them.
func (e *Engine) compilePipeline(cfg config.Pipeline) (*pipeline, error) {
	compiled := &pipeline{maxWait: *cfg.MaxWait, failsOnBrokenStream: cfg.FailsOnBrokenStream}
	for stepIndex, stepConfig := range cfg.Steps {
		compiledStep, err := e.compileStep(cfg, stepIndex)
		if err != nil {
			return nil, err
		}
		compiled.steps = append(compiled.steps, compiledStep)

		stepPlan := job.StepPlan{Name: stepConfig.Name, Optional: stepConfig.Optional, Schema: stepConfig.Schema}
		for _, entry := range compiledStep.entries {
			stepPlan.Chain = append(stepPlan.Chain, e.describeEntry(entry))
			compiled.hasModel = compiled.hasModel || entry.traits.Role == job.RoleModel
		}
		compiled.plan = append(compiled.plan, stepPlan)
	}
	compiled.planVersion = job.PlanVersion(compiled.plan)
	return compiled, nil
}

// compileStep compiles pipelineConfig.Steps[stepIndex].
func (e *Engine) compileStep(pipelineConfig config.Pipeline, stepIndex int) (*step, error) {
	cfg := pipelineConfig.Steps[stepIndex]
	compiled := &step{
		name:         cfg.Name,
		rules:        policy.Rules{Optional: cfg.Optional, MaxWait: *pipelineConfig.MaxWait},
		dependencies: pipelineConfig.GetDependencies(stepIndex),
		schemaSource: cfg.Schema,
	}

	var err error
	if cfg.Schema != nil {
		compiled.schema, err = schema.Compile(cfg.Schema)
		if err != nil {
			return nil, err
		}
		compiled.expectsString = declaresType(cfg.Schema, "string")
	}

	compiled.entries, err = e.compileChain(compiled, cfg, nil)
	if err != nil {
		return nil, err
	}
	for _, candidate := range e.agents {
		if cfg.Needs == "" || !slices.Contains(candidate.Can, cfg.Needs) {
			continue
		}
		agentEntries, err := e.compileChain(compiled, cfg, candidate)
		if err != nil {
			return nil, err
		}
		compiled.entries = append(compiled.entries, agentEntries...)
	}

	if len(pipelineConfig.Steps) > 1 {
		first := compiled.entries[0]
		compiled.definitionHash = hashStrings(first.promptSource, first.withSource) + "." + hashStrings(first.name)
	}
	return compiled, nil
}

// compileChain compiles the chain of owner for one step, or the step's own chain if owner is nil.
// An entry's own template takes precedence over the agent's, and the agent's over the step's.
func (e *Engine) compileChain(s *step, stepConfig config.Step, owner *agent) ([]*chainEntry, error) {
	choices := stepConfig.Use
	var agentTemplate config.RequestTemplate
	if owner != nil {
		choices = owner.Use
		agentTemplate = owner.RequestTemplate
	}

	var entries []*chainEntry
	occurrenceCounts := map[string]int{}
	for _, choice := range choices {
		choicePool := e.compilePool(s, choice.Pool)
		for _, name := range choice.ListComponents() {
			entry := &chainEntry{
				component:    e.components[name],
				agent:        owner,
				pool:         choicePool,
				occurrence:   occurrenceCounts[name],
				promptSource: cmp.Or(choice.Prompt, agentTemplate.Prompt, stepConfig.Prompt),
				withSource:   cmp.Or(string(choice.With), string(agentTemplate.With), string(stepConfig.With)),
			}
			if err := entry.parseTemplates(); err != nil {
				return nil, err
			}
			entries = append(entries, entry)
			occurrenceCounts[name]++
		}
	}
	return entries, nil
}

// compilePool returns the next pool of s, whose components have the given names. It returns nil if there are none.
func (e *Engine) compilePool(s *step, names []string) *pool {
	if len(names) == 0 {
		return nil
	}
	members := make([]*component, len(names))
	for i, name := range names {
		members[i] = e.components[name]
	}
	s.poolCount++
	compiled := newPool(s.poolCount, members)

	for _, other := range e.components {
		isConnected := func(member *component) bool {
			return member != other && member.sharedPool != nil && member.sharedPool == other.sharedPool
		}
		if !slices.Contains(members, other) && slices.ContainsFunc(members, isConnected) {
			other.sharedPool = compiled
		}
	}
	for _, member := range members {
		member.sharedPool = compiled
	}
	return compiled
}

// parseTemplates sets entry.prompt and entry.with from their sources.
func (entry *chainEntry) parseTemplates() (err error) {
	if entry.promptSource != "" {
		entry.prompt, err = tmpl.Parse(entry.promptSource)
		if err != nil {
			return err
		}
	}
	if entry.withSource != "" {
		entry.with, err = tmpl.ParseJSON([]byte(entry.withSource))
	}
	return err
}

// hashStrings returns a digest of parts as 8 hexadecimal digits. Records and plans store it, so it must not change.
func hashStrings(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("%x", sum[:4])
}
