package batchfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/table"
	"github.com/holdfast/holdfast/job"
)

// visitSampleRows is a rowIterator over three rows: a done row, a dead row, and a duplicate of the first.
func visitSampleRows(visit func(client.BatchRow) error) error {
	doneRow := client.BatchRow{
		Row: job.Row{ID: "a", Input: json.RawMessage(`"x"`), Source: json.RawMessage(`{"=q.1":"007","State":"-5"}`)},
		Job: job.Job{
			ID: "1", State: job.Done, Level: job.Full, ProviderUsed: "gpt", Output: json.RawMessage(`"=1+1\nok"`),
			Usage: job.Usage{InputTokens: 3, OutputTokens: 4}, CostUSD: new(0.3), RetryCostUSD: new(0.1),
		},
	}
	deadRow := client.BatchRow{
		Row: job.Row{ID: "b", Input: json.RawMessage(`{"=q.1":"@b"}`)},
		Job: job.Job{ID: "2", State: job.Dead, Output: json.RawMessage(`"half"`), Error: &job.Error{Type: job.Rejected, Message: "no"}},
	}
	return errors.Join(visit(doneRow), visit(deadRow), visit(doneRow))
}

// writeSampleFile writes the sample rows to a file named fileName, and returns its content.
func writeSampleFile(t *testing.T, fileName string, layout Layout) string {
	t.Helper()
	outputPath := filepath.Join(t.TempDir(), fileName)
	_, err := writeRows(visitSampleRows, layout, outputPath, nil)
	assert.NoError(t, err)
	return readFile(t, outputPath)
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	assert.NoError(t, err)
	return string(content)
}

func countFiles(t *testing.T, directory string) int {
	t.Helper()
	entries, err := os.ReadDir(directory)
	assert.NoError(t, err)
	return len(entries)
}

func TestWriteRows_TableKeepsInputColumnsAndShowsCostOnce(t *testing.T) {
	t.Parallel()
	const expected = `'=q.1,State,output,state_2,level,provider,tokens,cost,error
007,-5,"'=1+1
ok",done,full,gpt,7,0.3,
'@b,,,dead,,,,,rejected: no
007,-5,"'=1+1
ok",done,full,gpt,,,
`
	layout := Layout{Format: table.CSV, Columns: []string{"=q.1", "State"}}
	assert.Equal(t, "CSV", writeSampleFile(t, "out.CSV", layout), expected)
	assert.Equal(t, "TSV", writeSampleFile(t, "out.tsv", layout), strings.ReplaceAll(expected, ",", "\t"))

	withoutColumns := writeSampleFile(t, "out.csv", Layout{})
	header, _, _ := strings.Cut(withoutColumns, "\n")
	assert.Equal(t, "header without input columns", header, "input,output,state,level,provider,tokens,cost,error")
	assert.Contains(t, "CSV without input columns", withoutColumns, `"{""=q.1"":""@b""}",,dead`)
}

func TestEscapeFormula_EscapesFormulasButNotNumbers(t *testing.T) {
	t.Parallel()
	for _, cell := range []string{"=A1", "+A1", "-1+A1", "@SUM(A1)", "\t=A1", " \r=A1", "＝A1", "-1\n+A1"} {
		assert.Equal(t, "formula", escapeFormula(cell), "'"+cell)
	}
	for _, cell := range []string{"", "a=b", "-1.5", "+44", "-2e-3"} {
		assert.Equal(t, "text or number", escapeFormula(cell), cell)
	}
}

func TestWriteRows_JSONLinesFormatFollowsInputFormat(t *testing.T) {
	t.Parallel()
	// The keys of the inner maps are gjson paths.
	for format, expectedValues := range map[table.Format]map[string]string{
		"": {"..#": "3", "..0.id": "1", "..0.row_id": "a", "..0.input.State": "-5", "..1.input": `{"=q.1":"@b"}`},
		table.OpenAIBatch: {
			"..0.custom_id": "a", "..0.response.status_code": "200", "..0.response.body.choices.0.message.content": "=1+1\nok",
			"..0.response.body.usage.total_tokens": "7", "..1.response": "", "..1.error.code": "rejected",
		},
	} {
		content := writeSampleFile(t, "out.jsonl", Layout{Format: format})
		for path, expected := range expectedValues {
			assert.Equal(t, path+" of "+content, gjson.Get(content, path).String(), expected)
		}
	}
}

func TestSummary_CountsCostOfDuplicateRowsOnce(t *testing.T) {
	t.Parallel()
	var stdout bytes.Buffer
	summary, err := writeRows(visitSampleRows, Layout{}, "-", &stdout)
	assert.NoError(t, err)
	const expected = "Rows:      3: 2 done, 1 dead\nLevels:    2 full\nProviders: 2 gpt\nCost:      $0.3, of which $0.1 on retries"
	assert.Equal(t, "summary", summary.String(), expected)
	assert.Equal(t, "lines on stdout", strings.Count(stdout.String(), "\n"), 3)
}

func TestWriteRows_FailureKeepsExistingFile(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	outputPath := filepath.Join(directory, "out.csv")
	assert.NoError(t, os.WriteFile(outputPath, []byte("old"), 0o600))
	errConnection := errors.New("connection lost")
	visitThenFail := func(visit func(client.BatchRow) error) error {
		return errors.Join(visitSampleRows(visit), errConnection)
	}

	_, err := writeRows(visitThenFail, Layout{}, outputPath, nil)
	assert.ErrorIs(t, "result of writeRows", err, errConnection)
	assert.Equal(t, "content", readFile(t, outputPath), "old")
	assert.Equal(t, "files", countFiles(t, directory), 1)
}

func TestCheckOutput_RejectsUnusablePathsAndLeavesNoFile(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	layout := Layout{Path: filepath.Join(directory, "in.csv")}
	assert.NoError(t, os.WriteFile(layout.Path, nil, 0o600))
	assert.NoError(t, os.Link(layout.Path, filepath.Join(directory, "link.csv")))
	assert.NoError(t, os.Mkdir(filepath.Join(directory, "dir.csv"), 0o700))

	for name, expected := range map[string]string{
		"in.csv":   "is the input",
		"link.csv": "is the input",
		"a.xlsx":   "must end in",
		"no/a.csv": "directory " + filepath.Join(directory, "no"),
		"dir.csv":  "not a file",
	} {
		err := CheckOutput(filepath.Join(directory, name), layout)
		assert.Contains(t, "error for "+name, fmt.Sprint(err), expected)
	}
	assert.NoError(t, CheckOutput(filepath.Join(directory, "new.csv"), layout))
	assert.Equal(t, "files", countFiles(t, directory), 3)
}
