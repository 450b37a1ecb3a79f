// Command embed runs a worker inside a Go program, and prints a digest of each topic that it is given.
// It calls OpenAI if OPENAI_API_KEY is set, and falls back to a Go function.
//
//	go run ./examples/embed tides glaciers
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/job"
)

// Topic is a job's input. A model receives a string input as the user message.
type Topic string

// Digest is a job's output.
type Digest string

func renderDigest(_ context.Context, topic Topic) (Digest, error) {
	if topic == "" {
		return "", handlers.Reject(errors.New("the topic is empty"))
	}
	return Digest("Nothing new on " + topic + " today."), nil
}

// newConfig returns a Config whose pipeline "digest" tries model, unless it is nil, and then renderDigest.
func newConfig(model handlers.Handler) holdfast.Config {
	cfg := holdfast.Config{
		Components: map[string]holdfast.Component{"plain": {Handler: handlers.Func(renderDigest)}},
		Pipelines:  map[string]holdfast.Pipeline{"digest": holdfast.Chain("plain")},
	}
	if model != nil {
		cfg.Components["gpt"] = holdfast.Component{Handler: model}
		cfg.Pipelines["digest"] = holdfast.Chain("gpt", "plain")
	}
	return cfg
}

func main() {
	var model handlers.Handler
	apiKey := os.Getenv("OPENAI_API_KEY")
	if apiKey != "" {
		model = handlers.OpenAI{Model: "gpt-4o", APIKey: apiKey}
	}
	topics := os.Args[1:]
	if len(topics) == 0 {
		topics = []string{"tides"}
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := runWorker(ctx, newConfig(model), topics, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runWorker serves cfg on a temporary server until it has printed the digest of each topic.
func runWorker(ctx context.Context, cfg holdfast.Config, topics []string, output io.Writer) error {
	// A service would keep its directory, or connect to a cluster with nats.Connect.
	dataDirectory, err := os.MkdirTemp("", "holdfast-embed")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dataDirectory)
	server, err := embedded.Start(embedded.Options{Dir: dataDirectory, Listen: "off"})
	if err != nil {
		return err
	}
	defer server.Close()
	nc, err := server.Connect()
	if err != nil {
		return err
	}

	worker, err := holdfast.New(ctx, nc, cfg)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	printResult := make(chan error, 1)
	go func() {
		defer stop()
		printResult <- printDigests(ctx, worker.Client(), topics, output)
	}()
	err = worker.Run(ctx) // Run drains and returns when ctx ends.
	stop()
	return errors.Join(err, <-printResult)
}

func printDigests(ctx context.Context, jobClient *client.Client, topics []string, output io.Writer) error {
	for _, topic := range topics {
		input, err := json.Marshal(Topic(topic))
		if err != nil {
			return err
		}
		submitted, err := jobClient.Submit(ctx, job.Request{Pipeline: "digest", Input: input})
		if err != nil {
			return err
		}
		result, err := jobClient.Wait(ctx, submitted.ID)
		if err != nil {
			return err
		}
		if result.State != job.Done {
			return fmt.Errorf("the digest of %q is %s: %+v", topic, result.State, result.Error)
		}
		fmt.Fprintf(output, "%s: %s\n", result.ProviderUsed, result.Output)
	}
	return nil
}
