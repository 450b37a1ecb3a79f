package table

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/job"
)

// noSeparator is the separator of a file with one column. It never matches, because checkText refuses NUL.
const noSeparator = 0

var (
	errTextAfterQuote = errors.New(`text follows a closing quote: put the whole cell in quotes, and write each quote inside it as ""`)
	errUnclosedQuote  = errors.New(`a quote is never closed: close it, and write each quote inside the cell as ""`)
)

// delimitedReader reads the records of CSV and TSV. Unlike encoding/csv, it accepts a quote inside an unquoted cell
// (5" nails) and still refuses an unclosed quote, which would make the following rows part of one cell.
type delimitedReader struct {
	*lineReader
	separator byte
	// hasSpaceAfterSeparator means that a space follows each separator, and is not part of the cell.
	hasSpaceAfterSeparator bool
	// cellText and cells are the storage for the current record. Each record reuses them.
	cellText []byte
	cells    [][]byte
}

// initDelimited prepares r to read CSV or TSV.
func (r *Reader) initDelimited(source *textSource, fields []string) error {
	layout := findDelimitedLayout(source, r.format, fields)
	if layout.err != nil {
		return layout.err
	}

	reader, _ := newDelimitedReader(source, layout.separator)
	header := layout.header.cells
	if len(header) == 1 && layout.separator != '\t' && !bytes.Contains(header[0], []byte("\t")) {
		reader.separator = noSeparator
	}
	lacksLeadingSpace := func(cell []byte) bool { return !bytes.HasPrefix(cell, []byte(" ")) }
	reader.hasSpaceAfterSeparator = !slices.ContainsFunc(header[1:], lacksLeadingSpace)
	return r.initTable(reader.readRecord, layout, fields, rejectShortRecords)
}

// findDelimitedLayout parses the start of the file with each candidate separator, and returns the best layout.
// In a tie, the usual separator of format wins.
func findDelimitedLayout(source *textSource, format Format, fields []string) tableLayout {
	separators := []byte(",;\t|")
	if format == TSV {
		separators = []byte("\t,;|")
	}

	var best tableLayout
	for i, separator := range separators {
		reader, isDeclared := newDelimitedReader(source, separator)
		candidate := findHeader(reader.readRecord, fields)
		candidate.separator = reader.separator
		if i == 0 || candidate.isBetterThan(best) {
			best = candidate
		}
		if isDeclared {
			break
		}
	}
	return best
}

// newDelimitedReader returns a reader at the start of the file. If the first line is Excel's "sep=" declaration,
// the reader skips that line and uses the declared separator, and isDeclared is true.
func newDelimitedReader(source *textSource, separator byte) (reader *delimitedReader, isDeclared bool) {
	firstLine, _ := source.newLineReader().readLine() // The first readRecord reports a read error.
	declaration, ok := strings.CutPrefix(strings.ToLower(strings.Trim(string(firstLine), `" `)), "sep=")
	reader = &delimitedReader{lineReader: source.newLineReader(), separator: separator}
	if !ok || declaration == "" || strings.Trim(declaration[1:], ",;\t") != "" {
		return reader, false
	}

	_, _ = reader.readLine() // This line was read without an error above.
	reader.separator = declaration[0]
	return reader, true
}

// readRecord returns the next record, which spans several lines if a quoted cell contains a line break.
func (d *delimitedReader) readRecord() (record, error) {
	remaining, err := d.readLine()
	if err != nil {
		return record{}, err
	}
	rec := record{line: d.lineNumber}
	d.cellText = d.cellText[:0]
	d.cells = d.cells[:0]

	for hasNextCell := true; hasNextCell; {
		fromCellStart := remaining
		cellStartLine := d.lineNumber
		var cell []byte
		afterQuote, isQuoted := bytes.CutPrefix(bytes.TrimLeft(remaining, " "), []byte(`"`))
		if isQuoted {
			cell, remaining, err = d.readQuotedCell(afterQuote, rec.line)
			if err != nil {
				return record{}, err
			}
		}

		var unquotedText []byte
		unquotedText, remaining, hasNextCell = bytes.Cut(remaining, []byte{d.separator})
		switch {
		case !isQuoted:
			cell = d.copyCell(unquotedText)
		case isBlank(unquotedText):
		case cellStartLine == d.lineNumber && (d.separator == '\t' || d.separator == noSeparator):
			// Such files are often written without quoting, so the quotes are part of the cell, as in: "Hello" in French
			cell, remaining, hasNextCell = bytes.Cut(fromCellStart, []byte{d.separator})
			cell = d.copyCell(cell)
		default:
			rec.err = errTextAfterQuote
		}

		d.cells = append(d.cells, cell)
		if d.hasSpaceAfterSeparator {
			remaining = bytes.TrimPrefix(remaining, []byte(" "))
		}
	}
	rec.cells = d.cells
	return rec, nil
}

// copyCell copies cell to d.cellText, because a later cell of the record may read another line into the same memory.
func (d *delimitedReader) copyCell(cell []byte) []byte {
	start := len(d.cellText)
	d.cellText = append(d.cellText, cell...)
	return d.cellText[start:]
}

// readQuotedCell reads a cell into d.cellText. line is the text after the opening quote, and remaining is the text after
// the closing quote. recordLine is the line number for errors.
func (d *delimitedReader) readQuotedCell(line []byte, recordLine int) (cell, remaining []byte, err error) {
	start := len(d.cellText)
	for len(d.cellText) <= job.MaxBody {
		beforeQuote, afterQuote, hasQuote := bytes.Cut(line, []byte(`"`))
		d.cellText = append(d.cellText, beforeQuote...)
		switch {
		case !hasQuote:
			d.cellText = append(d.cellText, '\n')
			line, err = d.readLine()
			if errors.Is(err, io.EOF) {
				return nil, nil, wrapWithLine(recordLine, errUnclosedQuote)
			}
			if err != nil {
				return nil, nil, err
			}
		case len(afterQuote) > 0 && afterQuote[0] == '"':
			d.cellText = append(d.cellText, '"')
			line = afterQuote[1:]
		default:
			return d.cellText[start:], afterQuote, nil
		}
	}
	return nil, nil, wrapWithLine(recordLine, errors.Join(errTooLarge, errors.New("look for a quote that is never closed")))
}
