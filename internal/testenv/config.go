package testenv

import (
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/policy"
)

// The names of the pipeline and the component in NewConfig.
const (
	Pipeline  = "p"
	Component = "c"
)

const (
	// Lease is the shortest lease that a worker accepts.
	Lease = time.Second
	// SteadyLease outlasts the stalls of a busy machine. It is for tests that count the calls of several workers.
	SteadyLease = 4 * time.Second
)

// NewQuickComponent returns a component with three attempts, backoffs of at most 20 ms, and a breaker that stays closed.
func NewQuickComponent(handler handlers.Handler) holdfast.Component {
	return holdfast.Component{
		Handler: handler,
		Timeout: assert.WaitTimeout,
		Retry:   policy.Retry{Attempts: 3, MinWait: 5 * time.Millisecond, MaxWait: 20 * time.Millisecond},
		Breaker: breakers.Settings{Failures: 1 << 20},
	}
}

// NewConfig returns a Config in which Pipeline calls Component, which is NewQuickComponent(handler) with changes applied.
func NewConfig(handler handlers.Handler, changes ...func(*holdfast.Component)) holdfast.Config {
	component := NewQuickComponent(handler)
	for _, change := range changes {
		change(&component)
	}
	return holdfast.Config{
		Components: map[string]holdfast.Component{Component: component},
		Pipelines:  map[string]holdfast.Pipeline{Pipeline: holdfast.Chain(Component)},
		Lease:      Lease,
	}
}

// WithBackoff returns a change that sets every wait between a component's attempts to backoff.
func WithBackoff(backoff time.Duration) func(*holdfast.Component) {
	return func(component *holdfast.Component) {
		component.Retry.MinWait = backoff
		component.Retry.MaxWait = backoff
	}
}

// WithTripOnFirstFailure returns a change that makes one failure open a component's breaker, for cooldown.
func WithTripOnFirstFailure(cooldown time.Duration) func(*holdfast.Component) {
	return func(component *holdfast.Component) {
		component.Breaker = breakers.Settings{Failures: 1, Cooldown: cooldown}
	}
}

// NewStep returns a step that tries components in order.
func NewStep(name string, components ...string) config.Step {
	step := holdfast.Chain(components...).Steps[0]
	step.Name = name
	return step
}
