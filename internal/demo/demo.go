// Package demo is what "worker demo" runs: fake providers with scripted failures, pipelines that use them,
// and a load of one job per second.
package demo

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/policy"
)

const (
	chatPipeline = "chat"
	// markerPipeline identifies a namespace as one that the demo created.
	markerPipeline = "demo"

	// primaryAttempts is the retry limit of the first model of the chain, and fallbackAttempts that of each other.
	primaryAttempts  = 3
	fallbackAttempts = 1
)

// Demo holds three running fake models and a fake search tool.
type Demo struct {
	primary, backup, small *provider
	search                 *fake.MCPServer
	// runID makes this run's job ids differ from those of earlier runs on the same data directory.
	runID string
}

// Start starts the fake providers.
func Start() *Demo {
	return &Demo{
		primary: startProvider(fake.OpenAI),
		backup:  startProvider(fake.Anthropic),
		small:   startProvider(fake.OpenAI),
		search:  startSearch(),
		runID:   time.Now().Format("150405"),
	}
}

// Close stops the fake providers.
func (d *Demo) Close() {
	d.search.Close()
	for _, model := range d.listModels() {
		model.server.Close()
	}
}

// listModels returns the models in the order of the chat pipeline's chain.
func (d *Demo) listModels() []*provider { return []*provider{d.primary, d.backup, d.small} }

// Config returns the demo's configuration. Its backoffs are short enough to watch, and its prices are fictional.
func (d *Demo) Config() config.Config {
	const apiKey = "demo-key-of-no-value"
	primary := handlers.OpenAI{URL: d.primary.server.URL, Model: "fake-gpt", APIKey: apiKey}
	backup := handlers.Anthropic{URL: d.backup.server.URL, Model: "fake-claude", APIKey: apiKey}
	small := handlers.OpenAI{URL: d.small.server.URL, Model: "fake-mini", APIKey: apiKey}
	return d.addResearch(config.Config{
		Components: map[string]config.Component{
			"primary": newModelComponent(primary, primaryAttempts, config.Price{Input: 2.5, Output: 10}),
			"backup":  newModelComponent(backup, fallbackAttempts, config.Price{Input: 3, Output: 15}),
			"small":   newModelComponent(small, fallbackAttempts, config.Price{Input: 0.15, Output: 0.6}),
			"canned":  {Handler: handlers.Template{Text: "The demo got: {{.input}}"}},
		},
		Pipelines: map[string]config.Pipeline{
			chatPipeline:   config.Chain("primary", "backup", "small"),
			markerPipeline: config.Chain("canned"),
		},
	})
}

func newModelComponent(handler handlers.Handler, attempts int, price config.Price) config.Component {
	return config.Component{
		Handler: handler,
		Price:   &price,
		Timeout: 5 * time.Second,
		Retry:   policy.Retry{Attempts: attempts, MinWait: 200 * time.Millisecond, MaxWait: 2 * time.Second},
		// The scripted failures never open this breaker, so a job whose calls all fail dies instead of waiting.
		Breaker: breakers.Settings{Failures: 20, Window: 10 * time.Second, Cooldown: 5 * time.Second},
	}
}

// CheckNamespace returns an error if a real worker has used namespace, because its jobs would get fake answers.
func CheckNamespace(ctx context.Context, conn *nats.Conn, namespace string) error {
	pipelines, err := listPipelines(ctx, conn, namespace)
	if errors.Is(err, client.ErrNotSetUp) {
		return nil
	}
	if err != nil {
		return err
	}

	isMarker := func(pipeline client.Pipeline) bool { return pipeline.Name == markerPipeline }
	if len(pipelines) > 0 && !slices.ContainsFunc(pipelines, isMarker) {
		return errors.New("this system has real pipelines, whose jobs would get fake answers from the demo: " +
			"choose another --data or --namespace")
	}
	return nil
}

func listPipelines(ctx context.Context, conn *nats.Conn, namespace string) ([]client.Pipeline, error) {
	jobClient, err := client.New(ctx, conn, client.Options{Namespace: namespace})
	if err != nil {
		return nil, err
	}
	defer jobClient.Close()
	return jobClient.Pipelines(ctx)
}
