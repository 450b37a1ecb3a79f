package breakers

import "time"

// Status is the part of a breaker that all workers share. It is stored as JSON, and its zero value is a closed breaker.
// The methods that modify it report whether they changed anything.
type Status struct {
	State State `json:"state,omitzero"`
	// Generation changes whenever the breaker opens, closes or assigns a probe. Results from an older generation are ignored.
	Generation uint64 `json:"generation,omitzero"`
	// Since is when the breaker last closed, or stopped being closed.
	Since time.Time `json:"since,omitzero"`
	// NextProbe is when a probe may start: at the end of the cooldown, or of the lease of the current probe.
	NextProbe time.Time `json:"next_probe,omitzero"`
	// Prober is the id of the worker that has claimed the probe.
	Prober string `json:"prober,omitzero"`
	// Failures is the number of failures that opened the breaker, and Cause the message of the latest failure.
	Failures int    `json:"failures,omitzero"`
	Cause    string `json:"cause,omitzero"`
	// Stalled means that the breaker opened because a probe timed out. Any successful call closes it.
	Stalled bool `json:"stalled,omitzero"`
	// Tentative means that the failures may have been caused by the jobs. One job that has not failed may probe before NextProbe.
	Tentative bool `json:"tentative,omitzero"`
	// FailedProbes counts the probes that have failed since the breaker opened.
	FailedProbes int `json:"failed_probes,omitzero"`
	// ClosedByPromotedJob means that the probe which closed the breaker was a job from behind the head of its queue.
	ClosedByPromotedJob bool `json:"closed_by_promoted_job,omitzero"`
	// Forced means that an operator set State. That lasts until ForcedUntil, or indefinitely if ForcedUntil is zero.
	Forced      bool      `json:"forced,omitzero"`
	ForcedUntil time.Time `json:"forced_until,omitzero"`
}

// At returns the status that is in effect at now: a forced state may have expired, and an empty State means Closed.
func (s Status) At(now time.Time) Status {
	if s.Forced && !s.ForcedUntil.IsZero() && !now.Before(s.ForcedUntil) {
		s.ResumeAutomatic(s.ForcedUntil)
	}
	if s.State == "" {
		s.State = Closed
	}
	return s
}

// IsProbeDue reports whether a probe may be claimed at now.
func (s Status) IsProbeDue(now time.Time) bool {
	s = s.At(now)
	return s.State != Closed && !s.Forced && !now.Before(s.NextProbe)
}

// GetDisplayState returns the state to show to operators. It is HalfOpen as soon as a probe is due, even if none has been claimed.
func (s Status) GetDisplayState(now time.Time) State {
	if s.IsProbeDue(now) {
		return HalfOpen
	}
	return s.At(now).State
}

// Trip is the evidence on which a breaker opens. Cooldown is the time to the first probe, and the other fields are those of Status.
type Trip struct {
	Failures           int
	Cause              string
	Cooldown           time.Duration
	Stalled, Tentative bool
}

// Open opens a closed breaker because of failures that were counted in generation. It does nothing in any other generation.
func (s *Status) Open(generation uint64, trip Trip, now time.Time) bool {
	current := s.At(now)
	if current.State != Closed || current.Forced || current.Generation != generation {
		return false
	}
	*s = Status{
		State: Open, Generation: generation + 1, Since: now, NextProbe: now.Add(trip.Cooldown),
		Failures: trip.Failures, Cause: trip.Cause, Stalled: trip.Stalled, Tentative: trip.Tentative,
	}
	return true
}

// CloseStalled closes a breaker that opened because a probe timed out. Call it when any call succeeds.
func (s *Status) CloseStalled(now time.Time) bool {
	if !s.Stalled {
		return false
	}
	*s = Status{State: Closed, Generation: s.Generation + 1, Since: now}
	return true
}

// SkipCooldown makes the probe of a Tentative breaker due at now.
func (s *Status) SkipCooldown(now time.Time) {
	if s.Tentative && s.State == Open {
		s.NextProbe = now
	}
}

// ClaimProbe assigns the probe, if it is due, to the worker called prober for the duration of lease.
func (s *Status) ClaimProbe(prober string, lease time.Duration, now time.Time) bool {
	if !s.IsProbeDue(now) {
		return false
	}
	*s = s.At(now)
	s.State = HalfOpen
	s.Prober = prober
	s.NextProbe = now.Add(lease)
	s.Tentative = false
	s.Generation++
	return true
}

// RenewProbe extends the lease of the probe that was claimed in generation.
func (s *Status) RenewProbe(generation uint64, lease time.Duration, now time.Time) bool {
	if s.State != HalfOpen || s.Generation != generation {
		return false
	}
	s.NextProbe = now.Add(lease)
	return true
}

// FinishProbe applies the outcome of the probe that was claimed in generation.
// Healthy closes the breaker, Unhealthy starts another cooldown, and Unknown makes the next probe due immediately.
func (s *Status) FinishProbe(generation uint64, outcome Outcome, cause string, cooldown time.Duration, now time.Time) bool {
	if s.State != HalfOpen || s.Generation != generation {
		return false
	}

	s.State = Open
	s.Prober = ""
	s.NextProbe = now
	s.Generation++
	switch outcome {
	case Healthy:
		*s = Status{State: Closed, Generation: s.Generation, Since: now}
	case Unhealthy:
		s.NextProbe = now.Add(cooldown)
		s.Cause = cause
		s.FailedProbes++
	case Unknown:
	}
	return true
}

// Force holds the breaker in state, which is Open or Closed, until the given time. A zero until means indefinitely.
func (s *Status) Force(state State, until, now time.Time) bool {
	previous := s.At(now)
	*s = Status{State: state, Generation: previous.Generation + 1, Since: now, Forced: true, ForcedUntil: until}
	if state == Open {
		s.Cause = "opened by an operator"
	}
	if (previous.State == Closed) == (state == Closed) {
		s.Since = previous.Since
		s.Failures = previous.Failures
	}
	return true
}

// ResumeAutomatic ends a forced state, or the cooldown of an open breaker.
// An open breaker stays open until a probe succeeds, and that probe is due immediately.
func (s *Status) ResumeAutomatic(now time.Time) bool {
	switch {
	case s.State == Open:
		s.NextProbe = now
	case !s.Forced:
		return false
	}
	s.Forced = false
	s.ForcedUntil = time.Time{}
	s.Generation++
	return true
}
