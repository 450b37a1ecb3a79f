package engine

import (
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/policy"
)

// FetchCapacity says how many jobs a worker should fetch from a queue, given the availability of their components.
type FetchCapacity struct {
	// JobCount is how many jobs could make progress now. It may be admission.Unlimited.
	JobCount int
	// IsProbe means that one job is needed as a breaker's probe, which has been due since ProbeSince.
	IsProbe    bool
	ProbeSince time.Time
	// FailedProbes counts the probes that have failed before this one.
	FailedProbes int
	// IsLimited means that the component is healthy, and only its rate or concurrency limit restricts JobCount.
	IsLimited bool
	// RecheckAt, unless zero, is when the capacity may increase without any controller reporting a change.
	RecheckAt time.Time
}

// GetNewJobCapacity returns the capacity for the jobs of a pipeline that have not started.
// hasQueuedJobs says whether any such job is known to be queued.
func (e *Engine) GetNewJobCapacity(pipelineName string, hasQueuedJobs bool, now time.Time) FetchCapacity {
	compiled := e.pipelines[pipelineName]
	firstStep := compiled.steps[slices.IndexFunc(compiled.steps, func(s *step) bool { return len(s.dependencies) == 0 })]
	demand := admission.Demand{HasQueuedJobs: hasQueuedJobs, IsUntried: true}
	capacity, blockedSince := getChainCapacity(firstStep.entries, demand, now)
	if blockedSince.IsZero() {
		return capacity
	}

	// After max_wait, every job is fetched. One that has waited that long becomes a dead letter, and one that was
	// submitted later becomes blocked, with a deadline check of its own.
	maxWaitEnd := blockedSince.Add(compiled.maxWait)
	canSkipStep := firstStep.rules.Optional && len(compiled.steps) > 1
	if canSkipStep || !now.Before(maxWaitEnd) {
		return FetchCapacity{JobCount: admission.Unlimited}
	}
	capacity.RecheckAt = timeutil.Earliest(capacity.RecheckAt, maxWaitEnd)
	return capacity
}

// GetBlockedJobCapacity returns the capacity for jobs that wait for the components in awaited to recover.
func (e *Engine) GetBlockedJobCapacity(awaited []string, demand admission.Demand, now time.Time) FetchCapacity {
	capacity, _ := e.getAwaitedCapacity(awaited, demand, now)
	return capacity
}

// GetLimitedJobCapacity returns the capacity for jobs that wait for the limits of the components in awaited.
// If those components are all down, every job is fetched, so that it falls back or starts to count its max_wait.
func (e *Engine) GetLimitedJobCapacity(awaited []string, demand admission.Demand, now time.Time) FetchCapacity {
	capacity, blockedSince := e.getAwaitedCapacity(awaited, demand, now)
	if !blockedSince.IsZero() {
		return FetchCapacity{JobCount: admission.Unlimited}
	}
	return capacity
}

// getAwaitedCapacity is getChainCapacity for the names in a job.Wait.For, each "component" or "agent/component".
func (e *Engine) getAwaitedCapacity(
	awaited []string, demand admission.Demand, now time.Time,
) (capacity FetchCapacity, blockedSince time.Time) {
	entries := make([]*chainEntry, len(awaited))
	for i, name := range awaited {
		entry := &chainEntry{component: e.components[name]}
		if agentName, componentName, ok := strings.Cut(name, "/"); ok {
			agentIndex := slices.IndexFunc(e.agents, func(candidate *agent) bool { return candidate.Name == agentName })
			if agentIndex >= 0 {
				entry.agent = e.agents[agentIndex]
				entry.component = e.components[componentName]
			}
		}
		if entry.component == nil { // A deploy has removed it, so the jobs must be decided again.
			return FetchCapacity{JobCount: admission.Unlimited}, time.Time{}
		}
		entry.pool = entry.sharedPool
		entries[i] = entry
	}
	return getChainCapacity(entries, demand, now)
}

// getChainCapacity returns the capacity of the entry that policy.Decide would choose for a job without failures.
// blockedSince is zero unless every entry is down, due for a probe or in a long pause. It is then the time at which
// the last of them became so.
func getChainCapacity(entries []*chainEntry, demand admission.Demand, now time.Time) (capacity FetchCapacity, blockedSince time.Time) {
	for i, entry := range entries {
		snapshot := entry.getAvailability(now, demand)
		capacity.RecheckAt = timeutil.Earliest(capacity.RecheckAt, timeutil.Earliest(snapshot.Until, snapshot.PauseProbeAt))

		hasLongPause := policy.Candidate{Retry: entry.Retry, Availability: snapshot.Availability}.HasLongWait(now)
		if !snapshot.IsProbe && snapshot.State != policy.Down && !hasLongPause {
			capacity.IsProbe = capacity.IsProbe && snapshot.AvailablePermits == 0
			capacity.JobCount = max(capacity.JobCount, snapshot.AvailablePermits)
			capacity.IsLimited = snapshot.State == policy.Limited
			_, poolEnd := findPoolBounds(entries, i)
			for _, member := range entries[i+1 : poolEnd] {
				capacity.addPoolMember(member.getAvailability(now, demand))
			}
			return capacity, time.Time{}
		}

		if snapshot.IsProbe {
			capacity.JobCount = 1
			capacity.IsProbe = true
			capacity.ProbeSince = snapshot.ProbeSince
			capacity.FailedProbes = snapshot.FailedProbes
		}
		if snapshot.Since.After(blockedSince) {
			blockedSince = snapshot.Since
		}
	}
	return capacity, blockedSince
}

// addPoolMember adds the capacity of a further member of the pool that c describes.
func (c *FetchCapacity) addPoolMember(snapshot admission.Snapshot) {
	c.RecheckAt = timeutil.Earliest(c.RecheckAt, timeutil.Earliest(snapshot.Until, snapshot.PauseProbeAt))
	if snapshot.AvailablePermits > 0 {
		c.JobCount += min(snapshot.AvailablePermits, admission.Unlimited-c.JobCount)
		c.IsProbe = false
		c.IsLimited = false
	}
}
