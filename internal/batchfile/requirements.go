package batchfile

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/tmpl"
	"github.com/holdfast/holdfast/job"
)

// inputRequirements are the conditions that a pipeline puts on the input of a job.
type inputRequirements struct {
	// fields are the members of .input that the templates refer to.
	fields []string
	// hasDirectModel is set if a model takes the input itself as its prompt or request.
	hasDirectModel bool
	// templates are the distinct templates that contain an action. Each must render without an error.
	templates []stepTemplate
	// stepOutputs has a nil output for every step, because no step has run when a row is checked.
	stepOutputs map[string]json.RawMessage
}

// stepTemplate is a parsed template of one step.
type stepTemplate struct {
	stepName string
	// render renders the template and discards the output.
	render func(*tmpl.Scope) error
}

// templateSyntax says how the source of a template is parsed.
type templateSyntax int

const (
	textSyntax templateSyntax = iota
	jsonSyntax
)

func collectRequirements(plan []job.StepPlan) inputRequirements {
	requirements := inputRequirements{stepOutputs: newEmptyStepOutputs(plan)}
	seenSources := map[string]bool{}
	for _, step := range plan {
		addOnce := func(source string, syntax templateSyntax) {
			if strings.Contains(source, "{{") && !seenSources[source] {
				seenSources[source] = true
				requirements.addTemplate(step.Name, source, syntax)
			}
		}
		for _, option := range step.Chain {
			if option.Role == job.RoleModel && option.Prompt == "" && !gjson.GetBytes(option.With, "messages").Exists() {
				requirements.hasDirectModel = true
			}
			addOnce(option.Prompt, textSyntax)
			addOnce(string(option.With), jsonSyntax)
			for _, source := range option.Templates {
				addOnce(source, detectSyntax(source))
			}
		}
	}
	return requirements
}

// newEmptyStepOutputs maps the name of each step of plan to nil, which a template reads as a skipped step.
func newEmptyStepOutputs(plan []job.StepPlan) map[string]json.RawMessage {
	outputs := map[string]json.RawMessage{}
	for _, step := range plan {
		outputs[step.Name] = nil
	}
	return outputs
}

func detectSyntax(source string) templateSyntax {
	if gjson.Valid(source) {
		return jsonSyntax
	}
	return textSyntax
}

// addTemplate adds the fields that source refers to, and the template itself if it parses.
// The worker has parsed the original, so a parse error can only come from the redaction of a secret.
func (r *inputRequirements) addTemplate(stepName, source string, syntax templateSyntax) {
	r.fields = tmpl.Union(r.fields, findInputFields(source))
	render, err := parseRenderer(source, syntax)
	if err == nil {
		r.templates = append(r.templates, stepTemplate{stepName: stepName, render: render})
	}
}

// parseRenderer parses source, and returns a function for stepTemplate.render. The function is invalid after an error.
func parseRenderer(source string, syntax templateSyntax) (func(*tmpl.Scope) error, error) {
	if syntax == jsonSyntax {
		template, parseErr := tmpl.ParseJSON([]byte(source))
		return func(scope *tmpl.Scope) error {
			_, err := template.Render(scope)
			return err
		}, parseErr
	}

	template, parseErr := tmpl.Parse(source)
	return func(scope *tmpl.Scope) error {
		_, err := template.Render(scope)
		return err
	}, parseErr
}

// inputFieldPattern matches .input.name and index .input "name". Within JSON, the quotes of the latter are escaped.
var inputFieldPattern = regexp.MustCompile(`\.input\.([\pL\pN_]+)|\bindex\s+\$?\.input\s+(?:\\?"([^"\\]+)|` + "`([^`]+))")

func findInputFields(source string) (fields []string) {
	for _, match := range inputFieldPattern.FindAllStringSubmatch(source, -1) {
		fields = append(fields, cmp.Or(match[1], match[2], match[3]))
	}
	return fields
}

// renderTemplates returns the error of the first template that fails for input. It names the step if the plan has several.
func (r *inputRequirements) renderTemplates(input json.RawMessage) error {
	if len(r.templates) == 0 {
		return nil
	}

	scope := tmpl.NewScope(input, r.stepOutputs)
	for _, template := range r.templates {
		if err := template.render(scope); err != nil {
			if len(r.stepOutputs) > 1 {
				return fmt.Errorf("step %s: %w", template.stepName, err)
			}
			return err
		}
	}
	return nil
}
