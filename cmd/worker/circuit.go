package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/job"
)

func newCircuitCommand() *cobra.Command {
	return cli.AddSubcommands(&cobra.Command{Use: "circuit", Short: "Override a circuit breaker for every worker"},
		newSettingCommand(client.ForceOpen, "Stop all calls to a component or agent, probes included"),
		newSettingCommand(client.ForceClosed, "Allow calls even if they fail, and end a rate-limit pause"),
		newSettingCommand(client.Auto, "End a forced state or a cooldown; an open breaker is probed immediately"))
}

// newSettingCommand returns the subcommand that applies setting. summary is its one-line help.
func newSettingCommand(setting client.Setting, summary string) *cobra.Command {
	var duration job.Duration
	cmd := &cobra.Command{Use: string(setting) + " NAME", Short: summary, Args: cli.RequireArgCount(1, 1)}
	if setting != client.Auto {
		cmd.Flags().Var(&duration, "for", "return to auto after this duration")
	}
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, args []string) error {
		circuit, err := session.Client.SetCircuit(ctx, args[0], setting, time.Duration(duration))
		if err != nil {
			return err
		}
		return session.Print(circuit, func(page *cli.Page) {
			switch {
			case !circuit.Forced && circuit.State != breakers.Closed:
				page.Linef("%s is %s, and closes when a probe succeeds.", circuit.Name, circuit.State)
			case !circuit.Forced:
				page.Linef("%s is %s, and opens if its calls keep failing.", circuit.Name, circuit.State)
			case circuit.ForcedUntil.IsZero():
				page.Linef("%s is %s until \"worker circuit auto %[1]s\".", circuit.Name, circuit.State)
			default:
				page.Linef("%s is %s until %s.", circuit.Name, circuit.State, cli.FormatTime(circuit.ForcedUntil))
			}
		})
	})
}
