// Package cli holds what the worker and submit commands share: flags, the NATS connection, output and exit statuses.
//
// A Session is a command's connection to a running system. An Output prints a result either as JSON or as a Page,
// which is text for people. A usage error is a mistake in the command line or configuration, and exits with status 2.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// The exit statuses of a command.
const (
	exitSuccess = 0
	exitFailure = 1
	exitUsage   = 2
)

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usagef returns a usage error, for which Main returns status 2.
func Usagef(format string, args ...any) error { return usageError{error: fmt.Errorf(format, args...)} }

// Main runs the command line, prints any error and returns the exit status.
// The first SIGINT or SIGTERM cancels the command's context, and the second exits the process.
func Main(root *cobra.Command) int {
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.Version = getVersion()
	hasParsedArgs := false
	root.PersistentPreRun = func(*cobra.Command, []string) { hasParsedArgs = true }

	cmd, err := root.ExecuteContextC(newSignalContext())
	if err == nil {
		return exitSuccess
	}
	if !hasParsedArgs {
		err = Usagef("%w\nSee \"%s --help\".", err, cmd.CommandPath())
	}

	exitStatus, problem := classifyError(err)
	output := NewOutput(cmd)
	_, isJobPrinted := errors.AsType[failedJobError](err)
	if output.JSON && !isJobPrinted {
		_ = output.Print(problem, nil) // If this fails, standard error still gets the message.
	}
	output.Notef("%s: %v", root.Name(), err)
	if errors.Is(err, client.ErrUnavailable) {
		output.Notef(`Stored jobs still run. Repeat the command once "worker status" shows that the history is available.`)
	}
	return exitStatus
}

// classifyError returns the exit status for err, and the error body that --json prints.
func classifyError(err error) (exitStatus int, problem *endpoint.Problem) {
	problem = endpoint.NewProblem(err)
	_, isUsageError := errors.AsType[usageError](err)
	switch {
	case isUsageError, errors.Is(err, store.ErrNamespace):
		problem.Detail.Type = endpoint.InvalidRequest
		return exitUsage, problem
	case errors.Is(err, job.ErrInvalid), errors.Is(err, job.ErrTooLarge):
		return exitUsage, problem
	}
	return exitFailure, problem
}

// newSignalContext returns a context that the first SIGINT or SIGTERM cancels. The second exits the process.
func newSignalContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel()
		<-signals
		os.Exit(exitFailure)
	}()
	return ctx
}

// AddSubcommands adds subcommands to cmd, and returns cmd. An unknown subcommand is a usage error, and so is a missing one
// unless cmd has its own RunE.
func AddSubcommands(cmd *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(subcommands...)
	cmd.SuggestionsMinimumDistance = 2
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		suggestions := cmd.SuggestionsFor(args[0])
		if len(suggestions) > 0 {
			return fmt.Errorf("unknown command %q (did you mean %q?)", args[0], suggestions[0])
		}
		return fmt.Errorf("unknown command %q", args[0])
	}
	if cmd.RunE == nil {
		cmd.RunE = func(cmd *cobra.Command, _ []string) error {
			return Usagef("a command is missing\n\n%s", strings.TrimSpace(cmd.UsageString()))
		}
	}
	return cmd
}

// RequireArgCount accepts between minCount and maxCount arguments. Its error shows the command's usage line.
func RequireArgCount(minCount, maxCount int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < minCount:
			return fmt.Errorf("an argument is missing: %s", cmd.UseLine())
		case len(args) > maxCount:
			return fmt.Errorf("too many arguments (quote text that has spaces): %s", cmd.UseLine())
		}
		return nil
	}
}
