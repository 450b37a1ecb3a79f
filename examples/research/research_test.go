package research_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// example is the Config in holdfast.yaml, with a fake provider behind every URL.
type example struct {
	config.Config
	search, tavily, openAI, anthropic *fake.Server
}

func loadExample(t *testing.T) example {
	t.Helper()
	loaded := example{
		search:    fake.MCP(fake.Script(fake.Reply{Text: "Found by the tool."})).Server,
		tavily:    fake.HTTP(fake.Script(fake.Reply{Status: 400})),
		openAI:    fake.OpenAI(answerPrompt),
		anthropic: fake.Anthropic(answerPrompt),
	}
	for variable, provider := range map[string]*fake.Server{
		"SEARCH_MCP_URL": loaded.search, "TAVILY_URL": loaded.tavily,
		"OPENAI_BASE_URL": loaded.openAI, "ANTHROPIC_URL": loaded.anthropic,
	} {
		t.Cleanup(provider.Close)
		t.Setenv(variable, provider.URL)
	}
	for _, variable := range []string{"OPENAI_API_KEY", "ANTHROPIC_API_KEY", "TAVILY_API_KEY"} {
		t.Setenv(variable, "")
	}

	var err error
	loaded.Config, err = config.Load("holdfast.yaml")
	assert.NoError(t, err)
	requireLoopbackURLs(t, loaded.Config)
	return loaded
}

// requireLoopbackURLs stops the test if a component of cfg could call a real service.
func requireLoopbackURLs(t *testing.T, cfg config.Config) {
	t.Helper()
	for name, component := range cfg.Components {
		var url string
		switch handler := component.Handler.(type) {
		case handlers.MCP:
			url = handler.URL
		case handlers.HTTP:
			url = handler.URL
		case handlers.OpenAI:
			url = handler.URL
		case handlers.Anthropic:
			url = handler.URL
		case handlers.LocalSearch, handlers.Template:
			continue
		}
		if !strings.HasPrefix(url, "http://127.0.0.1:") {
			t.Fatalf("URL of %s: actual %q, expected a fake on loopback", name, url)
		}
	}
}

// answerPrompt is the Responder of both models. It echoes the writer's prompt, so that a test can see that step's input.
func answerPrompt(call fake.Call) fake.Reply {
	switch {
	case strings.HasPrefix(call.UserText, "What do you know"):
		return fake.Reply{Text: "From memory."}
	case strings.HasPrefix(call.UserText, "List the main points"):
		return fake.Reply{Text: `{"points":["The Moon"]}`}
	}
	return fake.Reply{Text: "Asked: " + call.UserText}
}

// overrideAnswer makes both models give reply to every request that contains promptPart.
func (e example) overrideAnswer(promptPart string, reply fake.Reply) {
	respond := func(call fake.Call) fake.Reply {
		if strings.Contains(call.Body, promptPart) {
			return reply
		}
		return answerPrompt(call)
	}
	e.openAI.Respond(respond)
	e.anthropic.Respond(respond)
}

func newRequest(id, topic string) job.Request {
	return job.Request{Pipeline: "research", ID: id, Input: []byte(`{"topic":"` + topic + `"}`)}
}

// formatProviders returns "AGENT/COMPONENT" for each step of result that has an output, separated by spaces.
func formatProviders(result job.Job) string {
	var names []string
	for _, step := range result.Steps {
		if step.Output != nil {
			names = append(names, step.Agent+"/"+step.ProviderUsed)
		}
	}
	return strings.Join(names, " ")
}

func TestResearch_EachChainFallsBackToItsLastComponent(t *testing.T) {
	research := loadExample(t)
	env := testenv.New(t)
	env.StartWorker(research.Config)
	env.SubmitAll(newRequest("up", "tides"))
	result := env.WaitForJobs(job.Done, "up")
	assert.Equal(t, "level", result.Level, job.Full)
	assert.Equal(t, "report", string(result.Output),
		`"Asked: Write a short report on tides. Research: Found by the tool. Main points: [\"The Moon\"]"`)

	research.search.Respond(fake.Script(fake.ToolError("no index")))
	research.overrideAnswer("Write a short report", fake.Reply{Refusal: "No."})
	env.SubmitAll(newRequest("down", "tides"))
	result = env.WaitForJobs(job.Done, "down")
	assert.Equal(t, "providers", formatProviders(result), "researcher/notes analyst/gpt writer/canned")
	assert.Equal(t, "report", string(result.Output),
		`"No report on tides could be written. What was found: {\"points\":[\"The Moon\"]}"`)
}

