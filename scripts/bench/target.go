//go:build linux

package main

import (
	"fmt"
	"math"
	"strings"
)

// comparison relates Holdfast's median of one metric to the other results. A value that was not measured is NaN.
type comparison struct {
	median float64
	// lead is the ratio to bestPeer's median. It is above 1 if Holdfast is better.
	lead     float64
	bestPeer string
	// baselineRatio is the ratio to Holdfast's median of the same metric in the baseline workload.
	baselineRatio float64
}

// A target is a condition that one metric should meet.
type target struct {
	description string
	selectValue func(comparison) float64
	isMet       func(value float64) bool
}

func newMinLeadTarget(minLead float64) target {
	return target{
		description: fmt.Sprintf("lead of %gx", minLead),
		selectValue: func(compared comparison) float64 { return compared.lead },
		isMet:       func(value float64) bool { return value >= minLead },
	}
}

func newMinValueTarget(minValue float64) target {
	return target{
		description: fmt.Sprint("at least ", minValue),
		selectValue: func(compared comparison) float64 { return compared.median },
		isMet:       func(value float64) bool { return value >= minValue },
	}
}

func newValueLimitTarget(limit float64) target {
	return target{
		description: fmt.Sprint("under ", limit),
		selectValue: func(compared comparison) float64 { return compared.median },
		isMet:       func(value float64) bool { return value < limit },
	}
}

func newGrowthLimitTarget(ratioLimit float64) target {
	return target{
		description: fmt.Sprintf("under %gx", ratioLimit),
		selectValue: func(compared comparison) float64 { return compared.baselineRatio },
		isMet:       func(value float64) bool { return value < ratioLimit },
	}
}

// formatOutcome says whether the target is met. It returns "" for the zero target, or if the value was not measured.
func (t target) formatOutcome(compared comparison) string {
	switch {
	case t.selectValue == nil || math.IsNaN(t.selectValue(compared)):
		return ""
	case t.isMet(t.selectValue(compared)):
		return "yes"
	}
	return "**no**"
}

// compareMetric compares Holdfast's median of one metric with the peers' and with the baseline workload's.
func (p plan) compareMetric(results resultSet, load workload, rowMetric metric) comparison {
	getMedian := func(workloadName, systemName string) float64 {
		return computeMedian(results.getSortedValues(workloadName, systemName, rowMetric.name))
	}
	compared := comparison{median: getMedian(load.name, holdfastName), lead: math.NaN(), baselineRatio: math.NaN()}
	if rowMetric.isInformational {
		return compared
	}

	compared.baselineRatio = compared.median / getMedian(load.baselineName, holdfastName)
	for _, factory := range p.systems {
		peerMedian := getMedian(load.name, factory.name)
		lead := peerMedian / compared.median
		if rowMetric.isHigherBetter {
			lead = compared.median / peerMedian
		}

		isComparable := factory.name != holdfastName && lead > 0 && !math.IsInf(lead, 0)
		if isComparable && (math.IsNaN(compared.lead) || lead < compared.lead) {
			compared.lead = lead
			compared.bestPeer = factory.name
		}
	}
	return compared
}

func (c comparison) formatRatios(baselineName string) string {
	var parts []string
	if !math.IsNaN(c.lead) {
		parts = append(parts, fmt.Sprintf("lead of %.2fx over %s", c.lead, c.bestPeer))
	}
	if !math.IsNaN(c.baselineRatio) {
		parts = append(parts, fmt.Sprintf("%.2fx of %s", c.baselineRatio, baselineName))
	}
	return strings.Join(parts, "; ")
}
