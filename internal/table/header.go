package table

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// findHeader examines a sample from the start of the file. The sample ends with the record that reaches either limit.
const (
	maxSampleRecords = 30
	maxSampleBytes   = 1 << 20
)

var errEmpty = errors.New("the file is empty: it needs a header, and rows below it")

// tableLayout is one interpretation of the start of a table: a separator, and the header that was found with it.
type tableLayout struct {
	separator byte
	header    record
	// dataRecords are the records of the sample below the header.
	dataRecords []record
	// matchedFieldCount is the number of fields that the header names.
	matchedFieldCount int
	// nonBlankCellCount is the number of cells of the header that are not blank.
	nonBlankCellCount int
	// regularRecordCount is the number of valid dataRecords that have as many cells as the header.
	regularRecordCount int
	// err says why the table cannot be read with this layout.
	err error
}

// isBetterThan reports whether l is a more plausible interpretation of the file than other.
func (l tableLayout) isBetterThan(other tableLayout) bool {
	switch {
	case l.matchedFieldCount != other.matchedFieldCount:
		return l.matchedFieldCount > other.matchedFieldCount
	case l.matchedFieldCount > 0 && l.header.line != other.header.line:
		return l.nonBlankCellCount > other.nonBlankCellCount
	case (len(l.header.cells) > 1) != (len(other.header.cells) > 1):
		return len(l.header.cells) > 1
	case l.regularRecordCount != other.regularRecordCount:
		return l.regularRecordCount > other.regularRecordCount
	}
	return l.nonBlankCellCount > other.nonBlankCellCount
}

// readSample returns copies of the first records that are not blank. With an error, it returns the records before it.
func readSample(readRecord recordReader) (sample []record, err error) {
	followsBlankRecord := false
	for byteCount := 0; len(sample) < maxSampleRecords && byteCount < maxSampleBytes; {
		rec, err := readRecord()
		if err != nil {
			return sample, err
		}
		if rec.countNonBlankCells() == 0 {
			followsBlankRecord = true
			continue
		}

		rec.followsBlankRecord = followsBlankRecord
		followsBlankRecord = false
		rec.cells = slices.Clone(rec.cells)
		for i, cell := range rec.cells {
			rec.cells[i] = bytes.Clone(cell)
			byteCount += len(cell) + 1
		}
		sample = append(sample, rec)
	}
	return sample, nil
}

// findHeader chooses the record that names the most fields or, if none names any, the first record below the titles.
// If the choice is ambiguous, the layout has an err that tells the user how to edit the file.
func findHeader(readRecord recordReader, fields []string) tableLayout {
	sample, err := readSample(readRecord)
	if len(sample) == 0 {
		if errors.Is(err, io.EOF) {
			err = errEmpty
		}
		return tableLayout{err: err}
	}

	headerIndex, matchedFieldCount := findRecordWithMostFields(sample, fields)
	// A wide record has several non-blank cells. The records above the first wide one may be titles.
	firstWideIndex := slices.IndexFunc(sample, func(rec record) bool { return rec.countNonBlankCells() > 1 })
	if matchedFieldCount == 0 && firstWideIndex > 0 && countRegularRecords(sample[firstWideIndex:]) > (len(sample)-firstWideIndex)/2 {
		headerIndex = firstWideIndex
		if isHeaderAboveRowNumbers(sample[firstWideIndex-1], sample[firstWideIndex]) {
			headerIndex--
		}
	}

	layout := tableLayout{
		header:             sample[headerIndex],
		dataRecords:        sample[headerIndex+1:],
		matchedFieldCount:  matchedFieldCount,
		nonBlankCellCount:  sample[headerIndex].countNonBlankCells(),
		regularRecordCount: countRegularRecords(sample[headerIndex:]) - 1,
	}
	switch {
	case headerIndex > 0 && headerIndex == firstWideIndex && layout.isAmbiguousTitle(sample[headerIndex-1], fields):
		title := sample[headerIndex-1]
		layout.err = wrapWithLine(title.line, fmt.Errorf("%.40q may be a title or the header of the only column: "+
			"delete it if it is a title, or else put the cells below it in quotes", title.cells[0]))
	case layout.header.err != nil:
		layout.err = wrapWithLine(layout.header.line, layout.header.err)
	case matchedFieldCount == 1: // A single match may be a data cell that equals the name of a field.
		if alternative, ok := findAlternativeHeader(sample[:headerIndex+1]); ok {
			layout.err = wrapWithLine(alternative.line, fmt.Errorf("this may be the header, but only line %d names a column "+
				"that is needed (%s): rename a column here, or delete the lines above the header",
				layout.header.line, strings.Join(fields, ", ")))
		}
	}
	return layout
}

