// Package scheduler decides which of a worker's jobs starts next, and how many more jobs the worker should fetch.
// It does no I/O, reads no clock and starts no goroutine. Nothing in it is safe for concurrent use.
//
// A slot is the capacity to run one job. Pipelines share the slots equally (slots.go). Within a pipeline, each
// priority and each batch is a scheduling class, and the classes share the pipeline's starts by weight (fair_queue.go).
// A job that may have crashed a worker runs in isolation (quarantine.go).
//
// The scheduler counts each job of the worker in one of four states:
//
//   - incoming: requested from the server, or delivered but not yet loaded.
//   - ready: waiting only for a slot.
//   - running: holding a slot.
//   - committing: loaded, but neither ready nor running. Most such jobs wait for a write to the store.
//     Jobs in a short backoff and quarantined jobs count here too.
//
// A job enters with AddCommitting, becomes ready with Enqueue, runs from StartNext until Finish, and is then
// committing again until it is enqueued for another call or leaves with RemoveCommitting.
package scheduler

import "time"

// Scheduler assigns the slots of one worker to jobs. J is the caller's representation of a job.
type Scheduler[J any] struct {
	slots      slotPool
	quarantine quarantine[J]
	// readyPipelines is the set of pipelines that have at least one ready job.
	readyPipelines map[*Pipeline[J]]struct{}

	incomingCount   int
	committingCount int
	// isBackpressured means that the last call of CanFetch found too many committing jobs.
	isBackpressured bool
}

// Assignment is a job that holds a slot. The caller runs Job, and then passes the Assignment to Finish.
type Assignment[J any] struct {
	Job J

	pipeline      *Pipeline[J]
	isQuarantined bool
}

// New returns a scheduler that shares slotCount slots between pipelineCount pipelines.
func New[J any](slotCount, pipelineCount int) *Scheduler[J] {
	return &Scheduler[J]{
		slots:          newSlotPool(slotCount, pipelineCount),
		readyPipelines: map[*Pipeline[J]]struct{}{},
	}
}

// AddIncoming adds delta, which may be negative, to the number of pipeline's incoming jobs.
func (s *Scheduler[J]) AddIncoming(pipeline *Pipeline[J], delta int) {
	pipeline.incomingCount += delta
	s.incomingCount += delta
}

// AddCommitting counts jobCount newly loaded jobs as committing.
func (s *Scheduler[J]) AddCommitting(jobCount int) { s.committingCount += jobCount }

// RemoveCommitting stops counting a committing job that has left the worker.
func (s *Scheduler[J]) RemoveCommitting() { s.committingCount-- }

// Enqueue makes a committing job ready in class. If crashCount is SerialCrashCount or more, it quarantines the job instead.
func (s *Scheduler[J]) Enqueue(class *Class[J], job J, crashCount int, now time.Time) {
	pipeline := class.pipeline
	if crashCount >= SerialCrashCount {
		s.quarantine.waiting = append(s.quarantine.waiting, crashCandidate[J]{job: job, pipeline: pipeline, crashCount: crashCount})
		return
	}

	s.committingCount--
	class.ready = append(class.ready, readyJob[J]{job: job, readyAt: now})
	pipeline.readyCount++
	if pipeline.readyCount == 1 {
		s.readyPipelines[pipeline] = struct{}{}
	}
}

// StartNext assigns a slot to the next job, and reports false if no job may start. A quarantined job has precedence.
// Otherwise the slot goes to the pipeline that has the fewest running jobs.
func (s *Scheduler[J]) StartNext() (Assignment[J], bool) {
	if s.canStartQuarantined() {
		return s.startQuarantined(), true
	}
	if s.quarantine.isExclusive() {
		return Assignment[J]{}, false
	}

	pipeline := s.selectPipeline()
	if pipeline == nil {
		return Assignment[J]{}, false
	}
	job := pipeline.selectClass().popJob()
	s.decrementReadyCount(pipeline)
	s.acquireSlot(pipeline)
	return Assignment[J]{Job: job, pipeline: pipeline}, true
}

// selectPipeline returns the pipeline with the fewest running jobs among those that may start one, or nil.
// Map iteration order breaks ties.
func (s *Scheduler[J]) selectPipeline() *Pipeline[J] {
	var selected *Pipeline[J]
	for pipeline := range s.readyPipelines {
		canStart := !pipeline.IsPaused && s.slots.countFree(pipeline.runningCount) > 0
		if canStart && (selected == nil || pipeline.runningCount < selected.runningCount) {
			selected = pipeline
		}
	}
	return selected
}

func (s *Scheduler[J]) acquireSlot(pipeline *Pipeline[J]) {
	s.slots.acquireSlot(pipeline.runningCount)
	pipeline.runningCount++
}

func (s *Scheduler[J]) decrementReadyCount(pipeline *Pipeline[J]) {
	pipeline.readyCount--
	if pipeline.readyCount == 0 {
		delete(s.readyPipelines, pipeline)
	}
}

// Finish releases the slot of assignment, and counts its job as committing.
func (s *Scheduler[J]) Finish(assignment Assignment[J]) {
	assignment.pipeline.runningCount--
	s.slots.releaseSlot(assignment.pipeline.runningCount)
	s.committingCount++
	if assignment.isQuarantined {
		s.quarantine.runningCrashCount = 0
	}
}

// EvictReady removes and returns the jobs that became ready before cutoff. They count as committing again.
func (s *Scheduler[J]) EvictReady(cutoff time.Time) []J {
	var evicted []J
	evictFromClass := func(class *Class[J]) {
		for len(class.ready) > 0 && class.ready[0].readyAt.Before(cutoff) {
			evicted = append(evicted, class.popJob())
			s.decrementReadyCount(class.pipeline)
			s.committingCount++
		}
	}

	for pipeline := range s.readyPipelines {
		for _, class := range pipeline.classes {
			evictFromClass(class)
		}
		evictFromClass(&pipeline.continuations)
	}
	return evicted
}

// CountRunning returns the number of jobs that hold a slot.
func (s *Scheduler[J]) CountRunning() int { return s.slots.runningCount }

// HasStalledCalls reports whether the last count passed to SetStalledCalls added any slots.
func (s *Scheduler[J]) HasStalledCalls() bool { return s.slots.stalledCallCount > 0 }

// SetStalledCalls records that callCount running jobs wait for a component that hangs.
// The scheduler adds one slot for each, so that they do not block other jobs.
func (s *Scheduler[J]) SetStalledCalls(callCount int) {
	s.slots.stalledCallCount = min(callCount, s.slots.runningCount)
}

// SetLentSlots records that jobCount running jobs share the request of another job. The scheduler adds one slot for each.
func (s *Scheduler[J]) SetLentSlots(jobCount int) {
	s.slots.lentCount = min(jobCount, s.slots.runningCount)
}

// HasFreeSlot reports whether a further job of pipeline could start now.
func (s *Scheduler[J]) HasFreeSlot(pipeline *Pipeline[J]) bool {
	return s.CountUnassignedSlots(pipeline) > s.incomingCount && s.committingCount < MaxCommitting && !s.quarantine.isExclusive()
}
