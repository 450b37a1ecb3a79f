package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestLoad_ErrorsHaveLineAndCause(t *testing.T) {
	// Each of these functions returns a file that has text on line 5.
	const components = "components:\n  claude: {kind: template, text: hi}\n"
	inComponent := func(text string) string {
		return "pipelines: {p: {use: claude}}\n" + components + "  c:\n    " + strings.ReplaceAll(text, "\n", "\n    ")
	}
	inHTTPComponent := func(text string) string { return inComponent(text + "\nkind: http\nurl: http://localhost") }
	inPipeline := func(text string) string {
		return components + "pipelines:\n  chat:\n    " + strings.ReplaceAll(text, "\n", "\n    ")
	}
	nestedAliases := "x-0: &a0 [1]\n"
	for i := range 40 {
		nestedAliases += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}

	for _, test := range []struct{ yaml, expected string }{
		{
			yaml:     inPipeline("use:\n  - claude\n  - cluade"),
			expected: `7: pipeline "chat" uses "cluade", which is not a component (did you mean "claude"?)`,
		},
		{
			yaml:     inPipeline("use: [{component: zebra}]"),
			expected: `5: pipeline "chat" uses "zebra", which is not a component (known: claude)`,
		},
		{yaml: inPipeline(`use: "${API_KEY}"`), expected: `5: pipeline "chat" uses "${API_KEY}", which`},
		{yaml: inPipeline("use: []"), expected: `5: pipeline "chat" uses no component`},
		{yaml: inPipeline("use: [{prompt: a}]"), expected: `5: a chain entry of pipeline "chat" needs the key "component"`},
		{yaml: inPipeline("- claude"), expected: `4: pipeline "chat" must be a map`},
		{yaml: inPipeline("use: claude\nsteps: []"), expected: `5: pipeline "chat" has both steps and use`},
		{
			yaml:     inPipeline("use: claude\nprompt: '{{.topic}}'"),
			expected: `6: pipeline "chat": prompt: a template can read .input and .steps`,
		},
		{yaml: inPipeline("use: claude\nwith:\n  a: 1\n  b: '{{'"), expected: `8: pipeline "chat": with.b: the template is malformed`},
		{yaml: inPipeline("use: claude\nwith: {zip: 01234}"), expected: `6: zip is not a number in JSON syntax`},
		{yaml: inPipeline("use: claude\nprompt: {{.input}}"), expected: `put quotes around`},
		{yaml: inPipeline(`prompt: '{{eq .input "${API_KEY}"}}'`), expected: `5: prompt: ${API_KEY} cannot be used inside`},
		{
			yaml:     inPipeline("steps:\n- {name: find, use: claude}\n- name: b\n  use: claude\n  prompt: '{{.steps.fnd}}'"),
			expected: `9: step "b" of pipeline "chat": prompt reads the step "fnd", which is not an earlier step (did you mean "find"?)`,
		},
		{
			yaml:     inPipeline("steps:\n- {name: a, use: claude, with: ['{{.steps.b}}']}\n- {name: b, use: claude}"),
			expected: `6: step "a" of pipeline "chat": with reads the step "b"`,
		},
		{
			yaml:     inPipeline("steps:\n- {name: a, use: claude}\n- {name: a, use: claude}"),
			expected: `7: pipeline "chat" has two steps named "a"`,
		},
		{yaml: inPipeline("steps:\n- {name: a, use: claude}\n- use: claude"), expected: `7: step 2 of pipeline "chat" needs a name`},
		{
			yaml:     strings.Replace(inPipeline("use: claude"), "hi", "'{{.steps.a}}'", 1),
			expected: `5: pipeline "chat": component "claude" reads the step "a"`,
		},
		{yaml: strings.Replace(inPipeline("use: claude"), "chat", "a..b", 1), expected: `4: pipeline "a..b" needs another name`},
		{yaml: inComponent("kind: htp"), expected: `5: component "c" has the unknown kind "htp" (did you mean "http"?)`},
		{
			yaml:     inComponent("url: x"),
			expected: `4: component "c" needs the key "kind", which is one of openai, anthropic, embeddings, http, mcp, local_search, template`,
		},
		{yaml: inComponent("kind: http"), expected: `4: component "c" needs the key "url"`},
		{yaml: inComponent("kind: http\nurl: ${API_KEY}"), expected: `6: component "c": url: it must start with`},
		{yaml: inComponent("{kind: http, url: ${API_KEY}}"), expected: `put quotes around`},
		{yaml: inHTTPComponent("timout: 1s"), expected: `5: component "c" has the unknown key "timout" (did you mean "timeout"?)`},
		{yaml: inHTTPComponent("timeout: 30"), expected: `5: timeout: "30" needs a unit`},
		{yaml: inHTTPComponent("timeout: ${API_KEY}"), expected: `5: timeout: "${API_KEY}" is not a duration`},
		{yaml: inHTTPComponent("timeout: 0s"), expected: `5: timeout must be above zero`},
		{yaml: inHTTPComponent("timeout: -1s"), expected: `5: component "c": timeout cannot be negative`},
		{yaml: inHTTPComponent("timeout: 99999999999d"), expected: `5: timeout: "99999999999d" is over the limit of 10 years`},
		{yaml: inHTTPComponent("timeout:"), expected: `5: timeout has no value`},
		{yaml: inHTTPComponent("retry: patiemt"), expected: `5: component "c": "patiemt" is not a retry preset (did you mean "patient"?)`},
		{yaml: inHTTPComponent("retry: 3"), expected: `5: component "c": retry takes a preset's name or a map`},
		{yaml: inHTTPComponent("retry: {attempts: 0}"), expected: `5: attempts must be a whole number of at least 1`},
		{yaml: inHTTPComponent("retry:\n  max_wait: 1s\n  min_wait: 2s"), expected: `7: component "c": retry.min_wait (2s) is longer`},
		{yaml: inHTTPComponent("headers: [a]"), expected: `5: headers must be a map, not a list`},
		{yaml: inHTTPComponent("headers:\n  A: b\n  Host: '{{.input}}'"), expected: `7: component "c": headers.Host: the host cannot`},
		{yaml: inHTTPComponent("headers: {A: '${UNSET}'}"), expected: `5: A: the variable UNSET is not set`},
		{yaml: inHTTPComponent("method: ${1}"), expected: `5: method: a variable is written`},
		{yaml: inHTTPComponent("method: GET\nmethod: PUT"), expected: `6: the key "method" is set twice`},
		{yaml: inHTTPComponent("method: !env X"), expected: `5: YAML tags are not supported`},
		{yaml: inHTTPComponent("<<: *nowhere"), expected: `5: not valid YAML: unknown anchor 'nowhere'`},
		{yaml: inHTTPComponent("method: caf\xe9"), expected: `5: this is not UTF-8`},
		{yaml: inHTTPComponent("method: \"hunter2"), expected: `5: not valid YAML`},
		{
			yaml:     inPipeline("prompt: Sum up: this"),
			expected: `5: not valid YAML: mapping values are not allowed in this context (put quotes around a value with ": ")`,
		},
		{yaml: inPipeline("with: {limit:5}"), expected: `5: a key within {…} has no value`},
		{yaml: inPipeline("with: {query: tides, moon}"), expected: `5: a key within {…} has no value`},
		{yaml: inPipeline("prompt: \"a \u2028 b\""), expected: `5: this line has an invisible line separator`},
		{yaml: inPipeline("prompt: \x1b[32mgreen"), expected: `5: this line has a control character`},
		{yaml: inPipeline("use: [claude\nprompt: a"), expected: `5: not valid YAML`},
		{yaml: inHTTPComponent("headers: {Authorization: Bearer $API_KEY}"), expected: `5: Authorization: a variable needs braces`},
		{yaml: inComponent("{kind: openai, model: m, api_key: $API_KEY}"), expected: `5: api_key: a variable needs braces`},
		{yaml: inHTTPComponent("method:\u00a0GET"), expected: `no-break space`},
		{yaml: "components:\n\ta: b", expected: `2: not valid YAML: indent with spaces`},
		{yaml: "pipeline: {}", expected: `1: the file has the unknown key "pipeline" (did you mean "pipelines"?)`},
		{yaml: inPipeline("use: [{pool: [claude, cluade]}]"), expected: `uses "cluade", which is not a component`},
		{yaml: inPipeline("use: [{pool: [claude, claude]}]"), expected: `has "claude" twice in one pool`},
		{yaml: inPipeline("use: claude\non_stream_failure: retry"), expected: `on_stream_failure must be continue or error`},
		{
			yaml:     "components: {a: {kind: embeddings, model: small}, b: {kind: embeddings, model: large}}\npipelines: {p: {use: [a, b]}}",
			expected: `whose vectors cannot be compared`,
		},
		{yaml: "# nothing\n", expected: `1: there are no pipelines`},
		{yaml: "- a", expected: `1: the file must be a map`},
		{yaml: "lease: 1s\n---\nlease: 2s", expected: `3: a second YAML document`},
		{yaml: "x-a: &a [*a]", expected: `1: the anchor "a" cannot hold its own alias`},
		{yaml: "x-a: " + strings.Repeat("[", 5000) + strings.Repeat("]", 5000), expected: `1: this is nested deeper`},
		{yaml: nestedAliases, expected: `over the limit of 1048576 values`},
	} {
		_, err := loadWithVariables(test.yaml, map[string]string{"API_KEY": "hunter2"})
		message := fmt.Sprint(err)
		description := fmt.Sprintf("error for %.300q", test.yaml)
		assert.Contains(t, description, message, test.expected)
		assert.Equal(t, description+" starts with the path", strings.HasPrefix(message, "holdfast.yaml:"), true)
		assert.Equal(t, description+" contains the secret", strings.Contains(message, "hunter2"), false)
	}
}