// findRecordWithMostFields returns the index in sample of the first record that names the most fields, and their number.
func findRecordWithMostFields(sample []record, fields []string) (bestIndex, bestFieldCount int) {
	for i, rec := range sample {
		fieldCount := rec.countMatchedFields(fields)
		// A title may equal the name of a column. The wide record directly below such a title is then the header.
		isBelowTitle := fieldCount > 0 && fieldCount == bestFieldCount && i == bestIndex+1 &&
			sample[bestIndex].countNonBlankCells() == 1 && rec.countNonBlankCells() > 1
		if fieldCount > bestFieldCount || isBelowTitle {
			bestIndex = i
			bestFieldCount = fieldCount
		}
	}
	return bestIndex, bestFieldCount
}

// isAmbiguousTitle reports whether title, the record above l.header, could itself be the header of a file with one column.
// A column of prompts that all contain a comma parses exactly like a title above a table.
func (l tableLayout) isAmbiguousTitle(title record, fields []string) bool {
	isClearlyTitle := len(title.cells) > 1 || l.header.line > title.line+1
	return !isClearlyTitle && (l.matchedFieldCount == 0 || title.countMatchedFields(fields) == l.matchedFieldCount)
}

// isHeaderAboveRowNumbers reports whether rec, which looks like a title, is the header of a table whose two columns are
// unnamed row numbers and one named column. next is the record below rec.
func isHeaderAboveRowNumbers(rec, next record) bool {
	if len(rec.cells) != 2 || len(next.cells) != 2 || !isBlank(rec.cells[0]) {
		return false
	}
	_, err := strconv.Atoi(string(next.cells[0]))
	return err == nil
}

// findAlternativeHeader takes records that end with the chosen header. It returns an earlier record that could be the
// header of a table in which the chosen one is data. It does not search above a blank record.
func findAlternativeHeader(records []record) (alternative record, ok bool) {
	chosenIndex := len(records) - 1
	chosen := records[chosenIndex]
	firstIndex := chosenIndex
	for firstIndex > 0 && !records[firstIndex].followsBlankRecord {
		firstIndex--
	}

	candidates := records[firstIndex:chosenIndex]
	for i, candidate := range candidates {
		if len(candidate.cells) != len(chosen.cells) || candidate.countNonBlankCells() < chosen.countNonBlankCells() {
			continue
		}
		// A title is one cell, unless a comma in its text has split it, which leaves a space at the start of the second cell.
		isTitle := candidate.countNonBlankCells() == 1 ||
			bytes.HasPrefix(candidate.cells[1], []byte(" ")) && !bytes.HasPrefix(chosen.cells[1], []byte(" "))
		if !isTitle || i < len(candidates)-1 {
			return candidate, true
		}
	}
	return record{}, false
}

// countRegularRecords counts the valid records that have as many cells as records[0].
func countRegularRecords(records []record) (recordCount int) {
	for _, rec := range records {
		if len(rec.cells) == len(records[0].cells) && rec.err == nil {
			recordCount++
		}
	}
	return recordCount
}

// countMatchedFields counts the fields that a cell of rec names.
func (rec record) countMatchedFields(fields []string) (fieldCount int) {
	for _, field := range fields {
		if slices.ContainsFunc(rec.cells, func(cell []byte) bool { return isSameName(string(cell), field) }) {
			fieldCount++
		}
	}
	return fieldCount
}
