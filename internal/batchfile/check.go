package batchfile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// maxListedRows is the number of invalid rows that the error of Check lists.
const maxListedRows = 20

// Check reads rows in chunks, and renders the templates for one chunk on all cores.
// A chunk ends with the row that reaches either limit.
const (
	maxChunkRows  = 4096
	maxChunkBytes = 2 << 20
)

// Check validates every row, and passes the input of each valid row to visit, which may be nil.
// It returns the number of rows, or an error that lists the invalid ones. A file without rows is also an error.
func (s *Source) Check(ctx context.Context, visit func(input json.RawMessage)) (int, error) {
	checker := rowChecker{requirements: &s.requirements, visit: visit}
	var chunk []sourceRow
	chunkBytes := 0
	for row, err := range s.readRows(ctx) {
		if err != nil {
			return 0, err
		}
		chunk = append(chunk, row)
		chunkBytes += len(row.Input)
		if len(chunk) == maxChunkRows || chunkBytes > maxChunkBytes {
			checker.checkChunk(chunk)
			chunk = chunk[:0]
			chunkBytes = 0
		}
	}
	checker.checkChunk(chunk)

	switch {
	case checker.invalidCount > 0:
		return 0, checker.buildError()
	case checker.rowCount == 0 && s.layout.Columns != nil:
		return 0, errors.New("the file has no rows (the first line of a table is its header)")
	case checker.rowCount == 0:
		return 0, errors.New("the file has no rows")
	}
	s.checkedRowCount = checker.rowCount
	return checker.rowCount, nil
}

// rowChecker accumulates the outcome of one call of Check.
type rowChecker struct {
	requirements *inputRequirements
	visit        func(input json.RawMessage)

	rowCount     int
	invalidCount int
	// invalidRows has a line for each of the first maxListedRows invalid rows.
	invalidRows strings.Builder
}

func (c *rowChecker) checkChunk(rows []sourceRow) {
	c.renderInParallel(rows)
	for _, row := range rows {
		c.rowCount++
		if row.validationErr != nil {
			c.invalidCount++
			if c.invalidCount <= maxListedRows {
				fmt.Fprintf(&c.invalidRows, "\n  line %d: %v", row.lineNumber, row.validationErr)
			}
		} else if c.visit != nil {
			c.visit(row.Input)
		}
	}
}

// renderInParallel sets the validationErr of each of rows that has none and for which a template fails.
func (c *rowChecker) renderInParallel(rows []sourceRow) {
	var group sync.WaitGroup
	for part := range slices.Chunk(rows, len(rows)/runtime.GOMAXPROCS(0)+1) {
		group.Go(func() {
			for i, row := range part {
				if row.validationErr == nil {
					part[i].validationErr = c.requirements.renderTemplates(row.Input)
				}
			}
		})
	}
	group.Wait()
}

func (c *rowChecker) buildError() error {
	list := c.invalidRows.String()
	if c.invalidCount > maxListedRows {
		list += fmt.Sprintf("\n  and %d more", c.invalidCount-maxListedRows)
	}
	return fmt.Errorf("%d of %d rows cannot run, so nothing was submitted:%s", c.invalidCount, c.rowCount, list)
}
