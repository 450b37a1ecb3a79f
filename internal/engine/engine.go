package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/internal/redact"
	"github.com/holdfast/holdfast/job"
)

// Engine holds a worker's opened components and compiled pipelines. It can advance many jobs concurrently.
type Engine struct {
	// Observer receives every call. It may be replaced before the first Advance.
	Observer Observer
	// Budget must be set before the first Advance of a job that belongs to a batch.
	Budget Budget

	components map[string]*component
	pipelines  map[string]*pipeline
	// agents is in configuration order, which is the order in which they are assigned to a step.
	agents []*agent
	// controllers holds the controller of every component and agent, by name.
	controllers map[string]*admission.Controller
	dlqConfig   config.DLQ
	log         *slog.Logger

	// redactor removes secrets from outputs and error messages, and planRedactor from the plans that GetPlans returns.
	redactor     redact.Redactor
	planRedactor redact.Redactor

	// joinedCallCount is the number of calls that share the request of another. onSlotLent is called when it grows.
	joinedCallCount atomic.Int64
	onSlotLent      func()
}

// component is a configured component that has been opened.
type component struct {
	config.Component
	name       string
	traits     handlers.Traits
	caller     handlers.Caller
	controller *admission.Controller
	lastCaller lastCaller
	// combiner is nil unless the caller is a handlers.Combiner.
	combiner *combiner
	// sharedPool is equal for the components that are together in the pool of any step, and nil for one that is in none.
	sharedPool *pool
}

// agent is a configured agent with the controller of its own circuit breaker.
type agent struct {
	config.Agent
	controller *admission.Controller
}

// New opens the components and compiles the pipelines of cfg, which must be normalized.
func New(cfg config.Config, shared admission.SharedState) (*Engine, error) {
	e := &Engine{
		Observer:    Observers{},
		components:  map[string]*component{},
		pipelines:   map[string]*pipeline{},
		controllers: map[string]*admission.Controller{},
		dlqConfig:   cfg.DLQ,
		log:         shared.Log,
		onSlotLent:  shared.OnAvailabilityChange,
	}

	secrets := slices.Clone(cfg.Secrets)
	for name, componentConfig := range cfg.Components {
		opened, err := e.openComponent(name, componentConfig, shared)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("component %q: %w", name, err), e.Close())
		}
		e.components[name] = opened
		e.controllers[name] = opened.controller
		secrets = append(secrets, opened.traits.Secrets...)
	}
	e.redactor = redact.New(secrets)
	e.planRedactor = redact.NewForPlan(secrets)

	for _, agentConfig := range cfg.Agents {
		controller := admission.New(agentConfig.Name, admission.Settings{Breaker: agentConfig.Breaker}, shared)
		e.controllers[agentConfig.Name] = controller
		e.agents = append(e.agents, &agent{Agent: agentConfig, controller: controller})
	}

	for name, pipelineConfig := range cfg.Pipelines {
		compiled, err := e.compilePipeline(pipelineConfig)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("pipeline %q: %w", name, err), e.Close())
		}
		e.pipelines[name] = compiled
	}
	return e, nil
}

// openComponent opens the handler in cfg and creates the component's controller.
func (e *Engine) openComponent(name string, cfg config.Component, shared admission.SharedState) (*component, error) {
	caller, err := cfg.Handler.Open(shared.Log.With("component", name))
	if err != nil {
		return nil, err
	}
	opened := &component{Component: cfg, name: name, traits: cfg.Handler.Traits(), caller: caller}

	if callCombiner, ok := findOptionalInterface[handlers.Combiner](caller); ok {
		opened.combiner = &combiner{Combiner: callCombiner, openGroups: map[string]*callGroup{}}
	}
	if rotator, ok := findOptionalInterface[handlers.SecretRotator](caller); ok {
		rotator.OnNewSecret(e.newSecretCollector())
	}

	settings := admission.Settings{
		Breaker:     cfg.Breaker,
		Retry:       cfg.Retry,
		RPM:         cfg.Limits.RPM,
		TPM:         cfg.Limits.TPM,
		Concurrency: cfg.Limits.Concurrency,
	}
	if opened.traits.AcceptsProbe {
		settings.SendProbe = func(ctx context.Context, probe admission.ProbeRequest) admission.Result {
			return e.sendProbe(ctx, opened, probe)
		}
	}
	opened.controller = admission.New(name, settings, shared)
	return opened, nil
}

// newSecretCollector returns a function that makes e redact the latest credentials of one component.
func (e *Engine) newSecretCollector() func(secret string) {
	// maxRotatedSecrets bounds the cost of redacting. It is a day of tokens that last half an hour.
	const maxRotatedSecrets = 48

	var secrets []string
	return func(secret string) {
		e.redactor.AddSecret(secret)
		secrets = append(secrets, secret)
		if len(secrets) <= maxRotatedSecrets {
			return
		}
		if !slices.Contains(secrets[1:], secrets[0]) {
			e.redactor.RemoveSecret(secrets[0])
		}
		secrets = secrets[1:]
	}
}

// GetControllers returns the controller of every component and agent, by name. The caller must not modify the map.
func (e *Engine) GetControllers() map[string]*admission.Controller { return e.controllers }

// GetPlans returns the steps of every pipeline, by pipeline name.
func (e *Engine) GetPlans() map[string][]job.StepPlan {
	plans := make(map[string][]job.StepPlan, len(e.pipelines))
	for name, compiled := range e.pipelines {
		plans[name] = compiled.plan
	}
	return plans
}

// Close closes the components. It closes them concurrently, because a child process may take a second to exit.
func (e *Engine) Close() error {
	var group errgroup.Group
	for _, opened := range e.components {
		group.Go(opened.caller.Close)
	}
	return group.Wait()
}

// findOptionalInterface returns caller, or the first caller that it wraps, that implements the interface T.
func findOptionalInterface[T any](caller handlers.Caller) (implementation T, found bool) {
	for {
		if match, ok := caller.(T); ok {
			return match, true
		}
		wrapper, ok := caller.(interface{ Unwrap() handlers.Caller })
		if !ok {
			return implementation, false
		}
		caller = wrapper.Unwrap()
	}
}
