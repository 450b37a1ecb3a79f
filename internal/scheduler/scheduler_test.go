package scheduler

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
)

var epoch = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

// enqueueJobs makes jobCount jobs ready in class, as the consumer does after a fetch. Each job is the string label.
func enqueueJobs(scheduler *Scheduler[string], class *Class[string], label string, jobCount int) {
	scheduler.AddCommitting(jobCount)
	class.ClampVirtualTime()
	for range jobCount {
		scheduler.Enqueue(class, label, 0, epoch)
	}
}

// startAll starts jobs until the scheduler allows no more, and returns their assignments in order.
func startAll(scheduler *Scheduler[string]) []Assignment[string] {
	var assignments []Assignment[string]
	for {
		assignment, ok := scheduler.StartNext()
		if !ok {
			return assignments
		}
		assignments = append(assignments, assignment)
	}
}

// completeJobs finishes each of assignments, and removes its job from the scheduler.
func completeJobs(scheduler *Scheduler[string], assignments ...Assignment[string]) {
	for _, assignment := range assignments {
		scheduler.Finish(assignment)
		scheduler.RemoveCommitting()
	}
}

// runSequentially starts and completes jobCount jobs one after another, and returns their assignments in order.
func runSequentially(t *testing.T, scheduler *Scheduler[string], jobCount int) []Assignment[string] {
	t.Helper()
	var assignments []Assignment[string]
	for range jobCount {
		assignment, ok := scheduler.StartNext()
		if !ok {
			t.Fatalf("%d jobs started, expected %d", len(assignments), jobCount)
		}
		completeJobs(scheduler, assignment)
		assignments = append(assignments, assignment)
	}
	return assignments
}

func listLabels(assignments []Assignment[string]) []string {
	var labels []string
	for _, assignment := range assignments {
		labels = append(labels, assignment.Job)
	}
	return labels
}

func countByLabel(assignments []Assignment[string]) map[string]int {
	counts := map[string]int{}
	for _, assignment := range assignments {
		counts[assignment.Job]++
	}
	return counts
}

// newNormalClass returns the class of normal priority in a new pipeline.
func newNormalClass() *Class[string] { return NewPipeline[string]().EnsureClass("normal") }

func TestStartNext_DividesSlotsEquallyBetweenPipelines(t *testing.T) {
	scheduler := New[string](12, 3)
	for _, label := range []string{"a", "b", "c"} {
		enqueueJobs(scheduler, newNormalClass(), label, 20)
	}
	assert.DeepEqual(t, "running jobs", countByLabel(startAll(scheduler)), map[string]int{"a": 4, "b": 4, "c": 4})
}

func TestStartNext_ReservesSlotsForIdlePipelines(t *testing.T) {
	for _, testCase := range []struct{ slotCount, pipelineCount, expectedBusy, expectedLate int }{
		{slotCount: 1, pipelineCount: 2, expectedBusy: 1, expectedLate: 0},
		{slotCount: 2, pipelineCount: 2, expectedBusy: 1, expectedLate: 1},
		{slotCount: 8, pipelineCount: 3, expectedBusy: 6, expectedLate: 1},
		{slotCount: 64, pipelineCount: 2, expectedBusy: 56, expectedLate: 8},
		{slotCount: 64, pipelineCount: 100, expectedBusy: 48, expectedLate: 1},
	} {
		t.Run(fmt.Sprintf("%d slots, %d pipelines", testCase.slotCount, testCase.pipelineCount), func(t *testing.T) {
			scheduler := New[string](testCase.slotCount, testCase.pipelineCount)
			enqueueJobs(scheduler, newNormalClass(), "busy", 100)
			assert.Equal(t, "jobs started in the busy pipeline", len(startAll(scheduler)), testCase.expectedBusy)

			enqueueJobs(scheduler, newNormalClass(), "late", 100)
			assert.Equal(t, "jobs started in the late pipeline", countByLabel(startAll(scheduler))["late"], testCase.expectedLate)
		})
	}
}

func TestStartNext_SinglePipelineUsesEverySlot(t *testing.T) {
	scheduler := New[string](16, 1)
	enqueueJobs(scheduler, newNormalClass(), "job", 100)
	assert.Equal(t, "started jobs", len(startAll(scheduler)), 16)
}

