//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

const clusterSize = 3

// cluster is a system with three NATS server processes.
type cluster struct {
	*system
	// servers is keyed by server name.
	servers map[string]*node
	workers []*node
	// routeProxies holds the proxies of the routes to and from each server, by server name. See startProxiedCluster.
	routeProxies map[string][]*proc.Proxy
}

func getServerName(index int) string { return fmt.Sprint("n", index) }

// startCluster starts the servers, and returns once they have elected a leader. It starts no worker.
func startCluster(t *testing.T, config string) *cluster {
	t.Helper()
	return startClusterWithRoutes(t, config, func(_ int, routeAddresses []string) string { return formatRoutes(routeAddresses) })
}

func formatRoutes(addresses []string) string {
	return `routes: ["nats://` + strings.Join(addresses, `", "nats://`) + `"]`
}

// startClusterWithRoutes is startCluster with the result of configureRoutes in each server's cluster block.
func startClusterWithRoutes(
	t *testing.T, config string, configureRoutes func(serverIndex int, routeAddresses []string) string,
) *cluster {
	t.Helper()
	c := &cluster{system: newSystem(t, config), servers: map[string]*node{}}
	var clientAddresses, routeAddresses []string
	for range clusterSize {
		clientAddresses = append(clientAddresses, findFreeAddress(t))
		routeAddresses = append(routeAddresses, findFreeAddress(t))
	}

	for i := range clusterSize {
		name := getServerName(i)
		monitorAddress := findFreeAddress(t)
		serverConfig := fmt.Sprintf(`server_name: %s
listen: %q
http: %q
jetstream {store_dir: %q, sync_interval: always}
cluster {name: faults, listen: %q, %s}
`, name, clientAddresses[i], monitorAddress, filepath.Join(c.directory, name), routeAddresses[i], configureRoutes(i, routeAddresses))

		// The full health check fails until the server's peers run, so the first wait only checks that JetStream is enabled.
		healthURL := "http://" + monitorAddress + "/healthz"
		server := startReadyNode(t, healthURL+"?js-enabled-only=true", "nats-server",
			"--config", c.writeFile(name+".conf", serverConfig))
		server.readyURL = healthURL
		c.servers[name] = server
	}
	for _, server := range c.servers {
		server.waitUntilReady()
	}

	c.natsAddress = strings.Join(clientAddresses, ",")
	c.server = c.servers[getServerName(0)]
	return c
}

// addWorkers starts count workers. The first call also opens the test's own connection.
func (c *cluster) addWorkers(count, concurrency int) {
	c.t.Helper()
	for range count {
		c.workers = append(c.workers, c.startWorker(concurrency))
	}
	if c.worker == nil {
		c.worker = c.workers[0]
		c.connection = c.openConnection()
	}
}

// retryRequest calls request with a timeout of one second until it succeeds. A leader election can drop a response.
func (c *cluster) retryRequest(request func(context.Context) error) {
	c.t.Helper()
	assert.WaitUntilNoError(c.t, getWaitTimeout(), func() error {
		ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
		defer cancel()
		return request(ctx)
	})
}

// waitUntilReplicated waits until every stream has three current replicas. It returns the leader of the jobs stream.
func (c *cluster) waitUntilReplicated() (leaderName string) {
	c.t.Helper()
	c.retryRequest(func(ctx context.Context) error {
		leaderName = ""
		var errs []error
		streams := c.js.ListStreams(ctx)
		for info := range streams.Info() {
			if info.Config.Replicas != clusterSize {
				c.t.Fatalf("replicas of stream %s: actual %d, expected %d", info.Config.Name, info.Config.Replicas, clusterSize)
			}
			errs = append(errs, checkReplicas(info))
			if info.Config.Name == jobsStream && info.Cluster != nil {
				leaderName = info.Cluster.Leader
			}
		}

		if leaderName == "" {
			errs = append(errs, errors.New("the jobs stream has no leader"))
		}
		return errors.Join(append(errs, streams.Err())...)
	})
	return leaderName
}

