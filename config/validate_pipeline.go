package config

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/schema"
	"github.com/holdfast/holdfast/internal/tmpl"
)

const (
	// maxSteps bounds the size of a job's record, which has an entry for each step.
	maxSteps       = 100
	defaultMaxWait = 24 * time.Hour
)

// stepScope holds the names that a step can refer to.
type stepScope struct {
	// stepsReadByComponent has a key for every component. Its value is the steps that the component's templates read.
	stepsReadByComponent map[string][]string
	agents               []Agent
	components           map[string]Component
	// readableSteps are the steps whose outputs the templates may read. Nil disables that check: it is used for an
	// agent's own definition, which is validated again at each step that the agent could be assigned to.
	readableSteps []string
}

func (v validator) normalizePipeline(name string, pipeline Pipeline, scope stepScope) Pipeline {
	normalized := Pipeline{Steps: slices.Clone(pipeline.Steps), MaxWait: new(defaultMaxWait), FailsOnBrokenStream: pipeline.FailsOnBrokenStream}
	if pipeline.MaxWait != nil {
		*normalized.MaxWait = *pipeline.MaxWait
		v.validateDuration(*pipeline.MaxWait, 0, "max_wait")
	}
	if len(pipeline.Steps) == 0 {
		v.atPath("steps").addProblemf(" has no steps")
	}
	if len(pipeline.Steps) > maxSteps {
		v.atPath("steps").addProblemf(" has %d steps, over the limit of %d", len(pipeline.Steps), maxSteps)
		return normalized
	}

	var usedNames []string
	for i, step := range normalized.Steps {
		stepValidator := v.atPath("steps", strconv.Itoa(i))
		switch {
		case step.Name == "" && len(pipeline.Steps) == 1:
			step.Name = name
		case step.Name == "":
			stepValidator = stepValidator.withLabel("step %d of %s", i+1, v.label)
			stepValidator.addProblemf(" needs a name")
		case slices.Contains(usedNames, step.Name):
			stepValidator.atPath("name").addProblemf(" has two steps named %s", quoteValue(step.Name))
		default:
			stepValidator = stepValidator.withLabel("step %s of %s", quoteValue(step.Name), v.label)
			stepValidator.atPath("name").validateName(step.Name)
		}
		usedNames = append(usedNames, step.Name)

		scope.readableSteps = stepValidator.validateDependencies(pipeline, i)
		normalized.Steps[i] = stepValidator.normalizeStep(step, scope)
	}
	return normalized
}

func (v validator) normalizeStep(step Step, scope stepScope) Step {
	step.After = slices.Clone(step.After)
	step.Schema = slices.Clone(step.Schema)
	if step.Schema != nil {
		_, err := schema.Compile(step.Schema)
		if err == nil {
			err = schema.CheckConstraints(step.Schema)
		}
		if err != nil {
			v.atPath("schema").addProblemf(": schema: %v", err)
		}
	}

	v.validateVectorSpaces(step, scope)
	if step.Needs == "" {
		step.RequestTemplate = v.normalizeRequestTemplate(step.RequestTemplate, scope)
		step.Use = v.normalizeChain(step.Use, scope)
		return step
	}
	v.validateNeeds(step, scope)
	step.RequestTemplate = v.normalizeRequestTemplate(step.RequestTemplate, scope)
	return step
}

func (v validator) normalizeChain(chain []Choice, scope stepScope) []Choice {
	if len(chain) == 0 {
		v.atPath("use").addProblemf(" uses no component: list one or more under use")
	}

	normalized := slices.Clone(chain)
	for i, choice := range chain {
		choiceValidator := v.atPath("use", strconv.Itoa(i))
		choiceValidator.validateChoice(choice, scope)
		normalized[i].Pool = slices.Clone(choice.Pool)
		normalized[i].RequestTemplate = choiceValidator.normalizeRequestTemplate(choice.RequestTemplate, scope)
	}
	return normalized
}

func (v validator) validateChoice(choice Choice, scope stepScope) {
	switch {
	case choice.Pool != nil && choice.Component != "":
		v.addProblemf(" has a chain entry with both component and pool: keep one")
	case choice.Pool != nil && len(choice.Pool) == 0:
		v.atPath("pool").addProblemf(" has an empty pool: list its components")
	}

	names := choice.ListComponents()
	for i, name := range names {
		nameValidator := v.atPath("component")
		if choice.Pool != nil {
			nameValidator = v.atPath("pool", strconv.Itoa(i))
		}
		stepsRead, ok := scope.stepsReadByComponent[name]
		if !ok {
			componentNames := slices.Sorted(maps.Keys(scope.stepsReadByComponent))
			nameValidator.addProblemf(" uses %s, which is not a component%s", quoteValue(name), formatSuggestion(name, componentNames))
		}
		if slices.Contains(names[:i], name) {
			nameValidator.addProblemf(" has %s twice in one pool", quoteValue(name))
		}
		v.validateStepsRead("component "+quoteValue(name), stepsRead, scope)
	}
}

// validateVectorSpaces requires all embeddings components that can serve step to have one model.
func (v validator) validateVectorSpaces(step Step, scope stepScope) {
	chain := slices.Clone(step.Use)
	for _, agent := range scope.agents {
		if slices.Contains(agent.Can, step.Needs) {
			chain = append(chain, agent.Use...)
		}
	}

	var firstName, firstSpace string
	for _, choice := range chain {
		for _, name := range choice.ListComponents() {
			handler := scope.components[name].Handler
			if handler == nil {
				continue
			}
			switch space := handler.Traits().VectorSpace; {
			case firstSpace == "":
				firstName = name
				firstSpace = space
			case space != "" && space != firstSpace:
				v.atPath("use").addProblemf(" uses the embeddings components %s (%s) and %s (%s), whose vectors cannot be compared: "+
					"give them the same model", quoteValue(firstName), quoteValue(firstSpace), quoteValue(name), quoteValue(space))
				return
			}
		}
	}
}

func (v validator) normalizeRequestTemplate(template RequestTemplate, scope stepScope) RequestTemplate {
	prompt, err := tmpl.Parse(template.Prompt)
	if err != nil {
		v.atPath("prompt").addProblemf(": prompt: %v", err)
	} else {
		v.atPath("prompt").validateStepsRead("prompt", prompt.Steps(), scope)
	}
	if len(template.With) == 0 {
		return RequestTemplate{Prompt: template.Prompt}
	}

	arguments, err := tmpl.ParseJSON(template.With)
	if err != nil {
		path := []string{"with"}
		if fieldError, ok := errors.AsType[*tmpl.FieldError](err); ok {
			path = append(path, fieldError.Path...)
		}
		v.atPath(path...).addProblemf(": %s: %v", strings.Join(path, "."), err)
	} else {
		v.atPath("with").validateStepsRead("with", arguments.Steps(), scope)
	}
	return RequestTemplate{Prompt: template.Prompt, With: slices.Clone(template.With)}
}

// validateStepsRead requires each of stepsRead to be in scope.readableSteps. templateLabel names the template.
func (v validator) validateStepsRead(templateLabel string, stepsRead []string, scope stepScope) {
	if scope.readableSteps == nil {
		return
	}
	for _, name := range stepsRead {
		if name != tmpl.AllSteps && !slices.Contains(scope.readableSteps, name) {
			v.addProblemf(": %s reads the step %s, which is not an earlier step%s",
				templateLabel, quoteValue(name), formatSuggestion(name, scope.readableSteps))
		}
	}
}
