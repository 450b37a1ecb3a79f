package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/job"
)

// call is one call to a component. prepareCall creates it, executeCall adds its outcome, and recordCall consumes it.
type call struct {
	stepIndex int
	entry     *chainEntry
	// request is nil if its templates could not be rendered.
	request *handlers.Request
	// fallbackReason says why the entries ahead of entry did not answer. It is empty for the first choice.
	fallbackReason string
	// remainingAgentTime is what is left of the agent's timeout. It is not positive if there is no such timeout.
	remainingAgentTime time.Duration

	// reservation is the part of the batch's budget that is reserved for this call.
	reservation Reservation
	// largestTokenLimit is the most that request.MaxOutputTokens may be raised to.
	largestTokenLimit int64
	// permit is nil if the call is the one at groupIndex in group, which holds the permit.
	permit     *admission.Permit
	group      *callGroup
	groupIndex int
	// isProbe means that the call decides whether the component's breaker closes.
	isProbe bool
	// agentPermit is nil if entry has no agent.
	agentPermit *admission.Permit

	startedAt time.Time
	endedAt   time.Time
	reply     handlers.Reply
	// failure is nil if the call succeeded.
	failure *job.Failure
}

// executeCall makes a prepared call, sets its outcome in c, and charges it to the job's batch.
// It modifies neither x nor the record, so the calls of several steps can run concurrently.
func (x *execution) executeCall(ctx context.Context, c *call) {
	c.startedAt = time.Now()
	if c.failure == nil {
		c.reply, c.failure = x.callAndValidate(ctx, c)
	}
	c.endedAt = time.Now()

	if x.rec.Batch != "" {
		x.reconcileBudget(c, ctx.Err() != nil)
	}
}

// callAndValidate calls the component and validates its output. The failure that it returns contains no secret.
func (x *execution) callAndValidate(ctx context.Context, c *call) (handlers.Reply, *job.Failure) {
	s := x.pipeline.steps[c.stepIndex]
	reply, err := x.callWithTimeout(ctx, c)
	if err == nil {
		reply.Output, err = s.validateOutput(c.entry, reply)
	}
	if err == nil {
		reply.Output, err = c.entry.validateJobOutput(c.request, reply)
	}
	if err == nil {
		return reply, nil
	}

	failure := x.classifyError(err)
	if failure.UnsupportedInput && s.mayLaterEntrySupportInput(c.entry) {
		failure.Verdict = job.Fallback
	}
	c.entry.applyVerdictOverrides(failure)
	return reply, failure
}

// callWithTimeout calls the component, and returns no later than the deadline from getCallDeadline.
func (x *execution) callWithTimeout(ctx context.Context, c *call) (handlers.Reply, error) {
	entry := c.entry
	if entry.traits.Role == job.RoleTemplate { // A template cannot block, so it needs no timer.
		return x.callWithRecover(ctx, entry.component, c.request)
	}

	deadline, timeoutFailure := x.getCallDeadline(c)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()

	var reply handlers.Reply
	var err error
	switch {
	case c.group != nil:
		reply, err = c.waitForGroup(ctx)
	case entry.traits.HeedsContext:
		reply, err = x.callWithRecover(ctx, entry.component, c.request)
	default:
		reply, err = x.callInGoroutine(ctx, entry.component, c.request)
	}
	if err == nil || ctx.Err() == nil {
		return reply, err
	}

	if timeoutFailure.Message == "" {
		timeoutFailure.Message = "no answer within " + entry.Timeout.String()
	}
	return handlers.Reply{}, new(timeoutFailure)
}

