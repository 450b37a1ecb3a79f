package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/job"
)

func newListCommand() *cobra.Command {
	var selection deadLetterSelection
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List dead letters, oldest first",
		Args:    cobra.NoArgs,
		PreRunE: selection.validateFilters,
	}
	selection.addFilterFlags(cmd, "show up to `N` dead letters (default 50)")
	cursor := cmd.Flags().Uint64("cursor", 0, "continue from the `CURSOR` that the previous page printed")

	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, _ []string) error {
		listed, err := readDeadLetterPages(ctx, session.Client, selection.Filter, *cursor)
		if err != nil {
			return err
		}
		err = session.Print(listed, func(page *cli.Page) { addDeadLetterTable(page, listed.DeadLetters) })
		if listed.Next != 0 && !session.JSON {
			session.Notef("There are more: continue with --cursor %d, or raise --limit.", listed.Next)
		}
		return err
	})
}

// readDeadLetterPages reads pages until it has filter.Limit dead letters or none remain, and returns them as one page.
func readDeadLetterPages(ctx context.Context, jobClient *client.Client, filter dlq.Filter, cursor uint64) (dlq.Page, error) {
	page, err := jobClient.DeadLetters(ctx, filter, cursor)
	for err == nil && page.Next != 0 && len(page.DeadLetters) < filter.Limit {
		previous := page.DeadLetters
		remaining := filter
		remaining.Limit -= len(previous)
		page, err = jobClient.DeadLetters(ctx, remaining, page.Next)
		page.DeadLetters = append(previous, page.DeadLetters...)
	}
	return page, err
}

func addDeadLetterTable(page *cli.Page, deadLetters []dlq.DeadLetter) {
	if len(deadLetters) == 0 {
		page.Linef("No dead letters.")
		return
	}
	rows := [][]string{{"ID", "PIPELINE", "DIED", "ATTEMPTS", "ERROR", "MESSAGE"}}
	for _, deadLetter := range deadLetters {
		rows = append(rows, []string{
			deadLetter.ID, deadLetter.Pipeline, cli.FormatTime(deadLetter.EndedAt), strconv.Itoa(deadLetter.Attempts),
			string(deadLetter.Error.Type), job.TruncateString(deadLetter.Error.Message, 80),
		})
	}
	page.AddTable(rows)
}
