package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/batchfile"
	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/table"
)

// fileCommand holds the flags and the input of "submit file".
type fileCommand struct {
	cmd           *cobra.Command
	spec          client.BatchSpec
	sourceOptions batchfile.SourceOptions
	// outputPath is the value of --out: a file, "-" for standard output, or empty.
	outputPath  string
	isDryRun    bool
	localWorker localWorkerFlags
	input       inputFile
}

func newFileCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "file PIPELINE FILE|-",
		Short: "Run every row of a file as a batch; repeating the command resumes it",
		Example: `  submit file chat prompts.csv --dry-run
  submit file chat prompts.csv --limit 50 --out sample.csv
  submit file chat prompts.csv --budget 40 --out answers.csv
  submit file chat prompts.csv --out answers.csv --config holdfast.yaml`,
		Args: cli.RequireArgCount(2, 2),
	}
	f := &fileCommand{cmd: cmd}
	f.addFlags()

	// cli.AttachSession sets a RunE that connects to NATS. The RunE below calls it only if there is no local worker.
	connectAndRun := cli.AttachSession(cmd, f.runOnRemoteWorkers).RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := f.checkFlags(); err != nil {
			return err
		}
		f.input, err = openInput(cmd, args[1], f.outputPath)
		if err != nil {
			return err
		}
		defer f.input.removeTemporaryFile()

		f.spec.Pipeline = args[0]
		f.spec.Sample = f.sourceOptions.Limit > 0
		if f.spec.Name == "" {
			f.spec.Name = buildBatchName(f.spec.Pipeline, f.input.stem)
		}
		if f.localWorker.isEnabled() {
			return f.runOnLocalWorker(cmd.Context())
		}
		return connectAndRun(cmd, args)
	}
	return cmd
}

func (f *fileCommand) addFlags() {
	flags := f.cmd.Flags()
	flags.StringVar(&f.outputPath, "out", "", "wait for the batch, and write its results to `FILE`")
	flags.StringVar(&f.spec.Name, "batch", "", "the batch's `NAME` (default from the pipeline and the file's name)")
	flags.StringVar(&f.sourceOptions.IDColumn, "id-column", "", "the `COLUMN` that contains your own id for each row")
	flags.Var((*budgetFlag)(&f.spec.BudgetUSD), "budget", "pause the batch once it has spent `USD`")
	flags.StringVar(&f.spec.User, "user", "", "the `NAME` of the user that the jobs belong to")
	flags.BoolVar(&f.spec.IgnoreFailures, "ignore-failures", false, "do not pause the batch when nearly all of its recent rows fail")
	flags.IntVar(&f.sourceOptions.Limit, "limit", 0, "run only the first `N` rows, whose results a full run then reuses")
	flags.BoolVar(&f.isDryRun, "dry-run", false, "validate the rows and estimate tokens, cost and time, but submit nothing")
	flags.StringVar(&f.sourceOptions.Encoding, "encoding", "", "the file's `ENCODING`, such as windows-1252 (default UTF-8 or UTF-16)")
	flags.StringVar((*string)(&f.sourceOptions.Format), "format", "",
		"the file's `FORMAT`: jsonl, json, csv, tsv, xlsx, text or openai-batch (default by its extension)")
	cli.CompleteFlagValues(f.cmd, "format", table.JSONL, table.JSON, table.CSV, table.TSV, table.XLSX, table.Text, table.OpenAIBatch)
	f.localWorker.addFlags(flags)
}

func (f *fileCommand) checkFlags() error {
	flags := f.cmd.Flags()
	for _, name := range []string{"out", "batch", "id-column", "config", "data"} {
		if flags.Changed(name) && flags.Lookup(name).Value.String() == "" {
			return cli.Usagef("--%s is empty", name)
		}
	}
	if flags.Changed("limit") && f.sourceOptions.Limit < 1 {
		return cli.Usagef("--limit must be 1 or more, got %d", f.sourceOptions.Limit)
	}
	return f.localWorker.checkFlags(flags)
}

// runOnRemoteWorkers submits the file to a running system. It waits for the batch only with --out.
func (f *fileCommand) runOnRemoteWorkers(ctx context.Context, session cli.Session, _ []string) error {
	receipt, err := f.submitFile(ctx, session)
	if err != nil || f.isDryRun {
		return err
	}
	if f.outputPath != "" {
		session.Notef("%s", receipt)
		return waitForResults(ctx, f.cmd, session, f.spec.Name, f.outputPath)
	}
	return session.Print(receipt, func(page *cli.Page) {
		page.Linef("%s", receipt)
		page.Linef("See its progress with: submit batch status %s", f.spec.Name)
		page.Linef("Get the results with:  submit batch results %s --out FILE", f.spec.Name)
	})
}

// fileReceipt is the output of a submit that does not wait.
type fileReceipt struct {
	Batch string `json:"batch"`
	client.Receipt
}

func (r fileReceipt) String() string {
	return fmt.Sprintf("Stored the batch %s. Rows: %d (%d new, %d to run again, %d already there).",
		r.Batch, r.Rows, r.New, r.Rerun, r.Kept)
}
