package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

// loadWithFiles loads yaml from a directory that also has a secret file and several schema files.
func loadWithFiles(t *testing.T, yaml string) (Config, error) {
	t.Helper()
	directory := t.TempDir()
	for name, text := range map[string]string{
		"holdfast.yaml": yaml, "key": "\ufeffk-0123456789\r\n",
		"a.json": "\ufeff{\r\n\t\"required\": [\"${a}\"]\r\n}", "a.yaml": "required: [\"${a}\"]\n",
		"empty.json": "", "truncated.json": `{"type": "obj`, "zero.yaml": "type: number\n\nminimum: 010\n",
	} {
		assert.NoError(t, os.WriteFile(filepath.Join(directory, name), []byte(text), 0o600))
	}
	return Load(filepath.Join(directory, "holdfast.yaml"))
}

func TestLoad_ReadsPricesVerdictsSecretFilesAndSchemas(t *testing.T) {
	cfg, err := loadWithFiles(t, `
components:
  api:
    kind: http
    url: "http://localhost/${file:key}"
    price: {input: 2.50, output: 10, cached_input: 0.25}
    verdicts: {404: reject}
    fallback_on_refusal: false
pipelines:
  inline: {use: api, schema: {required: ["$${a}"]}}
  json: {use: api, schema: a.json}
  yaml: {use: api, schema: a.yaml}
`)
	assert.NoError(t, err)

	api := cfg.Components["api"]
	usage := job.Usage{InputTokens: 4e6, CachedTokens: 2e6, CacheWriteTokens: 1e6, OutputTokens: 1e6}
	assert.Equal(t, "cost", api.Price.ComputeCost(usage), 15.5)
	assert.Equal(t, "verdict of 404", api.Verdicts[404], job.Reject)
	assert.Equal(t, "RejectRefusals", api.RejectRefusals, true)
	assert.Equal(t, "Secrets has the file's content", slices.Contains(cfg.Secrets, "k-0123456789"), true)
	for name, pipeline := range cfg.Pipelines {
		assert.Equal(t, "schema of "+name, string(pipeline.Steps[0].Schema), `{"required":["${a}"]}`)
	}
}

func TestLoad_RejectsInvalidPricesVerdictsSecretFilesAndSchemas(t *testing.T) {
	for _, test := range []struct{ component, step, expected string }{
		{component: `price: {input: "2,50"}`, expected: "must be a number"},
		{component: `price: {input: -1}`, expected: "a price must be"},
		{component: `verdicts: {404: rejct}`, expected: `did you mean "reject"`},
		{component: `verdicts: {4xx: reject}`, expected: "not an HTTP status"},
		{component: `method: "${file:nokey}"`, expected: "nokey"},
		{component: "method: GET", step: ", schema: none.json", expected: "none.json"},
		{component: "method: GET", step: ", schema: {type: objekt}", expected: "not a JSON Schema"},
		{component: "method: GET", step: ", schema: empty.json", expected: "empty.json is empty"},
		{component: "method: GET", step: ", schema: truncated.json", expected: "truncated.json is not valid JSON"},
		{component: "method: GET", step: ", schema: zero.yaml", expected: "zero.yaml:3: minimum is not a number"},
		{component: "method: GET", step: ", schema: {name: string, title: string}", expected: `"name" is not a keyword`},
		{component: "method: GET", step: ", schema: {name: report, strict: true, schema: {type: object}}",
			expected: "any answer would pass"},
	} {
		text := `components: {api: {kind: http, url: "http://localhost", ` + test.component + "}}\n" +
			"pipelines: {p: {use: api" + test.step + "}}"
		_, err := loadWithFiles(t, text)
		assert.Contains(t, text, fmt.Sprint(err), test.expected)
	}
}
