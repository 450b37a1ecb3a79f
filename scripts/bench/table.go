//go:build linux

package main

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// tableFooter takes the number of runs, the number of cores, and the largest measurement.otherCores.
const tableFooter = `
Medians, with the range, of %d interleaved runs on %d cores.
A lead is over the best peer in that row, and above 1x Holdfast is better. Other ratios compare Holdfast with itself.
CPU and memory are the broker's and the workers'. CPU covers the measured phase, and memory the setup too.
The harness, with its producers and the server that jobs call, and the rest of the machine used up to %.2f cores.
`

// formatTable returns a Markdown table with a row for each metric of each workload, and a column for each system.
func (p plan) formatTable(results resultSet) string {
	var table strings.Builder
	writeRow := func(cells []string) { fmt.Fprintf(&table, "| %s |\n", strings.Join(cells, " | ")) }
	systemNames := strings.Split(joinNames(p.systems), ",")
	writeRow(slices.Concat([]string{"Workload", "Figure"}, systemNames, []string{"Ratio", "Target", "Met"}))
	writeRow(slices.Concat([]string{"---", "---"}, slices.Repeat([]string{"---:"}, len(p.systems)), []string{"---", "---", "---"}))

	var maxOtherCores float64
	for _, load := range p.workloads {
		// Every measurement of a workload has the same metrics, so any one of them provides the rows.
		var rowMetrics []metric
		for _, factory := range p.systems {
			for _, result := range results[resultKey{workload: load.name, system: factory.name}] {
				rowMetrics = result.listMetrics()
				maxOtherCores = max(maxOtherCores, result.otherCores)
			}
		}

		label := p.formatLabel(load)
		for _, rowMetric := range rowMetrics {
			cells := []string{label, rowMetric.name}
			for _, factory := range p.systems {
				cells = append(cells, formatMedianAndRange(results.getSortedValues(load.name, factory.name, rowMetric.name)))
			}
			compared := p.compareMetric(results, load, rowMetric)
			rowTarget := load.targets[rowMetric.name]
			writeRow(append(cells, compared.formatRatios(load.baselineName), rowTarget.description, rowTarget.formatOutcome(compared)))
			label = ""
		}
	}

	fmt.Fprintf(&table, tableFooter, p.runCount, runtime.NumCPU(), maxOtherCores)
	return table.String()
}

// formatLabel returns the first cell of a workload's first row.
func (p plan) formatLabel(load workload) string {
	label := fmt.Appendf(nil, "**%s**: %s", load.name, load.title)
	if load.jobCount > 1 {
		label = fmt.Appendf(label, "; %d jobs", load.jobCount)
	}
	for _, factory := range p.systems {
		if load.jobDivisors[factory.name] > 0 {
			label = fmt.Appendf(label, ", %d for %s", load.getJobCount(factory.name), factory)
		}
	}
	return string(label)
}

// getSortedValues returns the value of one metric in each trial of a workload on a system, in ascending order.
func (r resultSet) getSortedValues(workloadName, systemName, metricName string) (values []float64) {
	for _, result := range r[resultKey{workload: workloadName, system: systemName}] {
		for _, entry := range result.listMetrics() {
			if entry.name == metricName {
				values = append(values, entry.value)
			}
		}
	}
	slices.Sort(values)
	return values
}

// computeMedian returns NaN if sorted is empty.
func computeMedian(sorted []float64) float64 {
	if len(sorted) == 0 {
		return math.NaN()
	}
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func formatMedianAndRange(sorted []float64) string {
	switch len(sorted) {
	case 0:
		return ""
	case 1:
		return formatNumber(sorted[0])
	}
	return fmt.Sprintf("%s (%s–%s)", formatNumber(computeMedian(sorted)), formatNumber(sorted[0]), formatNumber(sorted[len(sorted)-1]))
}

// formatNumber uses two decimals for a fraction below 20, and none otherwise.
func formatNumber(value float64) string {
	if value < 20 && value != math.Trunc(value) {
		return strconv.FormatFloat(value, 'f', 2, 64)
	}
	return strconv.FormatFloat(value, 'f', 0, 64)
}
