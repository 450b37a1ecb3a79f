package tmpl

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
)

func parseURLTemplate(tb testing.TB, source string) *URL {
	tb.Helper()
	parsed, err := ParseURL(source)
	assert.NoError(tb, err)
	return parsed
}

func parseHeaderTemplate(tb testing.TB, source string) *Text {
	tb.Helper()
	parsed, err := ParseHeader(source)
	assert.NoError(tb, err)
	return parsed
}

func TestURLRender_EscapesValuesAndLiteralText(t *testing.T) {
	for _, test := range []struct{ source, input, expected string }{
		{
			source: "http://h/a/{{.input}}?q={{.input}}", input: "b/c d?&=#%",
			expected: "http://h/a/b%2Fc%20d%3F%26%3D%23%25?q=b%2Fc%20d%3F%26%3D%23%25",
		},
		{source: "http://h/é x/{{.input}}?a=b c", input: "b/c", expected: "http://h/%C3%A9%20x/b%2Fc?a=b%20c"},
		{source: "http://h/%{{.input}}", input: "2F", expected: "http://h/%252F"},
		{source: "http://h?q={{.input | urlquery}}", input: "a b", expected: "http://h?q=a%20b"},
		{source: "http://h/a?q={{.input}}", input: "..", expected: "http://h/a?q=.."},
		{source: "http://h/.{{.input}}", input: "x", expected: "http://h/.x"},
		{source: "http://[::1]:80/a%2Fb", input: "", expected: "http://[::1]:80/a%2Fb"},
	} {
		actual, err := parseURLTemplate(t, test.source).Render(newStringScope(test.input))
		assert.NoError(t, err)
		assert.Equal(t, test.source, actual.String(), test.expected)
	}
}

func TestURLRender_RejectsEmptyAndDotSegments(t *testing.T) {
	for _, input := range []string{".", "..", "a/../..", `..\a`, ""} {
		_, err := parseURLTemplate(t, "http://h/a/{{.input}}/b?key="+secretLiteral).Render(newStringScope(input))
		assertErrorWithoutSecret(t, input, err, "a segment of the path would be")
	}
}

func TestParseURL_RejectsInvalidOriginsAndDotSegments(t *testing.T) {
	for source, expected := range map[string]string{
		"{{.input}}": "cannot come from", "http://{{.input}}/": "cannot come from", "http://h{{.input}}": "cannot come from",
		"http://h:{{.input}}/": "cannot come from", "http://h{{if .input}}/{{end}}": "cannot come from",
		"h/a": "must start with", "ftp://h": "must start with", "": "must start with",
		"http://u:hunter2/x@h/": "no valid host", "http:///a": "no valid host", "http://h:99999": "no valid host",
		"http://h/../{{.input}}": `".."`,
	} {
		_, err := ParseURL(source)
		assertErrorWithoutSecret(t, source, err, expected)
	}
}

func TestParseHeader_RejectsLiteralLineBreak(t *testing.T) {
	for _, source := range []string{secretLiteral + "\nb", "{{.input}}\nb"} {
		_, err := ParseHeader(source)
		assertErrorWithoutSecret(t, source, err, "line break")
	}
}

func TestRender_InputCannotChangeTheStructureOfTheOutput(t *testing.T) {
	address := parseURLTemplate(t, "http://h/a/x{{.input}}x?q={{.input}}&k=v")
	header := parseHeaderTemplate(t, "v {{.input}}")
	body := parseJSONTemplate(t, `["{{.input}}","x{{.input}}"]`)
	assert.NoError(t, flag.Set("rapid.seed", "1"))

	rapid.Check(t, func(t *rapid.T) {
		input := rapid.StringOf(rapid.RuneFrom([]rune("a/\\.?#&=%+ \r\n\x00\"{}-é@:;"))).Draw(t, "input")
		checkURLStructure(t, address, input)

		line, err := header.Render(newStringScope(input))
		if err != nil || strings.ContainsAny(line, "\r\n\x00") {
			t.Fatalf("header: actual %q with error %v, expected one line", line, err)
		}

		var actualElements []string
		expectedElements := []string{input, "x" + input}
		rendered, err := body.Render(newStringScope(input))
		if err == nil {
			err = jsonx.Unmarshal(rendered, &actualElements)
		}
		if err != nil || !slices.Equal(actualElements, expectedElements) {
			t.Fatalf("JSON: actual %q with error %v, expected %q", actualElements, err, expectedElements)
		}

		source, _ := Append("{", input)
		appended, err := Parse(source)
		if err != nil {
			t.Fatalf("result of Append: %v", err)
		}
		if literal, ok := appended.Literal(); !ok || literal != "{"+input {
			t.Fatalf("result of Append: actual %q, expected the literal %q", literal, "{"+input)
		}
	})
}

// checkURLStructure checks that input stays within one path segment and one query value of address.
func checkURLStructure(t *rapid.T, address *URL, input string) {
	rendered, err := address.Render(newStringScope(input))
	if err != nil {
		if !hasDotSegment("x" + input + "x") {
			t.Fatalf("URL: unexpected error: %v", err)
		}
		return
	}

	hasExpectedPath := rendered.Path == "/a/x"+input+"x" && strings.Count(rendered.EscapedPath(), "/") == 2
	hasExpectedQuery := rendered.Query().Get("q") == input && len(rendered.Query()) == 2
	if rendered.Host != "h" || !hasExpectedPath || !hasExpectedQuery {
		t.Fatalf("URL: actual %s, expected %q in one path segment and one query value", rendered, input)
	}
}
