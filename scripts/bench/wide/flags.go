//go:build linux

package main

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"strings"
)

const (
	baseJobBytes       = 100
	baseStoredJobCount = 1000
	// maxJobBytes fits in one NATS message.
	maxJobBytes = 1_000_000
	// maxBatchBytes limits the batch, so a scenario with large jobs has fewer rows.
	maxBatchBytes = 20_000_000
)

// scenario is one column of the table.
type scenario struct {
	name           string
	title          string
	jobBytes       int
	pipelineCount  int
	storedJobCount int
	// batchRowCount is the size of the batch that the export operation reads.
	batchRowCount int
}

// plan is the benchmark that the flags select.
type plan struct {
	scenarios       []scenario
	operations      []operation
	maxSampleCount  int
	binaryDirectory string
	// dataDirectory has one subdirectory for each scenario.
	dataDirectory string
}

func parseFlags() (selected plan, err error) {
	scenarioNames := flag.String("scenarios", "", "some of base, medium, large, pipelines and stored (default all)")
	operationNames := flag.String("operations", "", "some of the operations (default all)")
	mediumBytes := flag.Int("medium", 10_000, "bytes of a job in the scenario medium")
	largeBytes := flag.Int("large", 1_000_000, "bytes of a job in the scenario large")
	pipelineCount := flag.Int("pipelines", 200, "pipelines in the scenario pipelines")
	storedJobCount := flag.Int("stored", 1_000_000, "stored jobs in the scenario stored")
	rowCount := flag.Int("rows", 1000, "rows of the batch, up to 20 MB")
	flag.IntVar(&selected.maxSampleCount, "samples", 21, "the maximum number of samples for each median")
	flag.StringVar(&selected.binaryDirectory, "bin", "", "a `directory` that holds worker and submit (default: build them)")
	flag.StringVar(&selected.dataDirectory, "keep", "",
		"a `directory` that keeps each scenario's data and log, which a later run with the same sizes reuses")
	flag.Parse()

	switch {
	case flag.NArg() > 0:
		return plan{}, fmt.Errorf("unexpected argument %q: see -help", flag.Arg(0))
	case min(*pipelineCount, *rowCount, selected.maxSampleCount) < 1:
		return plan{}, fmt.Errorf("-pipelines, -rows and -samples must be at least 1, got %d, %d and %d",
			*pipelineCount, *rowCount, selected.maxSampleCount)
	case *storedJobCount < baseStoredJobCount:
		return plan{}, fmt.Errorf("-stored must be at least %d, got %d", baseStoredJobCount, *storedJobCount)
	case min(*mediumBytes, *largeBytes) < baseJobBytes || max(*mediumBytes, *largeBytes) > maxJobBytes:
		return plan{}, fmt.Errorf("-medium and -large must be between %d and %d to fit in a NATS message, got %d and %d",
			baseJobBytes, maxJobBytes, *mediumBytes, *largeBytes)
	}

	// Each scenario lists only the parameter in which it differs from the base.
	scenarios := []scenario{
		{name: "base", title: "Base"},
		{name: "medium", title: fmt.Sprintf("%g KB jobs", float64(*mediumBytes)/1e3), jobBytes: *mediumBytes},
		{name: "large", title: fmt.Sprintf("%g MB jobs", float64(*largeBytes)/1e6), jobBytes: *largeBytes},
		{name: "pipelines", title: fmt.Sprint(*pipelineCount, " pipelines"), pipelineCount: *pipelineCount},
		{name: "stored", title: fmt.Sprint(*storedJobCount, " stored"), storedJobCount: *storedJobCount},
	}
	for i := range scenarios {
		scenarios[i].applyDefaults(*rowCount)
	}

	selected.scenarios, err = selectByName(scenarios, *scenarioNames, func(item scenario) string { return item.name })
	if err != nil {
		return plan{}, fmt.Errorf("-scenarios: %w", err)
	}
	selected.operations, err = selectByName(listOperations(), *operationNames, func(item operation) string { return item.name })
	if err != nil {
		return plan{}, fmt.Errorf("-operations: %w", err)
	}
	return selected, nil
}

// applyDefaults gives every zero parameter the base scenario's value, and gives the batch at most maxRowCount rows.
func (s *scenario) applyDefaults(maxRowCount int) {
	s.jobBytes = cmp.Or(s.jobBytes, baseJobBytes)
	s.pipelineCount = cmp.Or(s.pipelineCount, 1)
	s.storedJobCount = cmp.Or(s.storedJobCount, baseStoredJobCount)
	s.batchRowCount = min(maxRowCount, maxBatchBytes/s.jobBytes)
}

// selectByName returns the items that a comma-separated list of names selects. An empty list selects all of them.
func selectByName[T any](items []T, names string, getName func(T) string) (selected []T, err error) {
	if names == "" {
		return items, nil
	}
	var knownNames []string
	for _, item := range items {
		knownNames = append(knownNames, getName(item))
	}

	for name := range strings.SplitSeq(names, ",") {
		index := slices.Index(knownNames, name)
		if index < 0 {
			return nil, fmt.Errorf("%q is not one of %s", name, strings.Join(knownNames, ", "))
		}
		selected = append(selected, items[index])
	}
	return selected, nil
}
