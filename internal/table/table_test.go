package table

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

func writeTempFile(tb testing.TB, name, content string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), name)
	assert.NoError(tb, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// formatRows formats each valid row of a file as "line=value", an invalid row as "line!cause", and an error that ends
// the file as "fatal: cause".
func formatRows(path string, options Options) string {
	reader, err := Open(path, options)
	if err != nil {
		return "fatal: " + err.Error()
	}
	defer func() { _ = reader.Close() }()
	var parts []string
	for {
		row, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			return strings.Join(parts, " ")
		case err != nil:
			return strings.Join(append(parts, "fatal: "+err.Error()), " ")
		case row.Err != nil:
			parts = append(parts, fmt.Sprintf("%d!%v", row.Line, row.Err))
		default:
			parts = append(parts, fmt.Sprintf("%d=%s%s", row.Line, row.CustomID, row.Value))
		}
	}
}

func assertHasPrefix(t *testing.T, description, actual, expectedPrefix string) {
	t.Helper()
	if !strings.HasPrefix(actual, expectedPrefix) {
		t.Errorf("%s: actual %q, expected it to start with %q", description, actual, expectedPrefix)
	}
}

func TestOpen_ParsesOrRejectsEachFileVariant(t *testing.T) {
	t.Parallel()
	const row = `{"id":"007","prompt":"é, b"}`
	const batch = `{"custom_id":"a","method":"POST","url":"/v1/chat/completions","body":{"n": 1}}` + "\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("id\tprompt\r\n007\té, b\r\n")
	// An expected value that ends in "…" is a prefix.
	for name, test := range map[string]struct{ content, expected string }{
		"bom.csv":        {content: "\uFEFFid,prompt\r\n007,\"é, b\"\r\n", expected: "2=" + row},
		"mac.csv":        {content: "id,prompt\r007,\"é, b\"\r", expected: "2=" + row},
		"mac-breaks.csv": {content: "id,prompt\r1,\"a\n\n\n\nb\"\r", expected: `2={"id":"1","prompt":"a\n\n\n\nb"}`},
		"excel.txt":      {content: utf16, expected: "2=" + row},
		"semicolon.csv":  {content: "id; PROMPT \n;\n\n007;é, b", expected: "4=" + row},
		"sep.csv":        {content: "sep=:\nid:prompt\n007:é, b", expected: "3=" + row},
		"title.csv":      {content: "Report, May\nid;prompt\n007;é, b", expected: "3=" + row},
		"named.csv":      {content: "Prompt,\nid,prompt\n007,\"é, b\"", expected: "3=" + row},
		"margin.csv":     {content: ",id,prompt,\n,007,\"é, b\",", expected: "2=" + row},
		"stdin":          {content: "id,prompt\n007, \"é, b\"", expected: "2=" + row},
		"breaks.csv": {
			content:  "id,prompt\r\n5\",\"a\r\n\r\n\"\"b\"\r\n2,c",
			expected: `2={"id":"5\"","prompt":"a\n\n\"b"} 5={"id":"2","prompt":"c"}`,
		},
		"one.csv": {
			content:  "prompt\na, b; c\n\"d, e\"\n\"f\" g",
			expected: `2={"prompt":"a, b; c"} 3={"prompt":"d, e"} 4={"prompt":"\"f\" g"}`,
		},
		"unsure.csv":     {content: "text\na, b\nc, d", expected: `fatal: line 1: "text" may be a title…`},
		"twice.csv":      {content: "prompt,Prompt\na,b", expected: "fatal: line 1: columns 1 and 2…"},
		"unnamed.csv":    {content: "prompt,\na,b", expected: "fatal: line 1: column 2 has values…"},
		"pandas.csv":     {content: ",prompt\n0,a", expected: `2={"index":"0","prompt":"a"}`},
		"series.csv":     {content: ",text\n0,a\n1,b", expected: `2={"index":"0","text":"a"} 3={"index":"1","text":"b"}`},
		"chance.csv":     {content: "id,word\n1,prompt\n2,b", expected: "fatal: line 1: this may be the header, but only line 2…"},
		"chance-one.csv": {content: "word\na\nprompt\nb", expected: "fatal: line 1: this may be the header, but only line 3…"},
		"comma.csv":      {content: "Report, May\nid,prompt\n007,\"é, b\"", expected: "3=" + row},
		"preface.csv":    {content: "Saved,May\n\nid,prompt\n007,\"é, b\"", expected: "4=" + row},
		"long.csv":       {content: "id,prompt\n1,a, b", expected: "2!the row has 3 cells…"},
		"short.csv":      {content: "id,prompt\n1", expected: "2!the row has 1 of…"},
		"joined.csv":     {content: "id,prompt\nid,prompt", expected: "2!the row repeats…"},
		"open.csv":       {content: "id,prompt\n1,\"a\n2,b", expected: "fatal: line 2: a quote is never closed…"},
		"empty.csv":      {content: "\n", expected: "fatal: the file is empty…"},
		"latin.csv":      {content: "id,prompt\n1,\xe9", expected: "fatal: line 2: " + errEncoding.Error()},
		"surrogate.txt":  {content: "\xff\xfea\x00\x00\xd8b\x00", expected: "fatal: line 1: " + errEncoding.Error()},
		"lines.txt":      {content: "a, b\r\n\r\n[c]", expected: `1="a, b" 3="[c]"`},
		"spaced.csv":     {content: "id, prompt\n007, a", expected: `2={"id":"007","prompt":"a"}`},
		"fence.csv":      {content: "prompt\n```", expected: "2!the row is a Markdown…"},
		"words":          {content: "cat \nprompt\ndog", expected: `1="cat" 2="prompt" 3="dog"`},
		"batch.json":     {content: "[" + batch + "]", expected: `1=a{"n":1}`},
		"bracket":        {content: "[urgent] a", expected: `1="[urgent] a"`},
		"rows.jsonl":     {content: "{\"a\": 1.0}\n\n{", expected: `1={"a":1.0} 3!not valid JSON…`},
		"rows.json":      {content: "[\n {\"a\":\n [1]},\n \"],\\\"\"\n]\n", expected: `2={"a":[1]} 4="],\""`},
		"array.jsonl":    {content: `[{"a":1},{"a":2}]`, expected: `1={"a":1} 1={"a":2}`},
		"arrays.jsonl":   {content: "[1]\n[2]", expected: `1=[1] 2=[2]`},
		"truncated.json": {content: "[1,\n2", expected: "1=1 fatal: line 2: the file ends…"},
		"batch.jsonl": {
			content:  batch + strings.Replace(batch, "chat/completions", "embeddings", 1),
			expected: `1=a{"n":1} 2!the url is…`,
		},
	} {
		actual := formatRows(writeTempFile(t, name, test.content), Options{Fields: []string{"prompt"}})
		if prefix, ok := strings.CutSuffix(test.expected, "…"); ok {
			assertHasPrefix(t, name, actual, prefix)
		} else {
			assert.Equal(t, name, actual, test.expected)
		}
	}
}

