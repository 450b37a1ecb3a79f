package engine

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/redact"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// recordCall writes the outcome of a completed call to the record, and releases the call's permits.
// If the call failed because ctx was cancelled, it records no outcome and sets x.isInterrupted.
func (x *execution) recordCall(ctx context.Context, c *call) {
	wasCancelled := c.failure != nil && ctx.Err() != nil
	if (wasCancelled || x.followsCrash) && c.entry.isBillable() {
		c.entry.markCostIncomplete(x.rec)
	}

	var agentResult admission.Result
	if wasCancelled {
		x.isInterrupted = true
		c.releasePermit(ctx, admission.Result{})
	} else {
		agentResult = x.recordOutcome(ctx, c)
	}
	if c.agentPermit != nil {
		c.agentPermit.Release(ctx, agentResult, c.endedAt)
	}

	x.hasUnsavedProgress = true
	x.queuedAt = c.endedAt
	x.refusals = nil
}

// recordOutcome records the success or failure of c, releases c.permit, and notifies the observer.
// It returns the result with which to release c.agentPermit.
func (x *execution) recordOutcome(ctx context.Context, c *call) (agentResult admission.Result) {
	rec := x.rec
	wasPromoted := rec.Promoted
	rec.State = job.Pending
	rec.Wait = nil
	rec.InProgress = false
	rec.Crashes = 0
	rec.Promoted = false

	progress := &rec.Steps[c.stepIndex]
	attempt := c.entry.getAttemptState(progress)
	hasAdjustedTokenLimit := attempt.TokenLimit.Next > 0
	observed := CallEvent{
		Event:      c.newEvent(job.EventCall, progress.Name),
		End:        c.endedAt,
		Traits:     c.entry.traits,
		IsRetry:    attempt.Attempts+attempt.Repairs > 0 || hasAdjustedTokenLimit,
		IsFallback: c.fallbackReason != "" && attempt.Cause == "" && !hasAdjustedTokenLimit,
	}
	observed.DurationMS = c.endedAt.Sub(c.startedAt).Milliseconds()
	if observed.IsFallback {
		x.appendFallbackEvent(c)
	}

	if c.failure == nil {
		result := admission.Result{Outcome: breakers.Healthy, Usage: c.reply.Usage, IsPromoted: wasPromoted}
		c.releasePermit(ctx, result)
		x.recordSuccess(c, &observed.Event)
		agentResult.Outcome = breakers.Healthy
	} else {
		agentResult = x.recordFailure(ctx, c, attempt, &observed.Event)
		observed.Unhealthy = c.failure.Unhealthy
		observed.Backoff = max(c.entry.getAttemptState(progress).NotBefore.Sub(c.endedAt), 0)
	}

	x.Observer.OnCall(rec, observed)
	return agentResult
}

// newEvent returns a history event about c, timed at the start of the call.
func (c *call) newEvent(kind job.EventKind, stepName string) job.Event {
	return job.Event{At: c.startedAt, Kind: kind, Step: stepName, Agent: c.entry.getAgentName(), Component: c.entry.name}
}

// appendFallbackEvent adds to the job's history that c is the first call to a fallback.
// The event is a reassignment if c is also the first call to an agent other than the step's first agent.
func (x *execution) appendFallbackEvent(c *call) {
	progress := &x.rec.Steps[c.stepIndex]
	event := c.newEvent(job.EventFallback, progress.Name)
	event.Reason = c.fallbackReason

	firstAgent := x.pipeline.steps[c.stepIndex].entries[0].agent
	isOfSameAgent := func(attempt record.AttemptState) bool { return attempt.Agent == event.Agent }
	if c.entry.agent != nil && c.entry.agent != firstAgent && !slices.ContainsFunc(progress.AttemptStates, isOfSameAgent) {
		event.Kind = job.EventReassign
	}
	x.rec.AppendEvent(event)
}

// recordSuccess makes the output of c the checkpoint of its step. It completes event and appends it to the history.
func (x *execution) recordSuccess(c *call, event *job.Event) {
	rec := x.rec
	s := x.pipeline.steps[c.stepIndex]

	output, wasRedacted := x.redactor.RedactJSON(c.reply.Output)
	if wasRedacted {
		event.Reason = "a secret in the output was replaced by " + redact.Marker
	}
	extras, _ := x.redactor.RedactJSON(c.reply.Extras)
	event.Reason = x.appendWithheldFields(event.Reason, c)
	c.entry.recordCost(rec, event, c.reply.Usage, nil)
	rec.AppendEvent(*event)
	rec.Attempts++

	for _, index := range s.dependencies {
		rec.Steps[index].SkipIsFinal = rec.Steps[index].State == job.StepSkipped
	}
	rec.Steps[c.stepIndex] = record.StepRecord{
		Name:           s.name,
		State:          job.StepDone,
		DefinitionHash: s.definitionHash,
		Agent:          c.entry.getAgentName(),
		Provider:       c.entry.name,
		Role:           c.entry.traits.Role,
		Output:         record.Body{JSON: output},
		Extras:         extras,
		WasContinued:   c.request.SentText != "",
		FallbackReason: c.fallbackReason,
		Unknown:        rec.Steps[c.stepIndex].Unknown,
	}
}

