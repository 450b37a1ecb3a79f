// Package store defines every stream, subject and header that Holdfast keeps in NATS. Store is the facade that other
// packages call. Its subpackages are jsapi (JetStream requests), records (record encoding), queue (dispatch messages),
// state (key-value tables and broadcast topics) and quota (storage capacity).
//
// A job's state is its record until a result message ends it. Every write of either is conditional, so the first writer wins.
// A dispatch message only tells a worker to look at some jobs. Each of its entries holds a dispatch token, and is stale
// unless the record holds the same one. Some minutes after a finished job has been archived, only the history has it.
//
// To commit is to store a record with its dispatch messages, or a result (commit.go). To finalize a job is to derive its
// dead letter and its webhook job from its result (finalize.go). To terminate a job is to end it without holding its lease
// (terminate.go). To reclaim is to delete the records of finished jobs (reclaim.go). A stale marker excludes a stale entry
// from the backlog count (stale_marker.go).
package store

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/queue"
	"github.com/holdfast/holdfast/internal/store/quota"
	"github.com/holdfast/holdfast/internal/store/state"
)

var (
	// ErrNotSetUp means that no worker has ever run in the namespace.
	ErrNotSetUp = errors.New("no worker has run on this server yet: start one with `worker`")
	// ErrNotFound means that the requested record, dead letter or key does not exist.
	ErrNotFound = jsapi.ErrNotFound
	// ErrSuperseded means that a write was not stored, because another write to the same job came first.
	ErrSuperseded = errors.New("superseded by another write")
	// ErrFull means that the server's storage has no capacity for new jobs, or for the write that failed.
	ErrFull = jsapi.ErrFull
)

// IsTransient reports whether a retry may succeed after err. A write that failed with a transient error may have been stored.
func IsTransient(err error) bool {
	return jsapi.IsTransient(err) || errors.Is(err, history.ErrUnavailable)
}

// Store is one namespace on one connection.
type Store struct {
	client *jsapi.Client
	names  names
	bucket *state.Bucket
	queues *queue.Stream
	quota  *quota.Tracker

	// Each batcher combines the concurrent requests of one kind.
	writers      [writeKindCount]*batcher[*write]
	resultChecks *batcher[*resultCheck]
	idChecks     *batcher[*idCheck]

	ownEndings ownEndings
	// textWriterCount is the number of open TextWriters.
	textWriterCount atomic.Int64
	// archiveState is never nil.
	archiveState  atomic.Pointer[cachedArchiveState]
	remoteHistory atomic.Pointer[remoteHistory]

	// hasWebhookByPipeline maps the name of each pipeline that this store has registered to a bool.
	hasWebhookByPipeline sync.Map
	// registeredQueues has a key for each Queue that is known to be in the Queues table.
	registeredQueues sync.Map
	// transferSlots is a semaphore that bounds the concurrent Object Store transfers.
	transferSlots chan struct{}

	// submitStreamMu keeps an update of the submit stream from overlapping the creation of its
	// consumer, a data race in NATS 2.15.
	submitStreamMu sync.Mutex
	// isSubmitStreamOpen means that the submit stream accepted messages after the last UpdateSubmitLimit.
	isSubmitStreamOpen atomic.Bool
}

// Open opens a namespace that a worker has set up. An empty namespace means DefaultNamespace.
func Open(ctx context.Context, conn *nats.Conn, namespace string) (*Store, error) {
	return openStore(ctx, conn, namespace, func(s *Store) error { return s.checkFormat(ctx) })
}

// openStore calls prepareStreams with a Store that has only its client and names, and then initializes the rest.
func openStore(ctx context.Context, conn *nats.Conn, namespace string, prepareStreams func(*Store) error) (*Store, error) {
	names, err := newNames(cmp.Or(namespace, DefaultNamespace))
	if err != nil {
		return nil, err
	}
	client, err := jsapi.NewClient(ctx, conn, names.jobsStream)
	if err != nil {
		return nil, err
	}

	s := &Store{client: client, names: names, transferSlots: make(chan struct{}, maxConcurrentTransfers)}
	err = prepareStreams(s)
	if err == nil {
		s.bucket, err = state.OpenBucket(ctx, client, names.stateBucket)
	}
	if err == nil {
		_, err = s.GetArchiveState(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}

	s.queues = &queue.Stream{
		Client:         client,
		Name:           names.jobsStream,
		DispatchPrefix: names.dispatchPrefix,
		SchedulePrefix: names.schedulePrefix,
	}
	s.quota = quota.NewTracker(quota.Config{
		Client:       client,
		Bucket:       s.bucket,
		Queues:       s.queues,
		SubmitStream: names.submitStream,
		ProbeSubject: names.broadcastPrefix + "probe",
	})
	s.createBatchers()
	return s, nil
}

func (s *Store) createBatchers() {
	for kind := range s.writers {
		s.writers[kind] = newAtomicBatcher(s.flushWrites)
	}
	s.resultChecks = &batcher[*resultCheck]{flush: s.flushResultChecks, maxMessages: maxAtomicBatchMessages}
	s.idChecks = &batcher[*idCheck]{flush: s.flushIDChecks, maxMessages: maxAtomicBatchMessages}

	// NATS does not tell clients its limit on an atomic batch. The embedded server has a higher one, and reports it.
	if embeddedServer, ok := s.client.Conn().Opts.InProcessServer.(interface{ MaxBatch() int }); ok {
		s.writers[resultWrite].maxMessages = embeddedServer.MaxBatch()
	}
}

// Namespace returns the name of the store's namespace.
func (s *Store) Namespace() string { return s.names.namespace }

// Close cancels the writes in flight. It leaves the connection open.
func (s *Store) Close() { s.client.Close() }

// Flush returns when the server has received every acknowledgement sent so far, or with an error after one second.
func (s *Store) Flush() error { return s.client.Conn().FlushTimeout(time.Second) }

// IsConnected reports whether JetStream is reachable. It stays true during a leader election.
func (s *Store) IsConnected() bool { return s.client.IsConnected() }

// IsClustered reports whether the server is part of a cluster.
func (s *Store) IsClustered() bool { return s.client.IsClustered() }

// Recovered returns a channel, for one receiver, that gets a value when a reconnect or a JetStream outage ends.
func (s *Store) Recovered() <-chan struct{} { return s.client.Recovered() }

// GetReconnectTime returns when the connection last reconnected, or the zero time.
func (s *Store) GetReconnectTime() time.Time { return s.client.GetReconnectTime() }

// GetRecoveryTime returns when the last reconnect or JetStream outage ended.
// It returns the current time during an outage, and the zero time if there was none.
func (s *Store) GetRecoveryTime() time.Time { return s.client.GetRecoveryTime() }

// GetReconnectDelay returns the longest time that the connection waits between two rounds of reconnect attempts.
func (s *Store) GetReconnectDelay() time.Duration { return s.client.GetReconnectDelay() }
