package batchfile

import (
	"context"
	"fmt"
	"iter"
	"os"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/job"
)

// CheckOwnership returns client.ErrConflict if b, which has the file's default batch name, appears to belong to another file.
// A submit would then cancel that file's unfinished rows, and remove its results from the batch.
//
// The file owns b in three cases:
//   - It is at the path in the layout of b, however it was edited.
//   - It is a copy: it has every row of b.
//   - It was moved: the original path no longer exists, and the file has more than half of the rows of b.
func (s *Source) CheckOwnership(ctx context.Context, c *client.Client, b client.Batch) error {
	original, err := GetLayout(b)
	if err != nil {
		return err
	}
	currentInfo, err := os.Stat(s.path)
	if err != nil {
		return err
	}
	originalInfo, err := os.Stat(original.Path)
	originalExists := err == nil
	if originalExists && os.SameFile(originalInfo, currentInfo) {
		return nil
	}

	missingCount, err := c.BatchRowsMissing(ctx, b.Name, s.readAllValidRows(ctx))
	if err != nil {
		return err
	}
	// b.Rows is zero until the first submit has stored every row.
	isCopy := missingCount == 0 && b.Rows > 0
	isMoved := !originalExists && 2*missingCount < max(b.Rows, 1)
	if isCopy || isMoved {
		return nil
	}

	origin := "is for other rows"
	if original.Path != "" {
		origin = "came from " + original.Path
	}
	if missingCount > 0 {
		origin += fmt.Sprintf(", and this file lacks %d of its %d rows", missingCount, b.Rows)
	}
	return fmt.Errorf("%w: batch %s %s\nRun this file as a separate batch with --batch NAME, or replace the rows with --batch %[2]s",
		client.ErrConflict, b.Name, origin)
}

// readAllValidRows yields the valid rows of the whole file, regardless of options.Limit.
func (s *Source) readAllValidRows(ctx context.Context) iter.Seq2[job.Row, error] {
	unlimited := *s
	unlimited.options.Limit = 0
	return func(yield func(job.Row, error) bool) {
		for row, err := range unlimited.readRows(ctx) {
			if err == nil && row.validationErr != nil {
				continue
			}
			if !yield(row.Row, err) {
				return
			}
		}
	}
}
