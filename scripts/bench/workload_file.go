//go:build linux

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

const batchName = "rows"

// measureFileSubmit times the whole "submit file" command, which reads a CSV file, validates it against the prompt
// template and stores it. A peer has no such command, so its bulk API is measured instead.
func measureFileSubmit(ctx context.Context, t trial) (measurement, error) {
	holdfast, ok := t.system.(*holdfastSystem)
	if !ok {
		return measureBulkSubmit(ctx, t)
	}

	if err := holdfast.writeRowsFile(t.jobCount); err != nil {
		return measurement{}, err
	}
	return measureSubmit(ctx, t, func() error { return holdfast.submitRowsFile(ctx) })
}

// measureFileDrain is measureDrain for jobs that "submit file" has stored. A peer drains ordinary jobs.
func measureFileDrain(ctx context.Context, t trial) (measurement, error) {
	holdfast, ok := t.system.(*holdfastSystem)
	if !ok {
		return measureDrain(ctx, t)
	}

	if err := holdfast.writeRowsFile(t.jobCount); err != nil {
		return measurement{}, err
	}
	if err := t.pauseSystem(ctx); err != nil {
		return measurement{}, err
	}
	if err := holdfast.submitRowsFile(ctx); err != nil {
		return measurement{}, err
	}

	result, err := measureResume(ctx, t)
	if err != nil {
		return measurement{}, err
	}
	return result, holdfast.loadBatchOutputs(ctx, t.jobCount)
}

func (h *holdfastSystem) getRowsFilePath() string { return filepath.Join(h.directory, "rows.csv") }

// writeRowsFile writes a CSV file with the inputs of rowCount jobs.
func (h *holdfastSystem) writeRowsFile(rowCount int) error {
	file, err := os.Create(h.getRowsFilePath())
	if err != nil {
		return err
	}
	writer := bufio.NewWriterSize(file, 1<<20)
	fmt.Fprintln(writer, "n,text,pad")
	for jobNumber := range rowCount {
		input := h.shape.newInput(jobNumber)
		fmt.Fprintf(writer, "%d,%s,%s\n", input.Number, input.Text, input.Padding)
	}
	flushErr := writer.Flush() // Flush also returns the error of an earlier write.
	return errors.Join(flushErr, file.Close())
}

func (h *holdfastSystem) submitRowsFile(ctx context.Context) error {
	var output bytes.Buffer
	cmd := proc.Command(filepath.Join(h.binaryDirectory, "submit"),
		"file", workPipeline, h.getRowsFilePath(), "--batch", batchName, "--nats", h.getNATSURL())
	cmd.Stdout = &output
	cmd.Stderr = &output
	if err := proc.Run(ctx, cmd); err != nil {
		return fmt.Errorf("submit file: %w: %s", err, &output)
	}
	return nil
}

// loadBatchOutputs reads the outputs of the batch for ReadOutput, which cannot compute the id of a row's job.
// It returns an error if a job's input lacks a part of its row, since the job would then be smaller than a peer's.
func (h *holdfastSystem) loadBatchOutputs(ctx context.Context, rowCount int) error {
	err := h.client.BatchResults(ctx, batchName, func(row job.Row, finished job.Job) error {
		if len(row.Input) < h.shape.inputBytes {
			return fmt.Errorf("input bytes of job %s: actual %d, expected at least %d", finished.ID, len(row.Input), h.shape.inputBytes)
		}
		output, err := extractOutput(finished, nil)
		h.batchOutputs = append(h.batchOutputs, output)
		return err
	})
	return cmp.Or(err, checkCount("rows of the batch", len(h.batchOutputs), rowCount))
}
