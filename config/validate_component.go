package config

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// normalizeComponent also returns the names of the steps that the component's own templates read.
func (v validator) normalizeComponent(component Component) (normalized Component, stepsRead []string) {
	if component.Handler == nil {
		v.addProblemf(" has no handler")
		return component, nil
	}
	if cloner, ok := component.Handler.(interface{ Clone() handlers.Handler }); ok {
		component.Handler = cloner.Clone()
	}
	v.validateHandler(component.Handler)

	traits := component.Handler.Traits()
	component.Timeout = cmp.Or(component.Timeout, traits.Timeout, 30*time.Second)
	v.validateDuration(component.Timeout, time.Millisecond, "timeout")
	component.Retry = v.normalizeRetry(component.Retry, cmp.Or(traits.Preset, "tool_web"))
	component.Breaker = v.normalizeBreaker(component.Breaker)

	limits := component.Limits
	if min(limits.RPM, limits.TPM, limits.Concurrency) < 0 {
		v.atPath("limits").addProblemf(": a limit cannot be negative, got rpm %d, tpm %d and concurrency %d",
			limits.RPM, limits.TPM, limits.Concurrency)
	}
	if limits.TPM > 0 && traits.Role != job.RoleModel {
		v.atPath("limits", "tpm").addProblemf(": limits.tpm applies only to a model")
	}

	component.Price = v.atPath("price").normalizePrice(component.Price)
	component.Verdicts = maps.Clone(component.Verdicts)
	for _, status := range slices.Sorted(maps.Keys(component.Verdicts)) {
		v.atPath("verdicts", strconv.Itoa(status)).validateVerdict(status, component.Verdicts[status])
	}
	return component, traits.Steps
}

// validateHandler opens and closes handler, because Open is where a handler validates its settings.
func (v validator) validateHandler(handler handlers.Handler) {
	caller, err := handler.Open(slog.New(slog.DiscardHandler))
	if err == nil {
		err = caller.Close()
	}
	if settingError, ok := errors.AsType[*handlers.SettingError](err); ok {
		v.atPath(settingError.Path...).addProblemf(": %v", err)
	} else if err != nil {
		v.addProblemf(": %v", err)
	}
}

func (v validator) normalizeBreaker(settings breakers.Settings) breakers.Settings {
	settings = settings.WithDefaults()
	v.validatePositive(settings.Failures, "breaker", "failures")
	v.validateDuration(settings.Window, 0, "breaker", "window")
	v.validateDuration(settings.Cooldown, 0, "breaker", "cooldown")
	return settings
}

func (v validator) validateVerdict(status int, verdict job.Verdict) {
	knownVerdicts := []string{string(job.Retry), string(job.Throttled), string(job.Fallback), string(job.Reject)}
	name := string(verdict)
	if status < 300 || status > 599 {
		v.addProblemf(": verdicts: the status must be between 300 and 599, got %d", status)
	} else if !slices.Contains(knownVerdicts, name) {
		v.addProblemf(": verdicts: %s is not a verdict%s", quoteValue(name), formatSuggestion(name, knownVerdicts))
	}
}

// normalizeRetry fills the zero fields of retry from a preset. If only one of the waits is set, the preset's other
// wait is clamped to it, so that MinWait does not exceed MaxWait.
func (v validator) normalizeRetry(retry policy.Retry, presetName string) policy.Retry {
	preset, ok := policy.Preset(presetName)
	if !ok {
		v.addProblemf(": %s", formatUnknownPreset(presetName))
		return retry
	}

	retry.Attempts = cmp.Or(retry.Attempts, preset.Attempts)
	v.validatePositive(retry.Attempts, "retry", "attempts")
	v.validateDuration(retry.MinWait, 0, "retry", "min_wait")
	v.validateDuration(retry.MaxWait, 0, "retry", "max_wait")

	retry.MaxWait = cmp.Or(retry.MaxWait, max(preset.MaxWait, retry.MinWait))
	retry.MinWait = cmp.Or(retry.MinWait, min(preset.MinWait, retry.MaxWait))
	if retry.MinWait > retry.MaxWait {
		v.atPath("retry", "min_wait").addProblemf(": retry.min_wait (%s) is longer than retry.max_wait (%s)", retry.MinWait, retry.MaxWait)
	}
	return retry
}
