//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const slowCallDuration = 200 * time.Millisecond

// workloadSizes holds the flags that scale the workloads.
type workloadSizes struct {
	jobCount        int
	historyJobCount int
	pacedJobCount   int
	waitingJobCount int
	span            time.Duration
}

// measureFunc runs a workload on a system that has started.
type measureFunc func(context.Context, trial) (measurement, error)

type workload struct {
	name  string
	title string
	systemOptions
	measure  measureFunc
	jobCount int
	// jobDivisors reduces jobCount for slow systems. It is keyed by system name.
	jobDivisors map[string]int
	// systemNames lists the systems that run the workload. Nil means all of them.
	systemNames []string
	// runsOnce ignores the -runs flag. It is for a slow workload whose result varies little.
	runsOnce bool
	// baselineName names the workload that Holdfast's metrics are compared with. It may be empty.
	baselineName string
	// targets is keyed by metric name.
	targets map[string]target
}

func (w workload) String() string { return w.name }

func (w workload) getJobCount(systemName string) int {
	return max(1, w.jobCount/max(1, w.jobDivisors[systemName]))
}

func (w workload) supportsSystem(systemName string) bool {
	return w.systemNames == nil || slices.Contains(w.systemNames, systemName)
}

// A workloadGroup is a list of workloads that one name in the -workloads flag selects.
type workloadGroup struct {
	name      string
	workloads []workload
	// isOmittedFromAll means that "-workloads all" does not select the group.
	isOmittedFromAll bool
}

func listWorkloadGroups(sizes workloadSizes) []workloadGroup {
	return []workloadGroup{
		{name: "peers", workloads: listPeerWorkloads(sizes)},
		{name: "waiting", workloads: listWaitingWorkloads(sizes)},
		{name: "shapes", workloads: restrictToHoldfast(listJobTypeWorkloads(sizes)...)},
		{name: "large", workloads: restrictToHoldfast(listLargeWorkloads(sizes)...)},
		{name: "idle", workloads: restrictToHoldfast(workload{
			name: "idle", title: "a worker with 200 pipelines and no jobs",
			extraPipelineCount: 199,
			measure:            measureIdleWorker, jobCount: 1,
			targets: map[string]target{coreShareMetric: newValueLimitTarget(1)},
		})},
		{name: "cluster", workloads: restrictToHoldfast(listClusterWorkloads(sizes)...)},
		{name: "fleet", workloads: restrictToHoldfast(newFleetWorkload(1, sizes), newFleetWorkload(2, sizes), newFleetWorkload(4, sizes))},
		{name: "history", workloads: restrictToHoldfast(newHistoryWorkload(sizes)), isOmittedFromAll: true},
	}
}

func restrictToHoldfast(workloads ...workload) []workload {
	for i := range workloads {
		workloads[i].systemNames = []string{holdfastName}
	}
	return workloads
}

