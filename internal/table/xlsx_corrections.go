package table

import (
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"
)

// sheetCorrections lists the cells of one sheet that excelize's row iterator reads differently from what Excel shows.
type sheetCorrections struct {
	sheet string
	// uncalculatedColumns maps a row number to the column number of its first formula that has no saved value.
	uncalculatedColumns map[int]int
	// escapedColumns maps a row number to the column numbers of formula results that contain _xHHHH_ escapes.
	escapedColumns map[int][]int
	// mergedRanges is sorted by top row.
	mergedRanges []mergedRange
}

// mergedRange is a rectangle of merged cells. Its bounds are inclusive, and are counted from 1.
type mergedRange struct {
	left, top, right, bottom int
	// value is that of the top-left cell, once its row has been read.
	value []byte
}

// scannedCell is the state of the <c> element that is being read.
type scannedCell struct {
	row, column int
	valueType   string
	hasFormula  bool
	hasValue    bool
	// value is read for a formula only.
	value string
}

func getAttribute(element xml.StartElement, name string) string {
	for _, attribute := range element.Attr {
		if attribute.Name.Local == name {
			return attribute.Value
		}
	}
	return ""
}

// scanSheet reads the XML of a sheet once, as a stream.
func (p *workbookPackage) scanSheet(sheet string) (*sheetCorrections, error) {
	part, err := p.archive.Open(p.sheetParts[sheet])
	if err != nil {
		return nil, err
	}
	defer part.Close()

	c := &sheetCorrections{sheet: sheet, uncalculatedColumns: map[int]int{}, escapedColumns: map[int][]int{}}
	decoder := newXMLDecoder(part)
	var cell scannedCell
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			break
		}
		switch element := token.(type) {
		case xml.StartElement:
			err = c.scanElement(decoder, element, &cell)
		case xml.EndElement:
			if element.Name.Local == "c" && cell.hasFormula {
				c.addFormula(cell, p.needsCalculation)
			}
		}
		if err != nil {
			return nil, err
		}
	}

	slices.SortFunc(c.mergedRanges, func(a, b mergedRange) int { return cmp.Compare(a.top, b.top) })
	return c, nil
}

// scanElement updates cell from an opening tag. A row or a cell with no "r" attribute follows the previous one.
func (c *sheetCorrections) scanElement(decoder *xml.Decoder, element xml.StartElement, cell *scannedCell) (err error) {
	reference := getAttribute(element, "r")
	switch element.Name.Local {
	case "row":
		*cell = scannedCell{row: cell.row + 1}
		if reference != "" {
			cell.row, err = strconv.Atoi(reference)
		}
	case "c":
		*cell = scannedCell{row: cell.row, column: cell.column + 1, valueType: getAttribute(element, "t")}
		if reference != "" {
			cell.column, _, err = excelize.CellNameToCoordinates(reference)
		}
	case "f":
		cell.hasFormula = true
	case "v":
		if cell.hasFormula {
			err = decoder.DecodeElement(&cell.value, &element)
			cell.hasValue = true
		}
	case "is":
		cell.hasValue = true
	case "mergeCell":
		err = c.addMergedRange(getAttribute(element, "ref"))
	}
	return err
}

// addFormula records cell, which has a formula, if its saved value is missing or contains escapes.
func (c *sheetCorrections) addFormula(cell scannedCell, needsCalculation bool) {
	isString := cell.valueType == "str" || cell.valueType == "inlineStr"
	isMissing := !cell.hasValue || cell.value == "" && !isString
	// XlsxWriter saves 0 for every formula, and leaves the calculation to Excel.
	isPlaceholder := needsCalculation && cell.value == "0" && !isString

	switch {
	case isMissing || isPlaceholder:
		c.uncalculatedColumns[cell.row] = cmp.Or(c.uncalculatedColumns[cell.row], cell.column)
	case cell.valueType == "str" && characterEscape.MatchString(cell.value):
		c.escapedColumns[cell.row] = append(c.escapedColumns[cell.row], cell.column)
	}
}

func (c *sheetCorrections) addMergedRange(reference string) error {
	first, last, _ := strings.Cut(reference, ":")
	left, top, err := excelize.CellNameToCoordinates(first)
	if err != nil {
		return err
	}
	right, bottom, err := excelize.CellNameToCoordinates(cmp.Or(last, first))
	if err != nil {
		return err
	}
	c.mergedRanges = append(c.mergedRanges, mergedRange{left: left, top: top, right: right, bottom: bottom})
	return nil
}

// characterEscape matches the escape of one UTF-16 code unit, which a workbook uses for control characters.
var characterEscape = regexp.MustCompile(`_x[0-9A-Fa-f]{4}_`)

func decodeEscape(escape []byte) []byte {
	code, _ := strconv.ParseUint(string(escape[2:6]), 16, 16) // characterEscape has matched four hexadecimal digits.
	return []byte(string(rune(code)))
}

// newCorrector returns a function that corrects each record of one pass over the sheet, in row order.
func (c *sheetCorrections) newCorrector() func(*record) {
	upcoming := c.mergedRanges
	var active []mergedRange
	return func(rec *record) {
		c.correctFormulas(rec)

		active = slices.DeleteFunc(active, func(merged mergedRange) bool { return merged.bottom < rec.line })
		for len(upcoming) > 0 && upcoming[0].top <= rec.line {
			merged := upcoming[0]
			if merged.left <= len(rec.cells) {
				merged.value = rec.cells[merged.left-1]
			}
			active = append(active, merged)
			upcoming = upcoming[1:]
		}
		applyMergedRanges(rec, active)
	}
}

// correctFormulas decodes the escapes in the formula results of rec, and sets rec.err if a formula has no saved value.
func (c *sheetCorrections) correctFormulas(rec *record) {
	for _, column := range c.escapedColumns[rec.line] {
		if column <= len(rec.cells) {
			rec.cells[column-1] = characterEscape.ReplaceAllFunc(rec.cells[column-1], decodeEscape)
		}
	}

	column, ok := c.uncalculatedColumns[rec.line]
	if !ok {
		return
	}
	name, _ := excelize.CoordinatesToCellName(column, rec.line) // The row iterator rejects coordinates that are out of range.
	rec.err = fmt.Errorf("cell %s of sheet %q has a formula with no saved value: "+
		"open the workbook in Excel, or recalculate it in LibreOffice, and save it; or write values in place of formulas", name, c.sheet)
	// The header search must not skip the row as an empty one.
	if column <= len(rec.cells) {
		rec.cells[column-1] = []byte("=")
	}
}

// applyMergedRanges clears the cells that the ranges cover, and repeats each range's value in its left column.
// A row with no value of its own stays empty, because Excel shows it as part of the row above.
func applyMergedRanges(rec *record, ranges []mergedRange) {
	for _, merged := range ranges {
		clear(rec.cells[min(merged.left-1, len(rec.cells)):min(merged.right, len(rec.cells))])
	}
	startsValue := func(merged mergedRange) bool { return merged.top == rec.line && !isBlank(merged.value) }
	if len(ranges) == 0 || rec.countNonBlankCells() == 0 && !slices.ContainsFunc(ranges, startsValue) {
		return
	}
	for _, merged := range ranges {
		if merged.left <= len(rec.cells) {
			rec.cells[merged.left-1] = merged.value
		}
	}
}
