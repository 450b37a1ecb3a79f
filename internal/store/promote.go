package store

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/holdfast/holdfast/internal/store/queue"
	"github.com/holdfast/holdfast/job"
)

// QueuePosition selects a job among those of a queue that no worker has fetched.
type QueuePosition int

// The positions in a queue.
const (
	Oldest QueuePosition = iota
	Newest
	Random
)

// newestSampleSize bounds the records that are read to find the newest job of a queue.
const newestSampleSize = 256

// PromoteJob moves the Newest or a Random unfetched job of jobQueue to the StageResumed queue, which workers fetch from first.
// It reports false if it found no job, or only the one that the next fetch returns anyway.
func (s *Store) PromoteJob(ctx context.Context, jobQueue Queue, position QueuePosition) (isPromoted bool, err error) {
	info, err := s.queues.GetConsumerInfo(ctx, jobQueue)
	if err != nil {
		return false, err
	}
	deliveredSequence := info.Delivered.Stream
	lastMessage, err := s.client.GetLastMessage(ctx, s.names.jobsStream, s.queues.GetFilter(jobQueue))
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	if err != nil || lastMessage.Sequence <= deliveredSequence {
		return false, err
	}

	var candidates []*StoredRecord
	if position == Random {
		candidates, err = s.findRandomJobs(ctx, jobQueue, deliveredSequence, lastMessage.Sequence)
	} else {
		candidates, err = s.findNewestJobs(ctx, jobQueue, deliveredSequence, lastMessage.Sequence)
	}
	isNextAnyway := len(candidates) == 1 && info.NumPending == 1
	if err != nil || len(candidates) == 0 || isNextAnyway {
		return false, err
	}
	return s.promoteRecord(ctx, jobQueue, candidates[0])
}

// findRandomJobs returns the queued jobs of a random message after afterSequence, in random order.
func (s *Store) findRandomJobs(ctx context.Context, jobQueue Queue, afterSequence, lastSequence uint64) ([]*StoredRecord, error) {
	startSequence := lastSequence - rand.Uint64N(lastSequence-afterSequence)
	messages, err := s.client.ScanMessages(ctx, s.names.jobsStream, s.queues.GetFilter(jobQueue), startSequence, 1)
	if err != nil || len(messages) == 0 {
		return nil, err
	}

	entries := queue.ListEntries(messages[0])
	rand.Shuffle(len(entries), func(i, j int) { entries[i], entries[j] = entries[j], entries[i] })
	return s.getUnfinishedJobs(ctx, entries)
}

// findNewestJobs returns the queued jobs among the last newestSampleSize after afterSequence, newest first.
// It orders them by submission time, because a job that is requeued goes to the end of its queue.
func (s *Store) findNewestJobs(ctx context.Context, jobQueue Queue, afterSequence, lastSequence uint64) ([]*StoredRecord, error) {
	// A stream cannot be read backwards, so the range grows from the end until it holds enough messages.
	span := uint64(1)
	for span < lastSequence-afterSequence {
		messageCount, _, err := s.client.CountMessages(ctx, s.names.jobsStream, s.queues.GetFilter(jobQueue), lastSequence-span+1)
		if err != nil {
			return nil, err
		}
		if messageCount >= newestSampleSize {
			break
		}
		span = min(2*span, lastSequence-afterSequence)
	}

	var sample []Entry
	err := s.queues.ScanEntries(ctx, jobQueue, lastSequence-span, lastSequence, func(_ context.Context, entries []Entry) error {
		sample = append(sample, entries...)
		sample = sample[max(len(sample)-newestSampleSize, 0):]
		return nil
	})
	if err != nil {
		return nil, err
	}

	slices.Reverse(sample)
	recs, err := s.getUnfinishedJobs(ctx, sample)
	slices.SortStableFunc(recs, func(a, b *StoredRecord) int { return b.CreatedAt.Compare(a.CreatedAt) })
	return recs, err
}

func (s *Store) promoteRecord(ctx context.Context, jobQueue Queue, rec *StoredRecord) (isPromoted bool, err error) {
	countedAs := job.Pending
	if jobQueue.AwaitedComponents != "" {
		countedAs = job.Waiting
	}

	rec.Promoted = true
	err = s.Commit(ctx, Change{Record: rec, EnqueueStage: StageResumed, DedicatedMessage: true, StaleState: countedAs})
	if errors.Is(err, ErrSuperseded) { // another worker promoted the same job
		return true, nil
	}
	return err == nil, err
}
