package demo

import (
	"strings"
	"time"

	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/jsonx"
)

const researchPipeline = "research"

// The fake models identify the agent by these prompt prefixes.
const (
	recallPrompt  = "What do you know of "
	analysePrompt = "List as JSON the main points on "
	writePrompt   = "Write a report on "
)

// answerAgentPrompt returns a fake model's answer to an agent's prompt, and "" for any other prompt.
func answerAgentPrompt(prompt string) string {
	request, material, _ := strings.Cut(prompt, "\n")
	if topic, ok := strings.CutPrefix(request, recallPrompt); ok {
		return "Much has been written on " + topic + "."
	}
	if strings.HasPrefix(request, analysePrompt) {
		material, _, _ = strings.Cut(material, "\n") // The following lines hold the schema.
		return `{"points":[` + string(jsonx.String(material)) + `]}`
	}
	if topic, ok := strings.CutPrefix(request, writePrompt); ok {
		return "A report on " + topic + ", from these points: " + material
	}
	return ""
}

// startSearch starts a search tool that never responds, so that every research job is reassigned to the backup agent.
func startSearch() *fake.MCPServer {
	server := fake.MCP(fake.Script(fake.Reply{Hang: true}))
	server.Discard()
	return server
}

// addResearch adds a reduced version of examples/research to cfg, which must already have the model components.
func (d *Demo) addResearch(cfg config.Config) config.Config {
	cfg.Components["search"] = config.Component{Handler: handlers.MCP{URL: d.search.URL, Tool: "search"}}
	researcher := newAgent("researcher", "research", "", "search")
	researcher.With = []byte(`{"query":"{{.input.topic}}"}`)
	researcher.Timeout = time.Second
	cfg.Agents = []config.Agent{
		researcher,
		newAgent("backup_researcher", "research", recallPrompt+"{{.input.topic}}", "primary", "backup"),
		newAgent("analyst", "analysis", analysePrompt+"{{.input.topic}}\n{{.steps.research}}", "primary", "backup"),
		newAgent("writer", "writing", writePrompt+"{{.input.topic}}\n{{.steps.analyse.points}}", "primary", "backup", "small", "canned"),
	}

	cfg.Pipelines[researchPipeline] = config.Pipeline{Steps: []config.Step{
		{Name: "research", Needs: "research"},
		{Name: "analyse", Needs: "analysis", Schema: []byte(`{"type":"object","required":["points"]}`)},
		{Name: "write", Needs: "writing"},
	}}
	return cfg
}

func newAgent(name, capability, prompt string, chain ...string) config.Agent {
	return config.Agent{
		Name:   name,
		Can:    []string{capability},
		Use:    config.Chain(chain...).Steps[0].Use,
		Prompt: prompt,
	}
}
