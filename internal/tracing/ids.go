package tracing

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/holdfast/holdfast/internal/record"
)

// Provider is a TracerProvider that gives a job span the same ids on every worker, so that a call span can name it as
// its parent before it exists.
type Provider struct{ *sdktrace.TracerProvider }

// NewProvider returns a Provider with the given SDK options. It overrides any IDGenerator among them.
func NewProvider(options ...sdktrace.TracerProviderOption) Provider {
	options = append(options, sdktrace.WithIDGenerator(idGenerator{}))
	return Provider{TracerProvider: sdktrace.NewTracerProvider(options...)}
}

type spanIDs struct {
	traceID trace.TraceID
	spanID  trace.SpanID
}

// deriveJobSpanIDs returns the ids of the job span for the run of rec that follows replayCount replays.
// The creation time distinguishes jobs that have used the same id.
func deriveJobSpanIDs(rec *record.Record, replayCount int) spanIDs {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %s", replayCount, rec.CreatedAt.UnixMicro(), rec.ID))
	return spanIDs{traceID: trace.TraceID(sum[:16]), spanID: trace.SpanID(sum[16:24])}
}

// newParentContext returns a context in which the span with these ids is a sampled, remote parent.
func (ids spanIDs) newParentContext() context.Context {
	config := trace.SpanContextConfig{TraceID: ids.traceID, SpanID: ids.spanID, TraceFlags: trace.FlagsSampled}
	return trace.ContextWithRemoteSpanContext(context.Background(), trace.NewSpanContext(config))
}

// spanIDsKey is the context key of the spanIDs that idGenerator gives to the next span.
type spanIDsKey struct{}

// idGenerator is an sdktrace.IDGenerator that returns the ids under spanIDsKey, or random ids if there are none.
type idGenerator struct{}

func (idGenerator) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	ids, ok := ctx.Value(spanIDsKey{}).(spanIDs)
	if !ok {
		rand.Read(ids.traceID[:])
		rand.Read(ids.spanID[:])
	}
	return ids.traceID, ids.spanID
}

func (g idGenerator) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	_, spanID := g.NewIDs(ctx)
	return spanID
}
