package config

import (
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/policy"
)

// loadWithVariables loads text with variables as its whole environment.
func loadWithVariables(text string, variables map[string]string) (Config, error) {
	return loadText("holdfast.yaml", text, func(name string) (string, bool) {
		value, ok := variables[name]
		return value, ok
	})
}

func readTestFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	assert.NoError(t, err)
	return string(content)
}

// callHandler returns the output of one call to handler.
func callHandler(t *testing.T, handler handlers.Handler, input string) string {
	t.Helper()
	caller, err := handler.Open(nil)
	assert.NoError(t, err)
	reply, err := caller.Call(t.Context(), &handlers.Request{Input: []byte(input)})
	assert.NoError(t, err)
	return string(reply.Output)
}

func TestLoad_DecodesEveryEncoding(t *testing.T) {
	t.Setenv("SEARCH_HOST", "search.internal")
	breaker := breakers.Settings{}.WithDefaults()
	expected := Config{
		Components: map[string]Component{
			"search": {
				Handler: handlers.HTTP{
					URL: "http://search.internal:8001/search", Method: "get", Headers: map[string]string{"Accept-Language": "fr"},
				},
				Timeout: 90 * time.Second, Retry: policy.Retry{Attempts: 5, MinWait: time.Second, MaxWait: time.Minute},
				Breaker: breakers.Settings{Failures: 2, Window: time.Minute, Cooldown: time.Second},
			},
			"backup": {
				Handler: handlers.HTTP{URL: "http://localhost:8002"}, Timeout: 5 * time.Second,
				Retry: policy.Retry{Attempts: 7, MinWait: 20 * time.Second, MaxWait: 20 * time.Second}, Breaker: breaker,
			},
			"canned": {
				Handler: handlers.Template{Text: "Désolé: no report on {{.input.topic}}.\nIt costs ${{.input.price}}, not ${PRICE}.\n"},
				Timeout: 30 * time.Second, Retry: policy.Retry{Attempts: 3, MinWait: time.Second, MaxWait: 15 * time.Second}, Breaker: breaker,
			},
		},
		Pipelines: map[string]Pipeline{
			"chat": {
				Steps:   []Step{{Name: "chat", Use: []Choice{{Component: "search"}, {Component: "backup"}}}},
				MaxWait: new(time.Duration(0)),
			},
			"research": {MaxWait: new(24 * time.Hour), Steps: []Step{
				{Name: "find", Use: []Choice{{Component: "search"}},
					With: []byte(`{"query":"{{.input.topic}}","limit":5,"ratio":1.50,"big":123456789012345678901234,"deep":[true,null,"7","no"]}`)},
				{
					Name: "write",
					Use: []Choice{
						{Component: "backup", Prompt: "Briefly: {{.steps.find}}"},
						{Component: "canned"},
					},
					Prompt: "Write from {{.steps.find}}",
				},
			}},
		},
		DLQ: DLQ{RedriveAfter: time.Minute}, KeepResults: 36 * time.Hour, Lease: 2 * time.Second,
		StreamResults: new(100_000), ReclaimAfter: 2 * time.Minute,
	}
	actual, err := Load("testdata/holdfast.yaml")
	assert.NoError(t, err)
	assert.DeepEqual(t, "UTF-8", actual, expected)

	utf8Text := readTestFile(t, "testdata/holdfast.yaml")
	utf16Text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(utf8Text)
	assert.NoError(t, err)
	for name, text := range map[string]string{
		"BOM":      "\ufeff" + utf8Text,
		"CRLF":     strings.ReplaceAll(utf8Text, "\n", "\r\n"),
		"UTF-16":   utf16Text,
		"document": "%YAML 1.2\n---\n" + utf8Text + "---\n",
	} {
		actual, err := loadWithFiles(t, text)
		assert.NoError(t, err)
		assert.DeepEqual(t, name, actual, expected)
	}

	_, err = Load("testdata/absent.yaml")
	assert.ErrorIs(t, "missing file", err, fs.ErrNotExist)
}

