package integration_test

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

// These benchmarks are for profiling. The figures in the manual come from scripts/bench.

// newNoopWorker returns a worker whose pipeline "noop" renders a constant. It fetches no job until startWorker is called.
func newNoopWorker(b *testing.B) (worker *holdfast.Worker, startWorker func()) {
	b.Helper()
	worker, err := holdfast.New(b.Context(), holdfasttest.NewServer(b).Connect(), holdfast.Config{
		Components: map[string]holdfast.Component{"noop": {Handler: handlers.Template{Text: strings.Repeat("y", 198)}}},
		Pipelines:  map[string]holdfast.Pipeline{"noop": holdfast.Chain("noop")},
	}, holdfast.WithConcurrency(2000))
	assert.NoError(b, err)

	return worker, func() {
		runResult := make(chan error)
		go func() { runResult <- worker.Run(b.Context()) }()
		b.Cleanup(func() { assert.NoError(b, <-runResult) }) // b.Context ends before the cleanups run.
	}
}

func newNoopRequest(index int) job.Request {
	return job.Request{Pipeline: "noop", ID: strconv.Itoa(index), Input: json.RawMessage(`{"pad":"` + strings.Repeat("x", 246) + `"}`)}
}

// submitNoopJobs submits b.N jobs.
func submitNoopJobs(b *testing.B, worker *holdfast.Worker) {
	b.Helper()
	const chunkSize = 5000
	for start := 0; start < b.N; start += chunkSize {
		var requests []job.Request
		for i := start; i < min(start+chunkSize, b.N); i++ {
			requests = append(requests, newNoopRequest(i))
		}
		for _, result := range worker.Client().SubmitAll(b.Context(), requests) {
			if result.Err != nil { // assert.NoError would add the cost of b.Helper to each job.
				b.Fatal(result.Err)
			}
		}
	}
}

func BenchmarkSubmitAll(b *testing.B) {
	worker, _ := newNoopWorker(b)
	b.ResetTimer()
	submitNoopJobs(b, worker)
}

func BenchmarkDrain(b *testing.B) {
	worker, startWorker := newNoopWorker(b)
	submitNoopJobs(b, worker)

	b.ResetTimer()
	startWorker()
	_, err := worker.Client().Wait(b.Context(), strconv.Itoa(b.N-1))
	b.StopTimer()
	assert.NoError(b, err)
}

func BenchmarkSubmitToResult(b *testing.B) {
	worker, startWorker := newNoopWorker(b)
	startWorker()

	var latencies []time.Duration
	for i := 0; b.Loop(); i++ {
		start := time.Now()
		submitted, err := worker.Client().Submit(b.Context(), newNoopRequest(i))
		assert.NoError(b, err)
		_, err = worker.Client().Wait(b.Context(), submitted.ID)
		assert.NoError(b, err)
		latencies = append(latencies, time.Since(start))
	}
	slices.Sort(latencies)
	b.ReportMetric(latencies[len(latencies)*99/100].Seconds()*1000, "p99-ms")
}
