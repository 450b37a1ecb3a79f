//go:build linux

package faults

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/holdfasttest"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// connectWithDefaults connects with the default options of nats.go, as a program that uses the library may.
func connectWithDefaults(t *testing.T, natsURL string) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(natsURL)
	assert.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}

// startLibraryWorker runs a worker inside the test process, as a program that embeds Holdfast does.
func (s *system) startLibraryWorker(nc *nats.Conn, concurrency int) *holdfasttest.Worker {
	s.t.Helper()
	workerConfig, err := config.Load(s.configPath)
	assert.NoError(s.t, err)
	return holdfasttest.StartOn(s.t, nc, workerConfig, holdfast.WithConcurrency(concurrency))
}

func (s *system) runSubmitCommand(natsURL, id string) ([]byte, error) {
	input := fmt.Sprintf(`{"id":%q}`, id)
	cmd := proc.Command(filepath.Join(binaryDirectory, "submit"), "job", pipelineName, "--input", input, "--id", id, "--nats", natsURL)
	return cmd.CombinedOutput()
}

// A leader that is isolated keeps answering reads for up to 20 s, so it is a different case from a follower.
// This test does not run beside the others, because it asserts that no health check of a healthy worker times out.
func TestPartition_ClientsLeaveIsolatedServer(t *testing.T) {
	for _, role := range []string{"leader", "follower"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			testClientsLeaveIsolatedServer(t, role)
		})
	}
}

func testClientsLeaveIsolatedServer(t *testing.T, role string) {
	const concurrency = 4
	callsFinished := make(chan struct{})
	api := startProvider(t, func(string, int) fake.Reply { return blockUntilClosed(t, callsFinished) })
	c := startProxiedCluster(t, api.formatConfig(blockedCallSettings), true)
	c.addWorkers(1, 1)
	isolatedName := c.waitUntilReplicated()
	c.worker.sendSIGTERM()
	c.worker.waitForExit()
	if role == "follower" {
		isLeader := func(name string) bool { return name == isolatedName }
		isolatedName = slices.DeleteFunc([]string{getServerName(0), getServerName(1)}, isLeader)[0]
	}
	isolatedURL, peerURLs := c.getServerURLs(isolatedName)

	// Both workers are given only the server that will be isolated, and have one call in progress.
	commandWorker := c.startWorkerAt(isolatedURL, 1)
	c.submitJobs("command")
	api.waitForCalls(1)
	workerConnection := connectWithDefaults(t, isolatedURL)
	libraryWorker := c.startLibraryWorker(workerConnection, 1)
	c.submitJobs("library")
	api.waitForCalls(2)

	// A read of a full dispatch message's jobs opens the store's second connection.
	reader, err := store.Open(newTimeoutContext(t), connectWithDefaults(t, isolatedURL), store.DefaultNamespace)
	assert.NoError(t, err)
	t.Cleanup(reader.Close)
	laterIDs := newNames("later", store.MaxJobsPerMessage)
	readIDs := append([]string{"command", "library"}, laterIDs...)
	_, err = reader.GetAll(newTimeoutContext(t), readIDs)
	assert.NoError(t, err)

	producer, err := client.New(newTimeoutContext(t), connectWithDefaults(t, isolatedURL), client.Options{})
	assert.NoError(t, err)
	t.Cleanup(producer.Close)

	// This worker's server stays in the majority, so the worker must neither move nor report not ready.
	majorityConnection := connectWithDefaults(t, peerURLs)
	majorityWorker := c.startLibraryWorker(majorityConnection, concurrency)
	var notReadyCount atomic.Int64
	go func() {
		for timeutil.Sleep(t.Context(), pollInterval) {
			if !majorityWorker.Ready() {
				notReadyCount.Add(1)
			}
		}
	}()

	pauseProxies(c.routeProxies[isolatedName])
	start := time.Now()
	var commandOutput []byte
	var commandErr error
	var command sync.WaitGroup
	command.Go(func() { commandOutput, commandErr = c.runSubmitCommand(isolatedURL, "from-command") })
	defer command.Wait()
	assert.WaitUntilNoError(t, getWaitTimeout(), func() error {
		if workerConnection.ConnectedServerName() == isolatedName || !libraryWorker.Ready() {
			return fmt.Errorf("the library worker is connected to %q with Ready() = %t, expected a ready worker that has left %s",
				workerConnection.ConnectedServerName(), libraryWorker.Ready(), isolatedName)
		}
		return nil
	})
	failoverTime := measureElapsed(start)
	for index, result := range producer.SubmitAll(newTimeoutContext(t), newRequests(laterIDs)) {
		c.recordSubmit(laterIDs[index], result.Job.ID, result.Err)
		assert.NoError(t, result.Err)
	}
	command.Wait()
	if commandErr != nil {
		t.Fatalf("submit through the isolated server: %v\n%s", commandErr, commandOutput)
	}
	c.recordSubmit("from-command", "from-command", nil)

	// The isolated replica still has the first two jobs as pending.
	close(callsFinished)
	assert.WaitUntilNoError(t, getWaitTimeout(), func() error {
		records, err := reader.GetAll(t.Context(), readIDs)
		isUnfinished := func(record *store.StoredRecord) bool { return record == nil || record.State != job.Done }
		if err == nil && slices.ContainsFunc(records, isUnfinished) {
			return fmt.Errorf("a read of %d jobs returned some that are not done", len(readIDs))
		}
		return err
	})
	commandWorker.waitUntilReady()

	resumeProxies(c.routeProxies[isolatedName])
	c.waitUntilReplicated()
	for id, record := range c.verifyExactlyOnce().records {
		api.requireDone(record)
		assert.Equal(t, "calls of job "+id, api.countCalls(id), 1)
	}
	assert.Equal(t, "reconnects of the worker in the majority", majorityConnection.Stats().Reconnects, 0)
	assert.Equal(t, "polls at which the worker in the majority was not ready", notReadyCount.Load(), 0)
	t.Logf("the library worker moved after %s, with %d reconnects", failoverTime, workerConnection.Stats().Reconnects)
}

