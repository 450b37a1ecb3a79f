package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/cli"
)

func newPauseCommand() *cobra.Command {
	return newPipelineStateCommand("pause", "Stop every worker from starting a pipeline's jobs, also across restarts",
		(*client.Client).Pause)
}

func newResumeCommand() *cobra.Command {
	return newPipelineStateCommand("resume", "Start a paused pipeline's jobs again", (*client.Client).Resume)
}

// newPipelineStateCommand returns the subcommand named verb, which calls setState. summary is its one-line help.
func newPipelineStateCommand(verb, summary string, setState func(*client.Client, context.Context, string) error) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " PIPELINE", Short: summary, Args: cli.RequireArgCount(1, 1)}
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, args []string) error {
		if err := setState(session.Client, ctx, args[0]); err != nil {
			return err
		}
		pipeline, err := session.Client.Pipeline(ctx, args[0])
		if err != nil {
			return err
		}
		return session.Print(pipeline, func(page *cli.Page) {
			page.Linef("%s is %sd, with %d pending and %d waiting.", pipeline.Name, verb, pipeline.Pending, pipeline.Waiting)
		})
	})
}
