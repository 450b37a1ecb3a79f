package cli

import (
	"encoding/json"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
)

func TestEscapeControlCharacters_EscapesTerminalControls(t *testing.T) {
	for input, expected := range map[string]string{
		"plain\ttext\r\n日本語 👩‍🔬": "plain\ttext\n日本語 👩‍🔬",
		"\x1b[2J\a\rover\x7f":    `\u001b[2J\u0007\u000dover\u007f`,
		"\u009b31m\u202eabc":     `\u009b31m\u202eabc`,
		"\r\r\n\ufffd\xe2\x80\r": `\u000d` + "\n\ufffd\ufffd\ufffd" + `\u000d`,
		"\x9b31m":                "\ufffd31m",
	} {
		assert.Equal(t, strconv.Quote(input), EscapeControlCharacters(input), expected)
	}
}

func TestEscapeControlCharacters_PreservesJSONValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		expected := rapid.StringOf(rapid.SampledFrom([]rune("a\\\"\r\n\x1b\x7f\u009b\u202e😀"))).Draw(t, "text")
		var actual string
		err := json.Unmarshal([]byte(EscapeControlCharacters(string(jsonx.String(expected)))), &actual)
		if err != nil || actual != expected {
			t.Fatalf("actual %q with error %v, expected %q", actual, err, expected)
		}
	})
}

func TestPage_TableEscapesNewlinesAndTabsInCells(t *testing.T) {
	var page Page
	page.AddTable([][]string{{"ID", "STATE"}, {"a\nb\tc", "done"}})
	assert.Equal(t, "table", page.text.String(), "ID       STATE\na\\nb\\tc  done\n")
}

func TestQuote_QuotesOnlyWhenShellRequiresIt(t *testing.T) {
	for input, expected := range map[string]string{"a/b-1": "a/b-1", "": "''", "it's $HOME": `'it'\''s $HOME'`} {
		assert.Equal(t, input, QuoteShellWord(input), expected)
	}
}