func TestStartNext_SkipsPausedPipeline(t *testing.T) {
	scheduler := New[string](8, 2)
	pausedClass := newNormalClass()
	pausedClass.pipeline.IsPaused = true
	enqueueJobs(scheduler, pausedClass, "paused", 1)
	enqueueJobs(scheduler, newNormalClass(), "active", 1)
	assert.DeepEqual(t, "jobs started during the pause", listLabels(startAll(scheduler)), []string{"active"})

	pausedClass.pipeline.IsPaused = false
	assert.DeepEqual(t, "jobs started after the pause", listLabels(startAll(scheduler)), []string{"paused"})
}

func TestSetStalledCalls_AddsOneSlotPerStalledCall(t *testing.T) {
	scheduler := New[string](4, 1)
	enqueueJobs(scheduler, newNormalClass(), "job", 100)
	stalled := startAll(scheduler)

	scheduler.SetStalledCalls(9)
	assert.Equal(t, "jobs started beside 4 stalled calls", len(startAll(scheduler)), 4)

	completeJobs(scheduler, stalled...)
	scheduler.SetStalledCalls(0)
	assert.Equal(t, "HasStalledCalls", scheduler.HasStalledCalls(), false)
	assert.Equal(t, "jobs started after the stalled calls ended", len(startAll(scheduler)), 0)
}

func TestEvictReady_RemovesOnlyJobsBeforeCutoff(t *testing.T) {
	scheduler := New[string](8, 1)
	class := newNormalClass()
	cutoff := epoch.Add(time.Second)
	enqueueJobs(scheduler, class, "old", 1)
	enqueueJobs(scheduler, class.pipeline.GetContinuationClass(), "old continuation", 1)
	scheduler.AddCommitting(1)
	scheduler.Enqueue(class, "recent", 0, cutoff)

	assert.DeepEqual(t, "evicted jobs", scheduler.EvictReady(cutoff), []string{"old", "old continuation"})
	assert.Equal(t, "committing jobs", scheduler.committingCount, 2)
	assert.DeepEqual(t, "started jobs", listLabels(startAll(scheduler)), []string{"recent"})
}

type jobState int

const (
	stateCommitting jobState = iota
	stateReady
	stateQuarantined
	stateRunning
)

// modelJob is a job whose state the property test tracks independently of the scheduler.
type modelJob struct {
	class      *Class[*modelJob]
	crashCount int
	state      jobState
	assignment Assignment[*modelJob]
}

// schedulerModel applies random operations to a scheduler, and checks its invariants after each.
type schedulerModel struct {
	t         *testing.T
	random    *rand.Rand
	slotCount int
	scheduler *Scheduler[*modelJob]
	pipelines []*Pipeline[*modelJob]
	jobs      []*modelJob
	now       time.Time
}

func (m *schedulerModel) listJobs(state jobState) []*modelJob {
	return slices.DeleteFunc(slices.Clone(m.jobs), func(job *modelJob) bool { return job.state != state })
}

func (m *schedulerModel) enqueueJob(job *modelJob, class *Class[*modelJob]) {
	job.state = stateReady
	if job.crashCount >= SerialCrashCount {
		job.state = stateQuarantined
	}
	m.scheduler.Enqueue(class, job, job.crashCount, m.now)
}

func (m *schedulerModel) addJob() {
	pipeline := m.pipelines[m.random.IntN(len(m.pipelines))]
	classNames := []string{"high", "normal", "low", "batch"}
	job := &modelJob{class: pipeline.EnsureClass(classNames[m.random.IntN(len(classNames))])}
	if m.random.IntN(20) == 0 {
		job.crashCount = m.random.IntN(FatalCrashCount)
	}

	m.jobs = append(m.jobs, job)
	m.scheduler.AddCommitting(1)
	job.class.ClampVirtualTime()
	m.enqueueJob(job, job.class)
}

func (m *schedulerModel) startJobs() {
	for {
		assignment, ok := m.scheduler.StartNext()
		if !ok {
			return
		}
		job := assignment.Job
		if job.state != stateReady && job.state != stateQuarantined {
			m.t.Fatalf("a job in state %d started, expected a ready or quarantined job", job.state)
		}
		if job.crashCount >= ExclusiveCrashCount {
			assert.Equal(m.t, "committing jobs when an exclusive job starts", len(m.listJobs(stateCommitting)), 0)
		}
		job.state = stateRunning
		job.assignment = assignment
	}
}

