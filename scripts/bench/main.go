//go:build linux

// Bench measures Holdfast and its peers, River and asynq, and prints a Markdown table. Every run starts a new broker on
// loopback. River needs PostgreSQL's programs, on PATH or under /usr/lib/postgresql, and asynq needs redis-server.
//
//	go run ./scripts/bench
//	go run ./scripts/bench -workloads large,cluster
//	go run ./scripts/bench -systems holdfast,river -workloads drain,post -runs 1
//	go run ./scripts/bench -systems holdfast -workloads drain -runs 1 -profile profiles
//	go run ./scripts/bench -workloads history
//
// A system is a job queue with its broker and its workers. A workload is one kind of load, and a trial is one run of a
// workload on a system. A trial yields a measurement, which is a list of metrics. The harness is this process: it submits
// the jobs and serves the provider that they call.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// plan is the benchmark that the flags select.
type plan struct {
	workloads []workload
	systems   []systemFactory
	sizes     workloadSizes
	runCount  int
	// trialTimeout limits one trial, including its setup.
	trialTimeout time.Duration
	// profileDirectory receives the CPU profiles of Holdfast's workers. Empty disables profiling.
	profileDirectory string
}

// resultKey identifies the trials of one workload on one system.
type resultKey struct{ workload, system string }

// resultSet holds one measurement for each trial.
type resultSet map[resultKey][]measurement

func main() {
	if err := runCommand(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func runCommand() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	args := os.Args[1:]
	if len(args) == 6 && args[0] == peerWorkerCommand {
		return runPeerWorker(ctx, args[1], args[2], args[3], args[4], args[5])
	}

	selected, err := parseFlags()
	if err != nil {
		return err
	}
	binaryDirectory, err := os.MkdirTemp("", "holdfast-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(binaryDirectory)
	if err := selected.buildBinaries(binaryDirectory); err != nil {
		return err
	}

	results, err := selected.runTrials(ctx, binaryDirectory)
	if len(results) > 0 {
		fmt.Print(selected.formatTable(results))
	}
	return err
}

func (p plan) buildBinaries(outputDirectory string) error {
	moduleRoot, err := proc.FindModuleRoot()
	if err != nil {
		return err
	}
	packages := []string{"./cmd/submit"}
	if p.profileDirectory == "" {
		packages = append(packages, "./cmd/worker")
	} else if err := buildProfiledWorker(moduleRoot, outputDirectory); err != nil {
		return err
	}
	if slices.ContainsFunc(p.workloads, func(load workload) bool { return load.usesCluster }) {
		packages = append(packages, "github.com/nats-io/nats-server/v2")
	}
	return proc.Build(moduleRoot, outputDirectory, packages...)
}

// runTrials interleaves the systems, and rotates which goes first, so that a change in the machine's speed affects
// all of them equally. With an error, it also returns the results of the trials that finished.
func (p plan) runTrials(ctx context.Context, binaryDirectory string) (resultSet, error) {
	results := resultSet{}
	for runIndex := range p.runCount {
		for _, load := range p.workloads {
			for i := range p.systems {
				factory := p.systems[(i+runIndex)%len(p.systems)]
				if load.runsOnce && runIndex > 0 || !load.supportsSystem(factory.name) {
					continue
				}

				start := time.Now()
				result, err := p.runTrial(ctx, load, factory, runIndex, binaryDirectory)
				if err != nil {
					return results, fmt.Errorf("%s on %s: %w", load, factory, err)
				}
				fmt.Fprintf(os.Stderr, "run %d of %d, %s on %s (%.1f s): %s\n",
					runIndex+1, p.runCount, load, factory, time.Since(start).Seconds(), result)
				key := resultKey{workload: load.name, system: factory.name}
				results[key] = append(results[key], result)
			}
		}
	}

	if len(results) == 0 {
		return nil, fmt.Errorf("none of the workloads %s runs on the systems %s", joinNames(p.workloads), joinNames(p.systems))
	}
	return results, nil
}
