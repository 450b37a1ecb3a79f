// Package tracing reports calls and jobs as OpenTelemetry spans.
//
// A call span covers one call to a component. A job span covers one run of a job, from its submission or replay to its
// terminal state. A job moves between workers, so no span is kept open: each is created after its interval has ended.
// Spans contain no input, output or error text, because any of these may quote a prompt.
package tracing

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// Tracer is an engine.Observer that creates spans.
type Tracer struct {
	tracer trace.Tracer
	// nestsCallSpans means that call spans are children of their job span, which requires this package's Provider.
	// With any other TracerProvider they are its siblings.
	nestsCallSpans bool
}

// New returns a Tracer that creates its spans with provider.
func New(provider trace.TracerProvider) *Tracer {
	_, isOwnProvider := provider.(Provider)
	return &Tracer{tracer: provider.Tracer("github.com/holdfast/holdfast"), nestsCallSpans: isOwnProvider}
}

// OnCall implements engine.Observer. It ignores synthetic probes, which belong to no job's trace.
func (t *Tracer) OnCall(rec *record.Record, call engine.CallEvent) {
	if call.IsProbe {
		return
	}

	name := "call " + call.Component
	if call.Traits.Role == job.RoleModel {
		name = "chat " + cmp.Or(call.Traits.Model, call.Component)
	}
	parent := t.getCallParent(rec, rec.Replays)
	_, span := t.tracer.Start(parent, name, trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(call.At))
	defer span.End(trace.WithTimestamp(call.End))
	if !span.IsRecording() {
		return
	}

	span.SetAttributes(getCallAttributes(rec, call)...)
	if call.Verdict != "" {
		markSpanFailed(span, string(call.Verdict))
	}
}

// OnTerminal implements engine.Observer.
func (t *Tracer) OnTerminal(rec *record.Record) {
	span := t.startJobSpan(rec, rec.Replays)
	defer span.End(trace.WithTimestamp(rec.EndedAt))
	if !span.IsRecording() {
		return
	}

	span.SetAttributes(getJobAttributes(rec)...)
	if rec.State != job.Cancelled {
		span.SetAttributes(attribute.String("holdfast.degradation_level", string(cmp.Or(rec.Degradation.Level, job.Full))))
	}
	if rec.Error != nil {
		markSpanFailed(span, string(rec.Error.Type))
	}
}

// startJobSpan starts the job span for the run of rec that follows replayCount replays.
func (t *Tracer) startJobSpan(rec *record.Record, replayCount int) trace.Span {
	ctx := context.WithValue(t.getJobParent(rec, replayCount), spanIDsKey{}, deriveJobSpanIDs(rec, replayCount))
	_, span := t.tracer.Start(ctx, "process "+rec.Pipeline,
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithTimestamp(getRunStart(rec)))
	return span
}

// getJobParent returns the context that holds the parent of a job span: the producer's span, if the job has one.
func (t *Tracer) getJobParent(rec *record.Record, replayCount int) context.Context {
	ctx := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": rec.Trace})
	switch {
	case trace.SpanContextFromContext(ctx).IsValid():
		return ctx
	case !t.nestsCallSpans: // A derived parent, which is never exported, puts all spans of the job in one trace.
		return deriveJobSpanIDs(rec, 0).newParentContext()
	case replayCount > 0: // A trace has only one root, so a replay is a child of the first run.
		return t.getCallParent(rec, 0)
	}
	return ctx
}

// getCallParent returns the context that holds the parent of a call span.
func (t *Tracer) getCallParent(rec *record.Record, replayCount int) context.Context {
	if !t.nestsCallSpans {
		return t.getJobParent(rec, replayCount)
	}

	// This span is never ended, so it is never exported. It has the same ids and sampling decision as the job span
	// that OnTerminal will create.
	placeholder := t.startJobSpan(rec, replayCount)
	return trace.ContextWithSpanContext(context.Background(), placeholder.SpanContext())
}

// getRunStart returns when the job was last replayed, or else when it was submitted.
func getRunStart(rec *record.Record) time.Time {
	for _, event := range slices.Backward(rec.History) {
		if event.Kind == job.EventReplay {
			return event.At
		}
	}
	return rec.CreatedAt
}

func markSpanFailed(span trace.Span, errorType string) {
	span.SetAttributes(attribute.String("error.type", errorType))
	span.SetStatus(codes.Error, errorType)
}
