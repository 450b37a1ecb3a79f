package handlers

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestMCP_ValidatesSettings(t *testing.T) {
	t.Parallel()
	const url = "http://localhost/mcp"
	newMap := func(name, value string) map[string]string { return map[string]string{name: value} }
	for expected, handler := range map[string]MCP{
		"tool: ":                {URL: url},
		"set url to connect":    {Tool: "t"},
		"command: url is set":   {Tool: "t", URL: url, Command: []string{"x"}},
		"command: must start":   {Tool: "t", Command: []string{""}},
		"url: it must start":    {Tool: "t", URL: "localhost"},
		"url: cannot be":        {Tool: "t", URL: url + "/{{.input}}"},
		"headers.A: cannot":     {Tool: "t", URL: url, Headers: newMap("A", "{{.input}}")},
		"headers: applies only": {Tool: "t", Command: []string{"x"}, Headers: newMap("A", "b")},
		"env: applies only":     {Tool: "t", URL: url, Env: newMap("A", "b")},
		"env: a variable":       {Tool: "t", Command: []string{"x"}, Env: newMap("A=b", "")},
	} {
		_, err := handler.Open(nil)
		assertHasPrefix(t, "error", fmt.Sprint(err), expected)
	}
}

func TestMCP_ListsSecrets(t *testing.T) {
	t.Parallel()
	const url = "http://localhost/mcp"
	for expected, handler := range map[string]MCP{
		"Bearer one,one,two": {URL: url + "?api_key=two", Headers: map[string]string{"Authorization": "Bearer one", "X-Team": "a"}},
		"four,one,three,two": {
			Command: []string{"auth-server", "plain", "--token", "one", "--api-key=two", "--mode", "fast"},
			Env:     map[string]string{"GITHUB_TOKEN": "three", "DB": "postgres://u:four@db/x", "MODE": "fast"},
		},
	} {
		actual := handler.Traits().Secrets
		for secret := range strings.SplitSeq(expected, ",") {
			assert.Equal(t, fmt.Sprintf("%q is in %q", secret, actual), slices.Contains(actual, secret), true)
		}
		for _, value := range []string{"fast", "plain", "a"} {
			assert.Equal(t, fmt.Sprintf("%q is in %q", value, actual), slices.Contains(actual, value), false)
		}
	}
}