func TestResearch_WriterAnswersWithoutResearcherOrAnalyst(t *testing.T) {
	research := loadExample(t)
	env := testenv.New(t)
	research.Agents[0].Timeout = 300 * time.Millisecond
	research.Pipelines["research"].Steps[1].Optional = true
	research.search.Respond(fake.Script(fake.Reply{Hang: true}))
	research.overrideAnswer("List the main points", fake.Reply{Text: "Sorry, I cannot."})
	env.StartWorker(research.Config)

	env.SubmitAll(newRequest("a", "tides"))
	result := env.WaitForJobs(job.Done, "a")
	assert.Equal(t, "partial", result.Partial, true)
	assert.Equal(t, "providers", formatProviders(result), "backup_researcher/gpt writer/gpt")
	assert.Equal(t, "report", string(result.Output), `"Asked: Write a short report on tides. Research: From memory."`)
	assert.Equal(t, "calls to Tavily after the researcher's timeout", research.tavily.Count(), 0)
	assert.Contains(t, "notice", result.Notice, "backup_researcher", "analyse")
}

func TestResearch_JobsWaitForTheOnlyModel(t *testing.T) {
	const cooldown = time.Second
	research := loadExample(t)
	env := testenv.New(t)
	for i, agent := range research.Agents {
		research.Agents[i].Use = slices.DeleteFunc(agent.Use, func(choice config.Choice) bool {
			return choice.Component == "claude" || choice.Component == "mini"
		})
	}
	gpt := research.Components["gpt"]
	gpt.Breaker = breakers.Settings{Failures: 1, Cooldown: cooldown}
	research.Components["gpt"] = gpt
	research.search.Respond(func(call fake.Call) fake.Reply {
		if strings.Contains(call.Body, "zeppelins") {
			return fake.ToolError("nothing found")
		}
		return fake.Reply{Text: "Found by the tool."}
	})
	research.openAI.SetDown(true)
	env.StartWorker(research.Config)

	start := time.Now()
	env.SubmitAll(newRequest("first", "tides"))
	assert.NoError(t, research.openAI.Await(env.Ctx, 1))
	env.WaitForState(job.Waiting, "first")
	// These jobs need the model for the analyst, and "unknown" also needs it for the backup researcher.
	foundIDs := testenv.NewIDs("found", 8)
	for _, id := range foundIDs {
		env.SubmitAll(newRequest(id, "tides"))
	}
	env.SubmitAll(newRequest("unknown", "zeppelins"))
	for _, id := range append(foundIDs, "unknown") {
		env.WaitForState(job.Waiting, id)
	}
	// The model receives the first failed call, the probe that confirms the outage, and one probe for each cooldown.
	callCount := research.openAI.Count()
	maxCallCount := 2 + int(time.Since(start)/cooldown)
	if callCount > maxCallCount {
		t.Errorf("calls during the outage: actual %d, expected at most %d", callCount, maxCallCount)
	}

	research.openAI.SetDown(false)
	for _, id := range append(foundIDs, "first") {
		assert.Equal(t, "providers of "+id, formatProviders(env.WaitForJobs(job.Done, id)), "researcher/search analyst/gpt writer/gpt")
	}
	unknown := env.WaitForJobs(job.Done, "unknown")
	assert.Equal(t, "providers of unknown", formatProviders(unknown), "backup_researcher/gpt analyst/gpt writer/gpt")
	assert.Equal(t, "searches", research.search.Count(), len(foundIDs)+2)
	assert.Equal(t, "calls to Tavily", research.tavily.Count(), 1)
}
