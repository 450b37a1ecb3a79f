// Worker runs Holdfast's jobs, and operates a running system.
//
// Each subcommand has its own file. "run" and "demo" start a service: a worker together with its NATS server or
// connection, its HTTP API and its telemetry. The other subcommands work on files, or are clients of a running system.
package main

import (
	"os"

	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/memorylimit"
)

func main() {
	memorylimit.SetFromCgroup()

	root := newRunCommand()
	root.Use = "worker"
	root.Short = "Run Holdfast's jobs, and operate a running system"
	root.Long = root.Short + ".\nWith no command it is \"worker run\". For a first look, try \"worker demo\"."
	cli.AddSubcommands(root, newRunCommand(), newDemoCommand(), newInitCommand(), newCheckCommand(), newSchemaCommand(),
		newDLQCommand(), newStatusCommand(), newUsageCommand(), newPauseCommand(), newResumeCommand(), newCircuitCommand())
	os.Exit(cli.Main(root))
}
