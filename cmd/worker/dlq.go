package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/httpapi"
	"github.com/holdfast/holdfast/job"
)

func newDLQCommand() *cobra.Command {
	return cli.AddSubcommands(&cobra.Command{Use: "dlq", Short: "Inspect, replay and purge dead letters"},
		newListCommand(), newShowCommand(), newResolveCommand(), newStatsCommand(),
		newExportCommand(), newReplayCommand(), newPurgeCommand())
}

// deadLetterSelection holds the flags and arguments that select dead letters.
type deadLetterSelection struct {
	dlq.Filter
	filterFlags *pflag.FlagSet
	all, dryRun bool
}

// addFilterFlags registers the flags that fill s.Filter. limitUsage is the help text of --limit.
func (s *deadLetterSelection) addFilterFlags(cmd *cobra.Command, limitUsage string) {
	s.filterFlags = pflag.NewFlagSet("", pflag.ContinueOnError)
	s.filterFlags.StringVar(&s.Pipeline, "pipeline", "", "only jobs of this `PIPELINE`")
	s.filterFlags.StringVar((*string)(&s.Error), "error", "", "only this error `TYPE`")
	s.filterFlags.StringVar(&s.Component, "component", "", "only jobs whose last failure was at this `COMPONENT`")
	s.filterFlags.Var((*job.Duration)(&s.Since), "since", "only jobs that died within this duration")
	s.filterFlags.Var((*job.Duration)(&s.OlderThan), "older-than", "only jobs that died at least this long ago")
	s.filterFlags.IntVar(&s.Limit, "limit", 0, limitUsage)
	cmd.Flags().AddFlagSet(s.filterFlags)
	cli.CompleteFlagValues(cmd, "error", job.ErrorTypes()...)
}

// validateFilters rejects a filter flag that is empty or zero. An unset variable in a script produces such a value,
// and the filter would then select every dead letter. It has the signature of cobra.Command.PreRunE.
func (s *deadLetterSelection) validateFilters(*cobra.Command, []string) error {
	if err := httpapi.CheckErrorType(s.Error); err != nil {
		return cli.Usagef("--error: %w", err)
	}

	var err error
	s.filterFlags.VisitAll(func(flag *pflag.Flag) {
		value := flag.Value.String()
		switch {
		case !flag.Changed:
		case value == "":
			err = cli.Usagef("--%s is empty", flag.Name)
		case flag.Value.Type() != "string" && (value == flag.DefValue || value[0] == '-'):
			err = cli.Usagef("--%s must be more than zero, got %s", flag.Name, value)
		}
	})
	return err
}

// hasFilter reports whether the command line has a filter flag.
func (s *deadLetterSelection) hasFilter() bool {
	isAnySet := false
	s.filterFlags.VisitAll(func(flag *pflag.Flag) { isAnySet = isAnySet || flag.Changed })
	return isAnySet
}

// addMutationFlags registers the flags of a command that changes dead letters. Such a command requires an explicit
// selection: ids, a filter or --all.
func (s *deadLetterSelection) addMutationFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&s.all, "all", false, "every dead letter that matches the filters, if any")
	cmd.Flags().BoolVar(&s.dryRun, "dry-run", false, "only count the dead letters")
	s.addFilterFlags(cmd, "only the oldest `N`")

	cmd.Args = func(cmd *cobra.Command, ids []string) error {
		s.IDs = ids
		if err := s.validateFilters(cmd, ids); err != nil {
			return err
		}
		switch {
		case s.all && len(ids) > 0:
			return cli.Usagef("give ids or --all, not both")
		case !s.all && len(ids) == 0 && !s.hasFilter():
			return cli.Usagef("no dead letters are selected: give ids, a filter, or --all")
		}
		return nil
	}
}

func formatDeadLetterCount(count int) string {
	if count == 1 {
		return "1 dead letter"
	}
	return fmt.Sprintf("%d dead letters", count)
}
