package policy

import (
	"slices"

	"github.com/holdfast/holdfast/job"
)

// StepOutcome says which option of its chain answered a step.
type StepOutcome struct {
	Chain []job.Option
	// Provider is the option that answered. It is nil if the step was skipped.
	Provider *job.Option
	// IsFallback means that Provider is not the first choice.
	IsFallback bool
}

// ComputeLevel returns the degradation level of a job that has an answer. It is job.Minimal if a fallback replaced a
// model, or if most of two or more tool steps were skipped. Any other fallback or skipped step makes it job.Degraded.
func ComputeLevel(outcomes []StepOutcome) job.Level {
	level := job.Full
	var toolStepCount, skippedToolStepCount int
	for _, outcome := range outcomes {
		if outcome.IsFallback && outcome.isModelReplaced() {
			return job.Minimal
		}

		isSkipped := outcome.Provider == nil
		if isSkipped || outcome.IsFallback {
			level = job.Degraded
		}
		if outcome.Chain[0].Role == job.RoleTool {
			toolStepCount++
			if isSkipped {
				skippedToolStepCount++
			}
		}
	}

	if toolStepCount >= 2 && 2*skippedToolStepCount > toolStepCount {
		return job.Minimal
	}
	return level
}

// isModelReplaced reports whether the step's first choice, or the first choice of the agent that answered, is a model
// other than the component that answered.
func (o StepOutcome) isModelReplaced() bool {
	isReplaced := func(firstChoice job.Option) bool {
		return firstChoice.Role == job.RoleModel && !slices.ContainsFunc(o.Chain, func(option job.Option) bool {
			isEqual := option.Component == firstChoice.Component || areInSamePool(option, firstChoice)
			return isEqual && option.Component == o.Provider.Component
		})
	}
	agentIndex := slices.IndexFunc(o.Chain, func(option job.Option) bool { return option.Agent == o.Provider.Agent })
	return isReplaced(o.Chain[0]) || agentIndex >= 0 && isReplaced(o.Chain[agentIndex])
}

// ComputeQuality returns job.TemplateBased if a template answered a step whose chain has a model.
// Otherwise it returns job.AIGenerated if a model answered any step, or else "".
func ComputeQuality(outcomes []StepOutcome) (quality job.Quality) {
	isModel := func(option job.Option) bool { return option.Role == job.RoleModel }
	for _, outcome := range outcomes {
		switch {
		case outcome.Provider == nil:
		case outcome.Provider.Role == job.RoleModel:
			quality = job.AIGenerated
		case outcome.Provider.Role == job.RoleTemplate && slices.ContainsFunc(outcome.Chain, isModel):
			return job.TemplateBased
		}
	}
	return quality
}

// GetWorseLevel returns the more degraded of two levels. An unknown level counts as job.Full.
func GetWorseLevel(a, b job.Level) job.Level {
	bestFirst := [...]job.Level{job.Full, job.Degraded, job.Minimal, job.Emergency}
	return bestFirst[max(slices.Index(bestFirst[:], a), slices.Index(bestFirst[:], b), 0)]
}

// ForecastLevel returns the level that a new job would get if only the agents and components for which isDown
// returns true were to fail.
func ForecastLevel(plan []job.StepPlan, isDown func(name string) bool) job.Level {
	isAvailable := func(option job.Option) bool { return !isDown(option.Component) && !isDown(option.Agent) }

	outcomes := make([]StepOutcome, len(plan))
	hasAnswer := false
	for i, step := range plan {
		outcomes[i].Chain = step.Chain
		providerIndex := slices.IndexFunc(step.Chain, isAvailable)
		switch {
		case providerIndex >= 0:
			outcomes[i].Provider = &step.Chain[providerIndex]
			outcomes[i].IsFallback = providerIndex > 0 && !areInSamePool(step.Chain[0], step.Chain[providerIndex])
			hasAnswer = true
		case !step.Optional:
			return job.Emergency
		}
	}

	if !hasAnswer {
		return job.Emergency
	}
	return ComputeLevel(outcomes)
}

func areInSamePool(a, b job.Option) bool { return a.Pool != 0 && a.Pool == b.Pool }
