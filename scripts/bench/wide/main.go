//go:build linux

// Wide times every operation through each interface (Go, the CLI, HTTP and NATS), and prints a Markdown table of medians.
// A scenario is one column of that table. Each scenario has its own worker on loopback, and differs from the base
// scenario in one parameter.
//
//	go run ./scripts/bench/wide
//	go run ./scripts/bench/wide -scenarios base,pipelines -operations status,get
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/scripts/internal/proc"
)

const (
	// Sampling of a table cell stops after cellTimeLimit, provided that it has minSampleCount samples.
	cellTimeLimit  = 500 * time.Millisecond
	minSampleCount = 5

	scenarioTimeout = 10 * time.Minute
)

func main() {
	if err := runCommand(); err != nil {
		fmt.Fprintln(os.Stderr, "wide:", err)
		os.Exit(1)
	}
}

func runCommand() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	selected, err := parseFlags()
	if err != nil {
		return err
	}

	if selected.dataDirectory == "" {
		selected.dataDirectory, err = os.MkdirTemp("", "holdfast-wide")
		if err != nil {
			return err
		}
		defer os.RemoveAll(selected.dataDirectory)
	}
	if selected.binaryDirectory == "" {
		selected.binaryDirectory = selected.dataDirectory
		if err := buildBinaries(selected.binaryDirectory); err != nil {
			return err
		}
	}

	// After an error, the table shows the scenarios up to the one that failed.
	results := medianSet{}
	for i, current := range selected.scenarios {
		err = selected.measureScenario(ctx, current, results)
		if err != nil {
			selected.scenarios = selected.scenarios[:i+1]
			err = fmt.Errorf("scenario %s: %w", current.name, err)
			break
		}
	}
	fmt.Print(selected.formatTable(results))
	return err
}

func buildBinaries(outputDirectory string) error {
	moduleRoot, err := proc.FindModuleRoot()
	if err != nil {
		return err
	}
	return proc.Build(moduleRoot, outputDirectory, "./cmd/worker", "./cmd/submit")
}

// measureScenario starts a system, and adds the median of each operation through each of its interfaces to results.
func (p plan) measureScenario(ctx context.Context, current scenario, results medianSet) error {
	ctx, cancel := context.WithTimeout(ctx, scenarioTimeout)
	defer cancel()
	setupStart := time.Now()
	s := &system{scenario: current, binaryDirectory: p.binaryDirectory, directory: filepath.Join(p.dataDirectory, current.name)}
	defer s.close()
	if err := s.startProcesses(ctx); err != nil {
		return err
	}
	if err := s.populateStore(ctx); err != nil {
		return fmt.Errorf("storing jobs: %w", err)
	}

	setupEnd := time.Now()
	for _, op := range p.operations {
		for _, kind := range op.interfaces {
			median, err := p.measureMedian(func() (time.Duration, error) { return op.takeSample(ctx, s, kind) })
			if err != nil {
				return fmt.Errorf("%s through %s: %w", op.name, kind, err)
			}
			results[cellKey{scenario: current.name, operation: op.name, kind: kind}] = median
		}
	}
	fmt.Fprintf(os.Stderr, "%s: set up in %.1f s, measured in %.1f s\n",
		current.name, setupEnd.Sub(setupStart).Seconds(), time.Since(setupEnd).Seconds())
	return nil
}

func (p plan) measureMedian(takeSample func() (time.Duration, error)) (time.Duration, error) {
	var samples []time.Duration
	start := time.Now()
	for len(samples) < p.maxSampleCount && (len(samples) < minSampleCount || time.Since(start) < cellTimeLimit) {
		sample, err := takeSample()
		if err != nil {
			return 0, err
		}
		samples = append(samples, sample)
	}
	slices.Sort(samples)
	return samples[len(samples)/2], nil
}
