// Package batchfile converts a file to the rows of a batch, and the results of a batch to a file.
// Package table parses the input formats, and package batch stores and runs the rows.
//
// A Source reads the input file twice: Check validates every row against the pipeline's templates, and Rows then yields
// the rows for client.SubmitBatch. An Estimator forecasts their cost. WriteResults writes the output file.
//
// Terms:
//   - The plan is the pipeline's steps as a worker registered them.
//   - The layout is the format, the columns and the path of the input file.
//   - A direct model has no prompt template, so it takes the job's input as its prompt or as its request.
//   - A duplicate row equals an earlier row, and so shares that row's job.
package batchfile

import (
	"fmt"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/table"
)

// Layout describes the input file of a batch. It is stored with the batch, so that results can be written without the file.
type Layout struct {
	Format table.Format `json:"format,omitzero"`
	// Columns is nil unless the input is a table.
	Columns []string `json:"columns,omitzero"`
	// NeedsBOM means that a table of results starts with a byte order mark, without which Excel does not read it as UTF-8.
	// It is false for input that is plain UTF-8, whose readers may not expect one.
	NeedsBOM bool `json:"needs_bom,omitzero"`
	// Path is the absolute path of the input file. The results are never written to it.
	Path string `json:"path,omitzero"`
}

// GetLayout returns the layout stored with b, which is zero for a batch that was not made from a file.
func GetLayout(b client.Batch) (Layout, error) {
	var layout Layout
	if len(b.Layout) == 0 {
		return layout, nil
	}
	if err := jsonx.Unmarshal(b.Layout, &layout); err != nil {
		return layout, fmt.Errorf("reading the layout of batch %s: %w", b.Name, err)
	}
	return layout, nil
}
