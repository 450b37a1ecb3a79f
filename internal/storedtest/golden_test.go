package storedtest

import (
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

var updateGoldenFiles = flag.Bool("update", false, "rewrite the golden files in testdata")

// assertGolden compares the sorted, distinct lines with testdata/NAME.golden.
func assertGolden(t *testing.T, name string, lines []string) {
	t.Helper()
	path := "testdata/" + name + ".golden"
	slices.Sort(lines)
	actual := slices.Compact(lines)
	if *updateGoldenFiles {
		assert.NoError(t, os.WriteFile(path, []byte(strings.Join(actual, "\n")+"\n"), 0o644))
	}
	content, err := os.ReadFile(path)
	assert.NoError(t, err)
	assert.DeepEqual(t, path, actual, strings.Split(strings.TrimSpace(string(content)), "\n"))
}

// listJSONMembers returns the path and the options of every JSON member of valueType.
func listJSONMembers(prefix string, valueType reflect.Type) (members []string) {
	switch valueType.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return listJSONMembers(prefix, valueType.Elem())
	case reflect.Struct:
	default:
		return nil
	}
	for field := range valueType.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case name == "-" || !field.IsExported():
		case field.Anonymous && name == "":
			members = append(members, listJSONMembers(prefix, field.Type)...)
		default:
			if name == "" {
				name = field.Name
			}
			members = append(members, strings.TrimSpace(prefix+"."+name+" "+options))
			members = append(members, listJSONMembers(prefix+"."+name, field.Type)...)
		}
	}
	return members
}

func TestGolden_JSONMembers(t *testing.T) {
	t.Parallel()
	var members []string
	for name, valueType := range map[string]reflect.Type{
		"record":      reflect.TypeFor[record.Record](),
		"request":     reflect.TypeFor[job.Request](),
		"result":      reflect.TypeFor[job.Job](),
		"row":         reflect.TypeFor[job.Row](),
		"dead_letter": reflect.TypeFor[dlq.DeadLetter](),
		"status":      reflect.TypeFor[client.Status](),
		"batch_state": reflect.TypeFor[client.Batch](),
		"kv.archive":  reflect.TypeFor[store.ArchiveState](),
		"kv.batch":    reflect.TypeFor[store.Batch](),
		"kv.breaker":  reflect.TypeFor[breakers.Status](),
		"kv.lane":     reflect.TypeFor[store.Queue](),
		"kv.pipeline": reflect.TypeFor[store.Pipeline](),
		"kv.shares":   reflect.TypeFor[ratelimit.Shares](),
		"kv.throttle": reflect.TypeFor[ratelimit.Throttle](),
		"report":      reflect.TypeFor[store.Report](),
		"usage":       reflect.TypeFor[admission.UsageDelta](),
		"deficit":     reflect.TypeFor[ratelimit.Deficit](),
	} {
		members = append(members, listJSONMembers(name, valueType)...)
	}
	assertGolden(t, "json_members", members)
}

// subjectVariables replaces the parts of a subject that differ between runs.
var subjectVariables = []struct {
	pattern     *regexp.Regexp
	replacement string
}{
	{pattern: regexp.MustCompile(`(=40|=3D40)\w+`), replacement: "${1}RANDOM"},
	{pattern: regexp.MustCompile(`(\.[01]){6}\.\w+$`), replacement: ".SIZE.RANDOM"},
	{pattern: regexp.MustCompile(`^(holdfast\._j)\.[0-9A-Za-z]{22}$`), replacement: "$1.RANDOM"},
	{pattern: regexp.MustCompile(`\.\d{8}\.`), replacement: ".MINUTE."},
	{pattern: regexp.MustCompile(`^(holdfast\._v\..*|\$O\..*)\.[^.]+$`), replacement: "$1.RANDOM"},
	{pattern: regexp.MustCompile(`^(holdfast\._b\.rows)\.[^.]+`), replacement: "$1.RANDOM"},
}

func normalizeSubject(subject string) string {
	for _, variable := range subjectVariables {
		subject = variable.pattern.ReplaceAllString(subject, variable.replacement)
	}
	return subject
}

// isTimingDependent reports whether the presence of a message in the populated store depends on when it is read.
func isTimingDependent(subject string) bool {
	return strings.HasPrefix(subject, "holdfast._t.two.") || strings.HasPrefix(subject, "holdfast._s.p.")
}

func TestGolden_SubjectsAndHeaders(t *testing.T) {
	t.Parallel()
	server := testenv.StartEmbeddedServer(t)
	populateStore(t, server)
	env := testenv.NewOnServer(t, server, store.DefaultNamespace)

	var lines []string
	headerNames := map[string]bool{}
	streams := env.JS.ListStreams(env.Ctx)
	for listed := range streams.Info() {
		streamName := listed.Config.Name
		lines = append(lines, fmt.Sprint("stream ", streamName, " ", listed.Config.Subjects))
		stream, err := env.JS.Stream(env.Ctx, streamName)
		assert.NoError(t, err)
		info, err := stream.Info(env.Ctx, jetstream.WithSubjectFilter(">"))
		assert.NoError(t, err)
		for subject := range info.State.Subjects {
			if isTimingDependent(subject) {
				continue
			}
			lines = append(lines, "subject "+normalizeSubject(subject))
			message, err := stream.GetLastMsgForSubject(env.Ctx, subject)
			assert.NoError(t, err)
			for name := range message.Header {
				if strings.HasPrefix(name, "Holdfast-") || strings.HasPrefix(name, "Nats-Schedule-Target") {
					headerNames["header "+streamName+" "+name] = true
				}
			}
		}
	}
	assert.NoError(t, streams.Err())

	_, err := env.JS.Consumer(env.Ctx, "HOLDFAST_JOBS", fmt.Sprintf("p_normal_fresh_%.8x", sha256.Sum256([]byte("p.normal.fresh"))))
	assert.NoError(t, err)
	assertGolden(t, "subjects", slices.AppendSeq(lines, maps.Keys(headerNames)))
}

