package tracing

import (
	"go.opentelemetry.io/otel/attribute"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// getCommonAttributes returns the attributes that identify the job, which every span has.
func getCommonAttributes(rec *record.Record) []attribute.KeyValue {
	return []attribute.KeyValue{attribute.String("holdfast.job.id", rec.ID), attribute.String("holdfast.pipeline", rec.Pipeline)}
}

func getJobAttributes(rec *record.Record) []attribute.KeyValue {
	return append(getCommonAttributes(rec),
		attribute.String("holdfast.state", string(rec.State)),
		attribute.Int("holdfast.attempts", rec.Attempts),
		attribute.Int("holdfast.replays", rec.Replays))
}

func getCallAttributes(rec *record.Record, call engine.CallEvent) []attribute.KeyValue {
	attributes := append(getCommonAttributes(rec),
		attribute.String("holdfast.step", call.Step),
		attribute.String("holdfast.component", call.Component),
		attribute.Bool("holdfast.retry", call.IsRetry),
		attribute.Bool("holdfast.fallback", call.IsFallback))
	attributes = appendGenAIAttributes(attributes, call)

	if call.Status != 0 {
		attributes = append(attributes, attribute.Int("http.response.status_code", call.Status))
	}
	if call.CostUSD != nil {
		attributes = append(attributes, attribute.Float64("holdfast.cost_usd", *call.CostUSD))
	}
	if call.Backoff > 0 {
		attributes = append(attributes, attribute.Float64("holdfast.backoff_seconds", call.Backoff.Seconds()))
	}
	return attributes
}

// appendGenAIAttributes appends the attributes of OpenTelemetry's semantic conventions for generative AI.
func appendGenAIAttributes(attributes []attribute.KeyValue, call engine.CallEvent) []attribute.KeyValue {
	if call.Agent != "" {
		attributes = append(attributes, attribute.String("gen_ai.agent.name", call.Agent))
	}

	switch {
	case call.Traits.VectorSpace != "":
		attributes = append(attributes,
			attribute.String("gen_ai.operation.name", "embeddings"),
			attribute.String("gen_ai.request.model", call.Traits.Model))
	case call.Traits.Role == job.RoleModel:
		attributes = append(attributes,
			attribute.String("gen_ai.operation.name", "chat"),
			attribute.String("gen_ai.request.model", call.Traits.Model),
			attribute.String("gen_ai.provider.name", call.Traits.Kind),
			attribute.String("gen_ai.system", call.Traits.Kind))
	case call.Traits.Kind == "mcp":
		attributes = append(attributes,
			attribute.String("gen_ai.operation.name", "execute_tool"),
			attribute.String("gen_ai.tool.name", call.Component))
	}

	if call.Usage != (job.Usage{}) {
		attributes = append(attributes,
			attribute.Int64("gen_ai.usage.input_tokens", call.Usage.InputTokens),
			attribute.Int64("gen_ai.usage.output_tokens", call.Usage.OutputTokens),
			attribute.Int64("gen_ai.usage.cache_read.input_tokens", call.Usage.CachedTokens),
			attribute.Int64("gen_ai.usage.cache_creation.input_tokens", call.Usage.CacheWriteTokens))
	}
	return attributes
}
