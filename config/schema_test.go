package config

import (
	"bytes"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/policy"
)

// newSchemaValidator returns a function that validates a file as an editor does: against Schema, with its variables
// unexpanded.
func newSchemaValidator(t *testing.T) func(text string) error {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(Schema()))
	assert.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	assert.NoError(t, compiler.AddResource("schema.json", document))
	schema, err := compiler.Compile("schema.json")
	assert.NoError(t, err)

	return func(text string) error {
		root, syntaxError := parseYAML(text)
		if syntaxError != nil {
			t.Fatalf("%s\n%s", syntaxError.message, text)
		}
		encoded := new(decoder).appendJSON(nil, entry{node: root}, getUnexpandedText)
		instance, err := jsonschema.UnmarshalJSON(bytes.NewReader(encoded))
		assert.NoError(t, err)
		return schema.Validate(instance)
	}
}

func TestSchema_AcceptsEveryExample(t *testing.T) {
	validate := newSchemaValidator(t)
	uncommented := regexp.MustCompile(`(?m)^  # (\w+:|  )`).ReplaceAllString(Starter(), "  $1")
	examples := map[string]string{"the starter, uncommented": uncommented}
	blockPattern := regexp.MustCompile("(?s)```yaml\n((?:components|agents|pipelines):.*?)```")
	for _, pattern := range []string{
		"starter.yaml", "testdata/holdfast.yaml", "../deploy/holdfast.yaml", "../examples/*/holdfast.yaml", "../README.md", "../docs/*.md",
	} {
		paths, err := filepath.Glob(pattern)
		assert.NoError(t, err)
		if len(paths) == 0 {
			t.Errorf("no file matches %s", pattern)
		}
		for _, path := range paths {
			text := readTestFile(t, path)
			if filepath.Ext(path) == ".yaml" {
				examples[path] = text
			}
			for i, block := range blockPattern.FindAllStringSubmatch(text, -1) {
				examples[fmt.Sprint(path, ", block ", i+1)] = block[1]
			}
		}
	}
	for name, text := range examples {
		if err := validate(text); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSchema_RejectsMistakes(t *testing.T) {
	validate := newSchemaValidator(t)
	for _, test := range []struct{ format, valid, invalid string }{
		{format: "%s: {}", valid: "pipelines", invalid: "pipelnes"},
		{format: "components: {a: {kind: %s, text: hi}}", valid: "template", invalid: "templates"},
		{format: "components: {a: {kind: template, text: hi, %s: 5s}}", valid: "timeout", invalid: "timout"},
		{format: "components: {a: {kind: http, url: u, %s: GET}}", valid: "method", invalid: "model"},
		{format: "components: {a: {kind: openai, %s: m}}", valid: "model", invalid: "url"},
		{format: "components: {a: {kind: http, url: u, retry: {%s: 3}}}", valid: "attempts", invalid: "atempts"},
		{format: "components: {a: {kind: http, url: u, limits: {rpm: %s}}}", valid: `"${RPM}"`, invalid: "0"},
		{format: "pipelines: {p: {steps: [{use: [{component: a, %s: hi}]}]}}", valid: "prompt", invalid: "promt"},
		{format: "lease: %s", valid: "1d12h", invalid: "30"},
	} {
		if err := validate(fmt.Sprintf(test.format, test.valid)); err != nil {
			t.Errorf("%s with %s: %v", test.format, test.valid, err)
		}
		if validate(fmt.Sprintf(test.format, test.invalid)) == nil {
			t.Errorf("%s with %s: actual nil, expected an error", test.format, test.invalid)
		}
	}
}

// listKnownNames returns the names that Load suggests for an unknown name in text.
func listKnownNames(t *testing.T, text string) []string {
	_, err := loadWithVariables(text, nil)
	list := regexp.MustCompile(`\(known: (.*)\)`).FindStringSubmatch(fmt.Sprint(err))
	if list == nil {
		t.Fatalf("%s: no names in %v", text, err)
	}
	return strings.Split(list[1], ", ")
}

func TestSchema_HasSameNamesAsLoad(t *testing.T) {
	assertSchemaNames := func(path string, expected []string) {
		var actual []string
		for _, name := range gjson.Get(Schema(), path).Array() {
			actual = append(actual, name.Str)
		}
		slices.Sort(actual)
		assert.DeepEqual(t, path+" in holdfast.schema.json", actual, slices.Sorted(slices.Values(expected)))
	}
	const component = "components: {a: {kind: template, text: hi, %s}}"
	assertSchemaNames("properties.@keys", listKnownNames(t, "zzzz: 1"))
	for definition, text := range map[string]string{
		"backoff":  fmt.Sprintf(component, "retry: {zzzz: 1}"),
		"breaker":  fmt.Sprintf(component, "breaker: {zzzz: 1}"),
		"limits":   fmt.Sprintf(component, "limits: {zzzz: 1}"),
		"price":    fmt.Sprintf(component, "price: {zzzz: 1}"),
		"agent":    "agents: {a: {zzzz: 1}}",
		"pipeline": "pipelines: {p: {zzzz: 1}}",
		"step":     "pipelines: {p: {steps: [{zzzz: 1}]}}",
		"choice":   "pipelines: {p: {use: [{zzzz: 1}]}}",
		"dlq":      "dlq: {zzzz: 1}",
	} {
		assertSchemaNames("definitions."+definition+".properties.@keys", listKnownNames(t, text))
	}
	assertSchemaNames("definitions.retry.anyOf.0.enum", policy.PresetNames())
	assertSchemaNames("definitions.verdicts.additionalProperties.anyOf.0.enum",
		listKnownNames(t, fmt.Sprintf(component, "verdicts: {404: zzzz}")))

	commonKeys := slices.DeleteFunc(listKnownNames(t, fmt.Sprintf(component, "zzzz: 1")),
		func(key string) bool { return key == "text" })
	assertSchemaSettings := func(definition string, handler handlers.Handler) {
		decoders := fieldDecoders{}
		requiredKeys := new(decoder).addSettingDecoders(decoders, reflect.New(reflect.TypeOf(handler)).Elem())
		assertSchemaNames("definitions."+definition+".required", requiredKeys)
		assertSchemaNames("definitions."+definition+".properties.@keys", slices.AppendSeq(slices.Clone(commonKeys), maps.Keys(decoders)))
	}
	assertSchemaSettings("webhook", handlers.Webhook{})
	var kinds []string
	for _, handler := range handlers.Kinds() {
		kinds = append(kinds, handler.Traits().Kind)
		assertSchemaSettings(handler.Traits().Kind, handler)
	}
	assertSchemaNames("definitions.component.properties.kind.anyOf.0.enum", kinds)
	assertSchemaNames("definitions.component.allOf.#.if.properties.kind.const", kinds)
}
