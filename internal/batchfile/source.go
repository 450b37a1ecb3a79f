package batchfile

import (
	"context"
	"errors"
	"io"
	"iter"
	"path/filepath"
	"slices"

	"github.com/holdfast/holdfast/internal/table"
	"github.com/holdfast/holdfast/internal/tmpl"
	"github.com/holdfast/holdfast/job"
)

var errFileChanged = errors.New("the file changed while it was read: run the command again")

// SourceOptions say how to read a file. The zero value reads every row, and detects the format and the encoding.
type SourceOptions struct {
	Format   table.Format
	Encoding string
	// IDColumn names the column with the user's own id for each row. Empty means that there is none.
	IDColumn string
	// Limit is the number of rows to read. Zero means all.
	Limit int
}

// Source reads a file as the rows of a batch for one pipeline. Each pass reopens the file and streams it.
type Source struct {
	path         string
	options      SourceOptions
	requirements inputRequirements
	layout       Layout
	// checkedRowCount is the result of Check.
	checkedRowCount int
	promptColumn    string
}

// NewSource reads the start of the regular file at path, to determine its layout.
func NewSource(path string, plan []job.StepPlan, options SourceOptions) (*Source, error) {
	s := &Source{path: path, options: options, requirements: collectRequirements(plan)}
	reader, err := s.openReader()
	if err != nil {
		return nil, err
	}
	defer reader.Close()

	s.layout = Layout{Format: reader.Format(), Columns: reader.Columns(), NeedsBOM: !reader.IsPlainUTF8()}
	s.layout.Path, err = filepath.Abs(path)
	return s, err
}

// Layout returns the format, the columns and the path of the file.
func (s *Source) Layout() Layout { return s.layout }

// PromptColumn returns the first column that was used as the prompt of a direct model, or "" if no row read so far needed one.
func (s *Source) PromptColumn() string { return s.promptColumn }

func (s *Source) openReader() (*table.Reader, error) {
	fields := s.requirements.fields
	// A header takes the spelling of the field that it matches. If a template also uses the id column, the template's
	// spelling must be the only one in fields.
	if s.options.IDColumn != "" && !slices.ContainsFunc(fields, s.isIDColumn) {
		fields = tmpl.Union(fields, []string{s.options.IDColumn})
	}
	return table.Open(s.path, table.Options{Format: s.options.Format, Encoding: s.options.Encoding, Fields: fields})
}

// Rows yields the rows after a successful Check. It ends with an error if a row has become invalid, or if the number
// of rows has changed.
func (s *Source) Rows(ctx context.Context) iter.Seq2[job.Row, error] {
	return func(yield func(job.Row, error) bool) {
		rowCount := 0
		for row, err := range s.readRows(ctx) {
			rowCount++
			if err == nil && (row.validationErr != nil || rowCount > s.checkedRowCount) {
				err = errFileChanged
			}
			if !yield(row.Row, err) || err != nil {
				return
			}
		}
		if rowCount != s.checkedRowCount {
			yield(job.Row{}, errFileChanged)
		}
	}
}

// sourceRow is a row of the file. If validationErr is not nil, the row is invalid and Row may be incomplete.
type sourceRow struct {
	job.Row
	lineNumber    int
	validationErr error
}

// readRows yields the valid and the invalid rows, up to options.Limit. An error that it yields is fatal, and ends the sequence.
func (s *Source) readRows(ctx context.Context) iter.Seq2[sourceRow, error] {
	return func(yield func(sourceRow, error) bool) {
		reader, err := s.openReader()
		if err != nil {
			yield(sourceRow{}, err)
			return
		}
		defer reader.Close()

		for rowCount := 0; s.options.Limit == 0 || rowCount < s.options.Limit; rowCount++ {
			parsed, err := reader.Next()
			if errors.Is(err, io.EOF) {
				return
			}
			if err == nil {
				err = ctx.Err()
			}

			row := sourceRow{lineNumber: parsed.Line, validationErr: parsed.Err}
			if err == nil && row.validationErr == nil {
				row.Row, row.validationErr = s.convertRow(parsed)
			}
			if !yield(row, err) || err != nil {
				return
			}
		}
	}
}
