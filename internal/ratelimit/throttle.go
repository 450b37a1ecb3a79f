package ratelimit

import (
	"math"
	"time"

	"github.com/holdfast/holdfast/policy"
)

// Throttle is what all workers have derived from a component's rate-limit replies: a pause in which no call starts,
// and an adaptive rate that applies after it. It is stored as JSON.
type Throttle struct {
	// At is when the latest pause began, and Until when it ends.
	At    time.Time `json:"at,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Probed is when a probe was last sent during a pause.
	Probed time.Time `json:"probed,omitzero"`
	// Since is when the first of the latest ConsecutivePauses pauses began. No call succeeded between those pauses.
	Since             time.Time `json:"since,omitzero"`
	ConsecutivePauses int       `json:"strikes,omitzero"`
	// Bursts counts the latest pauses that each began within a second of the end of the one before.
	Bursts int `json:"bursts,omitzero"`
	// Ceiling is the rate, in calls per second, at which the component last began to reject calls. It is zero if that is unknown.
	Ceiling float64 `json:"ceiling,omitzero"`
	// IsCeilingConfirmed means that Ceiling was measured while calls were paced evenly.
	// A ceiling that was measured during a burst may be far too low, or may be chance.
	IsCeilingConfirmed bool `json:"firm,omitzero"`
}

const (
	// plateauDelay is the shortest time after a pause at which the adaptive rate levels off just under a confirmed ceiling.
	// An unconfirmed ceiling expires after the same time.
	plateauDelay = 12 * time.Second
	// adaptiveRateLifetime is the time after a pause at which no adaptive rate applies any more.
	adaptiveRateLifetime = 90 * time.Second
	// minPauseExtension is the smallest extension of a pause that is worth storing.
	minPauseExtension = 50 * time.Millisecond
)

// getAdaptiveRate returns the adaptive limit at now in calls per second, or zero if there is none.
//
// From an unconfirmed ceiling the rate doubles every second. With a confirmed ceiling it follows a cubic curve, as in
// TCP CUBIC: it starts a little under the ceiling, levels off just under it, and then grows at an increasing rate.
func (t Throttle) getAdaptiveRate(now time.Time) float64 {
	age := max(now.Sub(t.Until), 0)
	switch {
	case age > adaptiveRateLifetime, !t.IsCeilingConfirmed && age > plateauDelay:
		return 0
	case !t.IsCeilingConfirmed:
		return t.Ceiling * math.Exp2(age.Seconds())
	}

	// A longer pause makes it more costly to exceed the ceiling again, so the curve is stretched.
	plateauAge := min(max(10*t.Until.Sub(t.At), plateauDelay), 2*plateauDelay)
	return t.Ceiling * (0.98 + 0.05*math.Pow(float64(age-plateauAge)/float64(plateauAge), 3))
}

// GetProbeTime returns when the next probe may test whether the pause still applies: interval after its start or its last probe.
func (t Throttle) GetProbeTime(interval time.Duration) time.Time {
	if t.Probed.After(t.At) {
		return t.Probed.Add(interval)
	}
	return t.At.Add(interval)
}

// ClaimProbe records a probe of the pause at now if one is due, and reports whether it was.
func (t *Throttle) ClaimProbe(interval time.Duration, now time.Time) bool {
	if !now.Before(t.Until) || now.Before(t.GetProbeTime(interval)) {
		return false
	}
	t.Probed = now
	return true
}

// EndPause ends the pause at probeStart, unless it began after that time. It reports whether it changed t.
func (t *Throttle) EndPause(probeStart time.Time) bool {
	if t.At.After(probeStart) || !t.Until.After(probeStart) {
		return false
	}
	t.Until = probeStart
	return true
}

// Refusal is a rate-limit reply, together with the traffic of all workers when it arrived.
type Refusal struct {
	callStartedAt time.Time
	receivedAt    time.Time
	// retryAfter is the delay that the reply requested, or zero.
	retryAfter time.Duration
	retry      policy.Retry
	// acceptedRate is the calls per second that the component was accepting, or zero if there were too few to measure.
	acceptedRate  float64
	lastSuccessAt time.Time
}

// NewRefusal describes the rate-limit reply, received at now, to a call that started at callStartedAt.
// If retryAfter is zero, retry determines the length of the pause.
func (p *Pacer) NewRefusal(callStartedAt time.Time, retryAfter time.Duration, retry policy.Retry, now time.Time) Refusal {
	return Refusal{
		callStartedAt: callStartedAt,
		receivedAt:    now,
		retryAfter:    retryAfter,
		retry:         retry,
		acceptedRate:  p.history.getAcceptedRate(now),
		lastSuccessAt: p.history.lastSuccessAt,
	}
}

// Apply starts or extends a pause because of refusal, and reports whether it changed t.
func (t *Throttle) Apply(refusal Refusal) bool {
	wasInFlightAtPause := refusal.callStartedAt.Before(t.Until) || !refusal.receivedAt.After(t.At)
	if wasInFlightAtPause {
		return t.extendPause(refusal)
	}

	timeSincePause := refusal.receivedAt.Sub(t.Until)
	t.ConsecutivePauses++
	if refusal.lastSuccessAt.After(t.At) || timeSincePause > adaptiveRateLifetime {
		t.ConsecutivePauses = 1
		t.Since = refusal.receivedAt
	}
	t.Bursts++
	if timeSincePause > time.Second {
		t.Bursts = 0
	}

	t.updateCeiling(refusal, timeSincePause)
	t.At = refusal.receivedAt
	t.Until = refusal.receivedAt.Add(t.getPauseDuration(refusal))
	return true
}

// extendPause applies the refusal of a call that belongs to the current pause. It matters only if it requests a longer pause.
func (t *Throttle) extendPause(refusal Refusal) bool {
	requestedUntil := refusal.receivedAt.Add(refusal.retryAfter)
	if refusal.retryAfter <= 0 || requestedUntil.Sub(t.Until) <= minPauseExtension {
		return false
	}
	t.Until = requestedUntil
	return true
}

// updateCeiling derives the ceiling from a refusal that came timeSincePause after the end of the pause that t still describes.
func (t *Throttle) updateCeiling(refusal Refusal, timeSincePause time.Duration) {
	wasPaced := t.getAdaptiveRate(refusal.receivedAt) > 0
	switch {
	case refusal.acceptedRate == 0 && t.ConsecutivePauses > 1:
		// No call was accepted, so there is nothing to measure.
	case wasPaced && timeSincePause < time.Second:
		// Part of the measured second was a pause, so acceptedRate may be too low.
		t.Ceiling = max(refusal.acceptedRate, 0.7*t.Ceiling)
		t.IsCeilingConfirmed = true
	case wasPaced && t.IsCeilingConfirmed && timeSincePause < plateauDelay/3:
		// The calls were using allowance that the provider had accumulated during the pause, so acceptedRate is too high.
		t.Ceiling = 0.9 * refusal.acceptedRate
	default:
		t.Ceiling = refusal.acceptedRate
		t.IsCeilingConfirmed = wasPaced
	}
}

// getPauseDuration returns the length of the pause that refusal starts. t's counters must already include that pause.
func (t *Throttle) getPauseDuration(refusal Refusal) time.Duration {
	duration := refusal.retryAfter
	if duration == 0 {
		duration = min(refusal.retry.Backoff(t.ConsecutivePauses, 0, 0), refusal.retry.MaxWait)
	}
	if t.Bursts > 1 { // the delays that the component requests are too short for its allowance to recover
		burstBackoff := min(25*time.Millisecond<<min(t.Bursts, 6), time.Second, refusal.retry.MaxWait)
		duration = max(duration, burstBackoff)
	}
	return duration
}
