//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

const (
	callsPerWorker = 30
	orphanJobID    = "orphan"
)

// leaseScenario has two healthy workers with 30 calls each in progress, and a third with one call, which is killed
// when the outage begins. The second call of that orphaned job shows that workers have begun to take over expired leases.
type leaseScenario struct {
	*system
	provider *provider
	// fullWorkerProxies belong to the full worker, which is the healthy worker that has no free slot.
	fullWorkerProxies []*proc.Proxy
	otherWorker       *node
	orphanWorker      *node
	outageStart       time.Time
	consumers         []jetstream.Consumer
	jobIDs            []string
	// finishEarlyCalls ends half of the full worker's calls, and finishCalls the other calls.
	finishEarlyCalls, finishCalls func()
}

func newLeaseScenario(t *testing.T) (scenario *leaseScenario, config string) {
	earlyCallsFinished := make(chan struct{})
	callsFinished := make(chan struct{})
	scenario = &leaseScenario{
		finishEarlyCalls: sync.OnceFunc(func() { close(earlyCallsFinished) }),
		finishCalls:      sync.OnceFunc(func() { close(callsFinished) }),
	}
	scenario.provider = startProvider(t, func(name string, _ int) fake.Reply {
		if strings.HasPrefix(name, "early") {
			return blockUntilClosed(t, earlyCallsFinished)
		}
		return blockUntilClosed(t, callsFinished)
	})
	return scenario, scenario.provider.formatConfig(blockedCallSettings)
}

// startStandaloneScenario gives the second healthy worker freeSlotCount free slots.
func startStandaloneScenario(t *testing.T, freeSlotCount int) *leaseScenario {
	scenario, config := newLeaseScenario(t)
	scenario.system = startSystem(t, externalServer, 1, config+getSteadyLeaseSetting())
	scenario.startCalls(freeSlotCount)
	return scenario
}

func startClusterScenario(t *testing.T, leaseSetting string) (*leaseScenario, *cluster) {
	scenario, config := newLeaseScenario(t)
	c := startProxiedCluster(t, config+leaseSetting, false)
	c.addWorkers(1, 1)
	c.waitUntilReplicated()
	scenario.system = c.system
	scenario.startCalls(2 * callsPerWorker)
	return scenario, c
}

// startCalls fills each worker's slots before it starts the next worker, so that each job is leased by a known worker.
func (s *leaseScenario) startCalls(freeSlotCount int) {
	s.t.Helper()
	startJobs := func(ids ...string) {
		s.submitJobs(ids...)
		s.jobIDs = append(s.jobIDs, ids...)
		s.provider.waitForCalls(len(s.jobIDs))
	}
	s.orphanWorker = s.worker
	startJobs(orphanJobID)

	_, s.fullWorkerProxies = s.startProxiedWorker(callsPerWorker)
	startJobs(newNames("early", callsPerWorker/2)...)
	startJobs(newNames("late", callsPerWorker/2)...)

	s.otherWorker = s.startWorker(callsPerWorker + freeSlotCount)
	startJobs(newNames("other", callsPerWorker)...)
	s.findConsumers()
}

// findConsumers records the consumers that have delivered the jobs: the queue of new jobs, and that of any requeued jobs.
func (s *leaseScenario) findConsumers() {
	s.t.Helper()
	assert.WaitUntilNoError(s.t, getWaitTimeout(), func() error {
		ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Second)
		defer cancel()
		stream, err := s.js.Stream(ctx, jobsStream)
		if err != nil {
			return err
		}

		s.consumers = nil
		names := stream.ConsumerNames(ctx)
		for name := range names.Name() {
			consumer, err := stream.Consumer(ctx, name)
			if err != nil {
				return err
			}
			if consumer.CachedInfo().NumAckPending > 0 {
				s.consumers = append(s.consumers, consumer)
			}
		}
		if len(s.consumers) == 0 {
			return errors.Join(errors.New("no consumer has an unacknowledged message"), names.Err())
		}
		return names.Err()
	})
}

// waitUntilDeliveriesAreSaved returns once the server has written each consumer's state after this call. A crash loses
// any later delivery, and a worker that starts after it cannot know that such a message has a holder.
func (s *leaseScenario) waitUntilDeliveriesAreSaved() {
	s.t.Helper()
	start := time.Now()
	for _, consumer := range s.consumers {
		stateFile := filepath.Join(s.directory, "jetstream", "$G", "streams", jobsStream, "obs", consumer.CachedInfo().Name, "o.dat")
		assert.WaitUntilNoError(s.t, getWaitTimeout(), func() error { // Each renewal of a lease causes a write.
			info, err := os.Stat(stateFile)
			if err == nil && !info.ModTime().After(start) {
				return errors.New("the consumer's state has not been written since the last delivery")
			}
			return err
		})
	}
}

// beginOutage leaves the full worker disconnected, with half of its calls finished and their commits pending.
func (s *leaseScenario) beginOutage(stopServers func()) {
	s.outageStart = time.Now()
	pauseProxies(s.fullWorkerProxies)
	stopServers()
	s.orphanWorker.killProcess()
	s.finishEarlyCalls()
}

// runOutage makes NATS unavailable for longer than the lease. The full worker reconnects only after a redelivery to another worker.
func (s *leaseScenario) runOutage(stopServers, startServers func()) {
	s.t.Helper()
	s.beginOutage(stopServers)
	time.Sleep(selectByForm(testenv.SteadyLease+time.Second, 15*time.Second))

	startServers()
	s.resumeAfterRedelivery()
}

