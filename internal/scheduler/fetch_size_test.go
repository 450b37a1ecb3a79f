package scheduler

import (
	"math"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

// unlimited is an admissibleCount that does not limit a fetch.
const unlimited = math.MaxInt32

func TestGetFetchSize_SubtractsRunningReadyAndIncomingJobs(t *testing.T) {
	scheduler := New[string](100, 1)
	class := newNormalClass()
	assert.Equal(t, "size with 100 free slots", scheduler.GetFetchSize(class, unlimited, 1), 100)

	enqueueJobs(scheduler, class, "running", 10)
	startAll(scheduler)
	enqueueJobs(scheduler, class, "ready", 20)
	scheduler.AddIncoming(class.pipeline, 3)
	assert.Equal(t, "size with 33 jobs", scheduler.GetFetchSize(class, unlimited, 1), 67)
	assert.Equal(t, "size if 30 jobs are admissible", scheduler.GetFetchSize(class, 30, 1), 7)
	assert.Equal(t, "size if 5 jobs are admissible", scheduler.GetFetchSize(class, 5, 1), 0)
	assert.Equal(t, "unassigned slots", scheduler.CountUnassignedSlots(class.pipeline), 70)
}

func TestGetFetchSize_DividesSlotsBetweenBackloggedPipelines(t *testing.T) {
	scheduler := New[string](64, 3)
	class := newNormalClass()
	assert.Equal(t, "size with 1 backlogged pipeline", scheduler.GetFetchSize(class, unlimited, 1), 56)
	assert.Equal(t, "size with 3 backlogged pipelines", scheduler.GetFetchSize(class, unlimited, 3), 22)
}

func TestGetFetchSize_LimitsSizeByWeightIfClassesCompete(t *testing.T) {
	scheduler := New[string](2000, 1)
	pipeline := NewPipeline[string]()
	lowClass := pipeline.EnsureClass("low")
	assert.Equal(t, "size for the only class", scheduler.GetFetchSize(lowClass, unlimited, 1), 2000)

	pipeline.EnsureClass("high")
	for className, expected := range map[string]int{"high": 1024, "normal": 128, "low": 16} {
		assert.Equal(t, "size for "+className, scheduler.GetFetchSize(pipeline.EnsureClass(className), unlimited, 1), expected)
	}
}

func TestGetFetchSize_FetchesHigherPriorityWithoutFreeSlot(t *testing.T) {
	scheduler := New[string](2, 1)
	pipeline := NewPipeline[string]()
	lowClass := pipeline.EnsureClass("low")
	highClass := pipeline.EnsureClass("high")
	enqueueJobs(scheduler, lowClass, "low", 64)
	startAll(scheduler)
	assert.Equal(t, "size for low priority", scheduler.GetFetchSize(lowClass, unlimited, 1), 0)
	assert.Equal(t, "size for high priority", scheduler.GetFetchSize(highClass, unlimited, 1), 1)

	enqueueJobs(scheduler, highClass, "high", 1)
	assert.Equal(t, "size for high priority while one such job is ready", scheduler.GetFetchSize(highClass, unlimited, 1), 0)
}

func TestGetFetchSize_PrefetchesByRecentThroughput(t *testing.T) {
	scheduler := New[string](100, 1)
	class := newNormalClass()
	enqueueJobs(scheduler, class, "job", 80)
	runSequentially(t, scheduler, 80)
	assert.Equal(t, "size after 80 jobs in this tick", scheduler.GetFetchSize(class, unlimited, 1), 110)

	scheduler.Tick()
	assert.Equal(t, "size after 80 jobs in the last tick", scheduler.GetFetchSize(class, unlimited, 1), 110)
	scheduler.Tick()
	assert.Equal(t, "size after an idle tick", scheduler.GetFetchSize(class, unlimited, 1), 100)

	enqueueJobs(scheduler, class, "job", 1000)
	runSequentially(t, scheduler, 1000)
	assert.Equal(t, "size at the prefetch limit", scheduler.GetFetchSize(class, unlimited, 1), 125)
}

func TestCanFetch_AppliesBackpressureAtMaxCommitting(t *testing.T) {
	scheduler := New[string](8, 1)
	scheduler.AddCommitting(MaxCommitting)
	assert.Equal(t, "CanFetch at the limit", scheduler.CanFetch(), false)
	assert.Equal(t, "IsBackpressured at the limit", scheduler.IsBackpressured(), true)

	scheduler.RemoveCommitting()
	assert.Equal(t, "CanFetch below the limit", scheduler.CanFetch(), true)
	assert.Equal(t, "IsBackpressured below the limit", scheduler.IsBackpressured(), false)
}
