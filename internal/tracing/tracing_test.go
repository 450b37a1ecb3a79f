package tracing

import (
	"fmt"
	"strings"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

const (
	producerTraceID     = "0af7651916cd43dd8448eb211c80319c"
	producerTraceParent = "00-" + producerTraceID + "-b7ad6b7169203331-01"
	invalidTraceParent  = "00-00000000000000000000000000000000-0000000000000000-01"
	// promptText is in the failed call's error message, and must not appear in a span.
	promptText = "my prompt"
)

// providerFactory creates the TracerProvider of one worker.
type providerFactory func(sdktrace.TracerProviderOption) trace.TracerProvider

func newOwnProvider(option sdktrace.TracerProviderOption) trace.TracerProvider {
	return NewProvider(option)
}

func newSDKProvider(option sdktrace.TracerProviderOption) trace.TracerProvider {
	return sdktrace.NewTracerProvider(option)
}

// traceRetriedJob reports a failed call on one worker, and its retry and the terminal job on another.
// It returns the exported spans in that order.
func traceRetriedJob(jobID, traceParent string, newProvider providerFactory) []sdktrace.ReadOnlySpan {
	recorder := tracetest.NewSpanRecorder()
	start := time.Unix(1e9, 0)
	rec := &record.Record{
		ID: jobID, Pipeline: "chat", Trace: traceParent, CreatedAt: start, EndedAt: start.Add(time.Minute), State: job.Done,
	}
	call := engine.CallEvent{
		At: start, Verdict: job.Retry, Reason: promptText, Usage: job.Usage{InputTokens: 7},
		End:    start.Add(time.Second),
		Traits: handlers.Traits{Kind: "openai", Role: job.RoleModel, Model: "small"},
	}

	firstWorker := New(newProvider(sdktrace.WithSpanProcessor(recorder)))
	firstWorker.OnCall(rec, call)

	secondWorker := New(newProvider(sdktrace.WithSpanProcessor(recorder)))
	call.Verdict = ""
	secondWorker.OnCall(rec, call)
	secondWorker.OnTerminal(rec)
	return recorder.Ended()
}

var traceParents = map[string]string{"valid parent": producerTraceParent, "no parent": "", "invalid parent": invalidTraceParent}

func TestTracer_JobIsOneTraceAcrossWorkers(t *testing.T) {
	for name, traceParent := range traceParents {
		for _, newProvider := range []providerFactory{newOwnProvider, newSDKProvider} {
			spans := traceRetriedJob("a", traceParent, newProvider)
			if len(spans) != 3 {
				t.Fatalf("%s: actual %d spans, expected 3", name, len(spans))
			}

			expected := spans[2].SpanContext().TraceID().String()
			if traceParent == producerTraceParent {
				expected = producerTraceID
			}
			for _, span := range spans {
				assert.Equal(t, name+": trace id of "+span.Name(), span.SpanContext().TraceID().String(), expected)
			}
		}
	}
}

func TestTracer_CallSpansAreChildrenOfTheJobSpan(t *testing.T) {
	for name, traceParent := range traceParents {
		spans := traceRetriedJob("a", traceParent, newOwnProvider)
		jobSpan := spans[2]
		assert.Equal(t, name+": job span has a parent", jobSpan.Parent().IsValid(), traceParent == producerTraceParent)
		assert.Equal(t, name+": duration of the job span", jobSpan.EndTime().Sub(jobSpan.StartTime()), time.Minute)

		jobSpanID := jobSpan.SpanContext().SpanID()
		for _, callSpan := range spans[:2] {
			assert.Equal(t, name+": parent of a call span", callSpan.Parent().SpanID(), jobSpanID)
			assert.Equal(t, name+": call span has the job span's id", callSpan.SpanContext().SpanID() == jobSpanID, false)
		}
	}
}

func TestOnCall_SetsGenAIAttributesWithoutErrorText(t *testing.T) {
	span := traceRetriedJob("a", "", newOwnProvider)[0]
	parts := []string{span.Name(), span.Status().Description}
	for _, attribute := range span.Attributes() {
		parts = append(parts, fmt.Sprintf("%s=%v", attribute.Key, attribute.Value.AsInterface()))
	}
	actual := strings.Join(parts, " ")

	assert.Contains(t, "span", actual,
		"chat small", "gen_ai.request.model=small", "gen_ai.provider.name=openai", "gen_ai.usage.input_tokens=7", "error.type=retry")
	if strings.Contains(actual, promptText) {
		t.Errorf("span: actual %q, expected it not to contain %q", actual, promptText)
	}
}

func TestTracer_SamplesAllSpansOfAJobOrNone(t *testing.T) {
	newSamplingProvider := func(option sdktrace.TracerProviderOption) trace.TracerProvider {
		return NewProvider(option, sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(0.5))))
	}

	spanCounts := map[int]bool{}
	for i := range 40 {
		spans := traceRetriedJob(fmt.Sprint(i), "", newSamplingProvider)
		spanCounts[len(spans)] = true
	}
	assert.DeepEqual(t, "span counts of the jobs", spanCounts, map[int]bool{0: true, 3: true})
}

func BenchmarkJob(b *testing.B) {
	tracer := New(NewProvider(sdktrace.WithSyncer(tracetest.NewNoopExporter())))
	rec := &record.Record{ID: "a", Pipeline: "chat", State: job.Done, CreatedAt: time.Now()}
	for b.Loop() {
		tracer.OnCall(rec, engine.CallEvent{})
		tracer.OnTerminal(rec)
	}
}
