package scheduler

// slotPool counts a worker's slots. It reserves a few for pipelines that run few or no jobs,
// so that slow calls in one pipeline cannot occupy every slot.
type slotPool struct {
	slotCount    int
	runningCount int
	// stalledCallCount is the number of running calls to components that hang. Each adds one slot to the pool.
	stalledCallCount int
	// lentCount is the number of running jobs that share the request of another. Each adds one slot too.
	lentCount int

	// reservedPerPipeline is the number of slots that each pipeline is entitled to.
	reservedPerPipeline int
	// unusedReservedCount is the sum, over all pipelines, of the reserved slots that they do not use.
	unusedReservedCount int
	// maxIdleReserved is the most slots that are kept idle to honour those reservations.
	maxIdleReserved int

	// releasedThisTick and releasedLastTick count the slots released since the last Tick, and in the interval before it.
	releasedThisTick int
	releasedLastTick int
}

func newSlotPool(slotCount, pipelineCount int) slotPool {
	pool := slotPool{slotCount: slotCount}
	if pipelineCount > 1 && slotCount > 1 {
		pool.maxIdleReserved = max(slotCount/8, min(pipelineCount-1, slotCount/4), 1)
		pool.reservedPerPipeline = max(pool.maxIdleReserved/(pipelineCount-1), 1)
		pool.unusedReservedCount = pool.reservedPerPipeline * pipelineCount
	}
	return pool
}

// getCapacity returns the number of jobs that may run at once.
func (p *slotPool) getCapacity() int { return p.slotCount + p.stalledCallCount + p.lentCount }

// countFree returns how many more jobs may start in a pipeline that has pipelineRunningCount running jobs.
func (p *slotPool) countFree(pipelineRunningCount int) int {
	idleCount := max(p.getCapacity()-p.runningCount, 0)
	reservedForPipeline := max(p.reservedPerPipeline-pipelineRunningCount, 0)
	reservedForOthers := min(p.unusedReservedCount-reservedForPipeline, p.maxIdleReserved)
	return max(idleCount-reservedForOthers, min(idleCount, reservedForPipeline))
}

// acquireSlot counts the start of a job in a pipeline that has otherRunningCount other running jobs.
func (p *slotPool) acquireSlot(otherRunningCount int) {
	if otherRunningCount < p.reservedPerPipeline {
		p.unusedReservedCount--
	}
	p.runningCount++
}

// releaseSlot counts the end of a job in a pipeline that has otherRunningCount other running jobs.
func (p *slotPool) releaseSlot(otherRunningCount int) {
	if otherRunningCount < p.reservedPerPipeline {
		p.unusedReservedCount++
	}
	p.runningCount--
	p.releasedThisTick++
}
