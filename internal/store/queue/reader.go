package queue

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/store/jsapi"
)

// MaxFetchSize is the most dispatch messages that one Fetch may request.
const MaxFetchSize = 256

// DispatchMessage is a delivered message of a queue, which its receiver holds under a lease.
type DispatchMessage struct {
	Seq  uint64
	Time time.Time
	// Redelivered means that the lease of an earlier receiver expired.
	Redelivered bool
	Entries     []Entry
	// DecodeError is set if the message is corrupt. Data then holds its bytes.
	DecodeError error
	Data        []byte

	conn       *nats.Conn
	ackSubject string
}

// Ack ends the lease, and tells the server not to deliver the message again. If the acknowledgement is lost,
// the receiver of the redelivery finds nothing left to do.
func (m *DispatchMessage) Ack() { _ = m.conn.Publish(m.ackSubject, nil) }

// RenewLease restarts the lease. If the renewal is lost, conditional writes still give each job only one outcome.
func (m *DispatchMessage) RenewLease() { _ = m.conn.Publish(m.ackSubject, []byte("+WPI")) }

// ReleaseLease ends the lease, so that the server delivers the message again now.
func (m *DispatchMessage) ReleaseLease() { _ = m.conn.Publish(m.ackSubject, []byte("-NAK")) }

// Reader fetches the dispatch messages of one queue. Only one Fetch may run at a time.
type Reader struct {
	stream         *Stream
	queue          Queue
	lease          time.Duration
	fetcher        *jsapi.Fetcher
	requeueOrphans EntryVisitor

	// reclaimedSequence is the sequence up to which Reclaim has deleted the queue's messages.
	reclaimedSequence atomic.Uint64
	// unverifiedSequence is the stream's last sequence when the reader last created the consumer.
	// The consumer may have skipped messages up to it.
	unverifiedSequence atomic.Uint64
	// runningSince is a time after which the server has not restarted, or nil.
	runningSince atomic.Pointer[time.Time]
	// electedAt is the time of the last known leader election, or nil.
	electedAt atomic.Pointer[time.Time]
}

// NewReader returns a reader of queue whose messages are redelivered after lease, unless they are acknowledged or renewed.
// Reclaim passes to requeueOrphans the entries that the consumer may have skipped, before it deletes them.
func (s *Stream) NewReader(queue Queue, lease time.Duration, requeueOrphans EntryVisitor) (*Reader, error) {
	fetcher, err := s.Client.NewFetcher(s.Name, queue.getConsumerName(), lease, MaxFetchSize)
	return &Reader{stream: s, queue: queue, lease: lease, fetcher: fetcher, requeueOrphans: requeueOrphans}, err
}

func (r *Reader) createConsumer(ctx context.Context) error {
	summary, err := r.stream.Client.GetStreamSummary(ctx, r.stream.Name)
	if err != nil {
		return err
	}
	r.unverifiedSequence.Store(summary.LastSequence)

	info, err := r.stream.Client.CreateOrUpdateConsumer(ctx, r.stream.Name, jetstream.ConsumerConfig{
		Durable:       r.queue.getConsumerName(),
		FilterSubject: r.stream.GetFilter(r.queue),
		AckPolicy:     jetstream.AckExplicitPolicy,
		AckWait:       r.lease,
		MaxAckPending: -1,
		MaxWaiting:    4096,
	})
	if err != nil {
		return fmt.Errorf("creating the consumer of pipeline %q: %w", r.queue.Pipeline, err)
	}
	r.fetcher.ConsumerExists = true
	r.recordServerUptime(info)
	return nil
}

// Fetch returns up to maxMessages available messages, and whether the queue may hold more. If maxMessages is zero,
// it waits some seconds for one message. Messages that are returned together with an error are valid.
func (r *Reader) Fetch(ctx context.Context, maxMessages int) (messages []*DispatchMessage, hasMore bool, err error) {
	if !r.fetcher.ConsumerExists {
		if err := r.createConsumer(ctx); err != nil {
			return nil, false, err
		}
	}

	err = r.fetcher.Fetch(ctx, maxMessages, func(delivery *nats.Msg, metadata *nats.MsgMetadata) {
		message := r.decodeDelivery(delivery, metadata)
		messages = append(messages, message)
		hasMore = metadata.NumPending > 0 || message.Redelivered // NumPending does not count redeliveries
	})
	if err != nil {
		err = fmt.Errorf("fetching from pipeline %q: %w", r.queue.Pipeline, err)
	}
	return messages, hasMore && len(messages) >= maxMessages, err
}

