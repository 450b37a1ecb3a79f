//go:build linux

package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/tidwall/gjson"
)

// These are the settings of River's own benchmark.
const (
	riverFetchCooldown = 2 * time.Millisecond
	riverPollInterval  = 20 * time.Millisecond
)

type (
	workArgs    jobInput
	waitingArgs jobInput
)

func (workArgs) Kind() string    { return workKind }
func (waitingArgs) Kind() string { return waitingKind }

// riverWorker runs the jobs of workKind.
type riverWorker struct {
	river.WorkerDefaults[workArgs]
	*peerWorker
}

func (w *riverWorker) Work(ctx context.Context, riverJob *river.Job[workArgs]) error {
	if w.providerURL == "" {
		// River has already decoded the arguments, and it encodes a string faster than a json.RawMessage.
		return river.RecordOutput(ctx, riverJob.Args.Text)
	}

	output, err := w.runJob(ctx, riverJob.EncodedArgs)
	if err != nil {
		return err
	}
	return river.RecordOutput(ctx, json.RawMessage(output))
}

// NextRetry selects River's default backoff if retryWait is zero. That is enough for the outage workload:
// 25 attempts, with waits of 1 s, 16 s, 81 s and so on.
func (w *riverWorker) NextRetry(*river.Job[workArgs]) time.Time {
	if w.retryWait == 0 {
		return time.Time{}
	}
	return time.Now().Add(w.retryWait)
}

// riverFailingWorker fails the jobs of waitingKind.
type riverFailingWorker struct {
	river.WorkerDefaults[waitingArgs]
}

func (*riverFailingWorker) Work(context.Context, *river.Job[waitingArgs]) error {
	return errProviderDown
}

func (*riverFailingWorker) NextRetry(*river.Job[waitingArgs]) time.Time {
	return time.Now().Add(waitingJobDelay)
}

func (w *peerWorker) startRiver(ctx context.Context) error {
	pool, err := pgxpool.New(ctx, w.brokerAddress+"&pool_max_conns=32")
	if err != nil {
		return err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, &riverWorker{peerWorker: w})
	river.AddWorker(workers, &riverFailingWorker{})
	riverClient, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		FetchCooldown:     riverFetchCooldown,
		FetchPollInterval: riverPollInterval,
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: w.concurrency}},
		Workers:           workers,
		Logger:            slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}

	// River drops the events that do not fit in the channel. The subscription ends when the client stops.
	events, _ := riverClient.SubscribeConfig(&river.SubscribeConfig{
		ChanSize: 100_000,
		Kinds:    []river.EventKind{river.EventKindJobCompleted},
	})
	go func() {
		for event := range events {
			w.finishedJobs <- gjson.GetBytes(event.Job.EncodedArgs, "n").Int()
		}
	}()
	return riverClient.Start(ctx)
}
