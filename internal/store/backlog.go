package store

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/queue"
	"github.com/holdfast/holdfast/job"
)

const (
	// maxConcurrentCounts is how many queues are counted at a time.
	maxConcurrentCounts = 8
	// maxOrphanedMessages is the most leased dispatch messages of one queue whose records are read to count their jobs.
	maxOrphanedMessages = 64
)

// Backlog is the unfinished jobs of one pipeline.
type Backlog struct {
	// Pending counts the queued and running jobs.
	Pending int
	// Waiting counts the jobs that wait for a time or for a component.
	Waiting int
	// Oldest is when the oldest undelivered dispatch message was stored. It is zero if there is none.
	Oldest time.Time
}

// GetBacklogs counts each pipeline's jobs from the dispatch messages in queues. leasedJobs is the number of jobs that
// the workers report holding, by pipeline. A pipeline without dispatch messages costs no request, and is omitted.
func (s *Store) GetBacklogs(ctx context.Context, queues []Queue, leasedJobs map[string]int) (map[string]Backlog, error) {
	backlogs, err := s.countQueues(ctx, queues, leasedJobs)
	if err != nil || len(backlogs) == 0 {
		return backlogs, err
	}
	staleMarkers, err := s.newSubjectCounter(ctx, s.names.staleMarkerPrefix, queues, 2)
	if err != nil {
		return nil, err
	}

	for pipeline, backlog := range backlogs {
		stalePending, err := staleMarkers.countMessages(ctx, jsapi.EscapeToken(pipeline)+"."+string(job.Pending))
		if err != nil {
			return nil, err
		}
		staleWaiting, err := staleMarkers.countMessages(ctx, jsapi.EscapeToken(pipeline)+"."+string(job.Waiting))
		if err != nil {
			return nil, err
		}

		// When a schedule fires, its stale entry moves from waiting to pending, but its marker does not.
		// So a negative count is subtracted from the other count.
		pending := backlog.Pending - stalePending
		waiting := backlog.Waiting - staleWaiting
		backlog.Pending = max(pending+min(waiting, 0), 0)
		backlog.Waiting = max(waiting+min(pending, 0), 0)
		backlogs[pipeline] = backlog
	}
	return backlogs, nil
}

// GetQueueBacklog is GetBacklogs for some queues of one pipeline. It ignores stale markers,
// so it counts a cancelled job until a worker has skipped the job's entry.
func (s *Store) GetQueueBacklog(ctx context.Context, pipeline string, queues []Queue, leasedJobCount int) (Backlog, error) {
	backlogs, err := s.countQueues(ctx, queues, map[string]int{pipeline: leasedJobCount})
	return backlogs[pipeline], err
}

// queueCount is the jobs of one queue.
type queueCount struct {
	queue      Queue
	queuedJobs int
	// scheduledJobs counts the jobs in the schedules of the whole class. It is set only for StageNew,
	// of which a class has one queue.
	scheduledJobs int
	// leased counts the leased dispatch messages or, if no worker reports holding them, their unfinished jobs.
	leased        int
	firstQueuedAt time.Time
}

