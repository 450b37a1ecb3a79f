package policy

import (
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

func TestForecastLevel_DependsOnWhichComponentsAreDown(t *testing.T) {
	plan := []job.StepPlan{
		{Optional: true, Chain: []job.Option{{Component: "search"}, {Component: "notes"}}},
		{Optional: true, Chain: []job.Option{{Component: "weather"}}},
		{Optional: true, Chain: []job.Option{{Component: "prices"}}},
		{Chain: []job.Option{{Component: "gpt", Role: job.RoleModel}, {Component: "claude", Role: job.RoleModel}}},
	}
	for downNames, expected := range map[string]job.Level{
		"unused":               job.Full,
		"claude notes":         job.Full,
		"search":               job.Degraded,
		"weather":              job.Degraded,
		"search weather":       job.Degraded,
		"weather prices":       job.Minimal,
		"search notes weather": job.Minimal,
		"gpt":                  job.Minimal,
		"gpt claude":           job.Emergency,
	} {
		isDown := func(name string) bool { return slices.Contains(strings.Fields(downNames), name) }
		assert.Equal(t, "level with "+downNames+" down", ForecastLevel(plan, isDown), expected)
	}

	isAnyName := func(name string) bool { return name != "" }
	assert.Equal(t, "level with every step skipped", ForecastLevel(plan[1:2], isAnyName), job.Emergency)
}
