package ratelimit

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"
)

func countClaimedSlots(shares Shares) int {
	slotCount := 0
	for _, claim := range shares {
		slotCount += claim.Slots
	}
	return slotCount
}

func TestRebalance_NeverExceedsLimitAndConvergesToFairShares(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		limit := 1 + random.IntN(20)
		requests := make([]ShareRequest, 1+random.IntN(5))
		for i := range requests {
			requests[i] = ShareRequest{WorkerID: strconv.Itoa(i), Limit: limit, Lease: time.Minute}
		}
		var shares Shares
		now := epoch
		rebalanceAndCheck := func(request *ShareRequest) {
			shares.Rebalance(*request, now)
			if countClaimedSlots(shares) > limit {
				t.Fatalf("seed %d: claims %v exceed the limit %d", seed, shares, limit)
			}
		}

		for range 50 {
			request := &requests[random.IntN(len(requests))]
			request.Demand = random.IntN(limit + 1)
			request.InFlight = random.IntN(shares[request.WorkerID].Slots + 1)
			now = now.Add(100 * time.Millisecond)
			rebalanceAndCheck(request)
		}

		// With constant demand and no calls in flight, three rounds reach the fair shares.
		for range 3 {
			for i := range requests {
				requests[i].InFlight = 0
				rebalanceAndCheck(&requests[i])
			}
		}
		for _, request := range requests {
			minimumSlots := min(request.Demand, limit/len(requests))
			if countClaimedSlots(shares) != limit || shares[request.WorkerID].Slots < minimumSlots {
				t.Fatalf("seed %d: claims %v, expected %d slots in total and at least %d for worker %s",
					seed, shares, limit, minimumSlots, request.WorkerID)
			}
		}

		// After the other workers' leases expire, their slots become available.
		now = now.Add(2 * time.Minute)
		requests[0].Demand = limit
		rebalanceAndCheck(&requests[0])
		if shares["0"].Slots != limit {
			t.Fatalf("seed %d: claims %v after the leases expired, expected %d slots for worker 0", seed, shares, limit)
		}
	}
}
