package tmpl

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// secretLiteral is literal text in the tests' templates that no error may quote.
const secretLiteral = "hunter2"

func newSampleScope() *Scope {
	return NewScope([]byte(`{"topic":"a<b","big":12345678901234567891,"price":1.50,"zero":0.0,"n":3,"nil":null,"no":false,
		"obj":{"z":"\u003c\u00e9>","a":[1e3,{}]},"none":{},"list":["x","y"],"empty":[],"code":"{{.input.n}}","my-key":"é½z"}`),
		map[string]json.RawMessage{"first": []byte(`{"points":[1,2]}`), "gone": nil})
}

// newStringScope returns a scope whose input is the string input.
func newStringScope(input string) *Scope { return NewScope(jsonx.String(input), nil) }

func parseTextTemplate(tb testing.TB, source string) *Text {
	tb.Helper()
	parsed, err := Parse(source)
	assert.NoError(tb, err)
	return parsed
}

func parseJSONTemplate(tb testing.TB, source string) *JSON {
	tb.Helper()
	parsed, err := ParseJSON([]byte(source))
	assert.NoError(tb, err)
	return parsed
}

// assertRendered checks that text renders as expected in scope, without an error.
func assertRendered(t *testing.T, description string, text *Text, scope *Scope, expected string) {
	t.Helper()
	actual, err := text.Render(scope)
	assert.ErrorIs(t, description, err, nil)
	assert.Equal(t, description, actual, expected)
}

// assertErrorWithoutSecret checks that the message of err contains expected, and does not contain secretLiteral.
func assertErrorWithoutSecret(t *testing.T, description string, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), secretLiteral) {
		t.Errorf("%s: actual error %v, expected one with %q and without %q", description, err, expected, secretLiteral)
	}
}

func TestRender_EvaluatesActionsOnJSONValues(t *testing.T) {
	for source, expected := range map[string]string{
		`{{.input.topic}} {{.input.code}}`:                                             `a<b {{.input.n}}`,
		`{{.input.big}} {{.input.price}} {{.input.zero}}`:                              `12345678901234567891 1.50 0.0`,
		`{{.input.obj}} {{.input.none}} {{.input.empty}}`:                              `{"z":"<é>","a":[1e3,{}]} {} []`,
		`[{{.input.nil}}{{.steps.gone}}{{.steps.gone.a.b}}]`:                           `[]`,
		`[{{index .steps.gone "a" 0}}{{print .input.nil}}]`:                            `[]`,
		`{{with .steps.gone}}a{{else}}{{.input.n}}{{end}}`:                             `3`,
		`{{range .steps.gone.points}}a{{else}}b{{end}}`:                                `b`,
		`{{range $i, $p := .steps.first.points}}{{index $.input.list $i}}{{end}}`:      `xy`,
		`{{range $k, $v := .input.obj}}{{$k}}={{$v}};{{end}}`:                          `a=[1e3,{}];z=<é>;`,
		`{{or .input.zero .input.nil .input.no .input.none .input.empty "none"}}`:      `none`,
		`{{if .input.zero}}a{{else if .input.n}}b{{end}}`:                              `b`,
		`{{eq .input.n 3}} {{eq .input.price 1.5}} {{eq .input.n 1 3.0}}`:              `true true true`,
		`{{lt .input.n 10}} {{gt .input.big .input.n}} {{ge .input.zero 1}}`:           `true true false`,
		`{{eq .input.nil "x"}} {{ne .input.topic "x"}} {{eq .input.no false}}`:         `false true true`,
		`{{printf "%.1f %03d %v %s" .input.price .input.n .input.price .input.list}}`:  `1.5 003 1.50 ["x","y"]`,
		`{{len .input.list}} {{slice .input.list 1}} {{slice .input.topic 0 99}}`:      `2 ["y"] a<b`,
		`{{slice (index .input "my-key") 0 2}} {{(index .input.obj "a" 0)}}`:           `é½ 1e3`,
		`{{json .input.topic}} {{json .input.nil}} {{.steps}}`:                         `"a<b" null {"first":{"points":[1,2]},"gone":null}`,
		`{{.input.tone | default "calm"}} {{default 1 .input.zero}}`:                   `calm 0.0`,
		`{{with optional .input.a.b}}x{{else}}y{{end}}{{optional (index .input "q")}}`: `y`,
		`{{$o := .input}}{{$o.n}} {{(.input.obj).z}}`:                                  `3 <é>`,
		`{{define "p"}}<{{.n}}>{{end}}{{template "p" .input}}`:                         `<3>`,
		`{{/* nothing */}}`: ``,
	} {
		assertRendered(t, source, parseTextTemplate(t, source), newSampleScope(), expected)
	}
}

func TestRender_ComparesLongNumbersExactly(t *testing.T) {
	scope := NewScope([]byte(`[12345678901234567891,12345678901234567892,1e999999999]`), nil)
	text := parseTextTemplate(t, `{{lt (index .input 0) (index .input 1)}} {{gt (index .input 2) 1}}`)
	assertRendered(t, "comparisons", text, scope, "true true")
}

