package main

import (
	"github.com/spf13/cobra"
)

func newRunCommand() *cobra.Command {
	var (
		path          configPath
		workerService service
	)
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the pipelines of a configuration file",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := path.loadConfig()
			if err != nil {
				return err
			}
			return workerService.runUntilSignal(cmd.Context(), cfg, serviceHooks{})
		},
	}
	path.addFlag(cmd)
	workerService.addFlags(cmd, "holdfast-data")
	return cmd
}
