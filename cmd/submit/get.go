package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/endpoint"
)

func newGetCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "get ID", Short: "Show a job, its history and its output", Args: cli.RequireArgCount(1, 1)}
	shouldWait := cmd.Flags().Bool("wait", false, "wait for the job to finish, and fail unless it is done")
	includesInput := cmd.Flags().Bool("input", false, "show the job's input too")
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, args []string) error {
		j, err := session.Client.Get(ctx, args[0])
		if err == nil && *shouldWait && !j.State.IsTerminal() {
			j, err = cli.WaitForJob(ctx, session.Client, j.ID)
		}
		if err != nil {
			return err
		}

		shown := endpoint.JobWithInput{Job: j}
		if *includesInput {
			shown.Input, err = session.Client.Input(ctx, j.ID)
			if err != nil {
				return err
			}
		}
		err = session.Print(shown, func(page *cli.Page) {
			page.AddJob(j)
			page.AddSection("Input", shown.Input)
		})
		if err != nil || !*shouldWait {
			return err
		}
		return cli.GetJobError(j)
	})
}
