package batchfile

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/table"
	"github.com/holdfast/holdfast/job"
)

const outputBufferSize = 64 << 10

// rowResult is one row of the input, with its job.
type rowResult struct {
	row job.Row
	job job.Job
	// isCostCounted means that an earlier row shares the job, and already shows its usage and cost.
	isCostCounted bool
}

// rowWriter writes one row in an output format.
type rowWriter func(rowResult) error

// outputFormat writes the header of a format to w, if the format has one, and returns the writer for the rows.
type outputFormat func(w io.Writer) (rowWriter, error)

// rowIterator calls visit for each row of a batch in order, until visit returns an error.
type rowIterator func(visit func(client.BatchRow) error) error

// outputPathError reports an unusable output path. It matches job.ErrInvalid, and omits that error's text.
type outputPathError struct{ error }

func (outputPathError) Is(target error) bool { return target == job.ErrInvalid }

func newOutputPathError(format string, args ...any) error {
	return outputPathError{error: fmt.Errorf(format, args...)}
}

func isStdout(outputPath string) bool { return outputPath == "" || outputPath == "-" }

// selectOutputFormat chooses the format by the extension of outputPath. The results of a Batch API file keep that API's format.
func selectOutputFormat(outputPath string, layout Layout) (outputFormat, error) {
	if isStdout(outputPath) {
		return newJSONLinesWriter, nil
	}
	switch strings.ToLower(filepath.Ext(outputPath)) {
	case ".jsonl", ".ndjson":
		if layout.Format == table.OpenAIBatch {
			return newBatchAPIWriter, nil
		}
		return newJSONLinesWriter, nil
	case ".csv":
		return newDelimitedFormat(',', layout), nil
	case ".tsv":
		return newDelimitedFormat('\t', layout), nil
	}
	return nil, newOutputPathError("cannot write %s: its name must end in .jsonl, .csv or .tsv", outputPath)
}

// CheckOutput returns an error if results cannot be written to outputPath. Call it before any row is paid for.
func CheckOutput(outputPath string, layout Layout) error {
	if isStdout(outputPath) {
		return nil
	}
	if _, err := selectOutputFormat(outputPath, layout); err != nil {
		return err
	}

	outputInfo, outputErr := os.Stat(outputPath)
	inputInfo, inputErr := os.Stat(layout.Path)
	if outputErr == nil && inputErr == nil && os.SameFile(outputInfo, inputInfo) {
		return newOutputPathError("%s is the input file: give --out another name", outputPath)
	}

	file, err := createAtomicFile(outputPath)
	if err != nil {
		return newOutputPathError("cannot write %s: %w", outputPath, err)
	}
	file.removeTemporaryFile()
	return nil
}

// WriteResults writes the current state of every row of a batch, in input order and in the format that the extension of
// outputPath selects. It replaces the file atomically.
// If outputPath is empty or "-", it writes JSON Lines to stdout, with one call of Write for each line.
func WriteResults(ctx context.Context, c *client.Client, name, outputPath string, stdout io.Writer) (Summary, error) {
	b, err := c.Batch(ctx, name)
	if err != nil {
		return Summary{}, err
	}
	layout, err := GetLayout(b)
	if err != nil {
		return Summary{}, err
	}
	if err := CheckOutput(outputPath, layout); err != nil {
		return Summary{}, err
	}

	visitRows := func(visit func(client.BatchRow) error) error { return c.VisitBatchRows(ctx, name, visit) }
	return writeRows(visitRows, layout, outputPath, stdout)
}

func writeRows(visitRows rowIterator, layout Layout, outputPath string, stdout io.Writer) (Summary, error) {
	format, err := selectOutputFormat(outputPath, layout)
	if err != nil {
		return Summary{}, err
	}
	if isStdout(outputPath) {
		return encodeRows(visitRows, format, stdout)
	}

	file, err := createAtomicFile(outputPath)
	if err != nil {
		return Summary{}, fmt.Errorf("cannot write %s: %w", outputPath, err)
	}
	defer file.removeTemporaryFile()

	buffer := bufio.NewWriterSize(file, outputBufferSize)
	summary, err := encodeRows(visitRows, format, buffer)
	if err == nil {
		err = buffer.Flush()
	}
	if err == nil {
		err = file.replaceTarget()
	}
	if err != nil {
		return summary, fmt.Errorf("%s was not written: %w", outputPath, err)
	}
	return summary, nil
}

func encodeRows(visitRows rowIterator, format outputFormat, w io.Writer) (Summary, error) {
	builder := newSummaryBuilder()
	writeRow, err := format(w)
	if err != nil {
		return builder.summary, err
	}
	err = visitRows(func(row client.BatchRow) error {
		isCostCounted := builder.addRow(row)
		return writeRow(rowResult{row: row.Row, job: row.Job, isCostCounted: isCostCounted})
	})
	return builder.summary, err
}

func writeJSONLine[T any](w io.Writer, value T) error {
	line, err := jsonx.Marshal(value)
	if err != nil {
		return err
	}
	_, err = w.Write(append(line, '\n'))
	return err
}

// newJSONLinesWriter is the outputFormat that writes one client.BatchResult on each line.
func newJSONLinesWriter(w io.Writer) (rowWriter, error) {
	return func(result rowResult) error { return writeJSONLine(w, client.ResultOf(result.row, result.job)) }, nil
}

// describeFailure returns why j has no answer. Both results are empty if j is done.
func describeFailure(j job.Job) (code, message string) {
	switch {
	case j.State == job.Done:
		return "", ""
	case j.Error != nil:
		return string(j.Error.Type), j.Error.Message
	case j.State.IsTerminal():
		return string(j.State), "the job is " + string(j.State)
	}
	return "unfinished", "the job has not ended"
}
