package engine

import (
	"strings"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// computeDegradation compares the providers of a done job with the pipeline's first choices.
// The notice in the result contains no error text, so it can be shown to an end user.
func (p *pipeline) computeDegradation(rec *record.Record) record.Degradation {
	var degradation record.Degradation
	var notices []string
	lowestLevel := job.Full
	outcomes := make([]policy.StepOutcome, len(rec.Steps))
	for i, progress := range rec.Steps {
		outcomes[i] = policy.StepOutcome{Chain: p.plan[i].Chain, IsFallback: progress.FallbackReason != ""}
		if progress.State != job.StepDone {
			notices = append(notices, "The step "+progress.Name+" was skipped.")
			continue
		}

		outcomes[i].Provider = &job.Option{Agent: progress.Agent, Component: progress.Provider, Role: progress.Role}
		if outcomes[i].IsFallback {
			degradation.Fallback = true
			notices = append(notices, formatFallbackNotice(progress, len(rec.Steps)))
		}
		if progress.WasContinued {
			lowestLevel = job.Degraded
			notices = append(notices, "The answer was interrupted; "+progress.Provider+" continued it.")
		}
	}

	degradation.Quality = policy.ComputeQuality(outcomes)
	degradation.Notice = strings.Join(notices, " ")
	level := policy.GetWorseLevel(policy.ComputeLevel(outcomes), lowestLevel)
	if level != job.Full {
		degradation.Level = level
	}
	return degradation
}

// formatFallbackNotice says which fallback answered a step, and why. It names the step only if stepCount is more than 1.
func formatFallbackNotice(progress record.StepRecord, stepCount int) string {
	provider := progress.Provider
	if progress.Agent != "" {
		provider = progress.Agent + " (" + progress.Provider + ")"
	}

	notice := progress.FallbackReason + "; " + provider + " answered."
	if stepCount > 1 {
		return "In the step " + progress.Name + ", " + notice
	}
	return notice
}
