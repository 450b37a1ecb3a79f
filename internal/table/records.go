package table

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// record is one line of a table.
type record struct {
	line int
	// cells is valid until the next record is read.
	cells [][]byte
	// err says why the record is invalid. The records after it can still be read.
	err error
	// followsBlankRecord means that the previous record has only blank cells. Only readSample sets it.
	followsBlankRecord bool
}

// recordReader returns the next record, or io.EOF.
type recordReader func() (record, error)

func (rec record) countNonBlankCells() (cellCount int) {
	for _, cell := range rec.cells {
		if !isBlank(cell) {
			cellCount++
		}
	}
	return cellCount
}

// shortRecordPolicy says how to treat a record that ends before a column that the caller needs.
type shortRecordPolicy int

const (
	// rejectShortRecords is for CSV and TSV, which have a separator for every empty cell.
	rejectShortRecords shortRecordPolicy = iota
	// padShortRecords is for workbooks, which omit the empty cells at the end of a row.
	padShortRecords
)

// recordConverter converts the records below a header to JSON objects.
type recordConverter struct {
	readRecord recordReader
	headerLine int
	// columnNames has "" for a column that is not part of the objects.
	columnNames []string
	// memberPrefixes has the quoted name and a colon for each named column, and nil for the others.
	memberPrefixes [][]byte
	// minCellCount is the number of cells that a record must have.
	minCellCount int
	// object is the reused buffer for the current row.
	object []byte
}

// initTable prepares r to read the records below layout.header. readRecord must be at the start of the file.
func (r *Reader) initTable(readRecord recordReader, layout tableLayout, fields []string, policy shortRecordPolicy) error {
	names, err := layout.buildColumnNames(fields)
	if err != nil {
		return err
	}

	converter := &recordConverter{
		readRecord:     readRecord,
		headerLine:     layout.header.line,
		columnNames:    names,
		memberPrefixes: make([][]byte, len(names)),
	}
	for i, name := range names {
		if name == "" {
			continue
		}
		r.columns = append(r.columns, name)
		converter.memberPrefixes[i] = append(jsonx.String(name), ':')
		isNeeded := layout.matchedFieldCount == 0 || slices.Contains(fields, name)
		if policy == rejectShortRecords && isNeeded {
			converter.minCellCount = i + 1
		}
	}
	r.readRow = converter.readRow
	return nil
}

// readRow converts the next record that is below the header and is not blank.
func (c *recordConverter) readRow() (Row, error) {
	for {
		rec, err := c.readRecord()
		if err != nil {
			return Row{}, err
		}
		if rec.line <= c.headerLine || rec.err == nil && rec.countNonBlankCells() == 0 {
			continue
		}
		if err := c.validateRecord(rec); err != nil {
			return Row{Line: rec.line, Err: err}, nil
		}
		return c.encodeRecord(rec)
	}
}

func (c *recordConverter) encodeRecord(rec record) (row Row, err error) {
	c.object = append(c.object[:0], '{')
	for i, prefix := range c.memberPrefixes {
		if prefix == nil {
			continue
		}
		var cell []byte
		if i < len(rec.cells) {
			cell = rec.cells[i]
		}
		c.object, err = jsontext.AppendQuote(append(c.object, prefix...), cell)
		if err != nil {
			return Row{}, wrapWithLine(rec.line, errEncoding)
		}
		c.object = append(c.object, ',')
	}
	c.object[len(c.object)-1] = '}' // This replaces the last comma.
	return Row{Line: rec.line, Value: slices.Clone(c.object)}, nil
}

func (c *recordConverter) validateRecord(rec record) error {
	if rec.err != nil {
		return rec.err
	}
	if len(rec.cells) == 1 && string(rec.cells[0]) == "```" {
		return errors.New("the row is a Markdown code fence: delete it")
	}
	names := c.columnNames
	if len(rec.cells) < c.minCellCount {
		return fmt.Errorf("the row has %d of the header's %d cells: add the rest, and put a cell with a line break in quotes",
			len(rec.cells), len(names))
	}

	repeatsHeader := len(names) > 1 && len(rec.cells) == len(names)
	for i, cell := range rec.cells {
		switch {
		case i < len(names) && names[i] != "":
			// The length check avoids normalizing a long cell.
			repeatsHeader = repeatsHeader && len(cell) <= 2*len(names[i]) && isSameName(string(cell), names[i])
		case isBlank(cell):
		case i < len(names):
			return newUnnamedColumnError(i)
		default:
			return fmt.Errorf("the row has %d cells and the header on line %d has %d: "+
				"name every column, and put a cell that contains the separator in quotes", len(rec.cells), c.headerLine, len(names))
		}
	}
	if repeatsHeader {
		return errors.New("the row repeats the header: delete it")
	}
	return nil
}