// getCallDeadline returns the earliest of the component's timeout, the agent's timeout and the job's deadline, with the
// failure to report when it passes. For the component's timeout, which is the usual case, it leaves the failure's
// Message empty, so that a successful call does not allocate it.
func (x *execution) getCallDeadline(c *call) (deadline time.Time, failure job.Failure) {
	entry := c.entry
	deadline = c.startedAt.Add(entry.Timeout)
	failure = job.Failure{Verdict: job.Retry, Unhealthy: true, TimedOut: true, Unanswered: true}

	if c.remainingAgentTime > 0 && c.remainingAgentTime < entry.Timeout {
		deadline = c.startedAt.Add(c.remainingAgentTime)
		// The timeout counts against the component's breaker only if the call had more than half of the agent's time.
		failure.Unhealthy = 2*c.remainingAgentTime > entry.agent.Timeout
		failure.Message = "the agent's timeout of " + entry.agent.Timeout.String() + " ran out"
	}

	if !x.rec.Deadline.IsZero() && x.rec.Deadline.Before(deadline) {
		deadline = x.rec.Deadline
		failure.Unhealthy = false
		failure.TimedOut = false
		failure.Message = "the job's deadline passed during the call"
	}
	return deadline, failure
}

// callInGoroutine is callWithRecover for a component that may ignore ctx. It returns as soon as ctx is done.
func (e *Engine) callInGoroutine(ctx context.Context, target *component, request *handlers.Request) (handlers.Reply, error) {
	type callResult struct {
		reply handlers.Reply
		err   error
	}
	results := make(chan callResult, 1)
	go func() {
		reply, err := e.callWithRecover(ctx, target, request)
		results <- callResult{reply: reply, err: err}
	}()

	select {
	case result := <-results:
		return result.reply, result.err
	case <-ctx.Done():
		return handlers.Reply{}, ctx.Err()
	}
}

// callWithRecover calls target, and converts a panic in its handler to a failure.
func (e *Engine) callWithRecover(ctx context.Context, target *component, request *handlers.Request) (reply handlers.Reply, err error) {
	defer func() {
		recovered := recover()
		if recovered == nil {
			return
		}
		// A panic is a bug that this job's input triggered, so it does not count against the component's breaker.
		err = &job.Failure{Verdict: job.Retry, Message: fmt.Sprintf("panic: %v", recovered)}
		e.log.Error("component panicked",
			"component", target.name, "job", request.JobID, "panic", e.redactor.RedactText(err.Error()), "stack", string(debug.Stack()))
	}()
	return target.caller.Call(ctx, request)
}

// classifyError converts a handler's error to a new Failure with its secrets redacted.
// An error that is not a *job.Failure is treated as a transient failure of the component.
func (e *Engine) classifyError(err error) *job.Failure {
	failure := job.Failure{Verdict: job.Retry, Unhealthy: true, Message: err.Error()}
	if classified, ok := errors.AsType[*job.Failure](err); ok {
		failure = *classified
	}
	failure.Message = e.redactor.RedactText(cmp.Or(failure.Message, "the call failed"))
	failure.Output = e.redactor.RedactText(failure.Output)
	return &failure
}

// mayLaterEntrySupportInput reports whether an entry after failed may support an input that failed does not.
// A model with the same templates as a failed model receives the same input, and a template would only hide the error.
func (s *step) mayLaterEntrySupportInput(failed *chainEntry) bool {
	laterEntries := s.entries[slices.Index(s.entries, failed)+1:]
	return slices.ContainsFunc(laterEntries, func(later *chainEntry) bool {
		areBothModels := failed.traits.Role == job.RoleModel && later.traits.Role == job.RoleModel
		hasSameTemplates := later.promptSource == failed.promptSource && later.withSource == failed.withSource
		isEquivalent := areBothModels && hasSameTemplates
		return !isEquivalent && later.traits.Role != job.RoleTemplate
	})
}

// applyVerdictOverrides replaces failure.Verdict according to the component's Verdicts and RejectRefusals settings.
func (c *component) applyVerdictOverrides(failure *job.Failure) {
	verdict, isOverridden := c.Verdicts[failure.Status]
	if failure.Refused && c.RejectRefusals {
		verdict = job.Reject
		isOverridden = true
	}
	if isOverridden {
		failure.Verdict = verdict
		failure.Unhealthy = failure.Unhealthy && (verdict == job.Retry || verdict == job.Fallback)
	}
}
