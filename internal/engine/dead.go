package engine

import (
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// maxRedrives is how many times a dead letter is replayed automatically.
const maxRedrives = 3

// MarkDead sets the job's state to dead, and adds the details that its dead letter shows. The failed step is
// cause.Step, or the first pending step if cause.Step is empty.
func (e *Engine) MarkDead(rec *record.Record, cause job.Error, now time.Time) {
	compiled := e.pipelines[rec.Pipeline]
	if compiled == nil { // This worker does not serve the pipeline, so it knows only the stored steps.
		compiled = &pipeline{}
	} else {
		compiled.alignSteps(rec)
	}

	cause.Step = markStepFailed(rec, cause)
	rec.MarkDead(cause, now)
	rec.WillRetry = e.shouldRedrive(rec, cause, now)
	rec.Breakers = e.getBreakerStates(compiled.plan, now)

	describePartialProgress(rec)
	if compiled.hasModel {
		rec.Degradation.Quality = job.QueuedForManual
	}
}

// markStepFailed marks the step that cause applies to as failed, and returns its name. In every unfinished step it also
// discards the invalid outputs, which only a repair needs, and sets Agent to that of the last attempt state.
func markStepFailed(rec *record.Record, cause job.Error) (stepName string) {
	stepName = cause.Step
	for stepIndex := range rec.Steps {
		progress := &rec.Steps[stepIndex]
		if progress.State == job.StepPending && (stepName == "" || stepName == progress.Name) {
			stepName = progress.Name
			progress.State = job.StepFailed
			progress.Error = job.TruncateString(cause.Message, job.MaxReason)
		}
		for i := range progress.AttemptStates {
			progress.AttemptStates[i].InvalidOutput = nil
			progress.Agent = progress.AttemptStates[i].Agent
		}
	}
	return stepName
}

// shouldRedrive reports whether a job that became dead at now because of cause is to be replayed automatically.
func (e *Engine) shouldRedrive(rec *record.Record, cause job.Error, now time.Time) bool {
	isInTime := rec.Deadline.IsZero() || rec.Deadline.After(now.Add(e.dlqConfig.RedriveAfter))
	return !e.dlqConfig.NoRedrive && cause.Transient && !rec.Synchronous && rec.Redrives < maxRedrives && isInTime
}

// getBreakerStates returns the breaker state of every agent and component in plan, by name.
func (e *Engine) getBreakerStates(plan []job.StepPlan, now time.Time) map[string]string {
	states := map[string]string{}
	for _, stepPlan := range plan {
		for _, option := range stepPlan.Chain {
			for _, name := range []string{option.Agent, option.Component} {
				if controller, ok := e.controllers[name]; ok {
					state, _ := controller.GetBreakerState(now)
					states[name] = string(state)
				}
			}
		}
	}
	return states
}

// describePartialProgress lists the finished and the unfinished steps in a dead job's notice, if any step has finished.
func describePartialProgress(rec *record.Record) {
	var finished, unfinished []string
	for _, progress := range rec.Steps {
		if progress.State == job.StepDone {
			finished = append(finished, progress.Name)
		} else {
			unfinished = append(unfinished, progress.Name)
		}
	}
	if len(finished) == 0 {
		return
	}

	rec.Degradation.Notice += " Finished: " + strings.Join(finished, ", ") + ". Missing: " + strings.Join(unfinished, ", ") + "."
	rec.Degradation.Fallback = slices.ContainsFunc(rec.Steps, func(progress record.StepRecord) bool {
		return progress.FallbackReason != ""
	})
}