func TestPartition_WorkerWithoutAlternativeServerIsNotReady(t *testing.T) {
	t.Parallel()
	api := startProvider(t, replyWithSuccess)
	c := startProxiedCluster(t, api.formatLoadConfig(getSteadyLeaseSetting()), false)
	isolatedURL, _ := c.getServerURLs(getServerName(0))
	c.worker = c.startWorkerAt(isolatedURL, 1)
	c.connection = c.openConnection()
	c.waitUntilReplicated()
	_, peerURLs := c.getServerURLs(getServerName(0))
	peerAddress := connectWithDefaults(t, peerURLs).ConnectedAddr()
	libraryProxy := startProxy(t, peerAddress)
	libraryWorker := c.startLibraryWorker(connectWithDefaults(t, "nats://"+libraryProxy.Addr()), 1)
	waitForLibraryReadiness := func(expected bool) {
		assert.WaitUntilNoError(t, getWaitTimeout(), func() error {
			if libraryWorker.Ready() != expected {
				return fmt.Errorf("Ready() = %t, expected %t", !expected, expected)
			}
			return nil
		})
	}

	start := time.Now()
	pauseProxies(c.routeProxies[getServerName(0)])
	libraryProxy.Pause()
	waitForLibraryReadiness(false)
	t.Logf("the worker that reaches no server was not ready after %s", measureElapsed(start))
	c.worker.waitUntilNotReady()
	t.Logf("the worker that knows only the isolated server was not ready after %s", measureElapsed(start))

	resumeProxies(c.routeProxies[getServerName(0)])
	libraryProxy.Resume()
	waitForLibraryReadiness(true)
	c.worker.waitUntilReady()
	c.waitUntilReplicated()
	c.submitJobs("after")
	api.requireDone(c.verifyExactlyOnce().records["after"])
}

func TestPartition_JobsEndOnceUnderLoad(t *testing.T) {
	runWithEachHistory(t, sqliteHistory, testPartitionsUnderLoad)
}

