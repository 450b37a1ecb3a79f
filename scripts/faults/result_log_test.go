//go:build linux

package faults

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// maxSingleReads is how many missing results are read one by one, without a consumer.
const maxSingleReads = 50

// resultLog is a copy of the results stream from its first sequence, without gaps. Its zero value is an empty log.
type resultLog struct {
	mu sync.Mutex
	// results holds the message with sequence n at index n-1.
	results []job.Job
}

// getResults returns the results in stream order. The caller must not modify them.
func (l *resultLog) getResults() []job.Job {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.results
}

func (l *resultLog) getNextSequence() uint64 { return uint64(len(l.getResults())) + 1 }

// appendMessage ignores a message unless it has the next sequence.
func (l *resultLog) appendMessage(sequence uint64, data []byte) error {
	var result job.Job
	if err := jsonx.Unmarshal(data, &result); err != nil {
		return fmt.Errorf("decoding result %d: %w", sequence, err)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if sequence == uint64(len(l.results))+1 {
		l.results = append(l.results, result)
	}
	return nil
}

// readThrough reads the missing results up to and including lastSequence.
func (l *resultLog) readThrough(ctx context.Context, stream jetstream.Stream, lastSequence uint64) error {
	for sequence := l.getNextSequence(); sequence <= lastSequence; sequence = l.getNextSequence() {
		requestCtx, cancel := context.WithTimeout(ctx, time.Second)
		message, err := stream.GetMsg(requestCtx, sequence)
		cancel()
		if err != nil {
			return fmt.Errorf("reading result %d: %w", sequence, err)
		}
		if err := l.appendMessage(sequence, message.Data); err != nil {
			return err
		}
	}
	return nil
}

// readToEnd reads all missing results.
func (l *resultLog) readToEnd(ctx context.Context, js jetstream.JetStream) error {
	stream, err := js.Stream(ctx, resultsStream)
	if err != nil {
		return err
	}
	lastSequence := stream.CachedInfo().State.LastSeq
	if l.getNextSequence()+maxSingleReads > lastSequence {
		return l.readThrough(ctx, stream, lastSequence)
	}

	consumer, err := stream.OrderedConsumer(ctx,
		jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: l.getNextSequence()})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages()
	if err != nil {
		return err
	}
	defer messages.Stop()
	for err == nil && l.getNextSequence() <= lastSequence {
		var message jetstream.Msg
		message, err = messages.Next(jetstream.NextContext(ctx))
		if err == nil {
			err = l.appendDelivery(ctx, stream, message)
		}
	}
	return err
}

// appendDelivery appends a message from a consumer, after any that the consumer has skipped.
func (l *resultLog) appendDelivery(ctx context.Context, stream jetstream.Stream, message jetstream.Msg) error {
	metadata, err := message.Metadata()
	if err != nil {
		return err
	}
	if err := l.readThrough(ctx, stream, metadata.Sequence.Stream-1); err != nil {
		return err
	}
	return l.appendMessage(metadata.Sequence.Stream, message.Data())
}

// groupByID returns each job's results, in stream order.
func (l *resultLog) groupByID() map[string][]job.Job {
	resultsByID := map[string][]job.Job{}
	for _, result := range l.getResults() {
		resultsByID[result.ID] = append(resultsByID[result.ID], result)
	}
	return resultsByID
}

// followResults fills s.results from a durable consumer until the test ends.
// Holdfast deletes no result that a consumer has not acknowledged, so the log misses none.
func (s *system) followResults() {
	s.t.Helper()
	var stream jetstream.Stream
	var consumer jetstream.Consumer
	ctx := newTimeoutContext(s.t)
	assert.NoError(s.t, proc.Poll(ctx, pollInterval, func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		stream, err = s.js.Stream(ctx, resultsStream)
		if err == nil {
			consumer, err = stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
				Durable: "checker", AckPolicy: jetstream.AckAllPolicy, AckWait: 2 * time.Second, MaxAckPending: -1,
			})
		}
		return err
	}))

	var follower sync.WaitGroup
	s.t.Cleanup(follower.Wait)
	follower.Go(func() {
		for timeutil.Sleep(s.t.Context(), pollInterval) {
			_ = s.results.fetchBatch(s.t.Context(), stream, consumer) // A fault causes errors. takeSnapshot reports a result that is missed.
		}
	})
}

// fetchBatch appends the consumer's next messages, and then acknowledges them.
func (l *resultLog) fetchBatch(ctx context.Context, stream jetstream.Stream, consumer jetstream.Consumer) error {
	batch, err := consumer.Fetch(2000, jetstream.FetchMaxWait(250*time.Millisecond))
	if err != nil {
		return err
	}

	var lastMessage jetstream.Msg
	for message := range batch.Messages() {
		if err := l.appendDelivery(ctx, stream, message); err != nil {
			return err
		}
		lastMessage = message
	}
	if lastMessage == nil {
		return batch.Error()
	}
	return lastMessage.Ack()
}
