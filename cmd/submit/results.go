package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/batchfile"
	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/job"
)

// stdoutPath is the value of --out that means standard output.
const stdoutPath = "-"

// waitForResults shows the progress of a batch until it finishes, and then its summary. It writes the results to outputPath,
// unless that is empty. It returns an error unless every row is done without a fallback template.
func waitForResults(ctx context.Context, cmd *cobra.Command, session cli.Session, name, outputPath string) error {
	var summary batchfile.Summary
	b, err := watchBatch(ctx, cmd, session, name)
	switch {
	case err != nil:
	case b.PausedBy != "":
		return newPauseError(b, outputPath)
	case outputPath == "":
		summary, err = batchfile.Summarize(ctx, session.Client, name)
	default:
		summary, err = writeResults(ctx, cmd, session, name, outputPath)
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("detached from batch %s, which continues while a worker runs\nReattach with the same command, or with: %s",
			name, formatWaitCommand(name, outputPath))
	}
	if err != nil {
		return err
	}

	printSummaryNote(session, summary, outputPath)
	if err := checkAllRowsAnswered(b, summary); err != nil {
		return err
	}
	return printSummaryJSON(session, summary, outputPath)
}

// checkAllRowsAnswered returns an error if summary has a row that is not done, or that a fallback template answered.
func checkAllRowsAnswered(b client.Batch, summary batchfile.Summary) error {
	deadCount := summary.States[job.Dead]
	unansweredCount := summary.Rows - summary.States[job.Done]
	switch {
	case deadCount > 0:
		return fmt.Errorf("%d of %d rows failed: submit the file again to retry only those", deadCount, summary.Rows)
	case unansweredCount > 0:
		return fmt.Errorf("%d of %d rows have no answer, and batch %s is %s: submit the file again to run them",
			unansweredCount, summary.Rows, b.Name, b.State)
	case summary.TemplateRows > 0:
		return fmt.Errorf("%d of %d rows got only a fallback template's answer: submit the file again to retry only those",
			summary.TemplateRows, summary.Rows)
	}
	return nil
}

func writeResults(ctx context.Context, cmd *cobra.Command, session cli.Session, name, outputPath string) (batchfile.Summary, error) {
	stdout := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	summary, err := batchfile.WriteResults(ctx, session.Client, name, outputPath, escapingWriter{destination: stdout})
	return summary, cmp.Or(err, stdout.Flush())
}

// escapingWriter escapes terminal control characters. Each Write must be one whole line of JSON.
type escapingWriter struct{ destination io.Writer }

func (w escapingWriter) Write(line []byte) (int, error) {
	if _, err := io.WriteString(w.destination, cli.EscapeControlCharacters(string(line))); err != nil {
		return 0, err
	}
	return len(line), nil
}

func isFilePath(outputPath string) bool { return outputPath != "" && outputPath != stdoutPath }

// printSummaryNote prints summary to standard error.
func printSummaryNote(session cli.Session, summary batchfile.Summary, outputPath string) {
	session.Notef("%s", summary)
	if isFilePath(outputPath) {
		session.Notef("Wrote %s.", cli.QuoteShellWord(outputPath))
	}
}

// printSummaryJSON prints summary as the result of --json, unless the rows were written to standard output.
func printSummaryJSON(session cli.Session, summary batchfile.Summary, outputPath string) error {
	if !session.JSON || outputPath == stdoutPath {
		return nil
	}
	return session.Print(summary, nil)
}

// formatWaitCommand returns the command line that waits for the named batch and writes its results to outputPath.
func formatWaitCommand(name, outputPath string) string {
	command := "submit batch results " + name + " --wait"
	if isFilePath(outputPath) {
		command += " --out " + cli.QuoteShellWord(outputPath)
	}
	return command
}
