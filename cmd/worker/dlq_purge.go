package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/cli"
)

func newPurgeCommand() *cobra.Command {
	var selection deadLetterSelection
	cmd := &cobra.Command{
		Use:     "purge [ID...|--all]",
		Short:   "Permanently delete dead letters and their jobs",
		Example: "  worker dlq purge --error rejected --older-than 168h",
	}
	selection.addMutationFlags(cmd)
	isConfirmed := cmd.Flags().BoolP("yes", "y", false, "do not ask for confirmation")

	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, _ []string) error {
		startTime := time.Now()
		needsConfirmation := !*isConfirmed && !selection.dryRun
		report, err := session.Client.Purge(ctx, selection.Filter, needsConfirmation || selection.dryRun)
		if err == nil && needsConfirmation && report.Matched > 0 {
			if err := cli.Confirm(ctx, cmd, "Delete "+formatDeadLetterCount(report.Matched)+" permanently?"); err != nil {
				return err
			}
			confirmed := restrictToCounted(selection.Filter, report.Matched, time.Since(startTime))
			report, err = session.Client.Purge(ctx, confirmed, false)
		}
		if err != nil && report.Purged > 0 {
			return fmt.Errorf("stopped after purging %s: %w", formatDeadLetterCount(report.Purged), err)
		} else if err != nil {
			return err
		}

		report.DryRun = selection.dryRun
		return session.Print(report, func(page *cli.Page) {
			if report.DryRun {
				page.Linef("Would purge %s.", formatDeadLetterCount(report.Matched))
			} else {
				page.Linef("Purged %s.", formatDeadLetterCount(report.Purged))
			}
		})
	})
}

// restrictToCounted restricts filter to the count dead letters that it matched elapsed ago, so that jobs which died
// while the user was confirming are not purged.
func restrictToCounted(filter dlq.Filter, count int, elapsed time.Duration) dlq.Filter {
	filter.Limit = count
	if filter.Since > 0 {
		filter.Since += elapsed
	}
	return filter
}