// listPeerWorkloads returns the workloads that compare Holdfast with its peers.
func listPeerWorkloads(sizes workloadSizes) []workload {
	halfForAsynq := map[string]int{asynqName: 2}
	systemsWithBulkAPI := []string{holdfastName, riverName}
	newThroughputTargets := func(minLead float64) map[string]target {
		return map[string]target{throughputMetric: newMinLeadTarget(minLead)}
	}
	newRetryWorkload := func(retryWait time.Duration, minLead float64) workload {
		return workload{
			name: "retry-" + retryWait.String(), title: "every job's POST fails once, " + retryWait.String() + " wait",
			calls: &providerBehaviour{failsOnce: true}, retryWait: retryWait,
			measure: measureRetries, jobCount: sizes.jobCount / 4, jobDivisors: halfForAsynq,
			targets: newThroughputTargets(minLead),
		}
	}
	outageJobCount := sizes.jobCount * 3 / 40

	return []workload{
		{
			name: "drain", title: "no-op jobs with 4 KB inputs, 2 KB results and the producer's ids",
			measure: measureDrain, jobCount: sizes.jobCount, jobDivisors: halfForAsynq,
			targets: map[string]target{throughputMetric: newMinLeadTarget(2), peakMemoryMetric: newMinLeadTarget(2)},
		},
		{
			name: "drain-file", title: "the same jobs as the rows of a file, against the peer's drain",
			measure: measureFileDrain, jobCount: sizes.jobCount, systemNames: systemsWithBulkAPI, baselineName: "drain",
			targets: newThroughputTargets(2),
		},
		{
			name: "post", title: "jobs that POST 4 KB to a local server, which replies with 2 KB",
			calls:   &providerBehaviour{},
			measure: measureDrain, jobCount: sizes.jobCount * 2 / 3, jobDivisors: halfForAsynq,
			targets: newThroughputTargets(1.5),
		},
		{
			name: "drain-small", title: "the drain with 256-byte inputs and 200-byte results",
			shape:   smallShape,
			measure: measureDrain, jobCount: sizes.jobCount * 5 / 2, jobDivisors: map[string]int{asynqName: 4},
			targets: newThroughputTargets(1.5),
		},
		{
			name: "slow", title: "200 ms calls, 2,000 at once",
			calls:   &providerBehaviour{delay: slowCallDuration},
			measure: measureSlowCalls, jobCount: sizes.jobCount, jobDivisors: halfForAsynq,
			targets: map[string]target{ceilingShareMetric: newMinValueTarget(90)},
		},
		newRetryWorkload(100*time.Millisecond, 2),
		newRetryWorkload(time.Second, 1),
		{
			name: "latency", title: "submit to recorded result at 200/s",
			measure: measureLatency, jobCount: sizes.pacedJobCount,
			targets: map[string]target{p99Metric: newMinLeadTarget(5)},
		},
		{
			name: "bulk", title: "SubmitAll, against InsertManyFast",
			submitOnly: true,
			measure:    measureBulkSubmit, jobCount: sizes.jobCount, systemNames: systemsWithBulkAPI,
			targets: newThroughputTargets(1),
		},
		{
			name: "file", title: "`submit file` on a CSV file of 4 KB rows, against InsertManyFast",
			submitOnly: true, pipelineYAML: `{use: [model], prompt: "{{.input.text}}{{.input.pad}}"}`,
			measure: measureFileSubmit, jobCount: sizes.jobCount, systemNames: systemsWithBulkAPI,
			targets: newThroughputTargets(1),
		},
		{
			name: "submit-1", title: "submit from 1 goroutine",
			submitOnly: true,
			measure:    newSingleSubmitMeasureFunc(1), jobCount: sizes.jobCount / 15,
			targets: newThroughputTargets(1),
		},
		{
			name: "submit-64", title: "submit from 64 goroutines",
			submitOnly: true,
			measure:    newSingleSubmitMeasureFunc(concurrentProducerCount), jobCount: sizes.jobCount / 2,
			jobDivisors: map[string]int{riverName: 2},
			targets:     newThroughputTargets(1),
		},
		{
			name: "outage",
			title: fmt.Sprintf("down for %s with %d jobs left; three workers of 8 slots, default retries, one run",
				sizes.span, outageJobCount),
			workerCount: 3, concurrency: 8, calls: &providerBehaviour{delay: 20 * time.Millisecond, hasOutage: true},
			measure: measureOutage, jobCount: outageJobCount + outageJobCount/10, runsOnce: true,
			targets: map[string]target{wastedCallsMetric: newMinLeadTarget(100)},
		},
	}
}

// listWaitingWorkloads returns workloads that run while many other jobs wait for a retry.
func listWaitingWorkloads(sizes workloadSizes) []workload {
	return []workload{
		{
			name: "drain-waiting", title: fmt.Sprintf("the drain, with %d retries waiting", sizes.waitingJobCount),
			hasWaitingJobs: true,
			measure:        measureDrain, jobCount: sizes.jobCount, baselineName: "drain",
		},
		{
			name: "latency-waiting", title: fmt.Sprintf("the latency, with %d retries waiting", sizes.waitingJobCount),
			hasWaitingJobs: true,
			measure:        measureLatency, jobCount: sizes.pacedJobCount, baselineName: "latency",
		},
	}
}

