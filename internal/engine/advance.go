package engine

import (
	"context"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// waitingStepPollInterval is how often the waiting steps of a job are decided again while its other steps are in a call.
const waitingStepPollInterval = 100 * time.Millisecond

// AdvanceResult tells the caller of Advance what the job needs, apart from having its record stored.
type AdvanceResult struct {
	// DeadlineCheckAt is when to call ExpireIfOverdue. It is zero unless the job has just become blocked by an outage,
	// or the time at which its max_wait expires has changed.
	DeadlineCheckAt time.Time
	// Interrupted means that Advance stopped early: the context was cancelled during a call, whose outcome is then not
	// recorded, or saveRecord failed, or the job's batch is paused.
	Interrupted bool
}

// execution is the state of one Advance call. Only the goroutine of that call modifies it.
type execution struct {
	*Engine
	pipeline *pipeline
	rec      *record.Record
	// textStream is nil unless the job streams its answer.
	textStream TextStream
	// queuedAt is the time since which the ready steps could have run.
	queuedAt time.Time

	// inFlightSteps holds the indexes of the steps whose calls run in other goroutines. Those send to completedCalls.
	inFlightSteps  []int
	completedCalls chan *call
	// hasUnsavedProgress means that rec holds an outcome which must be stored before another call starts.
	hasUnsavedProgress bool
	// followsCrash means that a worker crashed while running this job, and may already have made the same calls.
	followsCrash bool
	// isInterrupted means that no further call may start. AdvanceResult.Interrupted lists the causes.
	isInterrupted bool
	// refusals holds the availability that a controller returned when it refused a permit. It overrides the
	// controller's earlier snapshot in the next decision, which would otherwise choose the same entry again.
	refusals map[*chainEntry]policy.Availability
}

// newExecution aligns the steps of rec with its pipeline, which this worker must serve, and returns an execution for it.
func (e *Engine) newExecution(rec *record.Record, queuedAt time.Time) *execution {
	compiled := e.pipelines[rec.Pipeline]
	compiled.alignSteps(rec)
	return &execution{Engine: e, pipeline: compiled, rec: rec, queuedAt: queuedAt, followsCrash: rec.InProgress}
}

// Advance makes the calls that the job in rec can make now, one for each ready step. It leaves rec terminal, waiting,
// or pending with progress that the caller must store before the next Advance.
//
// queuedAt is when the job's dispatch message became due. Advance calls saveRecord to store rec only when one step
// makes progress while the call of another step is still in flight. textStream is nil unless the job streams its answer.
func (e *Engine) Advance(
	ctx context.Context, rec *record.Record, queuedAt time.Time, textStream TextStream, saveRecord func() error,
) AdvanceResult {
	x := e.newExecution(rec, queuedAt)
	x.textStream = textStream
	x.pipeline.recordPlanVersion(rec)

	cancelCalls := func() {}
	if len(rec.Steps) > 1 { // A job of one step has no concurrent calls to cancel, and saves the allocation.
		ctx, cancelCalls = context.WithCancel(ctx)
		defer cancelCalls()
	}

	for {
		now := time.Now()
		var callBuffer [1]stepDecision // The usual single decision stays on the stack.
		decisions := x.decideSteps(callBuffer[:0], now)

		if x.hasCallsInFlight() {
			if err := x.saveProgress(saveRecord); err != nil {
				x.isInterrupted = true
				cancelCalls()
			}
		}

		if !x.canStartCalls(decisions) {
			if !x.hasCallsInFlight() {
				return x.finishAdvance(decisions, now)
			}
			decisions.calls = nil // The calls in flight are billed in any case, so wait for their outcomes.
		}

		completed := x.runCalls(ctx, decisions, now)
		if completed != nil {
			x.recordCall(ctx, completed)
		}
	}
}

func (x *execution) hasCallsInFlight() bool { return len(x.inFlightSteps) > 0 }

// saveProgress stores the record if it has unsaved progress, unless the execution is interrupted.
func (x *execution) saveProgress(saveRecord func() error) error {
	if !x.hasUnsavedProgress || x.isInterrupted {
		return nil
	}
	x.hasUnsavedProgress = false
	return saveRecord()
}

// canStartCalls reports whether decisions has calls that may start now.
func (x *execution) canStartCalls(decisions jobDecisions) bool {
	return len(decisions.calls) > 0 && decisions.fatalError == nil && !x.isInterrupted && !x.hasUnsavedProgress
}

// finishAdvance sets the state in which Advance leaves the job, once no call is in flight and none can start.
func (x *execution) finishAdvance(decisions jobDecisions, now time.Time) AdvanceResult {
	switch {
	case x.isInterrupted:
		return AdvanceResult{Interrupted: true}
	case decisions.fatalError != nil:
		x.MarkDead(x.rec, *decisions.fatalError, now)
	case len(decisions.calls) > 0:
		// The job stays pending. The next Advance makes these calls, after the caller has stored the record.
	case len(decisions.waits) > 0:
		deadlineCheckAt := x.markWaiting(decisions.waits, now)
		return AdvanceResult{DeadlineCheckAt: deadlineCheckAt}
	default:
		x.rec.MarkTerminal(job.Done, now)
		x.rec.Degradation = x.pipeline.computeDegradation(x.rec)
	}
	return AdvanceResult{}
}

// runCalls starts decisions.calls, and returns the first call in flight that completes. It returns nil if the steps
// must be decided again first: a call was refused, or a waiting step may have become ready.
func (x *execution) runCalls(ctx context.Context, decisions jobDecisions, now time.Time) *call {
	hasWaitingSteps := len(decisions.waits) > 0
	isOnlyCall := len(decisions.calls) == 1 && !x.hasCallsInFlight() && !hasWaitingSteps

	wasRefused := false
	for _, decision := range decisions.calls {
		prepared := x.prepareCall(ctx, decision, now)
		switch {
		case prepared == nil:
			wasRefused = true
		case isOnlyCall: // Nothing else can happen meanwhile, so the call needs no goroutine.
			x.executeCall(ctx, prepared)
			return prepared
		default:
			x.startConcurrentCall(ctx, prepared)
		}
	}
	if wasRefused {
		return nil
	}
	return x.waitForCall(hasWaitingSteps)
}

// startConcurrentCall executes c in a new goroutine, which sends c to x.completedCalls.
func (x *execution) startConcurrentCall(ctx context.Context, c *call) {
	if x.completedCalls == nil {
		x.completedCalls = make(chan *call, len(x.rec.Steps))
	}
	x.inFlightSteps = append(x.inFlightSteps, c.stepIndex)

	go func() {
		x.executeCall(ctx, c)
		x.completedCalls <- c
	}()
}

// waitForCall returns the next call that completes. If hasWaitingSteps is true, it returns nil after waitingStepPollInterval.
func (x *execution) waitForCall(hasWaitingSteps bool) *call {
	var pollTimer <-chan time.Time
	if hasWaitingSteps {
		pollTimer = time.After(waitingStepPollInterval)
	}

	select {
	case completed := <-x.completedCalls:
		x.inFlightSteps = slices.DeleteFunc(x.inFlightSteps, func(stepIndex int) bool { return stepIndex == completed.stepIndex })
		return completed
	case <-pollTimer:
		x.refusals = nil
		return nil
	}
}
