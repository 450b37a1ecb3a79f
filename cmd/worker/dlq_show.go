package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/cli"
)

func newShowCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "show ID", Short: "Show a dead letter with its input and every attempt", Args: cli.RequireArgCount(1, 1)}
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, args []string) error {
		deadLetter, err := session.Client.DeadLetter(ctx, args[0])
		if err != nil {
			return err
		}
		return session.Print(deadLetter, func(page *cli.Page) {
			page.AddJob(deadLetter.Job)
			addMapSection(page, "Breakers when it died", deadLetter.Breakers)
			page.AddSection("Input", deadLetter.Input)
		})
	})
}
