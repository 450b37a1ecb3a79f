//go:build linux

package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

func parseFlags() (selected plan, err error) {
	sizes := &selected.sizes
	workloadNames := flag.String("workloads", "peers", "the groups or workloads to run, or all, which omits history:"+formatWorkloadNames())
	systemNames := flag.String("systems", joinNames(listSystems()), "the systems to run them on")
	flag.IntVar(&sizes.jobCount, "jobs", 40_000, "jobs in a drain; the other workloads scale with it")
	flag.IntVar(&sizes.historyJobCount, "history-jobs", 2_000_000, "jobs in the workload history")
	flag.IntVar(&sizes.pacedJobCount, "paced", 1500, "jobs in a latency run, at 200 a second")
	flag.IntVar(&sizes.waitingJobCount, "waiting", 200_000, "jobs that wait for a retry during the workloads of the group waiting")
	flag.DurationVar(&sizes.span, "span", 15*time.Second, "the duration of the outage, and of the idle worker's measurement; "+
		"the waits of the workload history scale with it")
	flag.IntVar(&selected.runCount, "runs", 3, "runs of each workload on each system")
	flag.DurationVar(&selected.trialTimeout, "timeout", 20*time.Minute, "the timeout of one run")
	flag.StringVar(&selected.profileDirectory, "profile", "", "write CPU profiles of Holdfast's workers in each timed phase to `DIRECTORY`")
	flag.Parse()

	if flag.NArg() > 0 {
		return plan{}, fmt.Errorf("unexpected argument %q: see -help", flag.Arg(0))
	}
	if min(sizes.jobCount, sizes.historyJobCount, sizes.pacedJobCount, sizes.waitingJobCount, selected.runCount) < 1 || sizes.span <= 0 {
		return plan{}, fmt.Errorf("-jobs, -history-jobs, -paced, -waiting, -span and -runs must be above 0, got %d, %d, %d, %d, %s and %d",
			sizes.jobCount, sizes.historyJobCount, sizes.pacedJobCount, sizes.waitingJobCount, sizes.span, selected.runCount)
	}
	if selected.profileDirectory != "" {
		if err := os.MkdirAll(selected.profileDirectory, 0o750); err != nil {
			return plan{}, fmt.Errorf("-profile: %w", err)
		}
	}

	selected.workloads, err = selectWorkloads(listWorkloadGroups(*sizes), *workloadNames)
	if err != nil {
		return plan{}, err
	}
	selected.systems, err = selectSystems(*systemNames)
	return selected, err
}

// joinNames returns the names of items, separated by commas.
func joinNames[T fmt.Stringer](items []T) string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = item.String()
	}
	return strings.Join(names, ",")
}

// formatWorkloadNames returns one line for each group, with the names of its workloads.
func formatWorkloadNames() string {
	var text strings.Builder
	for _, group := range listWorkloadGroups(workloadSizes{}) {
		fmt.Fprintf(&text, "\n  %s: %s", group.name, joinNames(group.workloads))
	}
	return text.String() + "\n"
}

// selectWorkloads resolves a comma-separated list of groups and workloads. It returns each workload once, in the list's order.
func selectWorkloads(groups []workloadGroup, names string) (selected []workload, err error) {
	isSelected := map[string]bool{}
	for name := range strings.SplitSeq(names, ",") {
		name = strings.TrimSpace(name)
		isKnown := false
		for _, group := range groups {
			for _, load := range group.workloads {
				isSelectedByAll := name == "all" && !group.isOmittedFromAll
				if !isSelectedByAll && name != group.name && name != load.name {
					continue
				}
				isKnown = true
				if !isSelected[load.name] {
					isSelected[load.name] = true
					selected = append(selected, load)
				}
			}
		}
		if !isKnown {
			return nil, fmt.Errorf("-workloads has the unknown name %q; the groups and workloads are:%s", name, formatWorkloadNames())
		}
	}
	return selected, nil
}

// selectSystems resolves a comma-separated list of systems.
func selectSystems(names string) (selected []systemFactory, err error) {
	factories := listSystems()
	for name := range strings.SplitSeq(names, ",") {
		index := slices.IndexFunc(factories, func(factory systemFactory) bool { return factory.name == strings.TrimSpace(name) })
		if index < 0 {
			return nil, fmt.Errorf("-systems has the unknown name %q; the systems are %s", name, joinNames(factories))
		}
		selected = append(selected, factories[index])
	}
	return selected, nil
}
