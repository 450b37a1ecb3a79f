package engine

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"sync"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// lastCaller records the batch that called a component last. The component's synthetic probes are charged to that batch.
type lastCaller struct {
	mu       sync.Mutex
	batchKey string
	calledAt time.Time
}

func (l *lastCaller) setBatch(batchKey string, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.batchKey = batchKey
	l.calledAt = now
}

// getBatch returns the batch that made the last call, or "" if that call had no batch or was before notBefore.
func (l *lastCaller) getBatch(notBefore time.Time) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.calledAt.Before(notBefore) {
		return ""
	}
	return l.batchKey
}

// sendProbe makes one synthetic call to c, charges its cost, and returns what it shows about the health of c.
// It returns the zero Result if the probe was not sent or ctx was cancelled.
func (e *Engine) sendProbe(ctx context.Context, c *component, probe admission.ProbeRequest) admission.Result {
	start := time.Now()
	request := &handlers.Request{JobID: rand.Text(), Submitted: start, Input: json.RawMessage(`""`), Probe: true}
	batchKey := c.lastCaller.getBatch(start.Add(-c.Timeout))
	reservation, isReserved := e.reserveProbe(ctx, c, request, batchKey)
	if batchKey != "" && !isReserved && probe.IsCausedByCalls {
		return admission.Result{}
	}

	timeout := min(probe.Timeout, c.Timeout)
	callCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := e.callWithRecover(callCtx, c, request)
	usage := reply.Usage
	var failure *job.Failure
	if err != nil {
		failure = e.classifyError(err)
		usage = failure.Usage
	}
	if failure != nil && callCtx.Err() != nil {
		message := "no answer to a minimal request within " + timeout.String()
		failure = &job.Failure{Verdict: job.Retry, Unhealthy: true, TimedOut: true, Message: message}
	}
	if failure != nil && failure.Verdict == job.Repair { // The model answered, even if the answer was truncated.
		failure = nil
	}

	if isReserved {
		e.Budget.Reconcile(batchKey, reservation, c.computeBudgetCharge(usage, failure, reservation.USD))
	}
	if ctx.Err() != nil {
		return admission.Result{}
	}
	e.reportProbe(c, start, usage, failure)
	return classifyProbe(c, usage, failure)
}

// reserveProbe reserves the cost of a probe in the batch batchKey. It returns false if batchKey is empty or the budget refuses.
func (e *Engine) reserveProbe(ctx context.Context, c *component, request *handlers.Request, batchKey string) (Reservation, bool) {
	if batchKey == "" {
		return Reservation{}, false
	}
	return e.Budget.Reserve(ctx, batchKey, func() Quote {
		boundUSD := c.newCallPricer(request).fixedUSD
		return Quote{MinimumUSD: boundUSD, TargetUSD: boundUSD, PreferredUSD: boundUSD, IsOptional: true}
	})
}

// reportProbe reports a probe to the observer, as a call of a job without an id.
func (e *Engine) reportProbe(c *component, start time.Time, usage job.Usage, failure *job.Failure) {
	observed := CallEvent{End: time.Now(), Traits: c.traits, IsProbe: true}
	observed.Event = job.Event{At: start, Kind: job.EventCall, Component: c.name, DurationMS: observed.End.Sub(start).Milliseconds()}
	if failure != nil {
		observed.Verdict = failure.Verdict
		observed.Status = failure.Status
		observed.Reason = failure.Message
		observed.Unhealthy = failure.Unhealthy
	}

	rec := &record.Record{}
	c.recordCost(rec, &observed.Event, usage, failure)
	e.Observer.OnCall(rec, observed)
}

// classifyProbe converts the outcome of a probe to a result for the controller of c. The result is breakers.Unknown
// if the provider rejected the form of the request, because that shows nothing about its health.
func classifyProbe(c *component, usage job.Usage, failure *job.Failure) admission.Result {
	result := admission.Result{Failure: failure, Usage: usage}
	if failure != nil {
		c.applyVerdictOverrides(failure)
	}
	switch {
	case failure == nil || failure.Verdict == job.Throttled:
		result.Outcome = breakers.Healthy
	case failure.Unhealthy:
		result.Outcome = breakers.Unhealthy
	}
	return result
}
