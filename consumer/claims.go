package consumer

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/store"
)

// leaseClaim is what a worker broadcasts with each lease renewal. The server alone cannot tell
// a live lease holder from a dead one: its lease timers run during an outage, and a renewal
// does not cancel a redelivery that is already queued.
type leaseClaim struct {
	WorkerID string `json:"worker"`
	// Sequences lists the stream sequences of the messages that the worker holds, in ascending order.
	Sequences []uint64 `json:"sequences,omitzero"`
	// RequestsClaims asks the other workers to renew their leases and broadcast their claims now.
	RequestsClaims bool `json:"requests_claims,omitzero"`
	// IsLeaving marks the worker's last claim.
	IsLeaving bool `json:"leaving,omitzero"`
}

// peerClaims holds the latest claim of each other worker.
type peerClaims struct {
	mu       sync.Mutex
	byWorker map[string]receivedClaim
}

type receivedClaim struct {
	sequences  []uint64
	receivedAt time.Time
}

func (p *peerClaims) recordClaim(claim leaseClaim) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if claim.IsLeaving {
		delete(p.byWorker, claim.WorkerID)
	} else {
		p.byWorker[claim.WorkerID] = receivedClaim{sequences: claim.Sequences, receivedAt: time.Now()}
	}
}

// isClaimedSince reports whether a claim that arrived after since lists sequence.
func (p *peerClaims) isClaimedSince(sequence uint64, since time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, claim := range p.byWorker {
		_, isListed := slices.BinarySearch(claim.sequences, sequence)
		if isListed && claim.receivedAt.After(since) {
			return true
		}
	}
	return false
}

func (p *peerClaims) hasPeers() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.byWorker) > 0
}

// hasPeerSilentSince reports whether some worker's latest claim arrived before since.
func (p *peerClaims) hasPeerSilentSince(since time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, claim := range p.byWorker {
		if claim.receivedAt.Before(since) {
			return true
		}
	}
	return false
}

func (p *peerClaims) deleteClaimsBefore(cutoff time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.byWorker, func(_ string, claim receivedClaim) bool { return claim.receivedAt.Before(cutoff) })
}

// handleClaim records the claim of another worker, and answers its request for claims.
func (c *Consumer) handleClaim(claim leaseClaim) {
	if claim.WorkerID == c.workerID {
		return
	}
	c.peerClaims.recordClaim(claim)
	if claim.RequestsClaims {
		select {
		case c.renewalRequests <- struct{}{}:
		default:
		}
	}
}

// runLeaseRenewal renews the lease of every leased or deferred message until c.commitCtx is cancelled:
// four times per lease, and immediately after an outage or at another worker's request.
func (c *Consumer) runLeaseRenewal() {
	defer c.claimTopic.Send(leaseClaim{WorkerID: c.workerID, IsLeaving: true})
	ticker := time.NewTicker(c.options.Lease / 4)
	defer ticker.Stop()

	requestsClaims := true
	for {
		c.renewLeases(requestsClaims)
		if time.Since(c.store.GetRecoveryTime()) > c.takeoverGrace {
			c.peerClaims.deleteClaimsBefore(time.Now().Add(-c.options.Lease))
		}

		requestsClaims = false
		select {
		case <-c.commitCtx.Done():
			return
		case <-ticker.C:
		case <-c.renewalRequests:
		case <-c.store.Recovered():
			requestsClaims = true
		}
	}
}

// renewLeases broadcasts this worker's claim, and then renews each lease on the server.
func (c *Consumer) renewLeases(requestsClaims bool) {
	c.mu.Lock()
	messages := make([]*store.DispatchMessage, 0, len(c.leasedMessages)+len(c.deferredMessages))
	for _, leased := range c.leasedMessages {
		messages = append(messages, leased.DispatchMessage)
	}
	messages = slices.AppendSeq(messages, maps.Values(c.deferredMessages))
	c.mu.Unlock()

	sequences := make([]uint64, len(messages))
	for index, message := range messages {
		sequences[index] = message.Seq
	}
	slices.Sort(sequences)
	c.claimTopic.Send(leaseClaim{WorkerID: c.workerID, Sequences: sequences, RequestsClaims: requestsClaims})

	for _, message := range messages {
		message.RenewLease()
	}
}
