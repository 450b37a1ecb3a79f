package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/store/jsapi"
)

const (
	submitConsumerName = "intake"
	// maxSubmitFetchSize is the most messages that one fetch from the submit stream requests.
	maxSubmitFetchSize = 500
)

// Submission is a message that a producer published to a public submit subject.
type Submission struct {
	// ID is derived from the message's sequence and time, so that ingesting the message twice creates one job.
	ID       string
	Pipeline string
	Data     []byte
	Time     time.Time
	// TraceParent is the message's traceparent header.
	TraceParent string
	ack         func()
}

// Ack deletes the message. If the acknowledgement is lost, the message is ingested again, which has no effect.
func (s Submission) Ack() { s.ack() }

// MessageID returns the job id for a stored message that specifies none.
func MessageID(sequence uint64, storedAt time.Time) string {
	return fmt.Sprintf("msg-%d-%d", sequence, storedAt.UnixMicro())
}

// parseMessageID returns the time in a result of MessageID, before which no job had that id. It reports false for any other id.
func parseMessageID(id string) (storedAt time.Time, ok bool) {
	suffix, ok := strings.CutPrefix(id, "msg-")
	if !ok {
		return time.Time{}, false
	}

	_, timeText, _ := strings.Cut(suffix, "-")
	microseconds, err := strconv.ParseInt(timeText, 10, 64)
	storedAt = time.UnixMicro(microseconds)
	return storedAt, err == nil && storedAt.Before(time.Now())
}

// SubmitConsumer reads the public submit subjects. Only one Next may run at a time.
type SubmitConsumer struct {
	store   *Store
	lease   time.Duration
	fetcher *jsapi.Fetcher
	// lastSkipCheckAt is when findSkippedMessage last found nothing.
	lastSkipCheckAt time.Time
}

// NewSubmitConsumer returns a consumer whose messages are redelivered after lease, unless they are acknowledged.
func (s *Store) NewSubmitConsumer(lease time.Duration) (*SubmitConsumer, error) {
	fetcher, err := s.client.NewFetcher(s.names.submitStream, submitConsumerName, lease, maxSubmitFetchSize)
	return &SubmitConsumer{store: s, lease: lease, fetcher: fetcher}, err
}

// Next waits some seconds for a message, and returns it with the messages that are queued after it.
func (c *SubmitConsumer) Next(ctx context.Context) (submissions []Submission, err error) {
	if !c.fetcher.ConsumerExists {
		if err := c.createConsumer(ctx); err != nil {
			return nil, err
		}
	}
	if time.Since(c.lastSkipCheckAt) > jsapi.LongPollTimeout {
		submissions, err = c.findSkippedMessage(ctx)
		c.fetcher.ConsumerExists = err == nil
		if len(submissions) > 0 || err != nil {
			return submissions, err
		}
		c.lastSkipCheckAt = time.Now()
	}

	var hasMore bool
	collectSubmission := func(delivery *nats.Msg, metadata *nats.MsgMetadata) {
		submissions = append(submissions, c.decodeDelivery(delivery, metadata))
		hasMore = metadata.NumPending > 0
	}
	err = c.fetcher.Fetch(ctx, 0, collectSubmission)
	if err == nil && hasMore {
		// Message sizes are unknown before delivery, so the size of the first message determines how many more are fetched.
		fetchSize := min(maxSubmitFetchSize, 1+maxAtomicBatchBytes/(1+len(submissions[0].Data)))
		err = c.fetcher.Fetch(ctx, fetchSize, collectSubmission)
	}
	return submissions, err
}

// Close stops deliveries, and returns the messages that arrived after the last Next returned.
func (c *SubmitConsumer) Close() (lateSubmissions []Submission) {
	c.fetcher.Close()
	c.fetcher.TakeLateDeliveries(func(delivery *nats.Msg, metadata *nats.MsgMetadata) {
		lateSubmissions = append(lateSubmissions, c.decodeDelivery(delivery, metadata))
	})
	return lateSubmissions
}

func (c *SubmitConsumer) createConsumer(ctx context.Context) error {
	c.store.submitStreamMu.Lock()
	defer c.store.submitStreamMu.Unlock()
	_, err := c.store.client.CreateOrUpdateConsumer(ctx, c.store.names.submitStream, jetstream.ConsumerConfig{
		Durable:       submitConsumerName,
		AckPolicy:     jetstream.AckExplicitPolicy,
		AckWait:       c.lease,
		MaxAckPending: -1,
	})
	if err != nil {
		return fmt.Errorf("creating the consumer of stream %s: %w", c.store.names.submitStream, err)
	}
	c.fetcher.ConsumerExists = true
	return nil
}

// findSkippedMessage returns the stream's oldest message if the consumer will never deliver it,
// which can happen after a server crash or a leader change. It makes one attempt.
func (c *SubmitConsumer) findSkippedMessage(ctx context.Context) ([]Submission, error) {
	client := c.store.client
	streamName := c.store.names.submitStream
	consumer, err := client.GetConsumerInfo(ctx, streamName, submitConsumerName)
	if err != nil {
		return nil, err
	}
	stream, err := client.GetStreamInfo(ctx, streamName)
	if err != nil {
		return nil, err
	}

	firstSequence := stream.State.FirstSeq
	mayBeLeasedOrQueued := firstSequence > consumer.AckFloor.Stream &&
		(consumer.NumAckPending > 0 || firstSequence > consumer.Delivered.Stream)
	if stream.State.Msgs == 0 || mayBeLeasedOrQueued {
		return nil, nil
	}

	message, err := client.GetMessage(jsapi.WithoutRetries(ctx), streamName, firstSequence)
	if errors.Is(err, ErrNotFound) { // an acknowledgement has just deleted it
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	deleteMessage := func() { _, _ = client.DeleteMessage(ctx, streamName, message.Sequence) }
	return []Submission{c.newSubmission(message, deleteMessage)}, nil
}

func (c *SubmitConsumer) decodeDelivery(delivery *nats.Msg, metadata *nats.MsgMetadata) Submission {
	message := &jetstream.RawStreamMsg{
		Subject:  delivery.Subject,
		Sequence: metadata.Sequence.Stream,
		Header:   delivery.Header,
		Data:     delivery.Data,
		Time:     metadata.Timestamp,
	}
	return c.newSubmission(message, func() { _ = delivery.Ack() })
}

func (c *SubmitConsumer) newSubmission(message *jetstream.RawStreamMsg, ack func()) Submission {
	return Submission{
		ID:          MessageID(message.Sequence, message.Time),
		Pipeline:    jsapi.UnescapeToken(strings.TrimPrefix(message.Subject, c.store.names.submitPrefix)),
		Data:        message.Data,
		Time:        message.Time,
		TraceParent: message.Header.Get("traceparent"),
		ack:         ack,
	}
}
