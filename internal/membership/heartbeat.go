package membership

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/admission"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
)

const (
	heartbeatTopic = "hello"
	// heartbeatInterval is how often a worker publishes a heartbeat when it has no usage to report.
	heartbeatInterval = time.Second
	// usageInterval is how often a worker with peers checks for usage to publish, unless requestFlush is called.
	usageInterval = 100 * time.Millisecond
	// minUsageInterval is the shortest time between two heartbeats that carry usage.
	minUsageInterval = time.Millisecond
	// peerTimeout is how long after its last heartbeat a peer is removed.
	peerTimeout = 3 * heartbeatInterval
)

// heartbeat is the message that a worker broadcasts to its peers, the other workers of the fleet.
type heartbeat struct {
	WorkerID  string `json:"worker"`
	IsLeaving bool   `json:"leaving,omitzero"`
	// Usage holds the sender's rate-limit usage since its previous heartbeat, by component.
	Usage map[string]admission.UsageDelta `json:"spent,omitzero"`
	// RecipientID is set in the reply to a new peer's first heartbeat.
	RecipientID string `json:"to,omitzero"`
	// Deficits holds the sender's token-bucket deficits by component, so that the recipient does not start with full buckets.
	Deficits map[string]ratelimit.Deficit `json:"debts,omitzero"`
}

// heartbeatExchange publishes this worker's heartbeats and tracks its peers. Heartbeats are neither stored nor acknowledged.
type heartbeatExchange struct {
	workerID      string
	topic         store.Topic[heartbeat]
	flushRequests chan struct{}
	controllers   Controllers

	mu sync.Mutex
	// lastSeen holds the time of each peer's latest heartbeat, or the zero time if the peer is leaving.
	lastSeen map[string]time.Time
}

func newHeartbeatExchange(jobStore *store.Store, workerID string) *heartbeatExchange {
	return &heartbeatExchange{
		workerID:      workerID,
		topic:         store.NewTopic[heartbeat](jobStore, heartbeatTopic),
		flushRequests: make(chan struct{}, 1),
		lastSeen:      map[string]time.Time{},
	}
}

// startExchange receives and publishes heartbeats until ctx ends. It adds its goroutine to loops.
func (e *heartbeatExchange) startExchange(ctx context.Context, loops *sync.WaitGroup, controllers Controllers) error {
	e.controllers = controllers
	if err := e.topic.Listen(ctx, e.handleHeartbeat); err != nil {
		return err
	}
	loops.Go(func() { e.publishHeartbeats(ctx) })
	return nil
}

// requestFlush makes publishHeartbeats publish the usage without waiting for usageInterval. It does not block.
func (e *heartbeatExchange) requestFlush() {
	select {
	case e.flushRequests <- struct{}{}:
	default:
	}
}

// publishHeartbeats runs until ctx ends, and then tells the peers that the worker is leaving.
func (e *heartbeatExchange) publishHeartbeats(ctx context.Context) {
	defer e.topic.Send(heartbeat{WorkerID: e.workerID, IsLeaving: true})
	ticker := time.NewTicker(usageInterval)
	defer ticker.Stop()

	var publishedAt time.Time
	for {
		usage := e.takeUsage()
		hasPeers := e.countLivePeers() > 0
		if usage != nil && hasPeers || time.Since(publishedAt) >= heartbeatInterval {
			e.topic.Send(heartbeat{WorkerID: e.workerID, Usage: usage})
			publishedAt = time.Now()
		}
		if usage != nil {
			timeutil.Sleep(ctx, minUsageInterval)
		}

		if hasPeers {
			ticker.Reset(usageInterval)
		} else {
			ticker.Reset(heartbeatInterval / 2) // No peer needs the usage.
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-e.flushRequests:
		}
	}
}

// takeUsage returns each component's usage since the previous call, or nil if there is none.
func (e *heartbeatExchange) takeUsage() map[string]admission.UsageDelta {
	var usage map[string]admission.UsageDelta
	for name, controller := range e.controllers {
		delta, ok := controller.TakeUsageDelta()
		if !ok {
			continue
		}
		if usage == nil {
			usage = map[string]admission.UsageDelta{}
		}
		usage[name] = delta
	}
	return usage
}

func (e *heartbeatExchange) handleHeartbeat(message heartbeat) {
	if message.WorkerID == e.workerID {
		return
	}
	now := time.Now()
	for name, delta := range message.Usage {
		if controller, ok := e.controllers[name]; ok {
			controller.ApplyUsageDelta(message.WorkerID, delta, now)
		}
	}
	for name, deficit := range message.Deficits {
		if controller, ok := e.controllers[name]; ok && message.RecipientID == e.workerID {
			controller.ApplyDeficit(deficit, now)
		}
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	if message.IsLeaving {
		e.lastSeen[message.WorkerID] = time.Time{} // The next call of countLivePeers removes it.
		return
	}
	_, isKnown := e.lastSeen[message.WorkerID]
	e.lastSeen[message.WorkerID] = now
	if !isKnown {
		e.updateRank()
		e.sendDeficits(message.WorkerID, now)
	}
}

// sendDeficits replies to a new peer, which also learns from the reply that this worker exists.
func (e *heartbeatExchange) sendDeficits(recipientID string, now time.Time) {
	deficits := map[string]ratelimit.Deficit{}
	for name, controller := range e.controllers {
		deficit := controller.GetDeficit(now)
		if deficit != (ratelimit.Deficit{}) {
			deficits[name] = deficit
		}
	}
	e.topic.Send(heartbeat{WorkerID: e.workerID, RecipientID: recipientID, Deficits: deficits})
}

// updateRank gives each controller the number of workers, and this worker's index among their sorted ids. The caller holds e.mu.
func (e *heartbeatExchange) updateRank() {
	rank := 0
	for peerID := range e.lastSeen {
		if peerID < e.workerID {
			rank++
		}
	}
	for _, controller := range e.controllers {
		controller.UpdateRank(rank, 1+len(e.lastSeen))
	}
}

// countLivePeers removes the peers that have left or have exceeded peerTimeout, and returns how many remain.
func (e *heartbeatExchange) countLivePeers() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	for peerID, seenAt := range e.lastSeen {
		if time.Since(seenAt) <= peerTimeout {
			continue
		}
		delete(e.lastSeen, peerID)
		e.updateRank()
		for _, controller := range e.controllers {
			controller.RemoveWorker(peerID)
		}
	}
	return len(e.lastSeen)
}
