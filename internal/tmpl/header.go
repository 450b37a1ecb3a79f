package tmpl

import (
	"errors"
	"slices"
	"strings"
	"text/template/parse"
)

// ParseHeader parses the template of an HTTP header's value. A control character that an action prints becomes a
// space, and one in the literal text is an error.
func ParseHeader(source string) (*Text, error) {
	parsed, err := parseWithPrinter(strings.TrimSpace(source), printHeaderValue)
	if err != nil {
		return nil, err
	}

	hasControlCharacter := func(node *parse.TextNode) bool { return strings.ContainsFunc(string(node.Text), isControlCharacter) }
	if strings.ContainsFunc(parsed.literal, isControlCharacter) || slices.ContainsFunc(parsed.literalNodes, hasControlCharacter) {
		return nil, errors.New("a header cannot hold a line break or another control character")
	}
	return parsed, nil
}

func printHeaderValue(value any) string {
	return strings.Map(func(character rune) rune {
		if isControlCharacter(character) {
			return ' '
		}
		return character
	}, toText(value))
}

// isControlCharacter reports whether character is an ASCII control character other than a tab.
func isControlCharacter(character rune) bool {
	return character < ' ' && character != '\t' || character == 0x7f
}