func TestLoad_ExpandsVariablesAndCollectsSecrets(t *testing.T) {
	const templateLikeValue = "{{.input}}\"\nlease: 1h ${HOST} {"
	cfg, err := loadWithVariables(`
components:
  say: {kind: template, text: "${ODD}{{.input}} ${BLANK:-a}${BLANK} ${MODEL} ${MY_TOKEN}"}
  api:
    kind: http
    url: http://${LOGIN}:${A}@${HOST}:${PORT}/?key=${B}&model=${MODEL}
    headers: {Authorization: "Bearer ${C}", Cookie: "lang=${LANGUAGE}"}
    retry: {attempts: "${PORT}"}
pipelines:
  p: {use: [say, api], with: {password: "${D}", model: "${MODEL}"}}
`, map[string]string{
		"ODD": templateLikeValue, "BLANK": "", "MODEL": "gpt-4o-mini", "HOST": "localhost", "PORT": "81", "LOGIN": "me", "LANGUAGE": "en",
		"A": "pw", "B": "query-key", "C": "tok\n", "D": "word", "MY_TOKEN": "named",
	})
	assert.NoError(t, err)

	assert.DeepEqual(t, "secrets", cfg.Secrets, []string{"named", "pw", "query-key", "tok", "word"})
	expectedOutput := fmt.Sprintf("%q", templateLikeValue+"7 a gpt-4o-mini named")
	assert.Equal(t, "template output", callHandler(t, cfg.Components["say"].Handler, `7`), expectedOutput)
	assert.Equal(t, "attempts", cfg.Components["api"].Retry.Attempts, 81)
	assert.Equal(t, "lease", cfg.Lease, 10*time.Second)
}

func TestLoad_KeepsColonsInListItems(t *testing.T) {
	cfg, err := loadWithVariables(`
components:
  llama3:8b: {kind: template, text: hi}
pipelines:
  a: {use: [llama3:8b], with: [12:30, a:b:c, http://h:1/x?y=1, k: v, {k: v}, "k":v]}
  b:
    use: llama3:8b
    with:
      - k: v
      - k:
          v
      - k:
`, nil)
	assert.NoError(t, err)

	for name, expected := range map[string]string{
		"a": `["12:30","a:b:c","http://h:1/x?y=1",{"k":"v"},{"k":"v"},{"k":"v"}]`,
		"b": `[{"k":"v"},{"k":"v"},{"k":null}]`,
	} {
		assert.Equal(t, "with of "+name, string(cfg.Pipelines[name].Steps[0].With), expected)
	}
}

func TestLoad_PreservesWhitespaceInPrompts(t *testing.T) {
	for written, expected := range map[string]string{
		"a\tb":                  "a\tb",
		"\"Name\tPrice in $\"":  "Name\tPrice in $",
		"|\n      \ta\n      b": "\ta\nb\n",
		"|-\n      Answer: ":    "Answer: ",
		"$USD":                  "$USD",
	} {
		text := "components: {c: {kind: template, text: hi}}\npipelines:\n  p:\n    prompt: " + written + "\n    use: c\n"
		cfg, err := loadWithVariables(text, nil)
		assert.NoError(t, err)
		assert.Equal(t, "prompt "+written, cfg.Pipelines["p"].Steps[0].Prompt, expected)
	}
}

func TestLoad_DecodesEveryKind(t *testing.T) {
	for _, kind := range handlers.Kinds() {
		_, err := loadWithVariables("components: {c: {kind: "+kind.Traits().Kind+", timeut: 1s}}", nil)
		assert.Contains(t, "error for "+kind.Traits().Kind, fmt.Sprint(err), `(did you mean "timeout"?)`)
	}
}

func TestStarter_LoadsAndRuns(t *testing.T) {
	cfg, err := loadWithVariables(Starter(), nil)
	assert.NoError(t, err)
	firstComponent := cfg.Components[cfg.Pipelines["chat"].Steps[0].Use[0].Component]
	assert.Equal(t, "output", callHandler(t, firstComponent.Handler, `"Hello"`), `"You said: Hello"`)

	uncommented := regexp.MustCompile(`(?m)^  # (api:|  )`).ReplaceAllString(Starter(), "  $1")
	cfg, err = loadWithVariables(uncommented, map[string]string{"API_KEY": "k"})
	assert.NoError(t, err)
	assert.Equal(t, "the uncommented component has a handler", cfg.Components["api"].Handler != nil, true)
}

func TestLoad_AcceptsDocumentedExample(t *testing.T) {
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(readTestFile(t, "../docs/configuration.md"))
	_, err := loadWithVariables(example[1], map[string]string{"SEARCH_KEY": "k"})
	assert.NoError(t, err)
}

func TestLoad_DecodesAndValidatesReclaimSettings(t *testing.T) {
	const pipelines = "components: {c: {kind: template, text: a}}\npipelines: {p: {use: [c]}}\n"
	actual, err := loadWithVariables(pipelines+"stream_results: 0\nreclaim_after: 4s\n", nil)
	assert.NoError(t, err)
	assert.Equal(t, "stream_results", *actual.StreamResults, 0)
	assert.Equal(t, "reclaim_after", actual.ReclaimAfter, 4*time.Second)

	for setting, expectedText := range map[string]string{"stream_results: -1": "must not be negative, got -1", "reclaim_after: 3s": "4s"} {
		_, err := loadWithVariables(pipelines+setting, nil)
		if err == nil {
			t.Fatalf("%s: actual no error, expected one", setting)
		}
		assert.Contains(t, "error for "+setting, err.Error(), expectedText)
	}
}
