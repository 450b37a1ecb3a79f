package main

import (
	"context"
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/cli"
)

func newResolveCommand() *cobra.Command {
	var (
		outputFlag string
		output     json.RawMessage
	)
	cmd := &cobra.Command{
		Use:   "resolve ID --output JSON",
		Short: "Complete a dead job with an output that you provide",
		Args:  cli.RequireArgCount(1, 1),
		Example: `  worker dlq resolve 42 --output '"Paris"'
  worker dlq resolve 42 --output @answer.json`,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if outputFlag == "" {
				return cli.Usagef("give the job's output with --output")
			}
			output, err = cli.ReadJSON(cmd, "--output", outputFlag)
			return err
		},
	}
	cmd.Flags().StringVar(&outputFlag, "output", "", "the job's output, as `JSON`, @FILE or @- for standard input")
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, args []string) error {
		resolved, err := session.Client.Resolve(ctx, args[0], output)
		if err != nil {
			return err
		}
		return session.Print(resolved, func(page *cli.Page) { page.Linef("Resolved %s.", cli.QuoteShellWord(resolved.ID)) })
	})
}
