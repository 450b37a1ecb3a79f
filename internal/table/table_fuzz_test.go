package table

import (
	"bytes"
	"encoding/csv"
	"encoding/json/jsontext"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
)

func overwriteFile(t *testing.T, path string, content []byte) {
	t.Helper()
	assert.NoError(t, os.WriteFile(path, content, 0o600))
}

// For any content, reading terminates, line numbers never decrease, and each valid row is JSON without duplicate names.
func FuzzOpen_TerminatesWithValidRows(f *testing.F) {
	formats := []Format{"", CSV, TSV, JSON, JSONL, Text, OpenAIBatch}
	for _, seed := range []string{
		"id,prompt\r\n1,\"a\n\"\"b\"\r\n", "Report\n\nid;Prompt \n1;a", "sep=:\nid:prompt\n1:a",
		",text\n0,a\n1,b", "a,b\n1,prompt\n2,c",
		"\xff\xfea\x00\t\x00b\x00",
		`[{"a":"],"},2]`, "{\"a\":1}\n{", `{"custom_id":"a","url":"/chat/completions","body":{}}`,
	} {
		for format := range formats {
			f.Add([]byte(seed), uint8(format), true)
			f.Add([]byte(seed), uint8(format), false)
		}
	}
	path := writeTempFile(f, "rows", "")
	f.Fuzz(func(t *testing.T, content []byte, format uint8, hasFields bool) {
		overwriteFile(t, path, content)
		options := Options{Format: formats[int(format)%len(formats)]}
		if hasFields {
			options.Fields = []string{"prompt"}
		}
		reader, err := Open(path, options)
		if err != nil {
			return
		}
		defer func() { _ = reader.Close() }()
		previousLine := 1
		for rowCount := 0; ; rowCount++ {
			row, err := reader.Next()
			if err != nil {
				return
			}
			if rowCount > len(content) || row.Line < previousLine || row.Err == nil && !row.Value.IsValid() {
				t.Fatalf("row %d, after line %d, is %q on line %d", rowCount+1, previousLine, row.Value, row.Line)
			}
			previousLine = row.Line
		}
	})
}

func FuzzOpen_RoundTripsCSVCells(f *testing.F) {
	f.Add(`5" nails`, "a,\n\"b\";\t", uint8(0))
	f.Add(" a", "prompt", uint8(1))
	f.Add("", "é|", uint8(5))
	path := writeTempFile(f, "rows.csv", "")
	f.Fuzz(func(t *testing.T, first, second string, style uint8) {
		// The reader normalizes line endings, removes byte order marks and Ctrl-Z, and refuses NUL.
		if !utf8.ValidString(first) || !utf8.ValidString(second) || strings.ContainsAny(first+second, "\r\x00\x1a\uFEFF") {
			t.Skip()
		}
		var file bytes.Buffer
		writer := csv.NewWriter(&file)
		writer.Comma = rune(",;\t|"[style%4])
		writer.UseCRLF = style&4 != 0
		assert.NoError(t, writer.WriteAll([][]string{{"a", "id", "prompt"}, {first, "1", second}}))
		overwriteFile(t, path, file.Bytes())
		expected := fmt.Sprintf(`2={"a":%s,"id":"1","prompt":%s}`, jsonx.String(first), jsonx.String(second))
		assert.Equal(t, "rows", formatRows(path, Options{Fields: []string{"prompt"}}), expected)
	})
}

func FuzzOpen_RoundTripsJSONValues(f *testing.F) {
	f.Add(`{"a": ["],\\", 1.0]}`)
	f.Add(`"\"["`)
	path := writeTempFile(f, "rows", "")
	f.Fuzz(func(t *testing.T, text string) {
		value := jsontext.Value(text)
		if !value.IsValid() || value.Compact() != nil || strings.Contains(text, "custom_id") {
			t.Skip()
		}
		for format, content := range map[Format]string{
			JSON:  "[" + text + "," + text + "]",
			JSONL: fmt.Sprintf("%s\n%[1]s\n", []byte(value)),
		} {
			overwriteFile(t, path, []byte(content))
			reader, err := Open(path, Options{Format: format})
			assert.NoError(t, err)
			for range 2 {
				row, err := reader.Next()
				assert.NoError(t, err)
				assert.NoError(t, row.Err)
				assert.Equal(t, "value read as "+string(format), string(row.Value), string(value))
			}
			_, err = reader.Next()
			assert.ErrorIs(t, "third row read as "+string(format), err, io.EOF)
			assert.NoError(t, reader.Close())
		}
	})
}
