//go:build linux

package main

import (
	"fmt"
	"strings"
	"time"
)

// cellKey identifies one operation through one interface in one scenario.
type cellKey struct {
	scenario  string
	operation string
	kind      interfaceKind
}

type medianSet map[cellKey]time.Duration

// formatTable returns a Markdown table with a row for each operation and a column for each scenario.
// A cell has one median for each of the operation's interfaces.
func (p plan) formatTable(results medianSet) string {
	var table strings.Builder
	table.WriteString("| Median, ms | Through |")
	for _, column := range p.scenarios {
		fmt.Fprintf(&table, " %s |", column.title)
	}
	table.WriteString("\n|---|---|" + strings.Repeat("---|", len(p.scenarios)) + "\n")

	for _, op := range p.operations {
		writeCell := func(formatPart func(interfaceKind) string) {
			parts := make([]string, len(op.interfaces))
			for i, kind := range op.interfaces {
				parts[i] = formatPart(kind)
			}
			fmt.Fprintf(&table, " %s |", strings.Join(parts, " / "))
		}
		fmt.Fprintf(&table, "| %s |", op.title)
		writeCell(func(kind interfaceKind) string { return string(kind) })
		for _, column := range p.scenarios {
			writeCell(func(kind interfaceKind) string {
				return formatMilliseconds(results[cellKey{scenario: column.name, operation: op.name, kind: kind}])
			})
		}
		table.WriteString("\n")
	}

	var rowCounts []string
	for i, column := range p.scenarios {
		if i == 0 || column.batchRowCount != p.scenarios[0].batchRowCount {
			rowCounts = append(rowCounts, fmt.Sprintf("%d (%s)", column.batchRowCount, column.title))
		}
	}
	fmt.Fprintf(&table, "\nThe base has %d-byte jobs, 1 pipeline and %d stored jobs, of which 5%% are dead and 5%% delayed.",
		baseJobBytes, baseStoredJobCount)
	fmt.Fprintf(&table, " Rows in the batch: %s.\n", strings.Join(rowCounts, ", "))
	return table.String()
}

// formatMilliseconds uses one decimal below 10 ms. It returns a dash for zero, which means that nothing was measured.
func formatMilliseconds(duration time.Duration) string {
	milliseconds := duration.Seconds() * 1000
	switch {
	case duration == 0:
		return "–"
	case milliseconds < 9.95:
		return fmt.Sprintf("%.1f", milliseconds)
	}
	return fmt.Sprintf("%.0f", milliseconds)
}
