package queue

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/store/jsapi"
)

// Stream is the JetStream stream that holds the dispatch messages and schedules of every queue.
type Stream struct {
	Client *jsapi.Client
	Name   string
	// DispatchPrefix precedes <pipeline>.<class>.<stage>.<job count bits>.<random> in the subject of a dispatch message.
	DispatchPrefix string
	// SchedulePrefix precedes <pipeline>.<class>.<due minute>.<job count bits>.<random> in the subject of a schedule.
	SchedulePrefix string
}

// GetFilter returns the subject filter that matches the dispatch messages of queue.
func (s *Stream) GetFilter(queue Queue) string { return s.DispatchPrefix + queue.Key() + ".>" }

// GetConsumerInfo returns the state of the consumer of queue. If there is no consumer, it returns
// the zero state: nothing delivered.
func (s *Stream) GetConsumerInfo(ctx context.Context, queue Queue) (info *jetstream.ConsumerInfo, err error) {
	err = jsapi.Retry(ctx, func() (err error) {
		info, err = s.Client.GetConsumerInfo(ctx, s.Name, queue.getConsumerName())
		return err
	})
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return &jetstream.ConsumerInfo{}, nil
	}
	return info, err
}

// DeleteConsumer deletes the consumer of queue, if it has one.
func (s *Stream) DeleteConsumer(ctx context.Context, queue Queue) error {
	err := s.Client.DeleteConsumer(ctx, s.Name, queue.getConsumerName())
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil
	}
	return err
}

// EntryVisitor receives the entries of several dispatch messages at a time.
type EntryVisitor func(context.Context, []Entry) error

// ScanEntries calls visit with the entries of the messages of queue after afterSequence, up to and including lastSequence.
func (s *Stream) ScanEntries(ctx context.Context, queue Queue, afterSequence, lastSequence uint64, visit EntryVisitor) error {
	for afterSequence < lastSequence {
		messages, err := s.Client.ScanMessages(ctx, s.Name, s.GetFilter(queue), afterSequence+1, jsapi.MaxMessagesPerRead)
		if err != nil || len(messages) == 0 {
			return err
		}

		var entries []Entry
		for _, message := range messages {
			afterSequence = message.Sequence
			if message.Sequence <= lastSequence {
				entries = append(entries, ListEntries(message)...)
			}
		}
		if err := visit(ctx, entries); err != nil {
			return err
		}
	}
	return nil
}

// CountJobs returns the number of entries in the messages at or after startSequence whose subjects are prefix followed by the
// job count bits, and the time of the first such message. It makes one request for the messages and one for each bit.
func (s *Stream) CountJobs(ctx context.Context, prefix string, startSequence uint64) (int, time.Time, error) {
	messageCount, firstTime, err := s.Client.CountMessages(ctx, s.Name, prefix+".>", startSequence)
	jobCount := messageCount // the bits hold each message's job count minus one
	for bit := 0; bit < jobCountBits && messageCount > 0 && err == nil; bit++ {
		var setBitCount int
		filter := prefix + strings.Repeat(".*", jobCountBits-1-bit) + ".1.>"
		setBitCount, _, err = s.Client.CountMessages(ctx, s.Name, filter, startSequence)
		jobCount += setBitCount << bit
	}
	return jobCount, firstTime, err
}
