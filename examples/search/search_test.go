package search_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestSearch_FallsBackFromWebToNotes(t *testing.T) {
	tavily := fake.HTTP(fake.Echo)
	defer tavily.Close()
	duckDuckGo := fake.HTTP(fake.Echo)
	defer duckDuckGo.Close()
	t.Setenv("TAVILY_API_KEY", "tvly-example-key")
	t.Setenv("TAVILY_URL", tavily.URL+"/search")
	t.Setenv("DUCKDUCKGO_URL", duckDuckGo.URL+"/")
	cfg, err := config.Load("holdfast.yaml")
	assert.NoError(t, err)
	for name, component := range cfg.Components {
		if handler, ok := component.Handler.(handlers.HTTP); ok && !strings.HasPrefix(handler.URL, "http://127.0.0.1:") {
			t.Fatalf("URL of %s: actual %q, expected a fake on loopback", name, handler.URL)
		}
	}
	env := testenv.New(t)
	env.StartWorker(cfg)

	const question = `What causes "spring" tides & why?`
	results := fake.Reply{Body: `{"results":[{"title":"Tide","url":"https://example.com/tide","content":"From the web.","score":0.9}]}`}
	summary := fake.Reply{
		Body:   `{"Heading":"Tide","AbstractText":"A summary."}`,
		Header: http.Header{"Content-Type": {"application/x-javascript"}},
	}
	noResults := fake.Reply{Body: `{"results":[]}`}
	noSummary := fake.Reply{Body: `{"Heading":"","AbstractText":"","RelatedTopics":[]}`}
	for _, test := range []struct {
		name                             string
		tavily, duckDuckGo               fake.Reply
		expectedProvider, expectedOutput string
		expectedLevel                    job.Level
	}{
		{
			name: "all up", tavily: results, duckDuckGo: summary,
			expectedProvider: "tavily", expectedOutput: "From the web.", expectedLevel: job.Full,
		},
		{
			name: "over the plan's limit", tavily: fake.Reply{Status: 432}, duckDuckGo: summary,
			expectedProvider: "duckduckgo", expectedOutput: "A summary.", expectedLevel: job.Degraded,
		},
		{
			name: "rejected by both", tavily: fake.Reply{Status: 400}, duckDuckGo: fake.Reply{Status: 202},
			expectedProvider: "notes", expectedOutput: "in line", expectedLevel: job.Degraded,
		},
		{
			name: "nothing on the web", tavily: noResults, duckDuckGo: noSummary,
			expectedProvider: "notes", expectedOutput: `"path":"tides.md"`, expectedLevel: job.Degraded,
		},
	} {
		tavily.Respond(fake.Script(test.tavily))
		duckDuckGo.Respond(fake.Script(test.duckDuckGo))
		env.SubmitAll(job.Request{Pipeline: "search", ID: test.name, Input: jsonx.String(question)})
		result := env.WaitForJobs(job.Done, test.name)
		assert.Equal(t, test.name+": provider", result.ProviderUsed, test.expectedProvider)
		assert.Equal(t, test.name+": level", result.Level, test.expectedLevel)
		assert.Contains(t, test.name+": output", string(result.Output), test.expectedOutput)
	}
	env.SubmitAll(job.Request{Pipeline: "search", ID: "unknown", Input: jsonx.String("zeppelins")})
	assert.Contains(t, "error message", env.WaitForJobs(job.Dead, "unknown").Error.Message, "nothing matches the query")

	assert.Equal(t, "calls to Tavily", tavily.Count(), 5)
	call := tavily.Calls()[0]
	assert.Equal(t, "request to Tavily", call.Method+" "+call.URI, "POST /search")
	assert.Equal(t, "authorization for Tavily", call.Header.Get("Authorization"), "Bearer tvly-example-key")
	assert.Equal(t, "body for Tavily", call.Body, `{"query":`+string(jsonx.String(question))+`,"max_results":5}`)
	call = duckDuckGo.Calls()[0]
	assert.Equal(t, "request to DuckDuckGo", call.Method+" "+call.URI,
		"GET /?format=json&no_html=1&no_redirect=1&skip_disambig=1&q="+url.QueryEscape(question))
}