// checkReplicas returns nil if a stream has a leader and a current replica on every other server.
func checkReplicas(info *jetstream.StreamInfo) error {
	if info.Cluster == nil || info.Cluster.Leader == "" || len(info.Cluster.Replicas) != clusterSize-1 {
		return fmt.Errorf("stream %s lacks a leader or a replica", info.Config.Name)
	}
	for _, replica := range info.Cluster.Replicas {
		if !replica.Current {
			return fmt.Errorf("the replica of stream %s on %s is not current", info.Config.Name, replica.Name)
		}
	}
	return nil
}

// deleteConsumers deletes the consumers that the workers fetch from.
func (c *cluster) deleteConsumers() (deletedCount int) {
	c.t.Helper()
	for _, streamName := range []string{jobsStream, submitStream} {
		for _, consumerName := range c.listConsumers(streamName) {
			c.retryRequest(func(ctx context.Context) error {
				if err := c.js.DeleteConsumer(ctx, streamName, consumerName); !errors.Is(err, jetstream.ErrConsumerNotFound) {
					return err
				}
				return nil
			})
			deletedCount++
		}
	}
	return deletedCount
}

func (c *cluster) listConsumers(streamName string) (names []string) {
	c.t.Helper()
	c.retryRequest(func(ctx context.Context) error {
		stream, err := c.js.Stream(ctx, streamName)
		if err != nil {
			return err
		}

		names = nil
		lister := stream.ConsumerNames(ctx)
		for name := range lister.Name() {
			names = append(names, name)
		}
		return lister.Err()
	})
	return names
}

// waitUntilDispatchMessagesReclaimed waits until the jobs stream holds no dispatch message. Call it before
// verifyExactlyOnce, because a job whose message a consumer skipped runs only when that message is reclaimed.
func (c *cluster) waitUntilDispatchMessagesReclaimed() {
	c.t.Helper()
	c.retryRequest(func(ctx context.Context) error {
		stream, err := c.js.Stream(ctx, jobsStream)
		if err != nil {
			return err
		}
		_, err = stream.GetLastMsgForSubject(ctx, dispatchSubjectFilter)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		return errors.Join(errors.New("the jobs stream still holds dispatch messages"), err)
	})
}

// moveConsumerLeader returns once the named server is the leader of consumer.
func (c *cluster) moveConsumerLeader(consumer jetstream.Consumer, serverName string) {
	c.t.Helper()
	c.retryRequest(func(ctx context.Context) error {
		info, err := consumer.Info(ctx)
		if err != nil || info.Cluster.Leader == serverName {
			return err
		}
		subject := jetstream.DefaultAPIPrefix + "CONSUMER.LEADER.STEPDOWN." + info.Stream + "." + info.Name
		_, err = c.nc.RequestWithContext(ctx, subject, fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, serverName))
		return errors.Join(fmt.Errorf("consumer %s has leader %q, expected %q", info.Name, info.Cluster.Leader, serverName), err)
	})
}

// clusterFault is one kind of fault. inject causes it and then repairs it. leaderName is the leader of the jobs stream.
type clusterFault struct {
	name   string
	inject func(leaderName string)
}

// newPostgresFault returns a fault that crashes PostgreSQL. In the full form, the downtime exceeds reclaim_after.
func (c *cluster) newPostgresFault(monitor *reclaimMonitor) clusterFault {
	return clusterFault{name: "crash PostgreSQL while the archiver has a backlog", inject: func(string) {
		monitor.waitForBacklog()
		c.crashPostgres(selectByForm(300*time.Millisecond, 10*time.Second))
	}}
}

// findArchiver returns the worker that runs the archiver.
func (c *cluster) findArchiver() (archiver *node) {
	c.t.Helper()
	c.retryRequest(func(ctx context.Context) error {
		state, stateErr := c.store.GetArchiveState(ctx)
		reports, err := c.store.CollectReports(ctx)
		index := slices.IndexFunc(reports, func(report store.Report) bool { return report.Worker == state.Owner })
		if index < 0 {
			return errors.Join(fmt.Errorf("no running worker has the archiver's id %q", state.Owner), stateErr, err)
		}

		// A report does not identify its process. Workers start one at a time, so it is the last that started before the report's time.
		archiver = nil
		for _, worker := range c.workers {
			if worker.startTime.Before(reports[index].Started) && (archiver == nil || worker.startTime.After(archiver.startTime)) {
				archiver = worker
			}
		}
		return nil
	})
	return archiver
}
