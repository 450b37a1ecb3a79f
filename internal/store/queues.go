package store

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/queue"
)

type (
	// Queue identifies one queue of dispatch messages.
	Queue = queue.Queue
	// Stage distinguishes the queues of one class.
	Stage = queue.Stage
	// QueueReader fetches the dispatch messages of one queue.
	QueueReader = queue.Reader
	// DispatchMessage is a delivered message of a queue, which its receiver holds under a lease.
	DispatchMessage = queue.DispatchMessage
	// Entry is one job in a dispatch message.
	Entry = queue.Entry
)

// Package queue describes these constants.
const (
	StageNew     = queue.StageNew
	StageResumed = queue.StageResumed
	StageBlocked = queue.StageBlocked
	StageFailed  = queue.StageFailed
	StageLimited = queue.StageLimited

	DeadlineClass     = queue.DeadlineClass
	MaxFetchSize      = queue.MaxFetchSize
	MaxJobsPerMessage = queue.MaxJobsPerMessage
)

// GetQueue returns the queue of rec at stage.
func GetQueue(rec *record.Record, stage Stage) Queue { return queue.ForRecord(rec, stage) }

// BatchClass returns the class of the queues of the batch with batchKey.
func BatchClass(batchKey string) string { return queue.BatchClass(batchKey) }

// BatchKey reverses BatchClass. It reports false if class does not belong to a batch.
func BatchKey(class string) (batchKey string, ok bool) { return queue.BatchKey(class) }

// NewQueueReader returns a reader of jobQueue whose messages are redelivered after lease, unless
// they are acknowledged or renewed.
func (s *Store) NewQueueReader(jobQueue Queue, lease time.Duration) (*QueueReader, error) {
	return s.queues.NewReader(jobQueue, lease, s.requeueOrphanedJobs)
}

// HasMessages reports whether jobQueue holds any message, acknowledged or not.
func (s *Store) HasMessages(ctx context.Context, jobQueue Queue) (bool, error) {
	messageCount, _, err := s.client.CountMessages(ctx, s.names.jobsStream, s.queues.GetFilter(jobQueue), 0)
	return messageCount > 0, err
}

// DeleteConsumer deletes the consumer of a deleted queue, if it has one.
func (s *Store) DeleteConsumer(ctx context.Context, jobQueue Queue) error {
	return s.queues.DeleteConsumer(ctx, jobQueue)
}

// FireOverdueSchedules fires the schedules that were due from the minute of since until before the minute of until, and that
// the server has not fired because its storage was full. A zero since selects all earlier schedules.
func (s *Store) FireOverdueSchedules(ctx context.Context, since, until time.Time) error {
	return s.queues.FireOverdueSchedules(ctx, since, until)
}

// registerQueue adds jobQueue to the Queues table, which workers watch. It must precede the queue's first dispatch message.
func (s *Store) registerQueue(ctx context.Context, jobQueue Queue) error {
	if _, ok := s.registeredQueues.Load(jobQueue); ok {
		return nil
	}

	_, err := s.Queues().Update(ctx, jobQueue.Key(), func(stored *Queue) bool {
		isMissing := *stored != jobQueue
		*stored = jobQueue
		return isMissing
	})
	if err == nil {
		s.registeredQueues.Store(jobQueue, true)
	}
	return err
}

// requeueOrphanedJobs enqueues again each unfinished job that still waits for one of entries, which are about to be deleted.
func (s *Store) requeueOrphanedJobs(ctx context.Context, entries []Entry) error {
	orphans, err := s.getUnfinishedJobs(ctx, entries)
	if err != nil {
		return err
	}

	changes := make([]Change, len(orphans))
	for i, rec := range orphans {
		changes[i] = Change{Record: rec, EnqueueStage: StageResumed}
	}
	for _, err := range s.CommitAll(ctx, changes) {
		if err != nil && !errors.Is(err, ErrSuperseded) {
			return err
		}
	}
	return nil
}

// getUnfinishedJobs returns, in the order of entries, the jobs that are not terminal and hold the dispatch token of their entry.
func (s *Store) getUnfinishedJobs(ctx context.Context, entries []Entry) (unfinished []*StoredRecord, err error) {
	ids := listJobIDs(entries)
	recs, err := s.readDirect(ctx, ids)
	if err == nil {
		err = s.confirmMissing(ctx, ids, recs)
	}
	if err != nil {
		return nil, err
	}

	for i, rec := range recs {
		if rec != nil && rec.DispatchToken == entries[i].DispatchToken && !rec.State.IsTerminal() {
			unfinished = append(unfinished, rec)
		}
	}
	return unfinished, nil
}

func listJobIDs(entries []Entry) []string {
	ids := make([]string, len(entries))
	for i, entry := range entries {
		ids[i] = entry.ID
	}
	return ids
}
