package batchfile

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/job"
)

// maxWithheldPaths bounds the memory for a file in which every row has different field names.
const maxWithheldPaths = 1000

// WithheldFields collects the fields of a file's rows that no model of the pipeline is sent.
type WithheldFields struct {
	// hasDirectModel is set if some model takes a row as its request.
	hasDirectModel bool
	// configuredNames is the set of fields that are named in a component's params, in a step's with or in a template.
	configuredNames map[string]bool
	// paths is the set of the withheld fields.
	paths map[string]bool
}

// NewWithheldFields returns an empty collection for a pipeline's plan.
func NewWithheldFields(plan []job.StepPlan) *WithheldFields {
	requirements := collectRequirements(plan)
	w := &WithheldFields{
		hasDirectModel:  requirements.hasDirectModel,
		configuredNames: map[string]bool{},
		paths:           map[string]bool{},
	}

	names := slices.Clone(requirements.fields)
	for _, step := range plan {
		for _, option := range step.Chain {
			if option.Role == job.RoleModel {
				names = append(names, option.ParameterNames...)
				names = slices.AppendSeq(names, maps.Keys(gjson.ParseBytes(option.With).Map()))
			}
		}
	}
	for _, name := range names {
		w.configuredNames[name] = true
	}
	return w
}

// Add collects the withheld fields of one row's input.
func (w *WithheldFields) Add(input json.RawMessage) {
	if !w.hasDirectModel || input[0] != '{' || len(w.paths) >= maxWithheldPaths {
		return
	}
	for _, path := range llm.ListWithheld(input, func(name string) bool { return w.configuredNames[name] }) {
		w.paths[path] = true
	}
}

// String lists the fields, and is empty if there are none.
func (w *WithheldFields) String() string {
	return llm.FormatPaths(slices.Collect(maps.Keys(w.paths)))
}
