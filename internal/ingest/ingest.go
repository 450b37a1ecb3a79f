// Package ingest turns the messages on the public submit subjects into jobs.
//
// A submission is one such message, which any NATS client can publish to NAMESPACE.submit.PIPELINE. It is acknowledged
// once it is stored as a job or, if it is invalid, as a dead letter. Ingesting a submission twice makes one job.
package ingest

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
)

const (
	retryInterval        = time.Second
	capacityPollInterval = 100 * time.Millisecond
)

// Options configure an Ingester.
type Options struct {
	// Lease is the time after which an unacknowledged submission is redelivered.
	Lease time.Duration
	Log   *slog.Logger
}

// Ingester is one worker's reader of the submit subjects.
type Ingester struct {
	store    *store.Store
	client   *client.Client
	consumer *store.SubmitConsumer
	options  Options
}

// New returns an Ingester that submits jobs through jobClient. It opens a subscription, which only Run closes.
func New(jobStore *store.Store, jobClient *client.Client, options Options) (*Ingester, error) {
	submitConsumer, err := jobStore.NewSubmitConsumer(options.Lease)
	if err != nil {
		return nil, err
	}
	return &Ingester{store: jobStore, client: jobClient, consumer: submitConsumer, options: options}, nil
}

// Run ingests submissions until ctx ends.
func (i *Ingester) Run(ctx context.Context) {
	// commitCtx outlasts ctx by one lease, so that a drain stores the fetched submissions and they need no redelivery.
	commitCtx, cancelCommits := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelCommits()
	stopTimeout := context.AfterFunc(ctx, func() {
		timeutil.Sleep(commitCtx, i.options.Lease)
		cancelCommits()
	})
	defer stopTimeout()

	for i.waitForCapacity(ctx) {
		submissions, fetchErr := i.consumer.Next(ctx)
		err := errors.Join(fetchErr, i.ingestSubmissions(commitCtx, submissions))
		if err != nil && ctx.Err() == nil {
			i.options.Log.Warn("cannot ingest submitted jobs", "error", err)
			timeutil.Sleep(ctx, retryInterval)
		}
	}

	lateSubmissions := i.consumer.Close()
	_ = i.ingestSubmissions(commitCtx, lateSubmissions) // A submission that fails is redelivered after its lease.
}

// waitForCapacity blocks while the storage is nearly full, which leaves the submissions in their stream.
// It reports false once ctx has ended.
func (i *Ingester) waitForCapacity(ctx context.Context) bool {
	if err := i.store.CheckCapacity(); err != nil {
		i.options.Log.Warn("refusing new jobs", "error", err)
		for i.store.CheckCapacity() != nil {
			if !timeutil.Sleep(ctx, capacityPollInterval) {
				return false
			}
		}
		i.options.Log.Info("accepting new jobs again")
	}
	return ctx.Err() == nil
}

// ingestSubmissions stores each submission as a job or as a dead letter, and acknowledges those that it stored.
func (i *Ingester) ingestSubmissions(ctx context.Context, submissions []store.Submission) (err error) {
	// requests[index] is parsed from validSubmissions[index].
	var requests []job.Request
	var validSubmissions []store.Submission
	for _, submission := range submissions {
		request, parseErr := parseSubmission(submission)
		if parseErr != nil {
			err = errors.Join(err, i.storeDeadLetter(ctx, submission, newUndecodableRecord(submission, parseErr)))
			continue
		}
		requests = append(requests, request)
		validSubmissions = append(validSubmissions, submission)
	}

	for index, result := range i.client.SubmitAll(ctx, requests) {
		submission := validSubmissions[index]
		switch {
		case result.Err == nil:
			submission.Ack()
		case errors.Is(result.Err, client.ErrUnknownPipeline), errors.Is(result.Err, client.ErrConflict):
			err = errors.Join(err, i.storeDeadLetter(ctx, submission, newRejectedRecord(submission, requests[index], result.Err)))
		default:
			err = result.Err
		}
	}
	return err
}

// storeDeadLetter stores the dead job rec in place of submission, and acknowledges submission.
func (i *Ingester) storeDeadLetter(ctx context.Context, submission store.Submission, rec record.Record) error {
	if err := i.store.InsertDeadLetter(ctx, rec); err != nil {
		return err
	}
	i.options.Log.Warn("job dead-lettered", "job", rec.ID, "pipeline", rec.Pipeline, "type", rec.Error.Type, "cause", rec.Error.Message)
	submission.Ack()
	return nil
}
