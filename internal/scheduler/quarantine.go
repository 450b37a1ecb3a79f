package scheduler

// A job's crash count is the number of consecutive times that a worker died while the job was marked as in progress.
// The higher the count, the fewer jobs run beside the job, until a further crash can have no other cause.
// A count below SerialCrashCount changes nothing, because most crashes are not caused by any job.
const (
	// SerialCrashCount is the crash count from which a job is quarantined. Only one quarantined job runs at a time.
	SerialCrashCount = 2
	// ExclusiveCrashCount is the crash count from which no other job runs beside the job.
	ExclusiveCrashCount = 3
	// FatalCrashCount is the crash count at which the caller must dead-letter the job instead of enqueueing it.
	FatalCrashCount = 4
)

// quarantine holds the jobs whose crash count is at least SerialCrashCount.
type quarantine[J any] struct {
	// waiting lists the quarantined jobs that have not started, oldest first.
	waiting []crashCandidate[J]
	// runningCrashCount is the crash count of the quarantined job that is running, or zero if none is.
	runningCrashCount int
}

type crashCandidate[J any] struct {
	job        J
	pipeline   *Pipeline[J]
	crashCount int
}

// isExclusive reports whether a job is running exclusively, or is waiting for all other jobs to finish so that it can.
func (q *quarantine[J]) isExclusive() bool {
	if q.runningCrashCount > 0 {
		return q.runningCrashCount >= ExclusiveCrashCount
	}
	return len(q.waiting) > 0 && q.waiting[0].crashCount >= ExclusiveCrashCount
}

// canStartQuarantined reports whether the oldest quarantined job may start now.
func (s *Scheduler[J]) canStartQuarantined() bool {
	waiting := s.quarantine.waiting
	if len(waiting) == 0 || s.quarantine.runningCrashCount > 0 || s.slots.runningCount >= s.slots.slotCount {
		return false
	}

	// An exclusive job also waits for the other jobs' commits: if it crashed the worker, their calls would be repeated.
	isWorkerIdle := s.slots.runningCount == 0 && s.committingCount == len(waiting)
	return waiting[0].crashCount < ExclusiveCrashCount || isWorkerIdle
}

func (s *Scheduler[J]) startQuarantined() Assignment[J] {
	candidate := s.quarantine.waiting[0]
	s.quarantine.waiting = s.quarantine.waiting[1:]
	s.quarantine.runningCrashCount = candidate.crashCount
	s.committingCount--
	s.acquireSlot(candidate.pipeline)
	return Assignment[J]{Job: candidate.job, pipeline: candidate.pipeline, isQuarantined: true}
}

// EvictQuarantined removes and returns the quarantined jobs that have not started. They still count as committing.
func (s *Scheduler[J]) EvictQuarantined() []J {
	var evicted []J
	for _, candidate := range s.quarantine.waiting {
		evicted = append(evicted, candidate.job)
	}
	s.quarantine.waiting = nil
	return evicted
}
