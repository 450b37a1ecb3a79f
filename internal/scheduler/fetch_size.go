package scheduler

import "time"

const (
	// TickInterval is how often the caller must call Tick.
	TickInterval = 250 * time.Millisecond

	// MaxCommitting is the number of committing jobs at which fetching stops until the store catches up.
	// It bounds the number of calls that are repeated after a worker crashes.
	MaxCommitting = 3072

	// maxFetchPerWeight limits one fetch to this many jobs per unit of its class's weight,
	// so that the classes of a pipeline alternate even when many slots are free.
	maxFetchPerWeight = 16
)

// Tick starts a new interval of the throughput measurement that sizes the prefetch.
func (s *Scheduler[J]) Tick() {
	s.slots.releasedLastTick = s.slots.releasedThisTick
	s.slots.releasedThisTick = 0
}

// getPrefetchCount returns how many jobs to keep ready beyond the free slots: as many as start in an eighth of
// TickInterval, which is about the duration of a fetch from a busy server, and at most a quarter of the slots.
func (s *Scheduler[J]) getPrefetchCount() int {
	return min(max(s.slots.releasedLastTick, s.slots.releasedThisTick)/8, s.slots.slotCount/4)
}

// CanFetch reports whether the worker may fetch at all, and updates IsBackpressured.
func (s *Scheduler[J]) CanFetch() bool {
	s.isBackpressured = s.committingCount >= MaxCommitting
	return !s.isBackpressured && !s.quarantine.isExclusive()
}

// IsBackpressured reports whether the last call of CanFetch found that MaxCommitting was reached.
// If so, the caller should call CanFetch again after RemoveCommitting.
func (s *Scheduler[J]) IsBackpressured() bool { return s.isBackpressured }

// CountUnassignedSlots returns the slots that are free for pipeline, minus its ready jobs. The result may be negative.
func (s *Scheduler[J]) CountUnassignedSlots(pipeline *Pipeline[J]) int {
	return s.slots.countFree(pipeline.runningCount) - pipeline.readyCount
}

// GetFetchSize returns how many jobs of class to fetch now, which may be zero. admissibleCount is how many jobs the
// components would admit. backloggedPipelineCount is how many pipelines have jobs to fetch, including that of class.
func (s *Scheduler[J]) GetFetchSize(class *Class[J], admissibleCount, backloggedPipelineCount int) int {
	pipeline := class.pipeline
	prefetchCount := s.getPrefetchCount()

	// One dispatch message can bring more jobs than there are free slots. Ready jobs that would start after those of
	// class must not keep class from being fetched, so they are not counted, and one job is allowed even without a slot.
	behindCount := class.CountJobsBehind()
	aheadCount := pipeline.readyCount - behindCount
	unstartedCount := aheadCount + pipeline.incomingCount
	guaranteedCount := min(behindCount, 1) - unstartedCount

	slotLimit := s.slots.countFree(pipeline.runningCount) + prefetchCount - aheadCount - s.incomingCount
	fairShare := (s.slots.getCapacity() + prefetchCount + backloggedPipelineCount - 1) / backloggedPipelineCount
	shareLimit := fairShare - pipeline.runningCount - unstartedCount
	admissionLimit := admissibleCount - unstartedCount

	jobCount := min(max(min(slotLimit, shareLimit), guaranteedCount), admissionLimit)
	if len(pipeline.classes) > 1 {
		jobCount = min(jobCount, int(maxFetchPerWeight*class.weight))
	}
	return max(jobCount, 0)
}
