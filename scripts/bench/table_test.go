//go:build linux

package main

import (
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

// newMeasurements returns one measurement for each of values, with that value for the metric template.
func newMeasurements(template metric, peakMemoryMB float64, values ...float64) (measurements []measurement) {
	for _, value := range values {
		template.value = value
		measurements = append(measurements, measurement{
			workloadMetrics: []metric{template},
			resourceMetrics: []metric{{name: peakMemoryMetric, value: peakMemoryMB}},
		})
	}
	return measurements
}

func TestFormatTable_ShowsMediansRatiosAndTargets(t *testing.T) {
	workloads, err := selectWorkloads(listWorkloadGroups(workloadSizes{jobCount: 1000}), "all")
	assert.NoError(t, err)
	throughput := metric{name: throughputMetric, isHigherBetter: true}
	ceilingShare := metric{name: ceilingShareMetric, isHigherBetter: true}
	drainTime := metric{name: drainTimeMetric}

	actual := plan{workloads: workloads, systems: listSystems()}.formatTable(resultSet{
		{workload: "drain", system: holdfastName}:      newMeasurements(throughput, 100, 900, 200, 300),
		{workload: "drain", system: riverName}:         newMeasurements(throughput, 400, 100, 200),
		{workload: "drain", system: asynqName}:         newMeasurements(throughput, 50, 30),
		{workload: "post", system: holdfastName}:       newMeasurements(throughput, 110, 70),
		{workload: "slow", system: holdfastName}:       newMeasurements(ceilingShare, 120, 89),
		{workload: "growth-1x", system: holdfastName}:  newMeasurements(drainTime, 130, 40),
		{workload: "growth-10x", system: holdfastName}: newMeasurements(drainTime, 140, 50),
	})

	assert.Contains(t, "table", actual,
		"1000 jobs, 500 for asynq | jobs/s | 300 (200–900) | 150 (100–200) | 30 | lead of 2.00x over river | lead of 2x | yes |",
		"|  | peak memory, MB | 100 (100–100) | 400 (400–400) | 50 | lead of 0.50x over asynq | lead of 2x | **no** |",
		"666 jobs, 333 for asynq | jobs/s | 70 |  |  |  | lead of 1.5x |  |",
		"| 89 |  |  |  | at least 90 | **no** |",
		"10000 jobs | drain, µs per job | 50 |  |  | 1.25x of growth-1x | under 1.3x | yes |")
}
