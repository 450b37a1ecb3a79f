package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/cli"
)

func newCancelCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cancel ID", Short: "Cancel an unfinished job", Args: cli.RequireArgCount(1, 1)}
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, args []string) error {
		j, err := session.Client.Cancel(ctx, args[0])
		if err != nil {
			return err
		}
		return session.Print(j, func(page *cli.Page) { page.Linef("Job %s is %s.", cli.QuoteShellWord(j.ID), j.State) })
	})
}