// resumeAfterRedelivery reconnects the full worker once a redelivery has been made or queued.
// A new consumer leader queues expired messages within 1.5 s, and a later renewal does not dequeue them.
func (s *leaseScenario) resumeAfterRedelivery() {
	s.t.Helper()
	ctx, cancel := context.WithCancel(newTimeoutContext(s.t))
	defer cancel()
	var polls sync.WaitGroup
	for _, consumer := range s.consumers {
		polls.Go(func() {
			for timeutil.Sleep(ctx, pollInterval) {
				if s.hasRedelivery(ctx, consumer) {
					resumeProxies(s.fullWorkerProxies)
					cancel()
				}
			}
		})
	}
	polls.Wait()
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		s.t.Fatalf("none of %d consumers has a redelivery", len(s.consumers))
	}
}

// hasRedelivery reports whether consumer has redelivered a message, or has had a new leader long enough to queue one.
func (s *leaseScenario) hasRedelivery(ctx context.Context, consumer jetstream.Consumer) bool {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	info, err := consumer.Info(ctx)
	if err != nil {
		return false
	}
	isQueued := info.Cluster != nil && info.Cluster.LeaderSince != nil &&
		info.Cluster.LeaderSince.After(s.outageStart) && info.TimeStamp.Sub(*info.Cluster.LeaderSince) > 1500*time.Millisecond
	return info.NumRedelivered > 0 || isQueued
}

// assertOnlyOrphanRepeats waits for the orphaned job's second call, and checks that every other job has exactly one call.
func (s *leaseScenario) assertOnlyOrphanRepeats() {
	s.t.Helper()
	start := time.Now()
	assert.WaitUntilNoError(s.t, getWaitTimeout(), func() error {
		if s.provider.countCalls(orphanJobID) < 2 {
			return errors.New("the killed worker's job has not restarted")
		}
		return nil
	})
	recoveryTime := measureElapsed(start)
	s.finishEarlyCalls()
	s.finishCalls()

	records := s.verifyExactlyOnce().records
	var repeatedIDs []string
	for _, id := range s.jobIDs {
		s.provider.requireDone(records[id])
		if id != orphanJobID && s.provider.countCalls(id) != 1 {
			repeatedIDs = append(repeatedIDs, id)
		}
	}
	assert.DeepEqual(s.t, "jobs of the healthy workers with a repeated call", repeatedIDs, nil)
	s.t.Logf("%d calls were repeated; the killed worker's job restarted after %s", len(repeatedIDs), recoveryTime)
}

func TestLease_SurvivesServerRestart(t *testing.T) {
	t.Parallel()
	s := startStandaloneScenario(t, 2*callsPerWorker)
	s.runOutage(s.server.killProcess, s.server.restartProcess)
	s.assertOnlyOrphanRepeats()
}

func TestLease_SurvivesWorkerStartAfterServerRestart(t *testing.T) {
	t.Parallel()
	s := startStandaloneScenario(t, 0)
	s.waitUntilDeliveriesAreSaved()
	s.runOutage(s.server.killProcess, func() {
		s.server.restartProcess()
		s.startWorker(3 * callsPerWorker)
	})
	s.assertOnlyOrphanRepeats()
}

// No connection closes during the short form's freeze, so no worker sees a reconnect.
func TestLease_SurvivesServerFreeze(t *testing.T) {
	t.Parallel()
	s := startStandaloneScenario(t, 2*callsPerWorker)
	s.runOutage(s.server.freezeProcess, s.server.unfreezeProcess)
	s.assertOnlyOrphanRepeats()
}

// A server that crashes loses its latest delivery records, and then delivers those messages as if for the first time.
func TestLease_SurvivesLossOfDeliveryState(t *testing.T) {
	t.Parallel()
	s := startStandaloneScenario(t, 2*callsPerWorker)
	s.beginOutage(s.server.killProcess)
	stateFiles, err := filepath.Glob(filepath.Join(s.directory, "jetstream", "*", "streams", jobsStream, "obs", "*", "o.dat"))
	assert.NoError(t, err)
	if len(stateFiles) == 0 {
		t.Fatalf("found no consumer state file under %s", s.directory)
	}
	for _, stateFile := range stateFiles {
		assert.NoError(t, os.Remove(stateFile))
	}

	s.otherWorker.waitUntilNotReady()
	s.server.restartProcess()
	s.otherWorker.waitUntilReady()
	resumeProxies(s.fullWorkerProxies)
	s.assertOnlyOrphanRepeats()
}

func TestLease_SurvivesClusterRestart(t *testing.T) {
	t.Parallel()
	s, c := startClusterScenario(t, getSteadyLeaseSetting())
	forEachServer := func(action func(*node)) func() {
		return func() {
			for _, server := range c.servers {
				action(server)
			}
		}
	}
	s.runOutage(forEachServer((*node).killProcess), forEachServer((*node).startProcess))
	s.assertOnlyOrphanRepeats()
}

// An election takes 4 to 9 s, which exceeds this test's lease.
func TestLease_SurvivesConsumerLeaderElection(t *testing.T) {
	t.Parallel()
	s, c := startClusterScenario(t, fmt.Sprintf("lease: %s\n", testenv.SteadyLease))
	leaderName := getServerName(0)
	for _, consumer := range s.consumers {
		c.moveConsumerLeader(consumer, leaderName)
	}

	s.beginOutage(c.servers[leaderName].killProcess)
	s.resumeAfterRedelivery()
	c.servers[leaderName].startProcess()
	s.assertOnlyOrphanRepeats()
}
