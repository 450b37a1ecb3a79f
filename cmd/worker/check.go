package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/cli"
)

func newCheckCommand() *cobra.Command {
	var path configPath
	cmd := &cobra.Command{
		Use:     "check [FILE]",
		Short:   "Check a configuration file without calling anything",
		Args:    cli.RequireArgCount(0, 1),
		PreRunE: path.applyArgument,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := path.loadConfig()
			if err != nil {
				return err
			}
			return cli.NewOutput(cmd).Linef("%s is valid.\nComponents: %s\nPipelines:  %s",
				path, joinSortedKeys(cfg.Components), joinSortedKeys(cfg.Pipelines))
		},
	}
	path.addFlag(cmd)
	return cmd
}

func joinSortedKeys[T any](values map[string]T) string {
	return strings.Join(slices.Sorted(maps.Keys(values)), ", ")
}
