package jsapi

import (
	"context"
	"crypto/tls"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/jsonx"
)

const (
	// probeTimeout is how long a probe waits for a reply before it sends the next request.
	probeTimeout = time.Second
	// replicaTimeout is three Raft heartbeat intervals. An isolated leader keeps answering requests for
	// up to 20 s, and only the time since its last contact with its replicas shows that it cannot commit.
	replicaTimeout = 3 * time.Second
)

// LeaderInfo is the part of a STREAM.INFO or CONSUMER.INFO reply that describes the leader.
type LeaderInfo struct {
	Error     *jetstream.APIError `json:"error"`
	Timestamp time.Time           `json:"ts"`
	Cluster   struct {
		LeaderSince time.Time `json:"leader_since"`
		Replicas    []struct {
			// IdleNanoseconds is zero for a replica that has never contacted the leader.
			IdleNanoseconds int64 `json:"active"`
		} `json:"replicas"`
	} `json:"cluster"`
}

// hasQuorum reports whether the reply came from a leader that is in contact with a majority of its group.
// A missing stream or consumer counts as such a reply, because the cluster's metadata leader reports it.
func (info LeaderInfo) hasQuorum() bool {
	if info.Error != nil {
		return !IsTransient(info.Error)
	}

	activeCount := 1
	for _, replica := range info.Cluster.Replicas {
		if replica.IdleNanoseconds > 0 && time.Duration(replica.IdleNanoseconds) < replicaTimeout {
			activeCount++
		}
	}
	return 2*activeCount > 1+len(info.Cluster.Replicas)
}

// StreamInfoSubject returns the subject on which the leader of stream describes itself.
func StreamInfoSubject(stream string) string {
	return jetstream.DefaultAPIPrefix + "STREAM.INFO." + stream
}

// ConsumerInfoSubject returns the subject on which the leader of consumer describes itself.
func ConsumerInfoSubject(stream, consumer string) string {
	return jetstream.DefaultAPIPrefix + "CONSUMER.INFO." + stream + "." + consumer
}

// GetLeaderInfo requests infoSubject once, and reports whether a leader with a quorum replied within probeTimeout.
func (c *Client) GetLeaderInfo(ctx context.Context, infoSubject string) (info LeaderInfo, ok bool) {
	return probeLeader(ctx, c.conn, infoSubject, 1)
}

// probeLeader requests subject up to attemptCount times, probeTimeout apart, and reports whether
// a leader with a quorum replied. A late reply to an earlier attempt counts.
func probeLeader(ctx context.Context, conn *nats.Conn, subject string, attemptCount int) (info LeaderInfo, ok bool) {
	replies := make(chan *nats.Msg, 8*attemptCount) // during an election, every replica replies with an error
	subscription, err := conn.ChanSubscribe(conn.NewInbox(), replies)
	if err != nil {
		return LeaderInfo{}, false
	}
	defer func() { _ = subscription.Unsubscribe() }()

	for range attemptCount {
		if err := conn.PublishRequest(subject, subscription.Subject, nil); err != nil {
			return LeaderInfo{}, false
		}
		if info, ok := waitForQuorumReply(ctx, replies); ok {
			return info, true
		}
	}
	return LeaderInfo{}, false
}

func waitForQuorumReply(ctx context.Context, replies <-chan *nats.Msg) (LeaderInfo, bool) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	for {
		select {
		case <-ctx.Done():
			return LeaderInfo{}, false
		case reply := <-replies:
			var info LeaderInfo
			if err := jsonx.Unmarshal(reply.Data, &info); err == nil && info.hasQuorum() {
				return info, true
			}
		}
	}
}

// hasAlternativeServer reports whether a new connection to any server in conn's pool, other than
// the server with excludedServerID, reaches the leader that replies to subject.
func hasAlternativeServer(ctx context.Context, conn *nats.Conn, subject, excludedServerID string) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var found atomic.Bool
	var probes sync.WaitGroup
	for _, server := range conn.ServerPool() {
		probes.Go(func() {
			candidate, err := dialServer(conn, server.URL, "probe")
			if err != nil {
				return
			}
			defer candidate.Close()
			if candidate.ConnectedServerId() == excludedServerID {
				return
			}
			if _, ok := probeLeader(ctx, candidate, subject, 1); ok {
				found.Store(true)
				cancel()
			}
		})
	}
	// A dial cannot be cancelled, so the first success does not wait for the dial to an unresponsive server.
	go func() {
		probes.Wait()
		cancel()
	}()
	<-ctx.Done()
	return found.Load()
}

// dialServer opens a connection to serverURL with conn's credentials. It never reconnects, and
// calls none of conn's event handlers.
func dialServer(conn *nats.Conn, serverURL *url.URL, purpose string) (*nats.Conn, error) {
	options := conn.Opts
	options.Name += " (" + purpose + ")"
	options.Url = serverURL.String()
	options.Servers = nil
	options.AllowReconnect = false
	options.RetryOnFailedConnect = false
	options.IgnoreDiscoveredServers = true

	options.ClosedCB = nil
	options.DisconnectedCB = nil
	options.DisconnectedErrCB = nil
	options.ConnectedCB = nil
	options.LameDuckModeHandler = nil

	// A discovered server has only an IP address, and nats.go verifies its certificate against a configured host name.
	hostname := getConfiguredHostname(conn)
	isDiscovered := !strings.Contains(conn.Opts.Url+strings.Join(conn.Opts.Servers, ","), serverURL.Host)
	if options.Secure && hostname != "" && isDiscovered && net.ParseIP(serverURL.Hostname()) != nil {
		options.TLSConfig = options.TLSConfig.Clone()
		if options.TLSConfig == nil {
			options.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12}
		}
		if options.TLSConfig.ServerName == "" {
			options.TLSConfig.ServerName = hostname
		}
	}
	return options.Connect()
}

// getConfiguredHostname returns the first host in conn's pool that is not an IP address, or "".
func getConfiguredHostname(conn *nats.Conn) string {
	for _, server := range conn.ServerPool() {
		if net.ParseIP(server.URL.Hostname()) == nil {
			return server.URL.Hostname()
		}
	}
	return ""
}
