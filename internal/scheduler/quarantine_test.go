package scheduler

import (
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func enqueueCrashCandidate(scheduler *Scheduler[string], class *Class[string], label string, crashCount int) {
	scheduler.AddCommitting(1)
	scheduler.Enqueue(class, label, crashCount, epoch)
}

func TestStartNext_RunsQuarantinedJobsOneAtATimeBesideOthers(t *testing.T) {
	scheduler := New[string](8, 1)
	class := newNormalClass()
	enqueueCrashCandidate(scheduler, class, "not quarantined", SerialCrashCount-1)
	enqueueCrashCandidate(scheduler, class, "first", SerialCrashCount)
	enqueueCrashCandidate(scheduler, class, "second", SerialCrashCount)

	started := startAll(scheduler)
	assert.DeepEqual(t, "started jobs", listLabels(started), []string{"first", "not quarantined"})
	assert.Equal(t, "CanFetch", scheduler.CanFetch(), true)

	completeJobs(scheduler, started[1])
	assert.Equal(t, "jobs started while the first is running", len(startAll(scheduler)), 0)
	completeJobs(scheduler, started[0])
	assert.DeepEqual(t, "jobs started after the first", listLabels(startAll(scheduler)), []string{"second"})
}

func TestStartNext_RunsExclusiveJobAfterAllOthersHaveCommitted(t *testing.T) {
	scheduler := New[string](8, 1)
	class := newNormalClass()
	enqueueJobs(scheduler, class, "earlier", 1)
	earlier := startAll(scheduler)[0]
	enqueueCrashCandidate(scheduler, class, "exclusive", ExclusiveCrashCount)
	enqueueJobs(scheduler, class, "later", 1)
	assert.Equal(t, "jobs started while another is running", len(startAll(scheduler)), 0)
	assert.Equal(t, "CanFetch while the exclusive job waits", scheduler.CanFetch(), false)

	scheduler.Finish(earlier)
	assert.Equal(t, "jobs started while another is committing", len(startAll(scheduler)), 0)

	scheduler.RemoveCommitting()
	started := startAll(scheduler)
	assert.DeepEqual(t, "jobs started after the commit", listLabels(started), []string{"exclusive"})
	assert.Equal(t, "CanFetch while the exclusive job runs", scheduler.CanFetch(), false)

	completeJobs(scheduler, started...)
	assert.DeepEqual(t, "jobs started after the exclusive job", listLabels(startAll(scheduler)), []string{"later"})
	assert.Equal(t, "CanFetch after the exclusive job", scheduler.CanFetch(), true)
}

func TestEvictQuarantined_RemovesWaitingJobs(t *testing.T) {
	scheduler := New[string](8, 1)
	class := newNormalClass()
	enqueueCrashCandidate(scheduler, class, "exclusive", ExclusiveCrashCount)
	enqueueCrashCandidate(scheduler, class, "serial", SerialCrashCount)

	assert.DeepEqual(t, "evicted jobs", scheduler.EvictQuarantined(), []string{"exclusive", "serial"})
	assert.Equal(t, "committing jobs", scheduler.committingCount, 2)
	assert.Equal(t, "started jobs", len(startAll(scheduler)), 0)
}
