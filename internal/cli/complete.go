package cli

import (
	"strings"

	"github.com/spf13/cobra"
)

// CompleteFlagValues makes the shell complete flagName of cmd with values.
func CompleteFlagValues[T ~string](cmd *cobra.Command, flagName string, values ...T) {
	completions := make([]cobra.Completion, len(values))
	for i, value := range values {
		completions[i] = string(value)
	}
	registerCompletion(cmd, flagName, cobra.FixedCompletions(completions, cobra.ShellCompDirectiveNoFileComp))
}

func registerCompletion(cmd *cobra.Command, flagName string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flagName, complete); err != nil {
		panic(err) // This is a programming error: the flag does not exist, or already has a completion.
	}
}

// registerPipelineCompletion makes the shell complete the running system's pipeline names, both for --pipeline and
// for a first argument that cmd.Use calls PIPELINE.
func (f *sessionFlags) registerPipelineCompletion(cmd *cobra.Command) {
	if cmd.Flags().Lookup("pipeline") != nil {
		registerCompletion(cmd, "pipeline", f.completePipelineName)
	}
	if !strings.HasPrefix(cmd.Use, cmd.Name()+" PIPELINE") {
		return
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return f.completePipelineName(cmd, args, prefix)
	}
}

func (f *sessionFlags) completePipelineName(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var names []cobra.Completion
	// An unreachable system gives no completions. The command reports the error when it runs.
	_ = f.runInSession(cmd, func(session Session) (err error) {
		names, err = session.Client.PipelineNames(cmd.Context())
		return err
	})
	return names, cobra.ShellCompDirectiveNoFileComp
}
