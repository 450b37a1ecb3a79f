package ratelimit

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// remainderRotationInterval is how long the slots that cannot be divided evenly stay with the same workers.
const remainderRotationInterval = 2 * time.Second

// Shares divides a concurrency limit between workers, by worker id. It is stored as JSON and changed by compare-and-set.
// A worker claims only slots that no other worker holds, so the sum of the claims never exceeds the limit.
type Shares map[string]Claim

// Claim is one worker's part of a concurrency limit.
type Claim struct {
	// Slots is how many calls the worker may have in flight, and Demand how many it could use.
	Slots  int `json:"slots"`
	Demand int `json:"want"`
	// Until is when the claim expires unless it is renewed.
	Until time.Time `json:"until"`
}

// ShareRequest is the state of a worker that adjusts its claim.
type ShareRequest struct {
	WorkerID string
	// Limit is the concurrency limit for all workers together.
	Limit int
	// Demand is how many slots the worker could use, and InFlight how many it is using.
	Demand, InFlight int
	// Lease is how long a claim lasts without a renewal.
	Lease time.Duration
}

// GetFairShare returns the max-min fair share of request.WorkerID: no worker gets more than its demand
// while another gets less than its own, and slots beyond the total demand are divided evenly.
func (s Shares) GetFairShare(request ShareRequest, now time.Time) int {
	demands := map[string]int{request.WorkerID: request.Demand}
	totalDemand := request.Demand
	for workerID, claim := range s {
		if workerID != request.WorkerID && claim.Until.After(now) {
			demands[workerID] = claim.Demand
			totalDemand += claim.Demand
		}
	}

	workerIDs := slices.Sorted(maps.Keys(demands))
	if totalDemand > request.Limit {
		offset := int(now.UnixNano() / int64(remainderRotationInterval) % int64(len(workerIDs)))
		workerIDs = slices.Concat(workerIDs[offset:], workerIDs[:offset])
	}
	slices.SortStableFunc(workerIDs, func(a, b string) int { return cmp.Compare(demands[a], demands[b]) })

	remainingSlots := request.Limit
	surplusSlots := max(request.Limit-totalDemand, 0)
	for i, workerID := range workerIDs {
		remainingWorkers := len(workerIDs) - i
		extraSlots := surplusSlots / remainingWorkers
		share := demands[workerID] + extraSlots
		if surplusSlots == 0 {
			share = min(share, remainingSlots/remainingWorkers)
		}
		if workerID == request.WorkerID {
			return share
		}
		remainingSlots -= share
		surplusSlots -= extraSlots
	}
	return 0
}

// Rebalance moves the claim of request.WorkerID as close to its fair share as the other claims and its calls in flight allow,
// and renews it after a third of its lease. It reports whether it changed s. It replaces the map, and never writes to the old one.
func (s *Shares) Rebalance(request ShareRequest, now time.Time) bool {
	freeSlots := request.Limit
	updated := Shares{}
	for workerID, claim := range *s {
		if workerID != request.WorkerID && claim.Until.After(now) {
			updated[workerID] = claim
			freeSlots -= claim.Slots
		}
	}

	previous := (*s)[request.WorkerID]
	slotCount := max(min(s.GetFairShare(request, now), freeSlots), request.InFlight, 0)
	isRenewalDue := previous.Until.Sub(now) <= request.Lease*2/3
	if slotCount == previous.Slots && request.Demand == previous.Demand && !isRenewalDue {
		return false
	}

	updated[request.WorkerID] = Claim{Slots: slotCount, Demand: request.Demand, Until: now.Add(request.Lease)}
	*s = updated
	return true
}
