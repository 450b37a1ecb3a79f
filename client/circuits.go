package client

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// Circuit is the state of a component's circuit breaker.
type Circuit struct {
	Name  string         `json:"name"`
	State breakers.State `json:"state"`
	// FailureCount is the number of failures in the breaker's window, summed over all workers,
	// or the number of failures that opened the breaker.
	FailureCount int `json:"failure_count"`
	// Since is when the breaker last entered or left the closed state.
	Since time.Time `json:"since,omitzero"`
	// NextProbe is set while the breaker is open.
	NextProbe time.Time `json:"next_probe,omitzero"`
	Cause     string    `json:"cause,omitzero"`
	// PausedUntil is set while calls to the component are paused after a rate-limit reply.
	PausedUntil time.Time `json:"paused_until,omitzero"`
	// Forced means that an operator set State. The setting expires at ForcedUntil, unless that is zero.
	Forced      bool      `json:"forced,omitzero"`
	ForcedUntil time.Time `json:"forced_until,omitzero"`
}

// Circuits lists every breaker, sorted by name.
func (c *Client) Circuits(ctx context.Context) ([]Circuit, error) {
	reports, err := c.store.CollectReports(ctx)
	if err != nil {
		return nil, err
	}
	return c.listCircuits(ctx, reports)
}

// listCircuits combines the stored breakers and rate-limit pauses with the failure counts in the workers' reports.
func (c *Client) listCircuits(ctx context.Context, reports []store.Report) ([]Circuit, error) {
	rows, err := c.store.Breakers().List(ctx)
	if err != nil {
		return nil, err
	}
	throttles, err := c.store.Throttles().List(ctx)
	if err != nil {
		return nil, err
	}

	circuits := make([]Circuit, len(rows))
	now := time.Now()
	for i, row := range rows {
		circuits[i] = newCircuit(row, now)
		for _, throttle := range throttles {
			if throttle.Name == row.Name && throttle.Value.Until.After(now) {
				circuits[i].PausedUntil = throttle.Value.Until.UTC()
			}
		}
		for _, report := range reports {
			circuits[i].FailureCount += report.Failures[row.Name]
		}
	}
	slices.SortFunc(circuits, func(a, b Circuit) int { return strings.Compare(a.Name, b.Name) })
	return circuits, nil
}

func newCircuit(row store.Row[breakers.Status], now time.Time) Circuit {
	status := row.Value.At(now)
	circuit := Circuit{
		Name:         row.Name,
		State:        status.GetDisplayState(now),
		FailureCount: status.Failures,
		Since:        status.Since.UTC(),
		Cause:        status.Cause,
		Forced:       status.Forced,
		ForcedUntil:  status.ForcedUntil.UTC(),
	}
	if circuit.State == breakers.Open {
		circuit.NextProbe = status.NextProbe.UTC()
	}
	return circuit
}

// Setting is an operator's override of a breaker.
type Setting string

const (
	// ForceOpen blocks all calls, including probes.
	ForceOpen Setting = "open"
	// ForceClosed allows calls regardless of their failures, and ends a rate-limit pause.
	ForceClosed Setting = "close"
	// Auto removes either override. An open breaker is probed immediately, and closes when a probe succeeds.
	Auto Setting = "auto"
)

// SetCircuit applies setting to a breaker on all workers.
// ForceOpen and ForceClosed last for duration or, if duration is zero, until Auto is set. With Auto, duration must be zero.
func (c *Client) SetCircuit(ctx context.Context, name string, setting Setting, duration time.Duration) (Circuit, error) {
	registeredNames, err := c.store.Breakers().ListNames(ctx)
	if err != nil {
		return Circuit{}, err
	}
	if !slices.Contains(registeredNames, name) {
		name = job.TruncateString(name, job.MaxID)
		return Circuit{}, fmt.Errorf("breaker %q: %w%s", name, ErrNotFound, formatAlternatives(name, registeredNames))
	}
	if err := validateSetting(setting, duration); err != nil {
		return Circuit{}, err
	}

	now := time.Now()
	var forcedUntil time.Time
	if duration > 0 {
		forcedUntil = now.Add(duration)
	}
	row, err := c.store.Breakers().Update(ctx, name, func(status *breakers.Status) bool {
		switch setting {
		case ForceOpen:
			return status.Force(breakers.Open, forcedUntil, now)
		case ForceClosed:
			return status.Force(breakers.Closed, forcedUntil, now)
		default:
			return status.ResumeAutomatic(now)
		}
	})

	if err == nil && setting == ForceClosed {
		_, err = c.store.Throttles().Update(ctx, name, func(throttle *ratelimit.Throttle) bool {
			*throttle = ratelimit.Throttle{}
			return true
		})
	}
	return newCircuit(row, now), err
}

func validateSetting(setting Setting, duration time.Duration) error {
	switch {
	case setting != ForceOpen && setting != ForceClosed && setting != Auto:
		return fmt.Errorf("%w: a breaker's setting must be open, close or auto, got %q",
			job.ErrInvalid, job.TruncateString(string(setting), job.MaxID))
	case duration < 0:
		return fmt.Errorf("%w: the duration of a breaker's setting must not be negative, got %s", job.ErrInvalid, duration)
	case setting == Auto && duration != 0:
		return fmt.Errorf("%w: the setting auto takes no duration, got %s", job.ErrInvalid, duration)
	}
	return nil
}
