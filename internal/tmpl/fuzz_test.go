package tmpl

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
)

// Any input stays within one path segment, one query value, one header line and one JSON string.
func FuzzValueStaysText(f *testing.F) {
	for _, seed := range []string{"a b+c", "../x", "..", "?a=1&b#c", "%2F", "a\r\nHost: b", `","b":"`, "\x00", "{{.input}}", ""} {
		f.Add(seed)
	}
	address := parseURLTemplate(f, "http://example.com/a/{{.input}}/b?q={{.input}}&r=1")
	header := parseHeaderTemplate(f, "a {{.input}}")
	body := parseJSONTemplate(f, `["{{.input}}","a {{.input}}"]`)

	f.Fuzz(func(t *testing.T, value string) {
		if !utf8.ValidString(value) {
			t.Skip()
		}
		scope := newStringScope(value)

		rendered, err := address.Render(scope)
		if err == nil {
			sent, err := url.Parse(rendered.String())
			assert.NoError(t, err)
			assert.Equal(t, "host", sent.Host, "example.com")
			assert.Equal(t, "path", sent.Path, "/a/"+value+"/b")
			assert.Equal(t, "slashes in the escaped path", strings.Count(sent.EscapedPath(), "/"), 3)
			assert.Equal(t, "query", sent.Query().Encode(), url.Values{"q": {value}, "r": {"1"}}.Encode())
		} else if value != "" && !hasDotSegment(value) {
			t.Fatalf("URL: unexpected error: %v", err)
		}

		line, err := header.Render(scope)
		assert.NoError(t, err)
		assertNoControlCharacter(t, line)

		output, err := body.Render(scope)
		assert.NoError(t, err)
		var elements []string
		assert.NoError(t, json.Unmarshal(output, &elements))
		assert.DeepEqual(t, "JSON elements", elements, []string{value, "a " + value})
	})
}

// With any template, a job cannot change the host, add a dot segment, add a header line or produce invalid JSON.
func FuzzTemplate(f *testing.F) {
	for _, seed := range []string{
		"http://u:p@example.com:80/{{.input.a}}?key=k&q={{.input.b | urlquery}}",
		"http://example.com{{.input.a}}", "http://example.com?{{.input.a}}",
		`{{if .input.a}}{{index .input.b 0}}{{else}}x{{end}}`,
		`{{$x := .input}}`, `{{/* a */}}`, `{{.steps.a.b}}`, `{{define "a"}}{{end}}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		if strings.Contains(source, "range") { // A template's author may write a loop of any length.
			t.Skip()
		}
		scope := NewScope([]byte(`{"a":"@other.example/\r\n","b":[1.0,{"c":null}]}`), nil)

		if address, err := ParseURL(source); err == nil {
			address.Fixed() // It must not panic.
			if rendered, err := address.Render(scope); err == nil {
				assert.Equal(t, "host", rendered.Host, address.base.Host)
				assert.Equal(t, "dot segment in "+rendered.Path, hasDotSegment(rendered.Path), false)
			}
		}
		if header, err := ParseHeader(source); err == nil {
			line, _ := header.Render(scope)
			assertNoControlCharacter(t, line)
		}
		if body, err := ParseJSON(jsonx.String(source)); err == nil {
			if output, err := body.Render(scope); err == nil && !json.Valid(output) {
				t.Fatalf("JSON: actual %q, expected valid JSON", output)
			}
		}
	})
}

func assertNoControlCharacter(t *testing.T, header string) {
	t.Helper()
	if strings.ContainsFunc(header, isControlCharacter) {
		t.Errorf("header: actual %q, expected no control character", header)
	}
}