func testPartitionsUnderLoad(t *testing.T, kind historyKind) {
	api := startProvider(t, newSlowReplyFunc(selectByForm(150*time.Millisecond, 40*time.Millisecond)))
	c := startProxiedCluster(t, api.formatLoadConfig(getSteadyLeaseSetting())+getReclaimSettings(), false)
	c.useHistory(kind, externalServer)
	var workerProxies [][]*proc.Proxy
	for range 3 {
		worker, proxies := c.startProxiedWorker(64)
		c.workers = append(c.workers, worker)
		workerProxies = append(workerProxies, proxies)
	}
	c.worker = c.workers[0]
	c.connection = c.openConnection()
	c.waitUntilReplicated()
	monitor := c.startReclaimMonitor(api, kind)

	random := newSeededRandom(t)
	start := time.Now()
	// waitForProgress requires more calls than the workers can make with the jobs that they already hold.
	waitForProgress := func() { api.waitForCalls(api.Count() + selectByForm(250, 3000)) }
	isolateServer := func(name string) {
		pauseProxies(c.routeProxies[name])
		time.Sleep(selectByForm(time.Second, time.Duration(5+random.IntN(40))*time.Second))
		waitForProgress()
		for _, worker := range c.workers {
			worker.waitUntilReady()
		}
		resumeProxies(c.routeProxies[name])
	}
	faults := []clusterFault{
		{name: "isolate the leader during a reclaim", inject: func(leaderName string) {
			monitor.waitForReclaim()
			isolateServer(leaderName)
		}},
		{name: "isolate the archiver while it has a backlog", inject: func(string) {
			index := slices.Index(c.workers, c.findArchiver())
			monitor.waitForBacklog()
			pauseProxies(workerProxies[index])
			c.workers[index].waitUntilNotReady()
			time.Sleep(selectByForm(0, 15*time.Second))
			waitForProgress()
			resumeProxies(workerProxies[index])
			c.workers[index].waitUntilReady()
		}},
		{name: "isolate any server", inject: func(string) { isolateServer(getServerName(random.IntN(clusterSize))) }},
		{name: "isolate every server", inject: func(string) {
			for _, proxies := range c.routeProxies {
				pauseProxies(proxies)
			}
			for _, worker := range c.workers {
				worker.waitUntilNotReady()
			}
			for _, proxies := range c.routeProxies {
				resumeProxies(proxies)
			}
		}},
	}
	faults = faults[:selectByForm(2, len(faults))]
	if kind == postgresHistory {
		faults = append(faults, c.newPostgresFault(monitor))
	}

	stopProducers := c.startProducers(api, selectByForm(1, 2), selectByForm(80*time.Millisecond, 20*time.Millisecond))
	race := c.startCancelRace(api)
	faultCount := 0
	for range getRoundCount(2) {
		for _, index := range random.Perm(len(faults)) {
			leaderName := c.waitUntilReplicated()
			api.waitForCalls(api.Count() + 50)
			t.Logf("%s, %d accepted, %d calls: %s", measureElapsed(start), c.countAccepted(), api.Count(), faults[index].name)
			faults[index].inject(leaderName)
			faultCount++
		}
	}
	c.waitUntilReplicated()
	race.stopAfterBothOutcomes()
	monitor.waitForResubmits()
	stopProducers()
	c.waitUntilDispatchMessagesReclaimed()

	records := monitor.verifyAfterReclaim().records
	repeatCount := 0
	for _, record := range records {
		repeatCount += api.countRepeatedCalls(record)
		api.requirePlannedOutcome(record)
	}
	for _, worker := range c.workers {
		worker.assertRunning()
	}
	t.Logf("%d partitions in %s: %d jobs ended once; %d calls, %d of them repeats",
		faultCount, measureElapsed(start), len(records), api.Count(), repeatCount)
}

// With its default ping interval, nats.go by itself leaves a silent server only after six minutes.
func TestPartition_LibraryWorkerLeavesUnresponsiveServer(t *testing.T) {
	t.Parallel()
	api := startProvider(t, replyWithSuccess)
	c := startCluster(t, api.formatLoadConfig(getSteadyLeaseSetting()))
	serverURL, _ := c.getServerURLs(getServerName(0))
	proxy := startProxy(t, strings.TrimPrefix(serverURL, "nats://"))
	workerConnection := connectWithDefaults(t, "nats://"+proxy.Addr())
	c.startLibraryWorker(workerConnection, 1)
	c.connection = c.openConnection()
	c.waitUntilReplicated()

	idleConnection := connectWithDefaults(t, serverURL)
	idleClient, err := client.New(newTimeoutContext(t), idleConnection, client.Options{})
	assert.NoError(t, err)
	t.Cleanup(idleClient.Close)
	sentCountAtStart := idleConnection.Stats().OutMsgs

	proxy.Pause()
	start := time.Now()
	assert.WaitUntilNoError(t, getWaitTimeout(), func() error {
		if workerConnection.Stats().Reconnects == 0 {
			return fmt.Errorf("the worker is still connected to %s", proxy.Addr())
		}
		return nil
	})
	t.Logf("the library worker moved after %s", measureElapsed(start))
	c.submitJobs("after")
	api.requireDone(c.verifyExactlyOnce().records["after"])

	// The requests of client.New cause one health check, whose request a slow machine may have to repeat.
	idleSentCount := idleConnection.Stats().OutMsgs - sentCountAtStart
	if idleSentCount > 2 {
		t.Errorf("an idle client sent %d messages in %s, expected at most 2", idleSentCount, measureElapsed(start))
	}
}
