package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/batchfile"
	"github.com/holdfast/holdfast/internal/cli"
)

func newBatchCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "batch", Short: `Inspect and control the batches that "submit file" created`}
	return cli.AddSubcommands(cmd,
		newBatchListCommand(),
		newBatchActionCommand("status", "Show a batch's state and row counts", (*client.Client).Batch),
		newBatchResultsCommand(),
		newBatchActionCommand("pause", "Pause a batch, so that no more of its rows start", (*client.Client).PauseBatch),
		newBatchResumeCommand(),
		newBatchActionCommand("cancel", "Cancel a batch's unfinished rows, and keep its results", (*client.Client).CancelBatch),
		newBatchDeleteCommand())
}

// batchAction is a method of client.Client that takes the name of a batch and returns the batch.
type batchAction func(*client.Client, context.Context, string) (client.Batch, error)

// newBatchActionCommand returns the subcommand that calls action for one batch, and prints the result.
func newBatchActionCommand(verb, description string, action batchAction) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " NAME", Short: description, Args: cli.RequireArgCount(1, 1)}
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, args []string) error {
		b, err := action(session.Client, ctx, args[0])
		if err != nil {
			return err
		}
		return printBatch(session, b)
	})
}

func printBatch(session cli.Session, b client.Batch) error {
	return session.Print(b, func(page *cli.Page) {
		page.AddFields([][2]string{
			{"Batch", b.Name},
			{"Pipeline", b.Pipeline},
			{"State", b.State},
			{"Reason", b.Reason},
			{"Rows", fmt.Sprintf("%d: %d done, %d failed, %d cancelled, %d pending", b.Rows, b.Done, b.Failed, b.Cancelled, b.Pending)},
			{"Spent", formatSpend(b)},
			{"Created", cli.FormatTime(b.CreatedAt)},
		})
	})
}

func formatSpend(b client.Batch) string {
	if b.BudgetUSD > 0 {
		return cli.FormatUSD(&b.SpentUSD) + " of " + cli.FormatUSD(&b.BudgetUSD)
	}
	return cli.FormatUSD(&b.SpentUSD)
}

func newBatchListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the batches", Args: cli.RequireArgCount(0, 0)}
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, _ []string) error {
		batches, err := session.Client.Batches(ctx)
		if err != nil {
			return err
		}
		return session.Print(map[string][]client.Batch{"batches": batches}, func(page *cli.Page) {
			if len(batches) == 0 {
				page.Linef("There are no batches. Start one with: submit file PIPELINE FILE")
				return
			}
			rows := [][]string{{"NAME", "PIPELINE", "STATE", "ROWS", "DONE", "FAILED", "SPENT", "CREATED"}}
			for _, b := range batches {
				rows = append(rows, []string{
					b.Name, b.Pipeline, b.State, strconv.Itoa(b.Rows), strconv.Itoa(b.Done), strconv.Itoa(b.Failed),
					formatSpend(b), cli.FormatTime(b.CreatedAt),
				})
			}
			page.AddTable(rows)
		})
	})
}

func newBatchResultsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "results NAME",
		Short: "Write a batch's rows with their results, in input order",
		Args:  cli.RequireArgCount(1, 1),
	}
	outputFlag := cmd.Flags().StringP("out", "o", "", "write to `FILE`.jsonl, .csv or .tsv (default: JSON Lines on standard output)")
	shouldWait := cmd.Flags().Bool("wait", false,
		"wait for the batch to finish, and fail unless every row is done without a fallback template")
	cmd.PreRunE = func(*cobra.Command, []string) error { return batchfile.CheckOutput(*outputFlag, batchfile.Layout{}) }
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, args []string) error {
		outputPath := cmp.Or(*outputFlag, stdoutPath)
		if *shouldWait {
			return waitForResults(ctx, cmd, session, args[0], outputPath)
		}
		summary, err := writeResults(ctx, cmd, session, args[0], outputPath)
		if err != nil {
			return err
		}
		printSummaryNote(session, summary, outputPath)
		return printSummaryJSON(session, summary, outputPath)
	})
}

func newBatchResumeCommand() *cobra.Command {
	var budget budgetFlag
	cmd := &cobra.Command{Use: "resume NAME", Short: "Continue a paused batch", Args: cli.RequireArgCount(1, 1)}
	cmd.Flags().Var(&budget, "budget", "the new budget in `USD`, including what is already spent")
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, args []string) error {
		b, err := session.Client.ResumeBatch(ctx, args[0], float64(budget))
		if err != nil {
			return err
		}
		return printBatch(session, b)
	})
}

func newBatchDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete NAME", Short: "Delete a batch and its results", Args: cli.RequireArgCount(1, 1)}
	isConfirmed := cmd.Flags().BoolP("yes", "y", false, "delete without asking for confirmation")
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, args []string) error {
		b, err := session.Client.Batch(ctx, args[0])
		if err != nil {
			return err
		}
		if !*isConfirmed {
			question := fmt.Sprintf("Permanently delete batch %s and the results of its %d rows?", b.Name, b.Rows)
			if err := cli.Confirm(ctx, cmd, question); err != nil {
				return err
			}
		}

		if err := session.Client.DeleteBatch(ctx, b.Name); err != nil {
			return err
		}
		return session.Print(map[string]string{"deleted": b.Name}, func(page *cli.Page) { page.Linef("Deleted batch %s.", b.Name) })
	})
}
