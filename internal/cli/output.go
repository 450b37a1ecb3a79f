package cli

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// Output writes results to standard output and notes to standard error. It escapes terminal control
// characters in both.
type Output struct {
	// JSON is the --json flag.
	JSON           bool
	stdout, stderr io.Writer
}

// NewOutput returns the Output of a command whose flags have been parsed.
func NewOutput(cmd *cobra.Command) Output {
	asJSON, _ := cmd.Flags().GetBool("json") // It is false for a command without the flag.
	return Output{JSON: asJSON, stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()}
}

// Print writes value as JSON with --json, and otherwise the Page that describe fills.
func (o Output) Print(value any, describe func(*Page)) error {
	if o.JSON {
		return WriteJSONLine(o.stdout, value)
	}
	var page Page
	describe(&page)
	_, err := io.WriteString(o.stdout, EscapeControlCharacters(page.text.String()))
	return err
}

// Linef writes one line of a result that has no JSON form.
func (o Output) Linef(format string, args ...any) error {
	_, err := fmt.Fprintln(o.stdout, EscapeControlCharacters(fmt.Sprintf(format, args...)))
	return err
}

// Notef writes one line that is not part of the result to standard error.
func (o Output) Notef(format string, args ...any) {
	fmt.Fprintln(o.stderr, EscapeControlCharacters(fmt.Sprintf(format, args...)))
}

// Page is a result formatted as text for people.
type Page struct{ text bytes.Buffer }

// Linef adds a line.
func (p *Page) Linef(format string, args ...any) { fmt.Fprintf(&p.text, format+"\n", args...) }

// AddTable adds rows in aligned columns. Newlines and tabs in a cell are escaped, so they cannot start a row or a column.
func (p *Page) AddTable(rows [][]string) {
	var table strings.Builder
	writer := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	cellEscaper := strings.NewReplacer("\n", `\n`, "\t", `\t`)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cellEscaper.Replace(EscapeControlCharacters(cell))
		}
		fmt.Fprintln(writer, strings.Join(cells, "\t"))
	}
	_ = writer.Flush() // Writes to a strings.Builder cannot fail.

	for line := range strings.Lines(table.String()) {
		p.Linef("%s", strings.TrimRight(line, " \n"))
	}
}

// AddFields adds a table of names and values, and omits the fields whose value is empty.
func (p *Page) AddFields(fields [][2]string) {
	var rows [][]string
	for _, field := range fields {
		name := field[0]
		value := field[1]
		if value != "" {
			rows = append(rows, []string{name + ":", value})
		}
	}
	p.AddTable(rows)
}

// EscapeControlCharacters escapes the control and bidirectional formatting characters of text, except newlines and
// tabs. It uses JSON's \uXXXX form, so compact JSON keeps its value. It also converts CRLF to LF, and invalid UTF-8
// to U+FFFD.
func EscapeControlCharacters(text string) string {
	var escaped strings.Builder
	copiedLength := 0 // text[:copiedLength] is already in escaped.
	for i := 0; i < len(text); {
		if isPrintableASCII(text[i]) {
			i++
			continue
		}

		character, size := utf8.DecodeRuneInString(text[i:])
		isInvalid := character == utf8.RuneError && size == 1
		if isInvalid || isBidirectionalControl(character) || unicode.IsControl(character) {
			escaped.WriteString(text[copiedLength:i])
			copiedLength = i + size
			if isInvalid {
				escaped.WriteRune(utf8.RuneError)
			} else if !strings.HasPrefix(text[i:], "\r\n") {
				fmt.Fprintf(&escaped, `\u%04x`, character)
			}
		}
		i += size
	}

	if copiedLength == 0 {
		return text
	}
	escaped.WriteString(text[copiedLength:])
	return escaped.String()
}

// isPrintableASCII counts newline and tab as printable.
func isPrintableASCII(character byte) bool {
	return character >= ' ' && character < 0x7f || character == '\n' || character == '\t'
}

// isBidirectionalControl reports whether character changes the order in which a terminal displays the text after it.
func isBidirectionalControl(character rune) bool {
	return character >= 0x202a && character <= 0x202e || character >= 0x2066 && character <= 0x2069
}

// FormatTime formats t in the local zone. It returns "" for the zero time.
func FormatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.RFC3339)
}

// QuoteShellWord returns word as one shell argument, for a command that is printed for the user to copy.
func QuoteShellWord(word string) string {
	needsQuotes := func(character rune) bool {
		return !unicode.IsLetter(character) && !unicode.IsDigit(character) && !strings.ContainsRune("-_./:@", character)
	}
	if word != "" && !strings.ContainsFunc(word, needsQuotes) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// WriteJSONLine writes value as one line of JSON, with terminal control characters escaped.
func WriteJSONLine[T any](w io.Writer, value T) error {
	data, err := jsonx.Marshal(value)
	if err == nil {
		_, err = io.WriteString(w, EscapeControlCharacters(string(append(data, '\n'))))
	}
	return err
}
