package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/internal/cli"
)

func newInitCommand() *cobra.Command {
	var path configPath
	cmd := &cobra.Command{
		Use:     "init [FILE]",
		Short:   "Write a starter configuration file, and its schema for editors",
		Args:    cli.RequireArgCount(0, 1),
		PreRunE: path.applyArgument,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := createFile(string(path), config.Starter())
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s already exists, and was left as it is: name another file with --config", path)
			} else if err != nil {
				return err
			}

			// An existing schema file is kept.
			err = createFile(filepath.Join(filepath.Dir(string(path)), schemaFileName), config.Schema())
			if err != nil && !errors.Is(err, fs.ErrExist) {
				return errors.Join(err, os.Remove(string(path)))
			}

			runCommandLine := "worker"
			if path != defaultConfigPath {
				runCommandLine += " --config " + cli.QuoteShellWord(string(path))
			}
			return cli.NewOutput(cmd).Linef("Wrote %s. Run it with: %s", path, runCommandLine)
		},
	}
	path.addFlag(cmd)
	return cmd
}

// createFile writes text to path, which must not exist. It removes the file if the write fails.
func createFile(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
