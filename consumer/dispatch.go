package consumer

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/scheduler"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
)

const (
	// slotWaitTimeout is how long a ready job waits for a slot before it is requeued for any worker.
	slotWaitTimeout = 500 * time.Millisecond
	// failedJobProbeDelay is how long after a probe is due only jobs that have not failed are fetched for it.
	// A job that has failed may be the cause of the component's failures.
	failedJobProbeDelay = 100 * time.Millisecond
)

// runDispatcher starts jobs and fetches until ctx is cancelled. It runs after each NotifyDispatcher,
// at every scheduler.TickInterval, and when a queue without fetch capacity is due to be checked again.
func (c *Consumer) runDispatcher(ctx context.Context) {
	ticker := time.NewTicker(scheduler.TickInterval)
	defer ticker.Stop()
	recheckTimer := time.NewTimer(0)
	defer recheckTimer.Stop()
	lateMessageTicker := time.NewTicker(min(c.options.Lease/4, maxLateMessageDelay))
	defer lateMessageTicker.Stop()

	for {
		isTick := false
		select {
		case <-ctx.Done():
			return
		case <-c.dispatchRequests:
		case <-recheckTimer.C:
		case <-ticker.C:
			isTick = true
		case <-lateMessageTicker.C:
			c.mu.Lock()
			c.acceptLateMessages()
			c.mu.Unlock()
		}

		now := time.Now()
		c.mu.Lock()
		if isTick {
			c.scheduler.Tick()
			c.startRequeues(c.scheduler.EvictReady(now.Add(-slotWaitTimeout)))
		}
		if c.scheduler.HasStalledCalls() || isTick && c.scheduler.CountRunning() > 0 {
			c.scheduler.SetStalledCalls(c.engine.CountStalledCalls())
		}
		c.scheduler.SetLentSlots(c.engine.CountLentSlots())
		c.startReadyJobs()
		recheckAt := c.startFetches(now)
		c.mu.Unlock()

		if !recheckAt.IsZero() {
			recheckTimer.Reset(recheckAt.Sub(now))
		}
	}
}

// startReadyJobs starts jobs until the scheduler has no more slots or no more jobs. It requires c.mu.
func (c *Consumer) startReadyJobs() {
	for {
		assignment, ok := c.scheduler.StartNext()
		if !ok {
			return
		}
		c.startJob(assignment)
	}
}

// fetchCandidate is the queue that a pipeline would fetch from next, and the capacity of the components for its jobs.
type fetchCandidate struct {
	queue    *queueState
	capacity engine.FetchCapacity
}

// startFetches starts at most one fetch for free slots in each active pipeline. It returns the earliest time at which
// a queue may gain fetch capacity without a notification, or zero if there is none. It requires c.mu.
func (c *Consumer) startFetches(now time.Time) (recheckAt time.Time) {
	if !c.scheduler.CanFetch() {
		return time.Time{}
	}

	var buffer [8]fetchCandidate // avoids a heap allocation for up to 8 pipelines
	candidates := buffer[:0]
	for pipeline := range c.activePipelines {
		candidate, pipelineRecheckAt := c.selectQueue(pipeline, now)
		if candidate.queue != nil {
			candidates = append(candidates, candidate)
		}
		recheckAt = timeutil.Earliest(recheckAt, pipelineRecheckAt)
	}

	for _, candidate := range candidates {
		if candidate.capacity.IsProbe {
			holdUntil := c.promoteProbeJob(candidate, now)
			if holdUntil.After(now) {
				recheckAt = timeutil.Earliest(recheckAt, holdUntil)
				continue
			}
		}

		queue := candidate.queue
		if queue.pipeline.isFetchingForSlots {
			continue
		}
		jobCount := c.scheduler.GetFetchSize(queue.class, candidate.capacity.JobCount, len(candidates))
		if jobCount > 0 {
			queue.pipeline.isFetchingForSlots = true
			messageCount := (jobCount + queue.jobsPerMessage - 1) / queue.jobsPerMessage
			c.startFetch(queue, min(messageCount, store.MaxFetchSize))
		}
	}
	return recheckAt
}

// selectQueue returns the backlogged queue of pipeline to fetch from next, if any, and when to examine the pipeline again.
// It also starts the fetches that do not depend on the number of free slots: long polls, and fetches of deadline checks.
// If that leaves nothing to examine, it deactivates the pipeline. It requires c.mu.
func (c *Consumer) selectQueue(pipeline *pipelineState, now time.Time) (selected fetchCandidate, recheckAt time.Time) {
	hasUnassignedSlots := c.scheduler.CountUnassignedSlots(pipeline.scheduling) > 0
	isIdle := pipeline.scheduling.CountReady() == 0

	for _, queue := range pipeline.queues {
		if queue.isFetching && !queue.hasBacklog {
			continue
		}
		queue.class.ClampVirtualTime()
		capacity := c.getFetchCapacity(queue, now)
		recheckAt = timeutil.Earliest(recheckAt, capacity.RecheckAt)
		queue.assumeBacklogForProbe(capacity)

		switch {
		case queue.isDeadlineQueue():
			c.startDeadlineFetch(queue)
			continue
		case queue.mustWaitForCapacity(capacity):
		case capacity.IsProbe && queue.Stage == store.StageFailed && now.Sub(capacity.ProbeSince) < failedJobProbeDelay:
			recheckAt = timeutil.Earliest(recheckAt, capacity.ProbeSince.Add(failedJobProbeDelay))
		case queue.hasBacklog:
			candidate := fetchCandidate{queue: queue, capacity: capacity}
			if selected.queue == nil || candidate.isPreferredTo(selected) {
				selected = candidate
			}
		case hasUnassignedSlots || queue.class.CountJobsBehind() > 0:
			c.startFetch(queue, longPoll)
			continue
		}
		isIdle = false
	}

	if isIdle {
		delete(c.activePipelines, pipeline)
	}
	return selected, recheckAt
}

// startDeadlineFetch keeps one fetch in flight on a deadline queue. It requires c.mu.
func (c *Consumer) startDeadlineFetch(queue *queueState) {
	switch {
	case queue.isFetching:
	case queue.hasBacklog:
		c.startFetch(queue, deadlineFetchSize)
	default:
		c.startFetch(queue, longPoll)
	}
}

// mustWaitForCapacity reports whether capacity rules out every fetch from the queue. An empty queue of new jobs is long polled
// even if a configured limit leaves no capacity: a worker that received no job would never request its share of that limit.
func (q *queueState) mustWaitForCapacity(capacity engine.FetchCapacity) bool {
	canLongPoll := capacity.IsLimited && !q.hasBacklog && q.AwaitedComponents == ""
	return capacity.JobCount == 0 && !canLongPoll
}

// precedesQueue orders backlogged queues: by their scheduling classes, and within one class with new jobs last.
func (q *queueState) precedesQueue(other *queueState) bool {
	if q.class != other.class {
		return q.class.Precedes(other.class)
	}
	return q.Stage != store.StageNew && other.Stage == store.StageNew
}
