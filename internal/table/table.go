// Package table streams the rows of a batch's input file as JSON values. It reads JSON, JSON Lines, CSV, TSV, xlsx, plain
// text and OpenAI Batch API files, and detects the format, the separator and the header.
//
// Terms:
//   - A row is the input of one job. In a table (CSV, TSV or xlsx) it is an object with a member for each column.
//   - A record is the list of cells on one line of a table, before the header gives them names.
//   - The fields are the columns that the caller needs. They help to find the header.
//   - A title is a record above the header, such as the name of a report.
package table

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/holdfast/holdfast/job"
)

// Format is a file format.
type Format string

// The formats that Open reads.
const (
	JSONL       Format = "jsonl"
	JSON        Format = "json"
	CSV         Format = "csv"
	TSV         Format = "tsv"
	XLSX        Format = "xlsx"
	Text        Format = "text"
	OpenAIBatch Format = "openai-batch"
)

var errTooLarge = fmt.Errorf("%w: a row must be at most %d MiB", job.ErrTooLarge, job.MaxBody>>20)

// Options say how to read a file.
type Options struct {
	// Format, if empty, is detected from the file's extension, or else from its content.
	Format Format
	// Encoding is a WHATWG encoding label. Empty means UTF-8. A byte order mark overrides it.
	Encoding string
	// Fields are the columns that the caller needs. They locate the header. A column whose name differs from a field
	// only in case or spaces takes the spelling of the field.
	Fields []string
}

// Row is the input of one job.
type Row struct {
	// Line is the number of the line on which the row starts, counted from 1.
	Line int
	// Value is compact JSON. The Reader does not reuse its memory.
	Value json.RawMessage
	// CustomID is the custom_id of a Batch API request.
	CustomID string
	// Err says why the row is invalid, without its line number. The rows after it can still be read.
	Err error
}

// Reader reads the rows of a file in order.
type Reader struct {
	format      Format
	columns     []string
	isPlainUTF8 bool
	// readRow returns the next row. The init method of the format sets it.
	readRow func() (Row, error)
	// closers are closed in order.
	closers []io.Closer
	// err is the first error of readRow, which Next then keeps returning.
	err error
}

// Open reads as much of a file as it needs to find the format and the header.
func Open(path string, options Options) (*Reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r := &Reader{format: options.Format, closers: []io.Closer{file}}
	if err := r.initFormat(file, options); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// initFormat detects the format if r.format is empty, and sets r.readRow for that format.
func (r *Reader) initFormat(file *os.File, options Options) error {
	source, err := newTextSource(file, options.Encoding)
	if err != nil {
		return err
	}
	if err := checkSignature(source.magic); err != nil {
		return err
	}
	if r.format == "" {
		r.format = detectFormat(file.Name(), source, options.Fields)
	}
	r.isPlainUTF8 = r.format != XLSX && !source.isTranscoded && !bytes.HasPrefix(source.magic, []byte(byteOrderMark))

	switch r.format {
	case XLSX:
		return r.initWorkbook(file, options.Fields)
	case CSV, TSV:
		return r.initDelimited(source, options.Fields)
	case JSON, JSONL, OpenAIBatch:
		return r.initJSON(source)
	case Text:
		r.readRow = source.newLineReader().readTextRow
		return nil
	}
	return fmt.Errorf("unknown format %q: use jsonl, json, csv, tsv, xlsx, text or openai-batch", r.format)
}

func detectFormat(path string, source *textSource, fields []string) Format {
	if bytes.HasPrefix(source.magic, []byte(zipSignature)) {
		return XLSX
	}
	extension := strings.ToLower(filepath.Ext(path))
	switch extension {
	case ".jsonl", ".ndjson":
		return JSONL
	case ".json", ".csv", ".tsv", ".xlsx":
		return Format(extension[1:])
	}

	// A .txt file is never JSON, but it can be a table, because Excel saves tab-separated tables with that extension.
	if extension != ".txt" && looksLikeJSON(source) {
		return JSON
	}

	// A line in a list of prompts may equal the name of a field. Taking it for a header would drop the lines above it,
	// so the file must also have the structure of a table.
	layout := findDelimitedLayout(source, CSV, fields)
	hasSeveralColumns := layout.nonBlankCellCount > 1
	hasRegularColumns := hasSeveralColumns && 2*layout.regularRecordCount > len(layout.dataRecords)
	startsWithHeader := layout.header.line == 1 && (extension != ".txt" || hasSeveralColumns)
	isTable := layout.matchedFieldCount > 0 && (hasRegularColumns || startsWithHeader)
	switch {
	case !isTable:
		return Text
	case layout.separator == '\t':
		return TSV
	}
	return CSV
}

// Format returns the actual format of the file, which can differ from Options.Format among the JSON formats.
func (r *Reader) Format() Format { return r.format }

// IsPlainUTF8 reports whether the file is UTF-8 text with no byte order mark.
func (r *Reader) IsPlainUTF8() bool { return r.isPlainUTF8 }

// Columns returns the header of a CSV, TSV or xlsx file, and nil for the other formats.
func (r *Reader) Columns() []string { return r.columns }

// Next returns the next row that is not empty, or io.EOF. After any error, every later call returns the same error.
func (r *Reader) Next() (Row, error) {
	if r.err != nil {
		return Row{}, r.err
	}

	var row Row
	row, r.err = r.readRow()
	if len(row.Value) > job.MaxBody {
		row.Value = nil
		row.Err = errTooLarge
	}
	return row, r.err
}

// Close closes the file.
func (r *Reader) Close() error {
	var err error
	for _, closer := range r.closers {
		err = errors.Join(err, closer.Close())
	}
	r.closers = nil
	return err
}

// wrapWithLine prefixes the message of err with a line number.
func wrapWithLine(line int, err error) error { return fmt.Errorf("line %d: %w", line, err) }
