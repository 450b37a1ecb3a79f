package consumer

import (
	"context"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
)

// This file decides whether a delivered dispatch message is contested, which means that another live worker (a peer) may
// still hold it. A contested message is deferred: this worker renews its lease but loads none of its jobs, until a peer
// claims it or the takeover grace period ends.

const (
	// maxTakeoverGrace covers the default reconnect delay of nats.go, 3 s with TLS, and a failover to another server.
	maxTakeoverGrace = 5 * time.Second
	// reconnectMargin is the time allowed for a handshake and a claim after the reconnect delay.
	reconnectMargin      = time.Second
	takeoverPollInterval = 100 * time.Millisecond
)

// getTakeoverGrace returns how long lease holders have to claim their messages after NATS becomes available.
// It assumes that the other workers have this worker's reconnectDelay.
func getTakeoverGrace(lease, reconnectDelay time.Duration) time.Duration {
	grace := min(lease, maxTakeoverGrace)
	if reconnectDelay > 0 {
		grace = max(grace, reconnectDelay+reconnectMargin)
	}
	return grace
}

// isAwaitingPeers reports whether a worker that was running before a reconnect has not yet sent a claim after it.
// A standalone server forgets its last 100 ms of deliveries in a crash, so even a first delivery may be that worker's.
func (c *Consumer) isAwaitingPeers() bool {
	if c.store.IsClustered() || !c.peerClaims.hasPeers() {
		return false
	}
	reconnectedAt := c.store.GetReconnectTime()
	return time.Since(reconnectedAt) < c.takeoverGrace && c.peerClaims.hasPeerSilentSince(reconnectedAt)
}

// waitForPeers delays a fetch whose messages would all be deferred.
func (c *Consumer) waitForPeers(ctx context.Context) {
	for c.isAwaitingPeers() {
		if !timeutil.Sleep(ctx, takeoverPollInterval) {
			return
		}
	}
}

// partitionMessages separates the messages whose jobs may start from the contested messages.
func (c *Consumer) partitionMessages(
	queue *queueState, messages []*store.DispatchMessage,
) (available, contested []*store.DispatchMessage) {
	if len(messages) == 0 || queue.isDeadlineQueue() { // a deadline check makes no call, so a duplicate is harmless
		return messages, nil
	}

	isAwaitingPeers := c.isAwaitingPeers()
	hasRedelivery := slices.ContainsFunc(messages, func(message *store.DispatchMessage) bool { return message.Redelivered })
	isInGracePeriod := hasRedelivery && !queue.reader.HasBeenAvailableFor(c.fetchCtx, c.takeoverGrace)
	// At a redelivery, the last claim of a dead worker is a whole lease old. That of a live worker is at most a quarter as old.
	claimCutoff := time.Now().Add(-c.options.Lease * 3 / 4)

	available = make([]*store.DispatchMessage, 0, len(messages))
	for _, message := range messages {
		mayBeClaimedLater := isAwaitingPeers || message.Redelivered && isInGracePeriod
		if mayBeClaimedLater || c.peerClaims.isClaimedSince(message.Seq, claimCutoff) {
			contested = append(contested, message)
		} else {
			available = append(available, message)
		}
	}
	return available, contested
}

// deferMessages starts to resolve the contested messages that this worker does not hold already. It requires c.mu.
func (c *Consumer) deferMessages(queue *queueState, contested []*store.DispatchMessage) {
	contested = slices.DeleteFunc(contested, func(message *store.DispatchMessage) bool {
		return c.leasedMessages[message.Seq] != nil || c.deferredMessages[message.Seq] != nil
	})
	if len(contested) == 0 {
		return
	}

	for _, message := range contested {
		c.deferredMessages[message.Seq] = message
	}
	deliveredAt := time.Now()
	c.activeFetches.Go(func() { c.resolveDeferredMessages(queue, contested, deliveredAt) })
}

// resolveDeferredMessages drops each message that a peer claims after deliveredAt, and leases the others when they are no
// longer contested. A dropped message is not acknowledged: the server still accepts its holder's renewals and acknowledgement.
// A drain passes the remaining messages on to another worker, because they may have no holder.
func (c *Consumer) resolveDeferredMessages(queue *queueState, messages []*store.DispatchMessage, deliveredAt time.Time) {
	for len(messages) > 0 {
		isDraining := !timeutil.Sleep(c.fetchCtx, takeoverPollInterval)

		c.mu.Lock()
		messages = slices.DeleteFunc(messages, func(message *store.DispatchMessage) bool {
			if c.deferredMessages[message.Seq] != message { // this worker has leased a later delivery of it
				return true
			}
			isClaimed := c.peerClaims.isClaimedSince(message.Seq, deliveredAt)
			if isDraining && !isClaimed {
				message.ReleaseLease()
			}
			isDropped := isDraining || isClaimed
			if isDropped {
				delete(c.deferredMessages, message.Seq)
			}
			return isDropped
		})
		c.mu.Unlock()

		available, contested := c.partitionMessages(queue, messages)
		if len(available) > 0 {
			c.leaseAndLoad(queue, available)
		}
		messages = contested
	}
}
