//go:build linux

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

func sleepRandomly(random *rand.Rand, maxDuration time.Duration) {
	time.Sleep(time.Duration(random.Int64N(int64(maxDuration))))
}

// listProcessFaults returns faults that kill or freeze a process, and one that deletes the consumers.
func (c *cluster) listProcessFaults(random *rand.Rand, monitor *reclaimMonitor) []clusterFault {
	killAndRestart := func(target *node) {
		target.killProcess()
		target.requireKilled()
		sleepRandomly(random, selectByForm(300*time.Millisecond, 5*time.Second))
		target.restartProcess()
	}
	freezeAndResume := func(target *node, minDuration time.Duration) {
		target.freezeProcess()
		time.Sleep(minDuration)
		sleepRandomly(random, minDuration/2)
		if slices.Contains(c.workers, target) {
			monitor.allowInterruptedCalls()
		}
		target.unfreezeProcess()
	}
	chooseWorker := func() *node { return c.workers[random.IntN(len(c.workers))] }
	chooseServer := func() *node { return c.servers[getServerName(random.IntN(clusterSize))] }

	// In the full form, these durations exceed the election timeout and the lease.
	serverFreezeDuration := selectByForm(time.Second, 10*time.Second)
	workerFreezeDuration := selectByForm(1200*time.Millisecond, 16*time.Second)

	faults := []clusterFault{
		{name: "kill the leader during a reclaim", inject: func(leaderName string) {
			monitor.waitForReclaim()
			killAndRestart(c.servers[leaderName])
		}},
		{name: "kill the archiver while it has a backlog", inject: func(string) {
			archiver := c.findArchiver()
			monitor.waitForBacklog()
			killAndRestart(archiver)
		}},
		{name: "freeze the leader", inject: func(leaderName string) { freezeAndResume(c.servers[leaderName], serverFreezeDuration) }},
		{name: "freeze a worker", inject: func(string) { freezeAndResume(chooseWorker(), workerFreezeDuration) }},
		{name: "delete the consumers", inject: func(string) { c.deleteConsumers() }},
	}
	if c.postgres != nil {
		faults = append(faults, c.newPostgresFault(monitor))
	}
	if *isFullForm {
		faults = append(faults,
			clusterFault{name: "kill any server", inject: func(string) { killAndRestart(chooseServer()) }},
			clusterFault{name: "kill the archiver during a reclaim", inject: func(string) {
				archiver := c.findArchiver()
				monitor.waitForReclaim()
				killAndRestart(archiver)
			}})
	}
	return faults
}

func TestCluster_JobsEndOnceUnderFaults(t *testing.T) {
	runWithEachHistory(t, postgresHistory, testClusterUnderFaults)
}

func testClusterUnderFaults(t *testing.T, kind historyKind) {
	api := startProvider(t, newSlowReplyFunc(selectByForm(150*time.Millisecond, 40*time.Millisecond)))
	c := startCluster(t, api.formatLoadConfig(getShortLeaseSetting())+getReclaimSettings())
	c.useHistory(kind, externalServer)
	c.addWorkers(3, 64)
	c.waitUntilReplicated()
	monitor := c.startReclaimMonitor(api, kind)
	random := newSeededRandom(t)
	faults := c.listProcessFaults(random, monitor)

	start := time.Now()
	stopProducers := c.startProducers(api, selectByForm(1, 4), selectByForm(40*time.Millisecond, 10*time.Millisecond))
	race := c.startCancelRace(api)
	// Without the -rounds flag, the full form continues until 100,000 jobs have been accepted.
	minJobCount := 0
	if *isFullForm && *roundCount == 0 {
		minJobCount = 100_000
	}
	faultCount := 0
	for round := 0; round < getRoundCount(1) || c.countAccepted() < minJobCount; round++ {
		for _, i := range random.Perm(len(faults)) {
			leaderName := c.waitUntilReplicated()
			api.waitForCalls(api.Count() + 50)
			sleepRandomly(random, selectByForm(200*time.Millisecond, 3*time.Second))
			t.Logf("%s, %d accepted, %d calls: %s", measureElapsed(start), c.countAccepted(), api.Count(), faults[i].name)
			faults[i].inject(leaderName)
			faultCount++
		}
	}
	c.waitUntilReplicated()
	race.stopAfterBothOutcomes()
	monitor.waitForResubmits()
	stopProducers()
	loadDuration := measureElapsed(start)
	if *isFullForm {
		c.waitUntilDispatchMessagesReclaimed()
	}

	final := monitor.verifyAfterReclaim()
	var crashedCount, repeatCount int
	for _, record := range final.records {
		repeatCount += api.countRepeatedCalls(record)
		if isDeadWithError(record, job.Crashed) {
			crashedCount++
		} else {
			api.requirePlannedOutcome(record)
		}
	}
	if crashedCount > faultCount/4 {
		t.Errorf("jobs marked as crashed after %d faults: actual %d, expected at most %d", faultCount, crashedCount, faultCount/4)
	}
	for _, worker := range c.workers {
		worker.assertRunning()
	}

	t.Logf("%d faults in %s: %d jobs accepted, %d ended once, %d as dead letters (%d crashed)",
		faultCount, loadDuration, c.countAccepted(), len(final.records), len(final.deadLetters), crashedCount)
	t.Logf("%d calls, %d of them repeats; checked after %s", api.Count(), repeatCount, measureElapsed(start))
}

