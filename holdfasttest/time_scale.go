package holdfasttest

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/job"
)

// timeScale is the factor by which Start shortens waits. Durations are scaled because testing/synctest cannot contain
// the server: the NATS servers of one process share a goroutine and its channel, which is fatal when two tests overlap.
const timeScale = 100

// scaleDurations divides each positive duration by timeScale. The result is at least 1 ns, because zero means the default.
func scaleDurations(durations ...*time.Duration) {
	for _, duration := range durations {
		if *duration > 0 {
			*duration = max(*duration/timeScale, 1)
		}
	}
}

// scaleConfig returns a copy of cfg with its waits scaled, including the default ones.
func scaleConfig(cfg holdfast.Config) (holdfast.Config, error) {
	cfg, err := cfg.Normalize()
	if err != nil {
		return cfg, err
	}

	for name, component := range cfg.Components {
		if job.IsDelivery(name) { // The worker recreates these from each pipeline's Webhook.
			continue
		}
		scaleComponent(&component)
		component.Handler = timeScaledHandler{Handler: component.Handler}
		cfg.Components[name] = component
	}
	for i := range cfg.Agents {
		scaleDurations(&cfg.Agents[i].Breaker.Cooldown)
	}
	for _, pipeline := range cfg.Pipelines {
		scaleDurations(pipeline.MaxWait)
		if pipeline.Webhook != nil {
			scaleComponent(pipeline.Webhook)
		}
	}
	scaleDurations(&cfg.DLQ.RedriveAfter)
	return cfg, nil
}

func scaleComponent(component *holdfast.Component) {
	scaleDurations(&component.Retry.MinWait, &component.Retry.MaxWait, &component.Breaker.Cooldown)
}

// timeScaledHandler scales the waits that a component's failures request, such as a Retry-After.
type timeScaledHandler struct{ handlers.Handler }

// Unwrap lets the worker read the settings of the wrapped handler.
func (h timeScaledHandler) Unwrap() handlers.Handler { return h.Handler }

// Open implements handlers.Handler.
func (h timeScaledHandler) Open(log *slog.Logger) (handlers.Caller, error) {
	caller, err := h.Handler.Open(log)
	if err != nil {
		return nil, err
	}
	return timeScaledCaller{Caller: caller}, nil
}

type timeScaledCaller struct{ handlers.Caller }

// Unwrap lets the worker find the optional interfaces of the wrapped caller.
func (c timeScaledCaller) Unwrap() handlers.Caller { return c.Caller }

// Call implements handlers.Caller.
func (c timeScaledCaller) Call(ctx context.Context, request *handlers.Request) (handlers.Reply, error) {
	reply, err := c.Caller.Call(ctx, request)
	failure, ok := errors.AsType[*job.Failure](err)
	if !ok {
		return reply, err
	}
	scaledFailure := *failure // It is copied because a component may return the same value from many calls.
	scaleDurations(&scaledFailure.Wait)
	return reply, &scaledFailure
}