// countQueues returns the backlog of each pipeline that has jobs in queues, including stale entries.
func (s *Store) countQueues(ctx context.Context, queues []Queue, leasedJobs map[string]int) (map[string]Backlog, error) {
	queues = slices.DeleteFunc(slices.Clone(queues), func(jobQueue Queue) bool { return jobQueue.Class == DeadlineClass })
	counts := make([]queueCount, len(queues))
	for i, jobQueue := range queues {
		counts[i].queue = jobQueue
	}

	dispatchMessages, err := s.newSubjectCounter(ctx, s.names.dispatchPrefix, queues, 3)
	if err != nil {
		return nil, err
	}
	err = updateCounts(counts, func(count *queueCount) error {
		return s.countDispatchedJobs(ctx, dispatchMessages, count, leasedJobs[count.queue.Pipeline])
	})
	if err != nil {
		return nil, err
	}

	// Schedules are counted second. A retry's schedule is stored before its old message is acknowledged, so no job is missed.
	schedules, err := s.newSubjectCounter(ctx, s.names.schedulePrefix, queues, 2)
	if err != nil {
		return nil, err
	}
	err = updateCounts(counts, func(count *queueCount) (err error) {
		if count.queue.Stage == StageNew {
			count.scheduledJobs, err = schedules.countScheduledJobs(ctx, count.queue.ClassKey())
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return sumByPipeline(counts, leasedJobs), nil
}

// updateCounts calls update for each of counts, concurrently.
func updateCounts(counts []queueCount, update func(*queueCount) error) error {
	var group errgroup.Group
	group.SetLimit(maxConcurrentCounts)
	for i := range counts {
		group.Go(func() error { return update(&counts[i]) })
	}
	return group.Wait()
}

// countDispatchedJobs sets the queued and leased jobs in count. reportedJobCount is what workers report holding of its pipeline.
func (s *Store) countDispatchedJobs(ctx context.Context, messages subjectCounter, count *queueCount, reportedJobCount int) error {
	// An empty queue is skipped, because the server would scan everything stored since its last delivery to find no match.
	messageCount, err := messages.countMessages(ctx, count.queue.Key())
	if messageCount == 0 {
		return err
	}

	info, err := s.queues.GetConsumerInfo(ctx, count.queue)
	if err != nil {
		return err
	}
	count.leased = info.NumAckPending
	queuePrefix := s.names.dispatchPrefix + count.queue.Key()
	count.queuedJobs, count.firstQueuedAt, err = s.queues.CountJobs(ctx, queuePrefix, info.Delivered.Stream+1)
	if err == nil && count.leased > 0 && reportedJobCount == 0 {
		count.leased, err = s.countOrphanedJobs(ctx, count.queue, info)
	}
	return err
}

// countOrphanedJobs counts the unfinished jobs in the messages of jobQueue that a dead worker had leased.
// With more than maxOrphanedMessages, it counts each message as one job.
func (s *Store) countOrphanedJobs(ctx context.Context, jobQueue Queue, info *jetstream.ConsumerInfo) (int, error) {
	filter := s.queues.GetFilter(jobQueue)
	messages, err := s.client.ScanMessages(ctx, s.names.jobsStream, filter, info.AckFloor.Stream+1, maxOrphanedMessages+1)
	isUndelivered := func(message *jetstream.RawStreamMsg) bool { return message.Sequence > info.Delivered.Stream }
	messages = slices.DeleteFunc(messages, isUndelivered)
	if err != nil || len(messages) > maxOrphanedMessages {
		return info.NumAckPending, err
	}

	var entries []Entry
	for _, message := range messages {
		entries = append(entries, queue.ListEntries(message)...)
	}
	unfinished, err := s.getUnfinishedJobs(ctx, entries)
	return len(unfinished), err
}

func sumByPipeline(counts []queueCount, leasedJobs map[string]int) map[string]Backlog {
	backlogs := map[string]Backlog{}
	leasedByPipeline := map[string]int{}
	for _, count := range counts {
		if count.queuedJobs+count.scheduledJobs+count.leased == 0 {
			continue
		}

		pipeline := count.queue.Pipeline
		backlog := backlogs[pipeline]
		backlog.Waiting += count.scheduledJobs
		if count.queue.AwaitedComponents != "" {
			backlog.Waiting += count.queuedJobs
		} else {
			backlog.Pending += count.queuedJobs
		}
		if count.queuedJobs > 0 && (backlog.Oldest.IsZero() || count.firstQueuedAt.Before(backlog.Oldest)) {
			backlog.Oldest = count.firstQueuedAt
		}
		backlogs[pipeline] = backlog
		leasedByPipeline[pipeline] += count.leased
	}

	for pipeline, leased := range leasedByPipeline {
		if leased > 0 {
			backlog := backlogs[pipeline]
			backlog.Pending += max(leased, leasedJobs[pipeline])
			backlogs[pipeline] = backlog
		}
	}
	return backlogs
}
