package consumer

import (
	"math/rand/v2"
	"time"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/store"
)

// This file chooses the job that probes a component which accepts no synthetic probe. The jobs at the head of the queue are
// the worst choice, because they may have opened the breaker. Successive probes therefore use the newest job, the oldest
// and a random one. To promote a job is to move it to the queue of resumed jobs, which is fetched from first.

// promotionTimeout is how long the head of the queue is not fetched, so that a promoted job can become the probe.
const promotionTimeout = time.Second

// assumeBacklogForProbe sets q.hasBacklog once for each probe that is due.
// A queue is not fetched from while its component is down, so it may have filled without this worker noticing.
func (q *queueState) assumeBacklogForProbe(capacity engine.FetchCapacity) {
	if capacity.IsProbe && !q.isFetching && !q.checkedForProbe.Equal(capacity.ProbeSince) {
		q.checkedForProbe = capacity.ProbeSince
		q.hasBacklog = true
	}
}

// getProbePosition returns the position in the queue of the job that probes after failedProbeCount failed probes.
func getProbePosition(failedProbeCount int) store.QueuePosition {
	positions := [...]store.QueuePosition{store.Newest, store.Oldest, store.Random}
	return positions[failedProbeCount%len(positions)]
}

// isPreferredTo reports whether f.queue should be fetched from before other.queue.
func (f fetchCandidate) isPreferredTo(other fetchCandidate) bool {
	if !f.capacity.IsProbe || !other.capacity.IsProbe {
		return f.queue.precedesQueue(other.queue)
	}

	position := getProbePosition(f.capacity.FailedProbes)
	hasFailedJobs := f.queue.Stage == store.StageFailed
	otherHasFailedJobs := other.queue.Stage == store.StageFailed
	switch {
	case hasFailedJobs != otherHasFailedJobs:
		return !hasFailedJobs
	case position == store.Oldest:
		return f.queue.precedesQueue(other.queue)
	case position == store.Newest && f.queue.Stage != other.queue.Stage:
		return f.queue.Stage == store.StageNew
	default:
		return rand.IntN(2) == 0
	}
}

// promoteProbeJob starts to promote a job of candidate.queue, once for each probe that is due.
// It returns the time until which the head of the queue must not be fetched. It requires c.mu.
func (c *Consumer) promoteProbeJob(candidate fetchCandidate, now time.Time) (holdUntil time.Time) {
	position := getProbePosition(candidate.capacity.FailedProbes)
	if position == store.Oldest {
		return time.Time{}
	}

	queue := candidate.queue
	pipeline := queue.pipeline
	probeDueAt := candidate.capacity.ProbeSince
	isPromotionPending := pipeline.promotionProbeDueAt.Equal(probeDueAt) && pipeline.promotionHoldUntil.After(now)
	if isPromotionPending || queue.promotedForProbe.Equal(probeDueAt) {
		return pipeline.promotionHoldUntil
	}

	queue.promotedForProbe = probeDueAt
	pipeline.promotionProbeDueAt = probeDueAt
	pipeline.promotionHoldUntil = now.Add(promotionTimeout)
	c.activeFetches.Add(1)
	c.goroutines.submitFunc(func() {
		defer c.activeFetches.Done()
		c.promoteJob(queue, position)
	})
	return pipeline.promotionHoldUntil
}

// promoteJob promotes the job at position in queue. If it cannot, it allows the head of the queue to be fetched at once.
func (c *Consumer) promoteJob(queue *queueState, position store.QueuePosition) {
	isPromoted, err := c.store.PromoteJob(c.fetchCtx, queue.Queue, position)
	if err != nil && c.fetchCtx.Err() == nil {
		c.warnings.logRateLimited("cannot promote a job to probe a breaker", err)
	}
	if isPromoted {
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	queue.pipeline.promotionHoldUntil = time.Time{}
	c.activatePipeline(queue.pipeline)
}
