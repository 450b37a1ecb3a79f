package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/config"
)

// schemaFileName is the file that the first line of the starter configuration refers editors to.
const schemaFileName = "holdfast.schema.json"

func newSchemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the configuration file's JSON Schema, for editors",
		Example: "  worker schema > " + schemaFileName,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := io.WriteString(cmd.OutOrStdout(), config.Schema())
			return err
		},
	}
}
