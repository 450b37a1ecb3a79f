package engine

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// stepDecision is what one step does next.
type stepDecision struct {
	policy.Decision
	stepIndex int
	// candidates was the input of the decision. It has one element for each of entries, which are the step's chain
	// with the members of each pool in order of preference.
	candidates []policy.Candidate
	entries    []*chainEntry
}

// jobDecisions holds the decisions for all ready steps of a job, grouped by action.
type jobDecisions struct {
	calls []stepDecision
	waits []stepDecision
	// fatalError is the error of the first step that makes the job a dead letter, or nil.
	fatalError *job.Error
}

// decideSteps decides what each ready step does next, and marks the steps that are skipped in the record.
// callBuffer is an empty slice whose capacity is used for the calls in the result.
func (x *execution) decideSteps(callBuffer []stepDecision, now time.Time) jobDecisions {
	decisions := jobDecisions{calls: callBuffer}
	for stepIndex, s := range x.pipeline.steps {
		if !x.isStepReady(stepIndex) {
			continue
		}

		decision := x.decideStep(stepIndex, now)
		switch decision.Action {
		case policy.Call:
			decisions.calls = append(decisions.calls, decision)
		case policy.Wait:
			decisions.waits = append(decisions.waits, decision)
		case policy.Skip:
			// Skipping a step can make other steps ready or required, so all steps are decided again.
			x.skipStep(stepIndex, decision.Error.Message, now)
			return x.decideSteps(callBuffer, now)
		case policy.DeadLetter:
			if decisions.fatalError == nil {
				decisions.fatalError = new(decision.Error)
				decisions.fatalError.Step = s.name
			}
		}
	}
	return decisions
}

func (x *execution) decideStep(stepIndex int, now time.Time) stepDecision {
	input := x.buildDecisionInput(stepIndex, now)
	decision := stepDecision{stepIndex: stepIndex, candidates: input.Candidates}
	if x.pipeline.failsOnBrokenStream && x.getSentText(stepIndex) != "" {
		decision.Decision = newInterruptionDecision(input.Candidates)
		return decision
	}

	decision.entries = x.orderPools(stepIndex, input.Candidates, now)
	decision.Decision = policy.Decide(x.getRules(stepIndex), input)
	decision.awaitWholePool(now)
	return decision
}

// isStepReady reports whether a step is pending, is not in a call, and has no pending dependency.
func (x *execution) isStepReady(stepIndex int) bool {
	isPending := func(index int) bool { return x.rec.Steps[index].State == job.StepPending }
	return isPending(stepIndex) &&
		!slices.Contains(x.inFlightSteps, stepIndex) &&
		!slices.ContainsFunc(x.pipeline.steps[stepIndex].dependencies, isPending)
}

// buildDecisionInput collects the attempt state and the availability of each chain entry of a step.
func (x *execution) buildDecisionInput(stepIndex int, now time.Time) policy.DecisionInput {
	progress := &x.rec.Steps[stepIndex]
	entries := x.pipeline.steps[stepIndex].entries

	hasSentText := x.getSentText(stepIndex) != ""
	candidates := make([]policy.Candidate, len(entries))
	for i, entry := range entries {
		candidate := &candidates[i]
		candidate.Attempt = policy.BoundWait(entry.getAttemptState(progress), entry.Retry)
		candidate.Retry = entry.Retry
		candidate.Cooldown = entry.Breaker.Cooldown
		if entry.agent != nil {
			candidate.AgentTimeout = entry.agent.Timeout
		}

		availability, wasRefused := x.refusals[entry]
		if !wasRefused {
			availability = entry.getAvailability(now, admission.Demand{IsUntried: !candidate.Attempt.Unhealthy}).Availability
		}
		candidate.Availability = availability
		if hasSentText {
			excludeIfUnableToContinue(candidate, entry)
		}
	}
	if entries[0].agent != nil {
		policy.Supervise(candidates, x.rec.FailedAgents)
	}

	return policy.DecisionInput{
		Candidates:   candidates,
		Now:          now,
		Deadline:     x.rec.Deadline,
		QueuedAt:     x.queuedAt,
		BlockedSince: progress.BlockedSince,
	}
}

// getRules returns the rules of a step for this job. An optional step becomes required if skipping it would leave
// the job without an output, or with an output that does not satisfy the job's chat request, or if a part
// of its answer has been sent.
func (x *execution) getRules(stepIndex int) policy.Rules {
	rules := x.pipeline.steps[stepIndex].rules
	rules.Optional = rules.Optional && !x.areOtherStepsSkipped(stepIndex) && x.isJobOutputValidWithout(stepIndex) &&
		x.getSentText(stepIndex) == ""
	return rules
}

// areOtherStepsSkipped reports whether every step except the one at stepIndex has been skipped.
func (x *execution) areOtherStepsSkipped(stepIndex int) bool {
	for otherIndex := range x.rec.Steps {
		if otherIndex != stepIndex && x.rec.Steps[otherIndex].State != job.StepSkipped {
			return false
		}
	}
	return true
}

// skipStep marks a step as skipped, and adds reason to the job's history.
func (x *execution) skipStep(stepIndex int, reason string, now time.Time) {
	name := x.pipeline.steps[stepIndex].name
	x.rec.Steps[stepIndex] = record.StepRecord{Name: name, State: job.StepSkipped, Error: job.TruncateString(reason, job.MaxReason)}
	x.rec.AppendEvent(job.Event{At: now, Kind: job.EventSkip, Step: name, Reason: reason})

	x.rec.State = job.Pending
	x.rec.Wait = nil
	x.hasUnsavedProgress = true
}
