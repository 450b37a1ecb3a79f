package queue

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/store/jsapi"
)

// recordServerUptime lets a new worker take over a dead worker's jobs at once. The server keeps the time of a consumer's last
// delivery or renewal only in memory. If that time is old, the server has not restarted since, and no lease holder is alive.
func (r *Reader) recordServerUptime(info *jetstream.ConsumerInfo) {
	if info.Delivered.Last == nil {
		return
	}
	idleTime := info.TimeStamp.Sub(*info.Delivered.Last)
	if idleTime > r.lease/2 {
		r.runningSince.CompareAndSwap(nil, new(time.Now().Add(-idleTime)))
	}
}

// HasBeenAvailableFor reports whether lease holders have been able to renew for the whole of the last duration:
// no server restart, reconnect, outage or election can have ended within it. It may run concurrently with Fetch.
func (r *Reader) HasBeenAvailableFor(ctx context.Context, duration time.Duration) bool {
	client := r.stream.Client
	cutoff := time.Now().Add(-duration)
	runningSince := r.runningSince.Load()
	electedAt := r.electedAt.Load()
	switch {
	case client.CreatedAt().After(cutoff) && (runningSince == nil || runningSince.After(cutoff)):
		return false
	case client.GetRecoveryTime().After(cutoff), electedAt != nil && electedAt.After(cutoff):
		return false
	case !client.IsClustered():
		return true
	}

	// A lease holder on an isolated server reconnects only when the stream has a leader elsewhere, so that election counts too.
	consumerSubject := jsapi.ConsumerInfoSubject(r.stream.Name, r.queue.getConsumerName())
	for _, subject := range []string{consumerSubject, jsapi.StreamInfoSubject(r.stream.Name)} {
		info, ok := client.GetLeaderInfo(ctx, subject)
		if !ok {
			return false
		}
		leaderAge := info.Timestamp.Sub(info.Cluster.LeaderSince)
		if !info.Cluster.LeaderSince.IsZero() && leaderAge < duration {
			r.electedAt.Store(new(time.Now().Add(-leaderAge)))
			return false
		}
	}
	return true
}