func TestRender_ErrorsNameTheCauseWithoutLiteralText(t *testing.T) {
	for source, expected := range map[string]string{
		`hunter2 {{.input.topc}}`:              `input has no field "topc" (did you mean "topic"?)`,
		`{{index .input.obj "q"}}`:             `input.obj has no field "q"`,
		`{{if .input.q}}{{end}}`:               `input has no field "q"`,
		`{{.input.topic.q}}`:                   `input.topic is text, and has no field "q"`,
		`{{.input.nil.q}}`:                     `input.nil is null`,
		`{{index .input.list 2}}`:              `input.list is a list of 2`,
		`{{.input.q | printf "hunter2 %s"}}`:   `input has no field "q"`,
		`{{eq .input.n "hunter2"}}`:            `cannot compare a number with text`,
		`{{range .input.n}}{{end}}`:            `range needs a list`,
		`{{"hunter2" 1}}`:                      `non-function`,
		`{{printf .input.n "hunter2" | call}}`: `wrong type`,
	} {
		_, err := parseTextTemplate(t, source).Render(newSampleScope())
		assertErrorWithoutSecret(t, source, err, expected)
	}
}

func TestParse_ErrorsNameTheCauseWithoutLiteralText(t *testing.T) {
	for source, expected := range map[string]string{
		"hunter2\n{{.input":     "on its line 2",
		`{{.topic}}`:            `(did you mean ".input.topic"?)`,
		`{{.Input}}`:            `(did you mean ".input"?)`,
		`{{jsn .input}}`:        `(did you mean "json"?)`,
		`{{.steps.web-search}}`: `index .steps`,
		`{{if .input}}`:         `{{end}} is missing`,
		`{{_get "" .}}`:         `not defined`,
	} {
		_, err := Parse(source)
		assertErrorWithoutSecret(t, source, err, expected)
	}
}

func TestSteps_ListsTheStepsThatATemplateReads(t *testing.T) {
	for source, expected := range map[string][]string{
		`plain {{.input.steps}}`: nil,
		`{{.steps.b.x}}{{index .steps "a-1" 0}}{{optional .steps.b}}`:          {"a-1", "b"},
		`{{with .input}}{{.steps.no}}{{$.steps.a}}{{else}}{{.steps.b}}{{end}}`: {"a", "b"},
		`{{range .steps}}{{.}}{{end}}`:                                         {AllSteps},
		`{{index .steps .input.which}}`:                                        {AllSteps},
		`{{json .}}`:                                                           {AllSteps},
	} {
		actual := parseTextTemplate(t, source).Steps()
		assert.Equal(t, "steps of "+source, fmt.Sprintf("%q", actual), fmt.Sprintf("%q", expected))
	}
}

func TestParseJSON_SingleActionKeepsItsType(t *testing.T) {
	parsed := parseJSONTemplate(t, `{"z": "{{.input.big}}", "{{.key}}": ["{{.input.obj}}", "n={{.input.n}}", 1.0, "\"x"],
		"a": {"s": "{{.input.topic}}", "gone": "{{.steps.gone}}", "b": "{{eq .input.n 3}}"}, "if": "{{if true}}{{.input.n}}{{end}}"}`)
	assert.DeepEqual(t, "steps", parsed.Steps(), []string{"gone"})

	actual, err := parsed.Render(newSampleScope())
	assert.NoError(t, err)
	expected := `{"z":12345678901234567891,"{{.key}}":[{"z":"<é>","a":[1e3,{}]},"n=3",1.0,"\"x"],` +
		`"a":{"s":"a<b","gone":null,"b":true},"if":"3"}`
	assert.Equal(t, "rendered value", string(actual), expected)
}

func TestParseJSON_ErrorHasThePathOfTheTemplate(t *testing.T) {
	_, err := ParseJSON([]byte(`{"a":[1,{"b":"{{"}]}`))
	fieldErr, ok := errors.AsType[*FieldError](err)
	if !ok {
		t.Fatalf("error: actual %#v, expected a *FieldError", err)
	}
	assert.DeepEqual(t, "path", fieldErr.Path, []string{"a", "1", "b"})
}

func TestRender_RejectsOutputOverMaxBody(t *testing.T) {
	scope := newStringScope(strings.Repeat("x", job.MaxBody/2+1))

	_, err := parseTextTemplate(t, `{{.input}}{{.input}}`).Render(scope)
	assert.ErrorIs(t, "text", err, job.ErrTooLarge)

	_, err = parseJSONTemplate(t, `["{{.input}}","{{.input}}"]`).Render(scope)
	assert.ErrorIs(t, "JSON", err, job.ErrTooLarge)
}

func TestRender_LiteralTemplatesDoNotAllocate(t *testing.T) {
	text := parseTextTemplate(t, "plain")
	value := parseJSONTemplate(t, `{"a":"b"}`)

	var textErr, valueErr error
	allocationCount := testing.AllocsPerRun(10, func() {
		_, textErr = text.Render(nil)
		_, valueErr = value.Render(nil)
	})
	assert.NoError(t, errors.Join(textErr, valueErr))
	assert.Equal(t, "allocations", allocationCount, 0)
}

func TestScope_IsSafeForConcurrentUse(t *testing.T) {
	text := parseTextTemplate(t, `{{index .input.list 1}}`)
	scope := newSampleScope()

	var renders sync.WaitGroup
	for range 8 {
		renders.Go(func() { assertRendered(t, "second element", text, scope, "y") })
	}
	renders.Wait()
}

func TestAppend_RejectsPrefixThatEndsInsideAnAction(t *testing.T) {
	for prefix, expected := range map[string]bool{
		`{{.input}} `: true, `{{/* it's */}}`: true, `{{eq .input "`: false, `{{eq .input "}}`: false,
	} {
		_, ok := Append(prefix, "x")
		assert.Equal(t, "appended to "+prefix, ok, expected)
	}
}
