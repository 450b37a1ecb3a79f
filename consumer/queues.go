package consumer

import (
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/scheduler"
	"github.com/holdfast/holdfast/internal/store"
)

// pipelineState is this worker's state for one pipeline.
type pipelineState struct {
	name       string
	queues     []*queueState
	scheduling *scheduler.Pipeline[*jobTask]
	// revision is the revision of the last stored pipeline row that was applied.
	revision uint64

	inProcessCount int
	// isFetchingForSlots means that a fetch for free slots is in flight. Allowing only one keeps jobs in order of priority.
	isFetchingForSlots bool
	// promotionHoldUntil is the time until which no queue is fetched from for a probe, because a promoted job is expected.
	promotionHoldUntil time.Time
	// promotionProbeDueAt is the due time of the probe that promotionHoldUntil belongs to.
	promotionProbeDueAt time.Time
}

// queueState is this worker's state for one queue.
type queueState struct {
	store.Queue
	// name is the queue's key in the store's table of queues.
	name              string
	pipeline          *pipelineState
	class             *scheduler.Class[*jobTask]
	awaitedComponents []string
	reader            *store.QueueReader

	// hasBacklog means that the server had more messages at the last fetch. A queue without a backlog
	// is long polled for a single message, which is all that a worker takes beyond its free slots.
	hasBacklog bool
	isFetching bool
	// jobsPerMessage approximates the number of jobs in the largest recent messages.
	jobsPerMessage int
	// crashCandidateCount is how many more of the queue's jobs may have been running when the embedded server crashed.
	crashCandidateCount int
	// pendingReclaimCount is how many more times runReclamation must delete the queue's acknowledged messages.
	pendingReclaimCount int
	// checkedForProbe is the due time of the last probe for which the queue was assumed to have a backlog.
	checkedForProbe time.Time
	// promotedForProbe is the due time of the last probe for which a job of the queue was promoted.
	promotedForProbe time.Time
}

// isDeadlineQueue reports whether the queue holds deadline checks, which make no call and need no slot.
func (q *queueState) isDeadlineQueue() bool { return q.Class == store.DeadlineClass }

// applyQueueRow starts to serve a queue that was registered in the store, or removes one whose row was deleted.
func (c *Consumer) applyQueueRow(row store.Row[store.Queue]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if row.Value == (store.Queue{}) {
		c.removeQueue(row.Name)
	}

	pipeline := c.pipelines[row.Value.Pipeline]
	if pipeline == nil {
		if row.Value.Class == store.DeadlineClass && !slices.Contains(c.foreignDeadlineQueues, row.Value) {
			c.foreignDeadlineQueues = append(c.foreignDeadlineQueues, row.Value)
		}
		return
	}
	if !c.deletedQueues[row.Name] && !c.isDraining && pipeline.findQueue(row.Value) == nil {
		c.addQueue(pipeline, row)
	}
}

// addQueue requires c.mu.
func (c *Consumer) addQueue(pipeline *pipelineState, row store.Row[store.Queue]) {
	reader, err := c.store.NewQueueReader(row.Value, c.options.Lease)
	if err != nil {
		c.log.Error("cannot create a queue reader", "pipeline", pipeline.name, "error", err)
		return
	}

	queue := &queueState{
		Queue:               row.Value,
		name:                row.Name,
		pipeline:            pipeline,
		class:               pipeline.scheduling.EnsureClass(row.Value.Class),
		awaitedComponents:   strings.Fields(row.Value.AwaitedComponents),
		reader:              reader,
		hasBacklog:          true, // assumed until the first fetch, so that existing backlogs are served in order of priority
		jobsPerMessage:      1,
		pendingReclaimCount: 1,
	}
	if c.options.FollowsServerCrash {
		queue.crashCandidateCount = c.options.Concurrency + scheduler.MaxCommitting
	}
	pipeline.queues = append(pipeline.queues, queue)
	c.activatePipeline(pipeline)
}

// findQueue returns the state of target, or nil if the pipeline has no such queue.
func (p *pipelineState) findQueue(target store.Queue) *queueState {
	for _, queue := range p.queues {
		if queue.Queue == target {
			return queue
		}
	}
	return nil
}

// applyPipelineRow pauses or resumes a pipeline according to its stored state, unless a later revision is known.
func (c *Consumer) applyPipelineRow(row store.Row[store.Pipeline]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pipeline := c.pipelines[row.Name]
	if pipeline == nil || row.Revision <= pipeline.revision {
		return
	}

	wasPaused := pipeline.scheduling.IsPaused
	for _, queue := range pipeline.queues {
		if wasPaused && !queue.isFetching { // it may have filled during the pause
			queue.hasBacklog = true
		}
	}
	switch {
	case row.Value.Paused && !wasPaused:
		c.log.Info("pipeline paused", "pipeline", row.Name)
	case !row.Value.Paused && wasPaused:
		c.log.Info("pipeline resumed", "pipeline", row.Name)
	}

	pipeline.scheduling.IsPaused = row.Value.Paused
	pipeline.revision = row.Revision
	c.activatePipeline(pipeline)
}

// markBacklog records that this worker has added a message to target.
// A fetch would reveal that only after the components that the queue waits for have capacity.
func (c *Consumer) markBacklog(pipeline *pipelineState, target store.Queue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	queue := pipeline.findQueue(target)
	if queue != nil && !queue.isFetching && !queue.hasBacklog {
		queue.hasBacklog = true
		c.activatePipeline(pipeline)
	}
}

// activatePipeline makes the dispatcher examine pipeline. It requires c.mu.
func (c *Consumer) activatePipeline(pipeline *pipelineState) {
	c.activePipelines[pipeline] = struct{}{}
	c.NotifyDispatcher()
}

// listQueues returns the queues of all pipelines in a new slice. It requires c.mu.
func (c *Consumer) listQueues() []*queueState {
	var queues []*queueState
	for _, pipeline := range c.pipelines {
		queues = append(queues, pipeline.queues...)
	}
	return queues
}

// getFetchCapacity returns how many jobs of queue have a component that would admit their call. It requires c.mu.
func (c *Consumer) getFetchCapacity(queue *queueState, now time.Time) engine.FetchCapacity {
	demand := admission.Demand{HasQueuedJobs: queue.hasBacklog}
	switch {
	case queue.isDeadlineQueue():
		return engine.FetchCapacity{JobCount: admission.Unlimited}
	case queue.pipeline.scheduling.IsPaused || c.isBatchPaused(queue.Class) || c.isExcludedByOnlyBatch(queue.Queue):
		return engine.FetchCapacity{}
	case queue.Stage == store.StageNew:
		return c.engine.GetNewJobCapacity(queue.Pipeline, queue.hasBacklog, now)
	case queue.Stage == store.StageLimited:
		return c.engine.GetLimitedJobCapacity(queue.awaitedComponents, demand, now)
	case queue.AwaitedComponents != "":
		demand.IsUntried = queue.Stage != store.StageFailed
		return c.engine.GetBlockedJobCapacity(queue.awaitedComponents, demand, now)
	default:
		// A resumed job may be at any step. If no component admits it, it moves to a queue of blocked jobs.
		return engine.FetchCapacity{JobCount: admission.Unlimited}
	}
}
