package engine_test

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// testPipeline is the name of the only pipeline in each test's configuration.
const testPipeline = "p"

// memoryStateStore is an in-memory substitute for the key-value store that workers share.
type memoryStateStore[T any] struct {
	mu       sync.Mutex
	values   map[string]T
	revision uint64
}

func newMemoryStateStore[T any]() *memoryStateStore[T] {
	return &memoryStateStore[T]{values: map[string]T{}}
}

func (s *memoryStateStore[T]) Update(_ context.Context, name string, modify func(*T) bool) (T, uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	value := s.values[name]
	isModified := modify(&value)
	if isModified {
		s.values[name] = value
		s.revision++
	}
	return s.values[name], s.revision, nil
}

// newSharedState returns in-memory shared state for one worker, which keeps its breakers in breakerStore.
func newSharedState(breakerStore *memoryStateStore[breakers.Status]) admission.SharedState {
	return admission.SharedState{
		Breakers:             breakerStore,
		Throttles:            newMemoryStateStore[ratelimit.Throttle](),
		Shares:               newMemoryStateStore[ratelimit.Shares](),
		WorkerID:             "w",
		Lease:                10 * time.Second,
		Log:                  slog.New(slog.DiscardHandler),
		OnAvailabilityChange: func() {},
		OnUsage:              func() {},
	}
}

// newEngine returns an engine for cfg whose shared state is in memory.
func newEngine(t *testing.T, cfg config.Config) *engine.Engine {
	t.Helper()
	normalized, err := cfg.Normalize()
	assert.NoError(t, err)
	e, err := engine.New(normalized, newSharedState(newMemoryStateStore[breakers.Status]()))
	assert.NoError(t, err)
	return e
}

// newPendingRecord returns a new job for testPipeline with the JSON value input.
func newPendingRecord(id, input string) *record.Record {
	return &record.Record{ID: id, Pipeline: testPipeline, State: job.Pending, Input: record.Body{JSON: []byte(input)}}
}

// discardRecord is a saveRecord function for Advance that stores nothing.
func discardRecord() error { return nil }
