package batchfile

import (
	"encoding/csv"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/job"
)

// signedNumber matches text that a spreadsheet reads as a number although it begins like a formula.
var signedNumber = regexp.MustCompile(`^[+-](\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?$`)

// newDelimitedFormat returns the outputFormat for CSV or TSV. Each row has the input columns, then the result columns.
// If layout has no columns, one column contains the whole input.
func newDelimitedFormat(separator rune, layout Layout) outputFormat {
	return func(w io.Writer) (rowWriter, error) {
		if layout.NeedsBOM {
			if _, err := io.WriteString(w, "\uFEFF"); err != nil {
				return nil, err
			}
		}

		writer := csv.NewWriter(w)
		writer.Comma = separator
		if err := writeCells(writer, buildHeader(layout.Columns)); err != nil {
			return nil, err
		}
		return func(result rowResult) error {
			return writeCells(writer, append(buildInputCells(result, layout.Columns), buildResultCells(result)...))
		}, nil
	}
}

// writeCells escapes the formulas in cells, in place, and writes cells as one row.
func writeCells(writer *csv.Writer, cells []string) error {
	for i, cell := range cells {
		cells[i] = escapeFormula(cell)
	}
	if err := writer.Write(cells); err != nil {
		return err
	}
	writer.Flush()
	return writer.Error()
}

// buildHeader returns inputColumns followed by the result columns.
// If an input column has the name of a result column, the result column gets a numeric suffix.
func buildHeader(inputColumns []string) []string {
	header := slices.Clone(inputColumns)
	if len(header) == 0 {
		header = []string{"input"}
	}
	for _, baseName := range []string{"output", "state", "level", "provider", "tokens", "cost", "error"} {
		name := baseName
		isSameName := func(column string) bool { return strings.EqualFold(column, name) }
		for suffix := 2; slices.ContainsFunc(header, isSameName); suffix++ {
			name = baseName + "_" + strconv.Itoa(suffix)
		}
		header = append(header, name)
	}
	return header
}

func buildInputCells(result rowResult, columns []string) []string {
	input := gjson.ParseBytes(client.ResultOf(result.row, result.job).Input)
	if len(columns) == 0 {
		return []string{formatCell(input)}
	}

	values := input.Map()
	cells := make([]string, len(columns))
	for i, name := range columns {
		cells[i] = formatCell(values[name])
	}
	return cells
}

// buildResultCells shows the tokens and the cost of a shared job only on its first row, so that each column sums to the total.
func buildResultCells(result rowResult) []string {
	j := result.job
	var output, provider, tokens, cost, failure string
	if j.State == job.Done {
		output = formatCell(gjson.ParseBytes(j.Output))
		provider = j.ProviderUsed
	} else if j.State.IsTerminal() {
		code, message := describeFailure(j)
		failure = code + ": " + message
	}
	if j.Usage != (job.Usage{}) && !result.isCostCounted {
		tokens = strconv.FormatInt(j.Usage.InputTokens+j.Usage.OutputTokens, 10)
	}
	if j.CostUSD != nil && !result.isCostCounted {
		cost = formatDecimal(*j.CostUSD)
	}
	return []string{output, string(j.State), string(j.Level), provider, tokens, cost, failure}
}

// formatCell returns the text of a string, and the JSON of any other value.
func formatCell(value gjson.Result) string {
	if value.Type == gjson.String {
		return value.Str
	}
	return value.Raw
}

// escapeFormula prefixes cell with an apostrophe if a spreadsheet would evaluate it as a formula.
func escapeFormula(cell string) string {
	isIgnored := func(character rune) bool { return unicode.IsSpace(character) || unicode.IsControl(character) }
	firstRune, _ := utf8.DecodeRuneInString(strings.TrimLeftFunc(cell, isIgnored))
	if strings.ContainsRune("=+-@＝＋－＠", firstRune) && !signedNumber.MatchString(cell) {
		return "'" + cell
	}
	return cell
}
