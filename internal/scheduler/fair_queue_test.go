package scheduler

import (
	"maps"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestStartNext_ServesPrioritiesInRatio64To8To1(t *testing.T) {
	scheduler := New[string](1, 1)
	pipeline := NewPipeline[string]()
	for _, className := range []string{"low", "normal", "high"} {
		enqueueJobs(scheduler, pipeline.EnsureClass(className), className, 1000)
	}

	for range 10 {
		started := runSequentially(t, scheduler, 64+8+1)
		assert.DeepEqual(t, "jobs started in one round", countByLabel(started), map[string]int{"high": 64, "normal": 8, "low": 1})
	}
}

func TestStartNext_ServesEachBatchLikeLowPriority(t *testing.T) {
	scheduler := New[string](1, 1)
	pipeline := NewPipeline[string]()
	for _, className := range []string{"first batch", "second batch", "normal"} {
		enqueueJobs(scheduler, pipeline.EnsureClass(className), className, 100)
	}

	started := runSequentially(t, scheduler, 50)
	assert.DeepEqual(t, "started jobs", countByLabel(started), map[string]int{"normal": 40, "first batch": 5, "second batch": 5})
}

func TestClampVirtualTime_IdleClassAccumulatesNoCredit(t *testing.T) {
	for _, idleJobCount := range []int{8, 800, 8000} {
		scheduler := New[string](1, 1)
		pipeline := NewPipeline[string]()
		idleClass := pipeline.EnsureClass("low")
		enqueueJobs(scheduler, pipeline.EnsureClass("normal"), "normal", idleJobCount+100)
		runSequentially(t, scheduler, idleJobCount)

		// However long the class was idle, it starts one job ahead of its ratio of 1 to 8.
		enqueueJobs(scheduler, idleClass, "low", 100)
		started := runSequentially(t, scheduler, 1+5*9)
		assert.DeepEqual(t, "jobs started after the idle period", countByLabel(started), map[string]int{"normal": 40, "low": 6})
	}
}

func TestStartNext_StartsContinuationsFirstAndEachClassInOrder(t *testing.T) {
	scheduler := New[string](8, 1)
	pipeline := NewPipeline[string]()
	enqueueJobs(scheduler, pipeline.EnsureClass("high"), "first", 1)
	enqueueJobs(scheduler, pipeline.EnsureClass("high"), "second", 1)
	enqueueJobs(scheduler, pipeline.GetContinuationClass(), "continuation", 1)

	assert.DeepEqual(t, "start order", listLabels(startAll(scheduler)), []string{"continuation", "first", "second"})
	assert.Equal(t, "virtual time", pipeline.virtualTime, 2.0/highWeight)
}

func TestCountJobsBehind_CountsOnlyClassesThatStartLater(t *testing.T) {
	scheduler := New[string](1, 1)
	pipeline := NewPipeline[string]()
	for className, jobCount := range map[string]int{"high": 1, "normal": 20, "low": 300} {
		enqueueJobs(scheduler, pipeline.EnsureClass(className), className, jobCount)
	}

	for className, expected := range map[string]int{"high": 320, "normal": 300, "low": 0} {
		assert.Equal(t, "jobs behind "+className, pipeline.EnsureClass(className).CountJobsBehind(), expected)
	}
}

func TestRemoveClassIfEmpty_KeepsClassWithLeasedJobs(t *testing.T) {
	pipeline := NewPipeline[string]()
	class := pipeline.EnsureClass("batch")
	hasClass := func() bool { return maps.Collect(pipeline.Classes())["batch"] == class }

	class.LeasedJobCount = 1
	pipeline.RemoveClassIfEmpty(class)
	assert.Equal(t, "class with a leased job is present", hasClass(), true)

	class.LeasedJobCount = 0
	pipeline.RemoveClassIfEmpty(class)
	assert.Equal(t, "empty class is present", hasClass(), false)

	pipeline.RestoreClass(class)
	assert.Equal(t, "restored class is present", hasClass(), true)
}
