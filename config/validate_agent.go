package config

import "slices"

// atAgent returns a validator for the definition of an agent, wherever v is.
func (v validator) atAgent(name string) validator {
	return validator{problems: v.problems}.atPath("agents", name).withLabel("agent %s", quoteValue(name))
}

func (v validator) normalizeAgents(agents []Agent, stepsReadByComponent map[string][]string) []Agent {
	scope := stepScope{stepsReadByComponent: stepsReadByComponent}
	normalized := slices.Clone(agents)
	for i, agent := range agents {
		agentValidator := v.atAgent(agent.Name)
		agentValidator.validateName(agent.Name)
		_, isComponentName := stepsReadByComponent[agent.Name]
		isDuplicate := slices.ContainsFunc(agents[:i], func(other Agent) bool { return other.Name == agent.Name })
		if isComponentName || isDuplicate {
			agentValidator.addProblemf(" needs a name that no component or other agent has")
		}
		if len(agent.Can) == 0 {
			agentValidator.atPath("can").addProblemf(" has no capabilities: list them under can")
		}
		agentValidator.validateDuration(agent.Timeout, 0, "timeout")

		agent.Can = slices.Clone(agent.Can)
		agent.Breaker = agentValidator.normalizeBreaker(agent.Breaker)
		agent.RequestTemplate = agentValidator.normalizeRequestTemplate(agent.RequestTemplate, scope)
		agent.Use = agentValidator.normalizeChain(agent.Use, scope)
		normalized[i] = agent
	}
	return normalized
}

// validateNeeds validates a step that needs a capability. At least one agent must have the capability, and the
// templates of each such agent may read only the steps that this step can read.
func (v validator) validateNeeds(step Step, scope stepScope) {
	if len(step.Use) > 0 {
		v.atPath("needs").addProblemf(" has both use and needs: keep one")
	}

	var capabilities []string
	for _, agent := range scope.agents {
		capabilities = append(capabilities, agent.Can...)
		if slices.Contains(agent.Can, step.Needs) {
			agentValidator := v.atAgent(agent.Name).withLabel("agent %s, at %s", quoteValue(agent.Name), v.label)
			agentValidator.normalizeRequestTemplate(agent.RequestTemplate, scope)
			agentValidator.normalizeChain(agent.Use, scope)
		}
	}

	if !slices.Contains(capabilities, step.Needs) {
		slices.Sort(capabilities)
		v.atPath("needs").addProblemf(" needs %s, which is not a capability of any agent%s",
			quoteValue(step.Needs), formatSuggestion(step.Needs, slices.Compact(capabilities)))
	}
}
