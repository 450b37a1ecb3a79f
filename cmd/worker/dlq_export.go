package main

import (
	"bufio"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/cli"
)

func newExportCommand() *cobra.Command {
	var selection deadLetterSelection
	cmd := &cobra.Command{
		Use:     "export",
		Short:   "Write complete dead letters to standard output as JSON Lines",
		Args:    cobra.NoArgs,
		PreRunE: selection.validateFilters,
	}
	selection.addFilterFlags(cmd, "only the oldest `N`")
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, _ []string) error {
		writer := bufio.NewWriter(cmd.OutOrStdout())
		err := session.Client.EachDeadLetter(ctx, selection.Filter, func(deadLetter dlq.DeadLetter) error {
			return cli.WriteJSONLine(writer, &deadLetter)
		})
		return errors.Join(err, writer.Flush())
	})
}
