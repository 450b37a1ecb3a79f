package store

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/state"
	"github.com/holdfast/holdfast/job"
)

type (
	// Table is the values of one kind in the state bucket, by name.
	Table[T any] = state.Table[T]
	// Row is one value of a Table, with its revision.
	Row[T any] = state.Row[T]
	// Topic broadcasts values to the running workers and clients, and stores nothing.
	Topic[T any] = state.Topic[T]
)

// NewTable returns the table whose keys begin with kind. The JSON encoding of T is part of the stored format.
func NewTable[T any](s *Store, kind string) Table[T] { return state.NewTable[T](s.bucket, kind) }

// NewTopic returns the topic with the given name.
func NewTopic[T any](s *Store, name string) Topic[T] {
	return state.NewTopic[T](s.client, s.names.broadcastPrefix+name)
}

// Pipelines returns the table of every pipeline that a worker has ever registered.
func (s *Store) Pipelines() Table[Pipeline] { return NewTable[Pipeline](s, "pipeline") }

// Queues returns the table of every queue that has had a dispatch message.
func (s *Store) Queues() Table[Queue] { return NewTable[Queue](s, "lane") }

// Batches returns the table of batches, by name.
func (s *Store) Batches() Table[Batch] { return NewTable[Batch](s, "batch") }

// Breakers returns the table of the shared status of each component's breaker.
func (s *Store) Breakers() Table[breakers.Status] { return NewTable[breakers.Status](s, "breaker") }

// Throttles returns the table of each component's pause and adaptive rate limit.
func (s *Store) Throttles() Table[ratelimit.Throttle] {
	return NewTable[ratelimit.Throttle](s, "throttle")
}

// Shares returns the table of the workers' shares of each component's concurrency limit.
func (s *Store) Shares() Table[ratelimit.Shares] { return NewTable[ratelimit.Shares](s, "shares") }

// Terminations returns the topic that carries the dispatch token of each terminated job, so that
// its worker cancels the call in flight.
func (s *Store) Terminations() Topic[uint64] { return NewTopic[uint64](s, "stop") }

// Pipeline is the description of a pipeline that all workers and clients share.
type Pipeline struct {
	Steps       []job.StepPlan `json:"steps"`
	KeepResults job.Duration   `json:"keep_results"`
	// Webhook means that each result is also submitted to the pipeline that job.DeliveryPipeline names.
	Webhook bool `json:"webhook,omitzero"`
	Paused  bool `json:"paused,omitzero"`
}

// RegisterPipelines stores the plans of a worker's pipelines, so that producers can submit to them.
func (s *Store) RegisterPipelines(ctx context.Context, plans map[string][]job.StepPlan, retention time.Duration) error {
	for name, steps := range plans {
		_, hasWebhook := plans[job.DeliveryPipeline(name)]
		pipeline := Pipeline{Steps: steps, KeepResults: job.Duration(retention), Webhook: hasWebhook}
		if err := s.registerPipeline(ctx, name, pipeline); err != nil {
			return fmt.Errorf("registering pipeline %q: %w", name, err)
		}
	}

	return nil
}

// GetResultRetention returns how long result messages are kept, which is the longest retention of any registered pipeline.
func (s *Store) GetResultRetention(ctx context.Context) (retention time.Duration, err error) {
	rows, err := s.Pipelines().List(ctx)
	for _, row := range rows {
		retention = max(retention, time.Duration(row.Value.KeepResults))
	}
	return retention, err
}

// registerPipeline stores every field of pipeline except Paused, which an operator sets.
func (s *Store) registerPipeline(ctx context.Context, name string, pipeline Pipeline) error {
	s.hasWebhookByPipeline.Store(name, pipeline.Webhook)

	// The default queue is registered here, so that a worker already waits on it when the first job arrives.
	if err := s.registerQueue(ctx, GetQueue(&record.Record{Pipeline: name}, StageNew)); err != nil {
		return err
	}
	_, err := s.Pipelines().Update(ctx, name, func(stored *Pipeline) bool {
		pipeline.Paused = stored.Paused
		isChanged := !reflect.DeepEqual(*stored, pipeline)
		*stored = pipeline
		return isChanged
	})
	return err
}
