package config

import (
	"slices"
	"strconv"
	"strings"
)

// GetDependencies returns, in ascending order, the indexes of the steps that must finish before the step at
// stepIndex starts, including indirect dependencies. It contains stepIndex only if the step is in a cycle, which
// Normalize rejects.
func (p Pipeline) GetDependencies(stepIndex int) []int {
	isDependency := make([]bool, len(p.Steps))
	var visitStep func(int)
	visitStep = func(currentIndex int) {
		after := p.Steps[currentIndex].After
		for index, step := range p.Steps {
			if !isDependency[index] && (after == nil && index < currentIndex || slices.Contains(after, step.Name)) {
				isDependency[index] = true
				visitStep(index)
			}
		}
	}
	visitStep(stepIndex)

	var indexes []int
	for index := range isDependency {
		if isDependency[index] {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// validateDependencies validates the After field of the step at stepIndex. It returns the names of the step's
// dependencies, which is never nil.
func (v validator) validateDependencies(pipeline Pipeline, stepIndex int) []string {
	names := make([]string, len(pipeline.Steps))
	for index, step := range pipeline.Steps {
		names[index] = step.Name
	}
	after := pipeline.Steps[stepIndex].After
	for index, name := range after {
		if !slices.Contains(names, name) {
			v.atPath("after", strconv.Itoa(index)).addProblemf(" comes after %s, which is not a step%s",
				quoteValue(name), formatSuggestion(name, names))
		}
	}

	dependencyNames := []string{}
	var cycle []string
	for _, index := range pipeline.GetDependencies(stepIndex) {
		dependencyNames = append(dependencyNames, names[index])
		if slices.Contains(pipeline.GetDependencies(index), stepIndex) {
			cycle = append(cycle, quoteValue(names[index]))
		}
	}
	if cycle != nil && after != nil {
		v.atPath("after").addProblemf(" waits for itself, in a cycle of %s; a step with no after waits for all that are listed above it",
			strings.Join(cycle, ", "))
	}
	return dependencyNames
}