func (m *schedulerModel) finishJob(job *modelJob) {
	m.scheduler.Finish(job.assignment)
	job.state = stateCommitting
}

func (m *schedulerModel) removeJob(job *modelJob) {
	m.scheduler.RemoveCommitting()
	m.jobs = slices.DeleteFunc(m.jobs, func(other *modelJob) bool { return other == job })
}

// applyToRandomJob calls operation with one of the jobs in state, if there is any.
func (m *schedulerModel) applyToRandomJob(state jobState, operation func(*modelJob)) {
	jobs := m.listJobs(state)
	if len(jobs) > 0 {
		operation(jobs[m.random.IntN(len(jobs))])
	}
}

func (m *schedulerModel) applyRandomOperation() {
	m.now = m.now.Add(time.Millisecond)
	operationIndex := m.random.IntN(11)
	switch operationIndex {
	case 0, 1:
		m.addJob()
	case 2, 3:
		m.startJobs()
	case 4, 5:
		m.applyToRandomJob(stateRunning, m.finishJob)
	case 6, 7, 8:
		m.applyToRandomJob(stateCommitting, m.removeJob)
	case 9:
		m.applyToRandomJob(stateCommitting, func(job *modelJob) { m.enqueueJob(job, job.class.pipeline.GetContinuationClass()) })
	default:
		for _, job := range m.scheduler.EvictReady(m.now.Add(-50 * time.Millisecond)) {
			assert.Equal(m.t, "state of an evicted job", job.state, stateReady)
			job.state = stateCommitting
		}
	}
}

func (m *schedulerModel) checkInvariants() {
	t := m.t
	runningJobs := m.listJobs(stateRunning)
	if len(runningJobs) > m.slotCount {
		t.Fatalf("%d running jobs, expected at most %d", len(runningJobs), m.slotCount)
	}
	assert.Equal(t, "running jobs", m.scheduler.CountRunning(), len(runningJobs))
	assert.Equal(t, "committing jobs", m.scheduler.committingCount, len(m.listJobs(stateCommitting))+len(m.listJobs(stateQuarantined)))

	quarantinedCount := 0
	for _, job := range runningJobs {
		if job.crashCount >= SerialCrashCount {
			quarantinedCount++
		}
		if job.crashCount >= ExclusiveCrashCount {
			assert.Equal(t, "running jobs while an exclusive job runs", len(runningJobs), 1)
		}
	}
	if quarantinedCount > 1 {
		t.Fatalf("%d quarantined jobs are running, expected at most 1", quarantinedCount)
	}

	readyCount := 0
	unusedReservedCount := 0
	for _, pipeline := range m.pipelines {
		readyCount += pipeline.CountReady()
		unusedReservedCount += max(m.scheduler.slots.reservedPerPipeline-pipeline.runningCount, 0)
	}
	assert.Equal(t, "ready jobs", readyCount, len(m.listJobs(stateReady)))
	assert.Equal(t, "unused reserved slots", m.scheduler.slots.unusedReservedCount, unusedReservedCount)
}

// drainJobs completes every job, and fails the test if the scheduler stops starting jobs while some remain.
func (m *schedulerModel) drainJobs() {
	for len(m.jobs) > 0 {
		for _, job := range m.listJobs(stateRunning) {
			m.finishJob(job)
		}
		for _, job := range m.listJobs(stateCommitting) {
			m.removeJob(job)
		}
		m.startJobs()
		m.checkInvariants()
		if len(m.jobs) > 0 && m.scheduler.CountRunning() == 0 {
			m.t.Fatalf("no job started although %d are waiting and every slot is free", len(m.jobs))
		}
	}
}

// The invariants must hold for every way of breaking ties, which depends on map iteration order and not on the seed.
func TestScheduler_KeepsInvariantsUnderRandomOperations(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		model := &schedulerModel{random: random, slotCount: 1 + random.IntN(12), now: epoch}
		for range 1 + random.IntN(5) {
			model.pipelines = append(model.pipelines, NewPipeline[*modelJob]())
		}
		model.scheduler = New[*modelJob](model.slotCount, len(model.pipelines))

		isPassed := t.Run(fmt.Sprintf("seed %d", seed), func(t *testing.T) {
			model.t = t
			for step := 0; step < 500 && !t.Failed(); step++ {
				model.applyRandomOperation()
				model.checkInvariants()
			}
			model.drainJobs()
		})
		if !isPassed {
			return
		}
	}
}
