//go:build linux

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// These are the names of the metrics that have targets.
const (
	throughputMetric   = "jobs/s"
	ceilingShareMetric = "share of the ceiling, %"
	p99Metric          = "p99, ms"
	wastedCallsMetric  = "calls wasted"
	submitTimeMetric   = "submit, µs per job"
	drainTimeMetric    = "drain, µs per job"
	coreShareMetric    = "share of a core, %"
	peakMemoryMetric   = "peak memory, MB"

	settledMemoryMetric = "settled memory, MB"
	userPageMetric      = "a page by user, ms"
	timePageMetric      = "a page by time, ms"
	dailyUsageMetric    = "usage by day, ms"
)

// metric is one number of a measurement, and one row of the table.
type metric struct {
	name           string
	value          float64
	isHigherBetter bool
	// isInformational marks a metric that only explains the others. The table shows no ratio for it.
	isInformational bool
}

// measurement is the result of one trial.
type measurement struct {
	jobCount int
	elapsed  time.Duration
	// systemCPUSeconds covers the broker and the workers.
	systemCPUSeconds float64
	// harnessCPUSeconds covers the harness and the commands that it ran.
	harnessCPUSeconds float64
	// otherCores is the mean number of cores that the harness and the rest of the machine used.
	otherCores float64

	// workloadMetrics are specific to the workload, and resourceMetrics are reported for every workload.
	workloadMetrics []metric
	resourceMetrics []metric
}

func (m measurement) getJobsPerSecond() float64 { return float64(m.jobCount) / m.elapsed.Seconds() }

func (m measurement) getThroughputMetric() metric {
	return metric{name: throughputMetric, value: m.getJobsPerSecond(), isHigherBetter: true}
}

func (m measurement) toMicrosecondsPerJob(seconds float64) float64 {
	return seconds * 1e6 / float64(m.jobCount)
}

func (m measurement) listMetrics() []metric {
	return slices.Concat(m.workloadMetrics, m.resourceMetrics)
}

func (m measurement) String() string {
	var text strings.Builder
	for _, entry := range m.listMetrics() {
		fmt.Fprintf(&text, "%s %s; ", entry.name, formatNumber(entry.value))
	}
	return fmt.Sprintf("%sother load %.2f cores", &text, m.otherCores)
}

// measurePhase runs phase, and measures its duration and resource usage. With a jobCount of 0, it omits the CPU per job.
func measurePhase(measured system, jobCount int, phase func() error) (measurement, error) {
	syscall.Sync() // This keeps the cost of the setup's writes out of the phase.
	stopProfiles := startProfiles(measured)
	initialSystemCPU := proc.ReadCPUSeconds(measured.Processes()...)
	initialHostCPU := proc.ReadHostCPUSeconds()
	initialHarnessCPU := proc.ReadOwnCPUSeconds()
	start := time.Now()

	err := phase()

	result := measurement{jobCount: jobCount, elapsed: time.Since(start)}
	result.harnessCPUSeconds = proc.ReadOwnCPUSeconds() - initialHarnessCPU
	result.systemCPUSeconds = proc.ReadCPUSeconds(measured.Processes()...) - initialSystemCPU
	result.otherCores = max(0, proc.ReadHostCPUSeconds()-initialHostCPU-result.systemCPUSeconds) / result.elapsed.Seconds()
	if jobCount > 0 {
		result.resourceMetrics = []metric{{name: "CPU per job, µs", value: result.toMicrosecondsPerJob(result.systemCPUSeconds)}}
	}
	result.resourceMetrics = append(result.resourceMetrics, metric{name: peakMemoryMetric, value: proc.ReadPeakMemoryMB(measured.Processes()...)})
	return result, cmp.Or(err, stopProfiles())
}
