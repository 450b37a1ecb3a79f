package config

import (
	"fmt"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestLoad_ValidatesDependenciesAndAgents(t *testing.T) {
	const components = "components: {c: {kind: template, text: hi}}\n"
	for _, test := range []struct{ yaml, expected string }{
		{
			yaml:     `pipelines: {p: {steps: [{name: a, use: c, after: [b]}, {name: b, use: c}]}}`,
			expected: `:2: step "a" of pipeline "p" waits for itself, in a cycle of "a", "b"`,
		},
		{
			yaml:     `pipelines: {p: {steps: [{name: find, use: c}, {name: b, use: c, after: [fnd]}]}}`,
			expected: `did you mean "find"`,
		},
		{
			yaml:     `pipelines: {p: {steps: [{name: a, use: c}, {name: b, use: c, after: [], prompt: "{{.steps.a}}"}]}}`,
			expected: `reads the step "a", which is not an earlier step`,
		},
		{
			yaml:     "agents: {x: {can: search, use: c}}\npipelines: {p: {needs: serch}}",
			expected: `:3: pipeline "p" needs "serch", which is not a capability of any agent (did you mean "search"?)`,
		},
		{
			yaml:     "agents: {x: {can: s, use: c, prompt: \"{{.steps.later}}\"}}\npipelines: {p: {needs: s}}",
			expected: `:2: agent "x", at pipeline "p": prompt reads the step "later"`,
		},
		{
			yaml:     "agents: {c: {can: s, use: c}}\npipelines: {p: {needs: s}}",
			expected: `needs a name that no component`,
		},
		{
			yaml:     "agents: {x: {can: s, use: c}}\npipelines: {p: {needs: s, use: c}}",
			expected: `both use and needs`,
		},
	} {
		_, err := loadWithFiles(t, components+test.yaml)
		assert.Contains(t, test.yaml, fmt.Sprint(err), test.expected)
	}

	// A step may wait for one that is listed after it.
	_, err := loadWithFiles(t, components+
		"agents: {x: {can: s, use: c}}\npipelines: {p: {steps: [{name: a, needs: s, after: b}, {name: b, use: c, after: []}]}}")
	assert.NoError(t, err)
}