// listJobTypeWorkloads returns workloads that vary a job's steps, call duration and size.
func listJobTypeWorkloads(sizes workloadSizes) []workload {
	return []workload{
		{
			name: "three-steps", title: "jobs of three no-op steps",
			pipelineYAML: "{steps: [{name: a, use: noop}, {name: b, use: noop}, {name: c, use: noop}]}",
			measure:      measureDrain, jobCount: sizes.jobCount, baselineName: "drain",
		},
		{
			name: "scattered", title: "calls of 0 to 0.8 s, 2,000 at once",
			calls:   &providerBehaviour{maxJitter: 4 * slowCallDuration},
			measure: measureDrain, jobCount: sizes.jobCount / 2,
		},
		newModelWorkload("model-4k", 4<<10, sizes),
		newModelWorkload("model-400k", 400<<10, sizes),
		newModelWorkload("model-4m", 4<<20, sizes),
	}
}

func listLargeWorkloads(sizes workloadSizes) []workload {
	return []workload{
		{
			name: "growth-1x", title: "store and drain no-op jobs",
			measure: measureSubmitAndDrain, jobCount: sizes.jobCount,
		},
		{
			name: "growth-10x", title: "the same with ten times as many",
			measure: measureSubmitAndDrain, jobCount: 10 * sizes.jobCount, baselineName: "growth-1x",
			targets: map[string]target{submitTimeMetric: newGrowthLimitTarget(1.3), drainTimeMetric: newGrowthLimitTarget(1.3)},
		},
		{
			name: "restart", title: "start after kill -9, with the jobs queued",
			extraPipelineCount: 1,
			measure:            measureRestart, jobCount: 10 * sizes.jobCount,
		},
	}
}

func listClusterWorkloads(sizes workloadSizes) []workload {
	return []workload{
		{
			name: "cluster-drain", title: "the drain on three servers, three replicas",
			usesCluster: true,
			measure:     measureDrain, jobCount: sizes.jobCount, baselineName: "drain",
		},
		{
			name: "cluster-latency", title: "the latency on three servers, three replicas",
			usesCluster: true,
			measure:     measureLatency, jobCount: sizes.pacedJobCount, baselineName: "latency",
		},
	}
}

func newHistoryWorkload(sizes workloadSizes) workload {
	return workload{
		name: "history", title: fmt.Sprintf("256-byte jobs of %d users, then queries and a start after kill -9", historyUserCount),
		shape: smallShape, extraPipelineCount: 1, waitsForReclaim: true,
		measure: measureHistory, jobCount: sizes.historyJobCount, runsOnce: true,
		targets: map[string]target{
			settledMemoryMetric: newValueLimitTarget(200),
			userPageMetric:      newValueLimitTarget(50),
			timePageMetric:      newValueLimitTarget(50),
			dailyUsageMetric:    newValueLimitTarget(1000),
		},
	}
}

// newModelWorkload has half of sizes.jobCount jobs, or fewer if its prompts would total over 4,000 * sizes.jobCount bytes.
func newModelWorkload(name string, promptBytes int, sizes workloadSizes) workload {
	return workload{
		name: name, title: "prompts through an openai component",
		pipelineYAML: "{use: [model]}",
		measure:      newModelMeasureFunc(promptBytes), jobCount: min(sizes.jobCount/2, sizes.jobCount*4000/promptBytes),
	}
}

// newFleetWorkload gives each worker so few slots that the slots limit the throughput, and the cores do not.
func newFleetWorkload(workerCount int, sizes workloadSizes) workload {
	load := workload{
		name: fmt.Sprint("workers-", workerCount), title: "200 ms calls, 250 slots a worker",
		workerCount: workerCount, concurrency: 250, calls: &providerBehaviour{delay: slowCallDuration},
		measure: measureSlowCalls, jobCount: workerCount * sizes.jobCount / 4,
	}
	if workerCount > 1 {
		load.baselineName = "workers-1"
	}
	return load
}