func TestGolden_BatchJobIDs(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	const unusedURL = "http://127.0.0.1:1/v1"
	cfg := holdfast.Config{Components: map[string]holdfast.Component{
		"openai":    {Handler: handlers.OpenAI{URL: unusedURL, Model: "gpt-4o", Params: []byte(`{"temperature":0}`)}},
		"anthropic": {Handler: handlers.Anthropic{URL: unusedURL, Model: "claude-sonnet-5-5"}},
		"http":      {Handler: handlers.HTTP{URL: unusedURL + "?q={{.input}}", Method: "GET"}},
		"mcp":       {Handler: handlers.MCP{URL: unusedURL, Tool: "search"}},
		"search":    {Handler: handlers.LocalSearch{Dir: t.TempDir(), Limit: 3}},
		"template":  {Handler: handlers.Template{Text: "Sorry."}},
	}, Pipelines: map[string]holdfast.Pipeline{}}
	for name := range cfg.Components {
		step := config.Step{Use: []config.Choice{{Component: name}}, Schema: []byte(`{"type": "string"}`),
			Prompt: "Answer: {{.input}}",
			With:   []byte(`{"max_tokens": 5}`)}
		cfg.Pipelines[name] = holdfast.Pipeline{Steps: []config.Step{step}}
	}
	env.StartWorker(cfg).Stop()

	var ids []string
	rows := []job.Row{{Input: []byte(`"café"`)}, {Input: []byte(`{"b": 1, "a": {"z": 1, "y": 2}}`)}, {ID: "row 7", Input: []byte(`[]`)}}
	for name := range cfg.Pipelines {
		_, err := env.Client.SubmitBatch(env.Ctx, client.BatchSpec{Name: name, Pipeline: name}, func(yield func(job.Row, error) bool) {
			for _, row := range rows {
				if !yield(row, nil) {
					return
				}
			}
		}, nil)
		assert.NoError(t, err)
		assert.NoError(t, env.Client.BatchResults(env.Ctx, name, func(row job.Row, result job.Job) error {
			ids = append(ids, result.ID+" "+string(row.Input))
			return nil
		}))
	}
	assertGolden(t, "batch_job_ids", ids)
}

// The key covers the provider's port, which varies, so the test derives it from the request body, and pins that body.
func TestGolden_IdempotencyKeys(t *testing.T) {
	t.Parallel()
	respond := fake.Script(fake.Reply{Text: "{}"})
	httpServer := fake.HTTP(respond)
	openAIServer := fake.OpenAI(respond)
	anthropicServer := fake.Anthropic(respond)
	request := &handlers.Request{
		JobID: "job 1", Step: "draft", Submitted: time.UnixMicro(1_800_000_000_000_001), Schema: []byte(`{"type":"object"}`),
		Input: json.RawMessage(`{"messages":[{"role":"user","content":"Café?"}],"stop":["x"],"max_tokens":9}`),
	}

	var bodies []string
	for server, handler := range map[*fake.Server]handlers.Handler{
		httpServer:      handlers.HTTP{URL: httpServer.URL + "/run"},
		openAIServer:    handlers.OpenAI{URL: openAIServer.URL, Model: "gpt-4o", Params: []byte(`{"temperature":0,"system":"Be brief."}`)},
		anthropicServer: handlers.Anthropic{URL: anthropicServer.URL, Model: "claude-sonnet-5-5"},
	} {
		t.Cleanup(server.Close)
		caller, err := handler.Open(slog.New(slog.DiscardHandler))
		assert.NoError(t, err)
		_, err = caller.Call(t.Context(), request)
		assert.NoError(t, err)
		assert.NoError(t, caller.Close())

		call := server.Calls()[0]
		host := strings.TrimSuffix(strings.TrimPrefix(server.URL, "http://"), "/v1")
		body := regexp.MustCompile(`,"stream":true.*`).ReplaceAllString(call.Body, "}") // The key is that of the unstreamed request.
		hashed := fmt.Sprintf("\"job 1\" 1800000000000001 \"draft\" [\"POST\" %q %q]\n%s", host, call.URI, body)
		assert.Equal(t, "key of "+call.URI, call.Header.Get("Idempotency-Key"), fmt.Sprintf("%.16x", sha256.Sum256([]byte(hashed))))
		bodies = append(bodies, call.URI+" "+body)
	}

	mcpServer := fake.MCP(respond)
	t.Cleanup(mcpServer.Close)
	caller, err := handlers.MCP{URL: mcpServer.URL, Tool: "search"}.Open(slog.New(slog.DiscardHandler))
	assert.NoError(t, err)
	_, err = caller.Call(t.Context(), request)
	assert.NoError(t, err)
	assert.NoError(t, caller.Close())
	assertGolden(t, "idempotency_keys", append(bodies, "mcp "+mcpServer.Calls()[0].Header.Get("Idempotency-Key")))
}

func TestGolden_MetricNames(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	registry := prometheus.NewPedanticRegistry()
	env.StartWorker(testenv.NewConfig(testenv.NewFake(nil)), holdfast.WithRegisterer(registry))
	env.Submit("done")
	env.WaitForJobs(job.Done, "done")

	families, err := registry.Gather()
	assert.NoError(t, err)
	var lines []string
	for _, family := range families {
		line := family.GetName() + " " + family.GetType().String()
		for _, label := range family.GetMetric()[0].GetLabel() {
			line += " " + label.GetName()
		}
		lines = append(lines, line)
	}
	assertGolden(t, "metric_names", lines)
}