func (r *Reader) decodeDelivery(delivery *nats.Msg, metadata *nats.MsgMetadata) *DispatchMessage {
	message := &DispatchMessage{
		Seq:         metadata.Sequence.Stream,
		Time:        metadata.Timestamp,
		Redelivered: metadata.NumDelivered > 1,
		conn:        r.stream.Client.Conn(),
		ackSubject:  delivery.Reply,
	}
	message.Entries, message.DecodeError = parseEntries(delivery.Data)
	if message.DecodeError != nil {
		message.Data = delivery.Data
		return message
	}

	precedesRecord := delivery.Header.Get(PrecedesRecordHeader) != ""
	for i := range message.Entries {
		entry := &message.Entries[i]
		entry.PrecedesRecord = precedesRecord
		entry.IsRedelivered = message.Redelivered
		entry.StoredAt = message.Time
	}
	return message
}

// TakeLateMessages returns the messages that arrived after the last Fetch returned. It does not block, and must not run during a Fetch.
func (r *Reader) TakeLateMessages() (lateMessages []*DispatchMessage) {
	r.fetcher.TakeLateDeliveries(func(delivery *nats.Msg, metadata *nats.MsgMetadata) {
		lateMessages = append(lateMessages, r.decodeDelivery(delivery, metadata))
	})
	return lateMessages
}

// Close stops deliveries, and returns the messages that arrived after the last Fetch returned.
func (r *Reader) Close() (lateMessages []*DispatchMessage) {
	r.fetcher.Close()
	return r.TakeLateMessages()
}

// Reclaim deletes the messages of the queue that precede its first unacknowledged message.
func (r *Reader) Reclaim(ctx context.Context) error {
	info, err := r.stream.GetConsumerInfo(ctx, r.queue)
	if err != nil {
		return err
	}
	ackFloor := info.AckFloor.Stream
	if ackFloor <= r.reclaimedSequence.Load() {
		return nil
	}

	// A consumer can skip messages when its leader changes, or when it is restarted or recreated. Its acknowledgement floor
	// then does not prove that the jobs have run. In a cluster, that can apply to any message.
	if r.queue.Class != DeadlineClass {
		lastUnverified := ackFloor
		if !r.stream.Client.IsClustered() {
			lastUnverified = min(ackFloor, r.unverifiedSequence.Load())
		}
		if err := r.stream.ScanEntries(ctx, r.queue, r.reclaimedSequence.Load(), lastUnverified, r.requeueOrphans); err != nil {
			return err
		}
	}

	if err := r.deleteMessagesUpTo(ctx, ackFloor, info.NumPending > 0); err != nil {
		return err
	}
	r.reclaimedSequence.Store(ackFloor)
	return nil
}

// deleteMessagesUpTo deletes the messages of the queue up to and including lastSequence.
//
// For a purge, the server blocks the stream while it loads every file that has a message of the queue, even after
// lastSequence. With a backlog, those are all files. So the messages are deleted one by one if that costs less.
func (r *Reader) deleteMessagesUpTo(ctx context.Context, lastSequence uint64, hasBacklog bool) error {
	// The server loads about this many bytes in the time of one delete.
	const bytesPerDelete = 1 << 20

	client := r.stream.Client
	filter := r.stream.GetFilter(r.queue)
	maxDeleteCount := 0
	if hasBacklog {
		summary, err := client.GetStreamSummary(ctx, r.stream.Name)
		if err != nil {
			return err
		}
		maxDeleteCount = int(summary.ByteCount / bytesPerDelete)
	}

	var sequences []uint64
	for startSequence := uint64(1); len(sequences) < maxDeleteCount; {
		messages, err := client.ScanMessages(ctx, r.stream.Name, filter, startSequence, jsapi.MaxMessagesPerRead)
		if err != nil {
			return err
		}
		for _, message := range messages {
			if message.Sequence <= lastSequence {
				sequences = append(sequences, message.Sequence)
			}
			startSequence = message.Sequence + 1
		}

		isComplete := len(messages) == 0 || startSequence > lastSequence
		if isComplete && len(sequences) <= maxDeleteCount {
			return client.DeleteMessages(ctx, r.stream.Name, sequences)
		}
	}
	return client.PurgeUpTo(ctx, r.stream.Name, filter, lastSequence)
}