func TestOpen_DecodesNamedEncoding(t *testing.T) {
	t.Parallel()
	path := writeTempFile(t, "a.txt", "caf\xe9")
	for label, expected := range map[string]string{
		"latin1":    `1="café"`,
		"shift_jis": "fatal: line 1",
		"utf-8":     "fatal: line 1",
		"x":         "fatal: unknown --encoding",
	} {
		assertHasPrefix(t, label, formatRows(path, Options{Encoding: label}), expected)
	}
}

func TestNext_RejectsOversizedRow(t *testing.T) {
	t.Parallel()
	huge := strings.Repeat("a", job.MaxBody+1<<20)
	for name, content := range map[string]string{"a.txt": huge, "a.json": `["` + huge + `"]`} {
		actual := formatRows(writeTempFile(t, name, content), Options{})
		if !strings.Contains(actual, errTooLarge.Error()) {
			t.Errorf("%s: actual %.80s, expected %v", name, actual, errTooLarge)
		}
	}
}

func setCellStyle(t *testing.T, workbook *excelize.File, sheet, cell string, style *excelize.Style) {
	t.Helper()
	styleID, err := workbook.NewStyle(style)
	assert.NoError(t, err)
	assert.NoError(t, workbook.SetCellStyle(sheet, cell, cell, styleID))
}

