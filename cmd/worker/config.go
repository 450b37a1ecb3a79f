package main

import (
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/internal/cli"
)

// configPath is the --config flag.
type configPath string

const defaultConfigPath = "holdfast.yaml"

func (p *configPath) addFlag(cmd *cobra.Command) {
	cmd.Flags().StringVarP((*string)(p), "config", "c", defaultConfigPath, "configuration `FILE`")
}

// applyArgument sets p from the optional FILE argument, which is an alternative to --config.
func (p *configPath) applyArgument(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if cmd.Flags().Changed("config") {
		return cli.Usagef("name the file once, as an argument or with --config")
	}
	*p = configPath(args[0])
	return nil
}

// loadConfig reports every failure as a usage error.
func (p *configPath) loadConfig() (config.Config, error) {
	if _, err := os.Stat(string(*p)); errors.Is(err, fs.ErrNotExist) {
		return config.Config{}, cli.Usagef("%s does not exist: write one with \"worker init\", "+
			"name another with --config, or try \"worker demo\"", *p)
	}
	cfg, err := config.Load(string(*p))
	if err != nil {
		return cfg, cli.Usagef("%w", err)
	}
	return cfg, nil
}