// recordFailure releases c.permit, and updates attempt, the entry's attempt state, in the record. It completes event
// and appends it to the history. It returns the result with which to release c.agentPermit.
func (x *execution) recordFailure(ctx context.Context, c *call, attempt record.AttemptState, event *job.Event) admission.Result {
	rec := x.rec
	progress := &rec.Steps[c.stepIndex]
	entry := c.entry
	failure := c.failure

	hasServedOtherJobs := attempt.Unhealthy && entry.controller.GetLastSuccess().After(attempt.FirstFailureAt)
	attempt.JobSpecificFailure = attempt.JobSpecificFailure || rec.Replays > 0 || hasServedOtherJobs
	result := admission.Result{
		Outcome:         classifyHealth(failure, attempt, c.isProbe),
		Failure:         failure,
		Usage:           failure.Usage,
		IsRepeatFailure: attempt.Unhealthy,
	}
	isBreakerOpen := c.releasePermit(ctx, result)

	event.Verdict = failure.Verdict
	event.Status = failure.Status
	event.Reason = x.appendWithheldFields(failure.Message, c)
	entry.recordCost(rec, event, failure.Usage, failure)
	rec.AppendEvent(*event)

	// If the budget's token limit caused the failure, the call counts against neither the retry nor the repair limit.
	retryReason := adjustTokenLimit(&attempt.TokenLimit, c)
	if retryReason != "" {
		rec.Attempts++
		rec.AppendEvent(job.Event{
			At: c.endedAt, Kind: job.EventRetry, Step: progress.Name, Component: entry.name, Reason: retryReason,
		})
		entry.setAttemptState(progress, attempt)
		return admission.Result{}
	}

	x.log.Debug("call failed", "job", rec.ID, "component", entry.name,
		"verdict", failure.Verdict, "cause", job.TruncateString(failure.Message, job.MaxReason))
	x.applyRetryPolicy(c, attempt, isBreakerOpen)
	return x.recordAgentFailure(c)
}

// applyRetryPolicy counts the failure of c in attempt, which sets its backoff or exhausts it, and stores it in the record.
func (x *execution) applyRetryPolicy(c *call, attempt record.AttemptState, isBreakerOpen bool) {
	progress := &x.rec.Steps[c.stepIndex]
	failed := policy.FailedCall{
		Failure:       c.failure,
		IsProbe:       c.isProbe,
		IsBreakerOpen: isBreakerOpen,
		CannotRepair:  c.entry.traits.Role != job.RoleModel,
	}
	attempt = policy.RecordFailure(attempt, c.entry.Retry, failed, c.endedAt, rand.Float64())

	if failed.CountsAsAttempt() {
		x.rec.Attempts++
		progress.BlockedSince = time.Time{}
		if c.remainingAgentTime > 0 {
			attempt = policy.ChargeAgentTime(attempt, c.endedAt.Sub(c.startedAt), c.remainingAgentTime, c.endedAt)
		}
	}
	c.entry.setAttemptState(progress, attempt)
}

// recordAgentFailure adds the agent of the failed call c to the job's failed agents if its whole chain is exhausted.
// It returns the result for the agent's breaker, which counts exhausted chains and not single calls.
func (x *execution) recordAgentFailure(c *call) admission.Result {
	assigned := c.entry.agent
	if assigned == nil || !policy.HasAgentFailed(x.buildDecisionInput(c.stepIndex, c.endedAt).Candidates, assigned.Name) {
		return admission.Result{}
	}
	x.rec.FailedAgents = append(x.rec.FailedAgents, assigned.Name)

	isCausedByJob := !c.failure.Unhealthy && !c.failure.TimedOut || x.rec.Replays > 0
	if isCausedByJob {
		return admission.Result{}
	}
	return admission.Result{Outcome: breakers.Unhealthy, Failure: &job.Failure{Message: c.entry.name + ": " + c.failure.Message}}
}

// classifyHealth returns what a failed call shows about the health of its component.
func classifyHealth(failure *job.Failure, attempt record.AttemptState, isProbe bool) breakers.Outcome {
	switch {
	case failure.Unhealthy && attempt.JobSpecificFailure && !isProbe:
		// The component serves other jobs and keeps failing this one, or the job is a replayed dead letter. If a few
		// such jobs were the only ones left, they would open the breaker and then be its only probes.
		return breakers.Unknown
	case failure.Unhealthy:
		return breakers.Unhealthy
	case failure.Status != 0 || failure.Verdict == job.Repair: // The component responded.
		return breakers.Healthy
	}
	return breakers.Unknown
}

// appendWithheldFields returns reason, followed by the paths of the input fields that c did not send to the provider.
func (x *execution) appendWithheldFields(reason string, c *call) string {
	if len(c.reply.WithheldFields) == 0 {
		return reason
	}
	paths := x.redactor.RedactText(llm.FormatPaths(c.reply.WithheldFields))
	return joinReasons(reason, "withheld from the provider: "+paths)
}
