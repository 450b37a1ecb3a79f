package table

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/xuri/excelize/v2"
)

// initWorkbook prepares r to read one sheet of an xlsx workbook, with the cells formatted as Excel shows them.
func (r *Reader) initWorkbook(file *os.File, fields []string) error {
	parts, err := openWorkbookPackage(file)
	if err != nil {
		return err
	}
	// Excel shows the default date format in each user's locale, so the workbook does not record it. The ISO format
	// replaces excelize's default, in which a date such as 02-01-24 is ambiguous.
	workbook, err := excelize.OpenReader(file, excelize.Options{ShortDatePattern: "yyyy-mm-dd"})
	if err != nil {
		return wrapWorkbookError(err)
	}
	r.closers = append(r.closers, workbook)

	corrections, layout, err := r.selectSheet(workbook, parts, fields)
	if err != nil {
		return err
	}
	if layout.err != nil {
		return fmt.Errorf("sheet %q: %w", corrections.sheet, layout.err)
	}
	readRecord, err := r.openSheet(workbook, corrections)
	if err != nil {
		return err
	}
	return r.initTable(readRecord, layout, fields, padShortRecords)
}

// selectSheet returns the first visible sheet whose header names one of fields, which skips a cover sheet.
// If there is none, it returns the first visible sheet that has data, or errEmpty.
func (r *Reader) selectSheet(
	workbook *excelize.File, parts *workbookPackage, fields []string,
) (*sheetCorrections, tableLayout, error) {
	var selected *sheetCorrections
	var selectedLayout tableLayout
	for _, name := range workbook.GetSheetList() {
		isVisible, err := workbook.GetSheetVisible(name)
		if err == nil && !isVisible {
			continue
		}
		corrections, err := parts.scanSheet(name)
		if err != nil {
			return nil, tableLayout{}, wrapWorkbookError(fmt.Errorf("sheet %q: %w", name, err))
		}
		readRecord, err := r.openSheet(workbook, corrections)
		if err != nil {
			return nil, tableLayout{}, err
		}

		layout := findHeader(readRecord, fields)
		switch {
		case errors.Is(layout.err, errEmpty):
		case layout.matchedFieldCount > 0 || len(fields) == 0:
			return corrections, layout, nil
		case selected == nil:
			selected = corrections
			selectedLayout = layout
		}
	}

	if selected == nil {
		return nil, tableLayout{}, errEmpty
	}
	return selected, selectedLayout, nil
}

// openSheet returns a reader at the first row of corrections.sheet. The reader applies corrections to each record.
func (r *Reader) openSheet(workbook *excelize.File, corrections *sheetCorrections) (recordReader, error) {
	rows, err := workbook.Rows(corrections.sheet)
	if err != nil {
		return nil, fmt.Errorf("sheet %q: %w", corrections.sheet, err)
	}
	// The rows must be closed before the workbook removes its temporary files.
	r.closers = append([]io.Closer{rows}, r.closers...)

	line := 0
	cellCount := 2
	correctRecord := corrections.newCorrector()
	return func() (record, error) {
		if !rows.Next() {
			if err := rows.Error(); err != nil {
				return record{}, wrapWithLine(line+1, err)
			}
			return record{}, io.EOF
		}
		line++
		values, err := rows.Columns()
		if err != nil {
			return record{}, wrapWithLine(line, err)
		}

		// A sheet omits the empty cells at the end of a row. Each record is padded to the widest so far, as in a CSV export.
		cellCount = max(cellCount, len(values))
		rec := record{line: line, cells: make([][]byte, cellCount)}
		for i, value := range values {
			rec.cells[i] = []byte(value)
		}
		correctRecord(&rec)
		return rec, nil
	}, nil
}