func TestCluster_KeepsDeadLetterInputsAndRecreatesConsumers(t *testing.T) {
	t.Parallel()
	api := startProvider(t, func(name string, _ int) fake.Reply {
		if strings.HasPrefix(name, "failing") {
			return fake.Reply{Status: http.StatusInternalServerError}
		}
		return fake.Reply{}
	})
	c := startCluster(t, api.formatLoadConfig(getSteadyLeaseSetting()))
	c.addWorkers(3, 8)
	c.waitUntilReplicated()

	succeedingIDs := newNames("succeeding", 180)
	failingIDs := newNames("failing", 20)
	c.submitJobs(slices.Concat(failingIDs, succeedingIDs)...)
	records := c.verifyExactlyOnce().records
	for _, id := range succeedingIDs {
		api.requireDone(records[id])
	}
	for _, request := range newRequests(failingIDs) {
		requireDead(t, records[request.ID], job.AllProvidersFailed)
		deadLetter, err := c.client.DeadLetter(newTimeoutContext(t), request.ID)
		assert.NoError(t, err)
		assert.Equal(t, "input of dead letter "+request.ID, string(deadLetter.Input), string(request.Input))
	}

	deletedCount := c.deleteConsumers()
	if deletedCount < 2 {
		t.Fatalf("deleted consumers: actual %d, expected at least 2", deletedCount)
	}
	earlierCallCount := api.Count()
	laterIDs := newNames("later", 20)
	c.submitJobs(laterIDs...)
	records = c.verifyExactlyOnce().records
	for _, id := range laterIDs {
		api.requireDone(records[id])
	}
	assert.Equal(t, "calls after the consumers were deleted", api.Count()-earlierCallCount, len(laterIDs))
}

// A consumer can skip a message at a leader change. This test imitates that by acknowledging the message itself.
func TestCluster_RequeuesJobWhoseDispatchMessageWasSkipped(t *testing.T) {
	t.Parallel()
	api := startProvider(t, replyWithSuccess)
	c := startCluster(t, api.formatLoadConfig(getShortLeaseSetting()))
	c.addWorkers(1, 8)
	c.waitUntilReplicated()
	c.submitJobs("first")
	c.waitUntilDone("first")
	c.worker.sendSIGTERM()
	c.worker.waitForExit()

	c.submitJobs("skipped")
	var dispatchMessage jetstream.Msg
	c.retryRequest(func(ctx context.Context) error {
		stream, err := c.js.Stream(ctx, jobsStream)
		if err != nil {
			return err
		}
		consumer, err := stream.Consumer(ctx, <-stream.ConsumerNames(ctx).Name())
		if err != nil {
			return err
		}
		dispatchMessage, err = consumer.Next(jetstream.FetchMaxWait(time.Second))
		if err != nil {
			return fmt.Errorf("%w; consumer info %+v", err, consumer.CachedInfo())
		}
		return nil
	})
	// The acknowledgement is retried separately. If one times out but arrives, a repeated fetch would find no message.
	c.retryRequest(dispatchMessage.DoubleAck)

	c.worker.restartProcess()
	c.waitUntilDone("skipped")
}
