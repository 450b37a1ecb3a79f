package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/cli"
)

func newReplayCommand() *cobra.Command {
	var (
		selection deadLetterSelection
		options   dlq.ReplayOptions
	)
	cmd := &cobra.Command{
		Use:   "replay [ID...|--all]",
		Short: "Run dead jobs again, with their attempt counts reset",
		Example: `  worker dlq replay --all --dry-run
  worker dlq replay --pipeline chat --since 2h --rate 50`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			isPositive := options.Rate > 0 // It is false for NaN.
			if !isPositive && cmd.Flags().Changed("rate") {
				return cli.Usagef("--rate must be more than zero, got %g", options.Rate)
			}
			options.DryRun = selection.dryRun
			return nil
		},
	}
	selection.addMutationFlags(cmd)
	cmd.Flags().Float64Var(&options.Rate, "rate", 0, "replay at most `N` jobs per second")
	cmd.Flags().BoolVar(&options.FromStart, "from-start", false, "run finished steps again too")
	cmd.Flags().BoolVar(&options.Force, "force", false, "continue even when most of the jobs die again")

	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, _ []string) error {
		total := len(selection.IDs)
		if total == 0 {
			stats, err := session.Client.DeadLetterStats(ctx)
			if err != nil {
				return err
			}
			total = stats.AtMost(selection.Filter)
		}

		progress := cli.NewProgress(cmd.ErrOrStderr(), total)
		options.Progress = func(partial dlq.Report) { progress.Set(partial.Replayed, "replayed") }
		report, err := session.Client.Replay(ctx, selection.Filter, options)
		progress.Close()
		if report.Stopped {
			err = errors.New("most of them died again: fix the cause, or add --force")
		}
		if err != nil && report.Replayed > 0 {
			return fmt.Errorf("stopped after replaying %s, and the rest are still in the queue: %w",
				formatDeadLetterCount(report.Replayed), err)
		} else if err != nil {
			return err
		}

		return session.Print(report, func(page *cli.Page) {
			if report.DryRun {
				page.Linef("Would replay %s.", formatDeadLetterCount(report.Matched-report.Skipped))
			} else {
				page.Linef("Replayed %s.", formatDeadLetterCount(report.Replayed))
			}
			if report.Skipped > 0 {
				page.Linef("Left %s that cannot run: undecodable, or of an unknown pipeline.",
					formatDeadLetterCount(report.Skipped))
			}
		})
	})
}