func saveWorkbook(t *testing.T, workbook *excelize.File) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "a.xlsx")
	assert.NoError(t, workbook.SaveAs(path))
	return path
}

func TestOpen_FormatsDefaultWorkbookDatesAsISO(t *testing.T) {
	t.Parallel()
	const (
		shortDateFormat   = 14
		dateAndTimeFormat = 22
		noonOnFebruary1   = 45323.5
	)
	workbook := excelize.NewFile()
	assert.NoError(t, workbook.SetSheetRow("Sheet1", "A1", &[]string{"day", "at"}))
	assert.NoError(t, workbook.SetSheetRow("Sheet1", "A2", &[]float64{noonOnFebruary1, noonOnFebruary1}))
	setCellStyle(t, workbook, "Sheet1", "A2", &excelize.Style{NumFmt: shortDateFormat})
	setCellStyle(t, workbook, "Sheet1", "B2", &excelize.Style{NumFmt: dateAndTimeFormat})

	actual := formatRows(saveWorkbook(t, workbook), Options{})
	assert.Equal(t, "rows", actual, `2={"day":"2024-02-01","at":"2024-02-01 12:00"}`)
}

func TestOpen_SkipsCoverSheetAndFormatsCells(t *testing.T) {
	t.Parallel()
	workbook := excelize.NewFile()
	assert.NoError(t, workbook.SetCellStr("Sheet1", "A1", "Cover"))
	assert.NoError(t, workbook.SetCellStr("Sheet1", "A2", "May"))

	_, err := workbook.NewSheet("Data")
	assert.NoError(t, err)
	assert.NoError(t, workbook.SetCellStr("Data", "A1", "Report"))
	assert.NoError(t, workbook.SetSheetRow("Data", "B2", &[]string{"id", "Prompt "}))
	assert.NoError(t, workbook.SetCellInt("Data", "B4", 7))
	setCellStyle(t, workbook, "Data", "B4", &excelize.Style{CustomNumFmt: new("000")})
	assert.NoError(t, workbook.SetCellStr("Data", "C4", "a"))
	assert.NoError(t, workbook.SetCellStr("Data", "B5", "8"))

	actual := formatRows(saveWorkbook(t, workbook), Options{Fields: []string{"prompt"}})
	assert.Equal(t, "rows", actual, `4={"id":"007","prompt":"a"} 5={"id":"8","prompt":""}`)
}

func TestOpen_RoundTripsCSVCells(t *testing.T) {
	t.Parallel()
	path := writeTempFile(t, "a.csv", "")
	rapid.Check(t, func(t *rapid.T) {
		var file bytes.Buffer
		writer := csv.NewWriter(&file)
		writer.Comma = rapid.SampledFrom([]rune(",;\t")).Draw(t, "separator")
		writer.UseCRLF = rapid.Bool().Draw(t, "crlf")
		cell := rapid.StringOf(rapid.RuneFrom([]rune("aé ,;\t\"\n"))).Draw(t, "cell")
		encodeErr := writer.WriteAll([][]string{{"prompt", "id"}, {cell, "1"}})
		if err := errors.Join(encodeErr, os.WriteFile(path, file.Bytes(), 0o600)); err != nil {
			t.Fatal(err)
		}
		actual := formatRows(path, Options{})
		expected := fmt.Sprintf(`2={"prompt":%s,"id":"1"}`, jsonx.String(cell))
		if actual != expected {
			t.Fatalf("actual %s, expected %s", actual, expected)
		}
	})
}

func BenchmarkNext(b *testing.B) {
	prompt := strings.Repeat("a word, ", 29)
	for name, test := range map[string]struct{ header, row string }{
		"a.csv":   {header: "id,prompt\n", row: `1234567,"` + prompt + "\"\n"},
		"a.jsonl": {row: `{"id":"1","prompt":"` + prompt + "\"}\n"},
	} {
		b.Run(name, func(b *testing.B) {
			reader, err := Open(writeTempFile(b, name, test.header+strings.Repeat(test.row, b.N)), Options{})
			assert.NoError(b, err)
			defer func() { _ = reader.Close() }()
			b.ResetTimer()
			for range b.N {
				row, err := reader.Next()
				if err != nil || row.Err != nil {
					b.Fatal(err, row.Err)
				}
			}
		})
	}
}
