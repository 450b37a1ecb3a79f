package engine

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// mixedPlanVersion is the stored plan version of a job whose steps ran under different plans.
const mixedPlanVersion = "mixed"

// describeEntry returns the description of entry in its pipeline's plan, with secrets redacted.
// A client has no configuration, and uses the plan to validate a batch's rows and to estimate their cost.
func (e *Engine) describeEntry(entry *chainEntry) job.Option {
	option := job.Option{
		Agent:     entry.getAgentName(),
		Component: entry.name,
		Role:      entry.traits.Role,
		RPM:       entry.Limits.RPM,
		TPM:       entry.Limits.TPM,
		Prompt:    e.planRedactor.RedactText(entry.promptSource),
	}
	if entry.pool != nil {
		option.Pool = entry.pool.number
	}
	if entry.withSource != "" {
		option.With, _ = e.planRedactor.RedactJSON([]byte(entry.withSource))
	}
	if entry.Price != nil {
		option.Priced = true
		option.InputPrice = entry.Price.Input
		option.OutputPrice = entry.Price.Output
		option.CallPrice = entry.Price.Call
	}

	versionParts := []string{entry.traits.Kind}
	for _, setting := range listHandlerSettings(entry.Handler) {
		if setting.isTemplate {
			option.Templates = append(option.Templates, e.selectTemplates(setting.values)...)
		}
		if setting.key == "params" && len(setting.values) == 1 {
			params := setting.values[0]
			option.MaxTokens = cmp.Or(gjson.Get(params, "max_completion_tokens").Int(), gjson.Get(params, "max_tokens").Int())
			option.ParameterNames = slices.Sorted(maps.Keys(gjson.Parse(params).Map()))
		}
		if affectsAnswers(setting.key, option.Role) {
			versionParts = append(versionParts, e.planRedactor.RedactText(fmt.Sprint(setting.values)))
		}
	}
	option.Version = hashStrings(versionParts...)
	return option
}

// handlerSetting is a field of a handler that has a "config" struct tag.
type handlerSetting struct {
	// key is the setting's name in the configuration file.
	key        string
	isTemplate bool
	// values holds the sorted values of a map, or the one formatted value of any other type.
	values []string
}

// listHandlerSettings returns the settings of handler in field order. It returns nil if handler is not a struct.
func listHandlerSettings(handler handlers.Handler) (settings []handlerSetting) {
	if wrapper, ok := handler.(interface{ Unwrap() handlers.Handler }); ok {
		handler = wrapper.Unwrap()
	}
	handlerValue := reflect.ValueOf(handler)
	if handlerValue.Kind() != reflect.Struct {
		return nil
	}

	for field, value := range handlerValue.Fields() {
		tag, ok := field.Tag.Lookup("config")
		if !ok {
			continue
		}
		tagParts := strings.Split(tag, ",")
		settings = append(settings, handlerSetting{
			key:        tagParts[0],
			isTemplate: slices.Contains(tagParts[1:], "template"),
			values:     formatSettingValues(value),
		})
	}
	return settings
}

func formatSettingValues(value reflect.Value) []string {
	if valuesByName, ok := reflect.TypeAssert[map[string]string](value); ok {
		return slices.Sorted(maps.Values(valuesByName))
	}
	return []string{fmt.Sprintf("%s", value.Interface())}
}

// affectsAnswers reports whether the setting named key is part of a component's version.
// Credentials, and the address and the protocol by which a model is served, can change without changing the answers.
func affectsAnswers(key string, role job.Role) bool {
	switch key {
	case "api_key", "headers", "env", "secret", "dir", "api", "platform", "stream", "idle_timeout", "max_inputs":
		return false
	case "url":
		return role != job.RoleModel
	}
	return true
}

// selectTemplates returns the values that contain a template action, with secrets redacted.
func (e *Engine) selectTemplates(values []string) (templates []string) {
	for _, value := range values {
		if strings.Contains(value, "{{") {
			templates = append(templates, e.planRedactor.RedactText(value))
		}
	}
	return templates
}

// recordPlanVersion stores in a batch's job the version of the plan that runs it. The job's id was derived from the
// plan version at submission, and the configuration may have changed since.
func (p *pipeline) recordPlanVersion(rec *record.Record) {
	if rec.Batch == "" || rec.PlanVersion == p.planVersion {
		return
	}

	hasFinishedStep := slices.ContainsFunc(rec.Steps, func(progress record.StepRecord) bool { return progress.State == job.StepDone })
	if hasFinishedStep {
		rec.PlanVersion = mixedPlanVersion
	} else {
		rec.PlanVersion = p.planVersion
	}
}
