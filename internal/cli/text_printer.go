package cli

import (
	"io"
	"strings"
)

// TextPrinter writes a text that arrives in parts to standard output, with its control characters escaped.
type TextPrinter struct {
	stdout     io.Writer
	isLineOpen bool
	// heldText is a carriage return at the end of the last part, which is dropped if a line feed follows.
	heldText string
}

// NewTextPrinter returns a printer that has printed nothing.
func (o Output) NewTextPrinter() *TextPrinter { return &TextPrinter{stdout: o.stdout} }

// PrintText writes the next part.
func (p *TextPrinter) PrintText(part string) error {
	part = p.heldText + part
	text := strings.TrimSuffix(part, "\r")
	p.heldText = part[len(text):]
	p.isLineOpen = !strings.HasSuffix(part, "\n")
	_, err := io.WriteString(p.stdout, EscapeControlCharacters(text))
	return err
}

// EndLine writes a line break, unless the text is empty or ends with one.
func (p *TextPrinter) EndLine() error {
	if !p.isLineOpen {
		return nil
	}
	return p.PrintText("\n")
}
