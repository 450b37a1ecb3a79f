// Submit is the command for producers. It submits single jobs and files of jobs to Holdfast, and reads their results.
//
// Each subcommand has a source file of its name. A batch is the set of jobs made from the rows of one file.
// "submit file" normally connects to running workers. With --config it starts a local worker: an embedded NATS server
// and a worker that run inside the command.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/memorylimit"
)

func main() {
	memorylimit.SetFromCgroup()
	root := cli.AddSubcommands(&cobra.Command{Use: "submit", Short: "Submit jobs to Holdfast, and read their results"},
		newJobCommand(), newFileCommand(), newBatchCommand(), newGetCommand(), newListCommand(), newCancelCommand())
	os.Exit(cli.Main(root))
}
