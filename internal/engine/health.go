package engine

import (
	"time"

	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/job"
)

// GetLastSuccess returns when any component of a step last answered any worker. If the pipeline has no step named
// stepName, as can happen after a deploy, all of its components count. isServed is false if this worker does not
// serve the pipeline.
func (e *Engine) GetLastSuccess(pipelineName, stepName string) (lastSuccess time.Time, isServed bool) {
	for _, entry := range e.getStepEntries(pipelineName, stepName) {
		succeededAt := entry.controller.GetLastSuccess()
		if succeededAt.After(lastSuccess) {
			lastSuccess = succeededAt
		}
	}
	return lastSuccess, e.pipelines[pipelineName] != nil
}

// RequestProbes schedules a synthetic probe for each component of a step that accepts one, to find out whether the
// step works again. needsJob is true if the step has another available component, which only a real job can test.
func (e *Engine) RequestProbes(pipelineName, stepName string) (needsJob bool) {
	now := time.Now()
	for _, entry := range e.getStepEntries(pipelineName, stepName) {
		isProbeScheduled := entry.controller.RequestProbe(now)
		if isProbeScheduled || entry.traits.Role == job.RoleTemplate {
			continue
		}
		if entry.getAvailability(now, admission.Demand{}).AvailablePermits > 0 {
			needsJob = true
		}
	}
	return needsJob
}

// CountStalledCalls counts this worker's calls that are still in flight although their components were found to hang.
func (e *Engine) CountStalledCalls() (callCount int) {
	for _, controller := range e.controllers {
		callCount += controller.CountStalledCalls()
	}
	return callCount
}

// getStepEntries returns the chain of a step, or the chains of all steps if the pipeline has none named stepName.
func (e *Engine) getStepEntries(pipelineName, stepName string) (entries []*chainEntry) {
	compiled := e.pipelines[pipelineName]
	if compiled == nil {
		return nil
	}

	for _, s := range compiled.steps {
		if s.name == stepName {
			return s.entries
		}
		entries = append(entries, s.entries...)
	}
	return entries
}
