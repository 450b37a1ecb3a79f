package holdfast

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/trace"
)

const (
	defaultConcurrency = 64
	// maxReplicas is the most that JetStream allows for a stream.
	maxReplicas = 5
)

// Option is a setting of one worker. The other workers of its namespace may use other values.
type Option func(*options)

type options struct {
	namespace   string
	concurrency int
	replicas    int
	grace       time.Duration
	onlyBatch   string
	log         *slog.Logger

	historyLocation string
	adoptsHistory   bool

	registerer     prometheus.Registerer
	tracerProvider trace.TracerProvider
}

// WithNamespace replaces "holdfast" in every subject and stream name, so that several systems can share a cluster.
func WithNamespace(namespace string) Option { return func(o *options) { o.namespace = namespace } }

// WithConcurrency sets how many jobs may be in a call at once. The default is 64.
func WithConcurrency(slotCount int) Option { return func(o *options) { o.concurrency = slotCount } }

// WithReplicas sets how many servers store each stream. Zero, the default, means three on a cluster and one elsewhere.
func WithReplicas(replicaCount int) Option { return func(o *options) { o.replicas = replicaCount } }

// WithGrace sets how long running calls may continue during a drain. Zero, the default, means the longest component timeout.
func WithGrace(grace time.Duration) Option { return func(o *options) { o.grace = grace } }

// WithLogger replaces slog.Default.
func WithLogger(log *slog.Logger) Option { return func(o *options) { o.log = log } }

// WithRegisterer registers the worker's Prometheus metrics until Run returns. Workers that use one registry at the same
// time each need a label of their own, from prometheus.WrapRegistererWith. Nil, the default, means no metrics.
func WithRegisterer(registerer prometheus.Registerer) Option {
	return func(o *options) { o.registerer = registerer }
}

// WithTracerProvider records a span for each call and each job. Nil, the default, means no traces.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(o *options) { o.tracerProvider = provider }
}

// WithOnlyBatch makes the worker run only the named batch, and leave every other job to other workers.
func WithOnlyBatch(name string) Option { return func(o *options) { o.onlyBatch = name } }

// WithHistory archives finished jobs in the database at location, which is a postgres:// URL or the path of a SQLite file.
// By default, a worker that is connected in-process to an embedded server uses the file history.db in that server's
// data directory. Any other worker uses the history that another worker of its namespace has open, if there is one.
func WithHistory(location string) Option { return func(o *options) { o.historyLocation = location } }

// WithAdoptedHistory makes the worker accept its history database even if that lacks jobs which the namespace has archived,
// or has those of another NATS server. The ids of the missing jobs become free, and the rows of batches among them run again.
func WithAdoptedHistory() Option { return func(o *options) { o.adoptsHistory = true } }

// newOptions applies opts and the defaults, and validates the result.
func newOptions(cfg Config, opts []Option) (options, error) {
	result := options{concurrency: defaultConcurrency}
	for _, apply := range opts {
		apply(&result)
	}
	if result.log == nil {
		result.log = slog.Default()
	}
	if result.grace == 0 {
		for _, component := range cfg.Components {
			result.grace = max(result.grace, component.Timeout)
		}
	}

	switch {
	case result.concurrency < 1:
		return result, fmt.Errorf("concurrency must be at least 1, got %d", result.concurrency)
	case result.replicas < 0 || result.replicas > maxReplicas:
		return result, fmt.Errorf("replicas must be between 1 and %d, got %d", maxReplicas, result.replicas)
	case result.grace < 0:
		return result, fmt.Errorf("the grace period must not be negative, got %s", result.grace)
	}
	return result, nil
}
