package config

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/job"
)

// Normalize returns a deep copy of c with every default applied, or an error with one line for each problem.
// Normalizing the result again changes nothing.
func (c Config) Normalize() (Config, error) {
	normalized, problems := normalizeConfig(c)
	if len(problems) == 0 {
		return normalized, nil
	}

	messages := make([]string, len(problems))
	for i, problem := range problems {
		messages[i] = problem.message
	}
	return Config{}, joinMessages(messages)
}

// validationProblem is one invalid value in a Config.
type validationProblem struct {
	// path is the keys and list indexes that lead to the value in holdfast.yaml. Load converts it to a line number.
	path    []string
	message string
}

// validator validates one part of a Config. It is passed by value, and all its copies append to the same problems.
//
// Its normalize methods return a deep copy of their argument with defaults applied. Its validate methods only record
// problems.
type validator struct {
	problems *[]validationProblem
	// label starts each message, as in `pipeline "chat"`. It is empty at the top level.
	label string
	path  []string
}

// atPath returns a validator for the value under keys.
func (v validator) atPath(keys ...string) validator {
	v.path = slices.Concat(v.path, keys)
	return v
}

func (v validator) withLabel(format string, args ...any) validator {
	v.label = fmt.Sprintf(format, args...)
	return v
}

// addProblemf records v.label followed by the formatted text, so format starts with " " or ": ".
func (v validator) addProblemf(format string, args ...any) {
	message := strings.TrimPrefix(v.label+fmt.Sprintf(format, args...), ": ")
	*v.problems = append(*v.problems, validationProblem{path: v.path, message: message})
}

func normalizeConfig(cfg Config) (Config, []validationProblem) {
	cfg = removeDeliveryPipelines(cfg)
	var problems []validationProblem
	root := validator{problems: &problems}
	normalized := Config{
		Components:    make(map[string]Component, len(cfg.Components)),
		Pipelines:     make(map[string]Pipeline, len(cfg.Pipelines)),
		DLQ:           cfg.DLQ,
		KeepResults:   cmp.Or(cfg.KeepResults, 168*time.Hour),
		StreamResults: cmp.Or(cfg.StreamResults, new(100_000)),
		ReclaimAfter:  cmp.Or(cfg.ReclaimAfter, 2*time.Minute),
		Lease:         cmp.Or(cfg.Lease, 10*time.Second),
		Secrets:       slices.DeleteFunc(slices.Clone(cfg.Secrets), func(secret string) bool { return secret == "" }),
	}
	normalized.DLQ.RedriveAfter = cmp.Or(cfg.DLQ.RedriveAfter, time.Minute)
	root.validateDuration(normalized.KeepResults, time.Second, "keep_results")
	if count := *normalized.StreamResults; count < 0 {
		root.atPath("stream_results").addProblemf(": stream_results must not be negative, got %d", count)
	}
	root.validateDuration(normalized.ReclaimAfter, 4*time.Second, "reclaim_after")
	root.validateDuration(normalized.Lease, time.Second, "lease")
	root.validateDuration(normalized.DLQ.RedriveAfter, 0, "dlq", "redrive_after")
	root.validateDuration(normalized.DLQ.Keep, 0, "dlq", "keep")

	stepsReadByComponent := make(map[string][]string, len(cfg.Components))
	for _, name := range slices.Sorted(maps.Keys(cfg.Components)) {
		v := root.atPath("components", name).withLabel("component %s", quoteValue(name))
		v.validateName(name)
		normalized.Components[name], stepsReadByComponent[name] = v.normalizeComponent(cfg.Components[name])
	}
	normalized.Agents = root.normalizeAgents(cfg.Agents, stepsReadByComponent)

	if len(cfg.Pipelines) == 0 {
		root.atPath("pipelines").addProblemf("there are no pipelines, so there is nothing to run")
	}
	scope := stepScope{stepsReadByComponent: stepsReadByComponent, agents: cfg.Agents, components: cfg.Components}
	for _, name := range slices.Sorted(maps.Keys(cfg.Pipelines)) {
		v := root.atPath("pipelines", name).withLabel("pipeline %s", quoteValue(name))
		v.validateName(name)
		normalized.Pipelines[name] = v.normalizePipeline(name, cfg.Pipelines[name], scope)
		v.addDeliveryPipeline(&normalized, name, cfg.Pipelines[name].Webhook)
	}
	return normalized, problems
}

// namePattern allows a dot only between other characters, because names appear in NATS subjects and URL paths.
var namePattern = regexp.MustCompile(`^[\w:-]+(\.[\w:-]+)*$`)

func (v validator) validateName(name string) {
	if len(name) > 64 || !namePattern.MatchString(name) {
		v.addProblemf(" needs another name: use 1 to 64 letters, digits, '_', '-' or ':', and '.' only between them")
	} else if job.IsDelivery(name) {
		v.addProblemf(" needs another name: this one is reserved for a pipeline's webhook")
	}
}

// validateDuration requires duration, which is the value under keys, to be between minimum and job.MaxDelay.
func (v validator) validateDuration(duration, minimum time.Duration, keys ...string) {
	key := strings.Join(keys, ".")
	switch {
	case duration < 0:
		v.atPath(keys...).addProblemf(": %s cannot be negative", key)
	case duration < minimum:
		v.atPath(keys...).addProblemf(": %s must be at least %s, got %s", key, minimum, duration)
	case duration > job.MaxDelay:
		v.atPath(keys...).addProblemf(": %s is over the limit of 10 years", key)
	}
}

// validatePositive requires count, which is the value under keys, to be at least 1.
func (v validator) validatePositive(count int, keys ...string) {
	if count < 1 {
		v.atPath(keys...).addProblemf(": %s must be at least 1, got %d", strings.Join(keys, "."), count)
	}
}
