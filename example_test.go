package holdfast_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

type (
	Topic  string
	Digest struct {
		Text string `json:"text"`
	}
)

func renderDigest(_ context.Context, topic Topic) (Digest, error) {
	return Digest{Text: fmt.Sprintf("Nothing new on %s today.", topic)}, nil
}

// A job falls back to a Go function when the model has no credit.
func Example() {
	ctx := context.Background()
	nc, closeNATS := startNATS()
	defer closeNATS()
	openai := fake.OpenAI(fake.Script(fake.Reply{Status: 429, Code: "insufficient_quota"}))
	defer openai.Close()

	worker, err := holdfast.New(ctx, nc, holdfast.Config{
		Components: map[string]holdfast.Component{
			"gpt":   {Handler: handlers.OpenAI{Model: "gpt-4o", APIKey: "not-a-real-key", URL: openai.URL}},
			"plain": {Handler: handlers.Func(renderDigest)},
		},
		Pipelines: map[string]holdfast.Pipeline{"digest": holdfast.Chain("gpt", "plain")},
	})
	panicOnError(err)
	defer runInBackground(worker)()

	result := submitAndWait(worker, "digest", `"tides"`)
	fmt.Println(result.State, result.ProviderUsed, string(result.Output))
	// Output: done plain {"text":"Nothing new on tides today."}
}

// The error that a function returns decides whether the job is rejected, is retried or falls back.
func Example_errors() {
	nc, closeNATS := startNATS()
	defer closeNATS()
	searchArchive := func(_ context.Context, topic Topic) (Digest, error) {
		switch topic {
		case "":
			return Digest{}, handlers.Reject(errors.New("the topic is empty"))
		case "tides":
			return Digest{}, handlers.RetryAfter(errors.New("being written"), 20*time.Millisecond)
		}
		return Digest{}, handlers.Fallback(errors.New("not in the archive"))
	}

	worker, err := holdfast.New(context.Background(), nc, holdfast.Config{
		Components: map[string]holdfast.Component{
			"archive": {Handler: handlers.Func(searchArchive), Retry: policy.Retry{Attempts: 2, MinWait: time.Millisecond}},
			"plain":   {Handler: handlers.Func(renderDigest)},
		},
		Pipelines: map[string]holdfast.Pipeline{"digest": holdfast.Chain("archive", "plain")},
	}, holdfast.WithLogger(slog.New(slog.DiscardHandler)))
	panicOnError(err)
	defer runInBackground(worker)()

	for _, topic := range []string{`""`, `"owls"`, `"tides"`} {
		result := submitAndWait(worker, "digest", topic)
		fmt.Printf("%s is %s, calls: %d\n", topic, result.State, result.Attempts)
	}
	// Output:
	// "" is dead, calls: 1
	// "owls" is done, calls: 2
	// "tides" is done, calls: 3
}

func ExampleWithRegisterer() {
	nc, closeNATS := startNATS()
	defer closeNATS()
	registry := prometheus.NewRegistry()

	worker, err := holdfast.New(context.Background(), nc, holdfast.Config{
		Components: map[string]holdfast.Component{"plain": {Handler: handlers.Func(renderDigest)}},
		Pipelines:  map[string]holdfast.Pipeline{"digest": holdfast.Chain("plain")},
	}, holdfast.WithRegisterer(registry))
	panicOnError(err)
	defer runInBackground(worker)()

	submitAndWait(worker, "digest", `"tides"`)
	families, err := registry.Gather()
	panicOnError(err)
	for _, family := range families {
		if family.GetName() == "holdfast_call_duration_seconds" {
			fmt.Println("calls timed:", family.GetMetric()[0].GetHistogram().GetSampleCount())
		}
	}
	// Output: calls timed: 1
}

func startNATS() (nc *nats.Conn, stop func()) {
	dataDirectory, err := os.MkdirTemp("", "holdfast-example")
	panicOnError(err)
	server, err := embedded.Start(embedded.Options{Dir: dataDirectory, Listen: "off"})
	panicOnError(err)
	nc, err = server.Connect()
	panicOnError(err)
	return nc, func() { panicOnError(errors.Join(server.Close(), os.RemoveAll(dataDirectory))) }
}

func runInBackground(worker *holdfast.Worker) (drain func()) {
	ctx, stop := context.WithCancel(context.Background())
	runResult := make(chan error)
	go func() { runResult <- worker.Run(ctx) }()
	return func() {
		stop()
		panicOnError(<-runResult)
	}
}

func submitAndWait(worker *holdfast.Worker, pipeline, input string) job.Job {
	submitted, err := worker.Client().Submit(context.Background(), job.Request{Pipeline: pipeline, Input: []byte(input)})
	panicOnError(err)
	result, err := worker.Client().Wait(context.Background(), submitted.ID)
	panicOnError(err)
	return result
}

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}
