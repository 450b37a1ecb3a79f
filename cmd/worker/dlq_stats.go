package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/cli"
)

func newStatsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "stats", Short: "Count dead letters by error type, pipeline and component", Args: cobra.NoArgs}
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, _ []string) error {
		stats, err := session.Client.DeadLetterStats(ctx)
		if err != nil {
			return err
		}
		return session.Print(stats, func(page *cli.Page) {
			page.Linef("%s", formatDeadLetterCount(stats.Total))
			addMapSection(page, "By error type", stats.ByErrorType)
			addMapSection(page, "By pipeline", stats.ByPipeline)
			addMapSection(page, "By component", stats.ByComponent)
		})
	})
}

// addMapSection adds title and a table of values in key order, unless values is empty.
func addMapSection[K ~string, V any](page *cli.Page, title string, values map[K]V) {
	if len(values) == 0 {
		return
	}
	var rows [][]string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		rows = append(rows, []string{"", string(name), fmt.Sprint(values[name])})
	}
	page.Linef("\n%s:", title)
	page.AddTable(rows)
}
