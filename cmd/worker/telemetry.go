package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/holdfast/holdfast/internal/tracing"
)

// flushTimeout is the longest time for which an unreachable collector delays the exit.
const flushTimeout = 5 * time.Second

// telemetry holds a service's metrics and traces.
type telemetry struct {
	registry       *prometheus.Registry
	metricsHandler http.Handler
	// tracerProvider is nil when tracing is disabled.
	tracerProvider trace.TracerProvider
	// flushTraces exports the buffered spans and stops the exporter.
	flushTraces func()
}

func newTelemetry(ctx context.Context, logger *slog.Logger) (telemetry, error) {
	result := telemetry{registry: prometheus.NewRegistry(), flushTraces: func() {}}
	result.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	result.metricsHandler = promhttp.HandlerFor(result.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8})

	if !isTracingEnabled() {
		return result, nil
	}
	// The OTEL variables are often set for a whole cluster, so an unsupported protocol must not stop the worker.
	if strings.EqualFold(getOTLPSetting("PROTOCOL"), "grpc") {
		logger.Warn("traces are off: OTLP over gRPC is not supported; " +
			"set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf and the collector's HTTP endpoint")
		return result, nil
	}

	logError := func(err error) { logger.Warn("tracing failed", "error", err) }
	otel.SetErrorHandler(otel.ErrorHandlerFunc(logError))
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return result, fmt.Errorf("OTLP exporter: %w", err)
	}
	serviceResource, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "holdfast")),
		resource.WithTelemetrySDK(), resource.WithHost(), resource.WithFromEnv())
	if err != nil {
		logError(err)
	}

	provider := tracing.NewProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(serviceResource))
	result.tracerProvider = provider
	result.flushTraces = func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			logError(err)
		}
	}
	return result, nil
}

func isTracingEnabled() bool {
	return getOTLPSetting("ENDPOINT") != "" &&
		!strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") &&
		!strings.EqualFold(os.Getenv("OTEL_TRACES_EXPORTER"), "none")
}

// getOTLPSetting returns the exporter's variable for traces, or else its general one.
func getOTLPSetting(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}
