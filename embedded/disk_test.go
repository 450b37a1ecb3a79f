package embedded_test

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

var smallDisk = flag.String("small-disk", "", "an empty directory on a file system of 64 to 256 MB, which the test fills")

const (
	// diskMarginBytes is the free space that the server does not offer to messages.
	diskMarginBytes = 32 << 20
	abundantBytes   = 1 << 40
)

func newOptions(directory string) embedded.Options {
	return embedded.Options{Dir: directory, Listen: "off", Logger: slog.New(slog.DiscardHandler)}
}

// newEnvironment sets up a namespace on embeddedServer, and closes the server when the test ends.
func newEnvironment(t *testing.T, embeddedServer *embedded.Server) *testenv.Environment {
	t.Cleanup(func() { assert.NoError(t, embeddedServer.Close()) })
	return testenv.NewOnServer(t, func() *nats.Conn {
		conn, err := embeddedServer.Connect(nats.ReconnectWait(20*time.Millisecond), nats.MaxReconnects(-1))
		assert.NoError(t, err)
		return conn
	}, store.DefaultNamespace)
}

// startOnSimulatedDisk returns an environment whose server takes the disk's free space from freeBytes.
func startOnSimulatedDisk(t *testing.T, initialFreeBytes int64) (env *testenv.Environment, freeBytes *atomic.Int64) {
	freeBytes = new(atomic.Int64)
	freeBytes.Store(initialFreeBytes)
	embeddedServer, err := embedded.StartWithDisk(newOptions(t.TempDir()), func(string) (int64, error) { return freeBytes.Load(), nil })
	assert.NoError(t, err)
	return newEnvironment(t, embeddedServer), freeBytes
}

// submitUntilFull submits jobs of 2 KB until one is rejected, and returns the ids of the accepted ones.
func submitUntilFull(t *testing.T, env *testenv.Environment, idPrefix string) (acceptedIDs []string) {
	input := []byte(`"` + strings.Repeat("x", 2000) + `"`)
	for isFull := false; !isFull; {
		var requests []job.Request
		for _, id := range testenv.NewIDs(idPrefix+strconv.Itoa(len(acceptedIDs))+"-", 100) {
			requests = append(requests, job.Request{Pipeline: testenv.Pipeline, ID: id, Input: input})
		}

		for _, result := range env.Client.SubmitAll(env.Ctx, requests) {
			if errors.Is(result.Err, client.ErrFull) {
				isFull = true
				continue
			}
			assert.NoError(t, result.Err)
			acceptedIDs = append(acceptedIDs, result.Job.ID)
		}
	}
	return acceptedIDs
}

// submitRows submits a batch whose rows have the inputs 0 to rowCount-1.
func submitRows(env *testenv.Environment, rowCount int) (client.Receipt, error) {
	rows := func(yield func(job.Row, error) bool) {
		for i := range rowCount {
			if !yield(job.Row{Input: []byte(strconv.Itoa(i))}, nil) {
				return
			}
		}
	}
	return env.Client.SubmitBatch(env.Ctx, client.BatchSpec{Name: "b", Pipeline: testenv.Pipeline}, rows, nil)
}

// waitUntilSubmitIsRejected returns the error of the first submit that fails with client.ErrFull.
func waitUntilSubmitIsRejected(t *testing.T, env *testenv.Environment) (err error) {
	assert.WaitUntilEqual(t, "a submit fails with ErrFull", func() bool {
		_, err = env.Client.Submit(env.Ctx, testenv.NewRequest(""))
		return errors.Is(err, client.ErrFull)
	}, true)
	return err
}

func waitUntilNewJobRuns(t *testing.T, env *testenv.Environment) {
	assert.WaitUntilNoError(t, assert.WaitTimeout, func() error {
		_, err := env.Client.Submit(env.Ctx, testenv.NewRequest("later"))
		return err
	})
	env.WaitForJobs(job.Done, "later")
}

func waitUntilSubmissionsAreIngested(t *testing.T, env *testenv.Environment) {
	assert.WaitUntilEqual(t, "messages in the submit stream", func() int { return env.CountMessages("SUBMIT", ">") }, 0)
}

func TestStorageLimit_FollowsFreeDiskSpace(t *testing.T) {
	t.Parallel()
	env, freeBytes := startOnSimulatedDisk(t, abundantBytes)
	blockingFake, release := testenv.NewBlockingFake()
	env.StartWorker(testenv.NewConfig(blockingFake))
	storedIDs := testenv.NewIDs("j", 200)
	env.Submit(storedIDs...)

	freeBytes.Store(diskMarginBytes + 1<<20)
	submitErr := waitUntilSubmitIsRejected(t, env)
	assert.Equal(t, "HTTP error type", endpoint.NewProblem(submitErr).Detail.Type, "disk_full")
	env.Submit(storedIDs[0]) // resubmitting a stored job needs no capacity
	_, err := submitRows(env, 1)
	assert.ErrorIs(t, "batch submit", err, client.ErrFull)
	var publishedIDs []string
	assert.WaitUntilEqual(t, "the submit stream rejects a message", func() bool {
		id := "m" + strconv.Itoa(len(publishedIDs))
		_, err := env.JS.Publish(env.Ctx, "holdfast.submit.p", []byte(`{"input":1,"id":"`+id+`"}`))
		if err == nil {
			publishedIDs = append(publishedIDs, id)
		}
		return err != nil
	}, true)
	release()
	env.WaitForJobs(job.Done, storedIDs...)

	freeBytes.Store(abundantBytes)
	waitUntilNewJobRuns(t, env)
	waitUntilSubmissionsAreIngested(t, env)
	env.WaitForJobs(job.Done, publishedIDs...)
	assert.WaitUntilNoError(t, assert.WaitTimeout, func() error {
		_, err := env.JS.Publish(env.Ctx, "holdfast.submit.p", []byte(`{"input":1}`))
		return err
	})
	assert.Equal(t, "dead letters", env.CountDeadLetters(), 0)
}

func TestStorageLimit_PublishedMessageWaitsForCapacity(t *testing.T) {
	t.Parallel()
	env, freeBytes := startOnSimulatedDisk(t, diskMarginBytes+1<<20)
	env.RegisterPipelines(testenv.Pipeline)
	submitUntilFull(t, env, "j")
	env.Publish("submit.p", []byte(`{"input":1,"id":"m"}`))
	freeBytes.Store(diskMarginBytes + 512<<10)
	assert.WaitUntilEqual(t, "the account's limit is lowered", func() bool {
		account, err := env.JS.AccountInfo(env.Ctx)
		return err == nil && account.Limits.MaxStore < int64(account.Store)+600<<10
	}, true)

	blockingFake, release := testenv.NewBlockingFake()
	worker := env.StartWorker(testenv.NewConfig(blockingFake))
	assert.WaitUntilEqual(t, "the worker logs the rejection", func() bool {
		return strings.Contains(worker.Log(), "refusing new jobs")
	}, true)
	assert.Equal(t, "messages in the submit stream", env.CountMessages("SUBMIT", ">"), 1)

	freeBytes.Store(abundantBytes)
	release()
	waitUntilSubmissionsAreIngested(t, env)
	env.WaitForJobs(job.Done, "m")
}

func TestServer_RestartsAfterDiskFullError(t *testing.T) {
	t.Parallel()
	embeddedServer, err := embedded.Start(newOptions(t.TempDir()))
	assert.NoError(t, err)
	env := newEnvironment(t, embeddedServer)
	env.StartWorker(testenv.NewConfig(testenv.NewFake(nil)))

	embeddedServer.SimulateDiskFullError()
	assert.WaitUntilEqual(t, "reconnects", func() uint64 { return env.Conn.Stats().Reconnects }, 1)
	waitUntilNewJobRuns(t, env)
}

func TestStorageLimit_IsDiscoveredOnExternalServer(t *testing.T) {
	t.Parallel()
	external, err := server.NewServer(&server.Options{
		JetStream: true, JetStreamMaxStore: 4 << 20, StoreDir: t.TempDir(), DontListen: true, NoSigs: true,
	})
	assert.NoError(t, err)
	external.Start()
	t.Cleanup(func() {
		external.Shutdown()
		external.WaitForShutdown()
	})
	assert.Equal(t, "the server is ready", external.ReadyForConnections(assert.WaitTimeout), true)
	env := testenv.NewOnServer(t, func() *nats.Conn {
		conn, err := nats.Connect("", nats.InProcessServer(external))
		assert.NoError(t, err)
		t.Cleanup(conn.Close)
		return conn
	}, store.DefaultNamespace)
	env.RegisterPipelines(testenv.Pipeline)
	assert.NoError(t, env.Store.DiscoverStorageLimit(env.Ctx))

	acceptedIDs := submitUntilFull(t, env, "j")
	if len(acceptedIDs) < 250 || len(acceptedIDs) > 400 {
		t.Errorf("accepted jobs: actual %d, expected between 250 and 400", len(acceptedIDs))
	}
	env.StartWorker(testenv.NewConfig(testenv.NewFake(nil)))
	env.WaitForJobs(job.Done, acceptedIDs...)
	assert.Equal(t, "streams", external.GlobalAccount().JetStreamUsage().Streams, 8)
}

// This test needs a small file system. As root on Linux:
//
//	unshare --mount sh -c 'mount -t tmpfs -o size=128m tmpfs "$0" &&
//		go test ./embedded -timeout 3m -run SmallDisk -small-disk "$0"' "$(mktemp -d)"
//
// nats-server 2.15.4 deadlocks if a purge runs while the disk has no free byte: fileStore.PurgeEx holds the lock that
// rebuildState takes after the failed write. The test then hangs until its timeout, with both in the goroutine dump.
func TestServer_LosesNoJobWhenSmallDiskFills(t *testing.T) {
	if *smallDisk == "" {
		t.Skip("requires the flag -small-disk")
	}
	embeddedServer, err := embedded.Start(embedded.Options{Dir: filepath.Join(*smallDisk, "data"), Listen: "off"})
	assert.NoError(t, err)
	env := newEnvironment(t, embeddedServer)
	env.RegisterPipelines(testenv.Pipeline)
	acceptedIDs := submitUntilFull(t, env, "j")
	// The history may take the last free space, which returns only when its jobs are reclaimed.
	env.StartWorker(testenv.WithFastReclaim(testenv.NewConfig(testenv.NewFake(func(context.Context, testenv.Call) error {
		time.Sleep(50 * time.Millisecond) // so that jobs are running when the disk fills
		return nil
	}))))
	env.WaitForJobs(job.Done, acceptedIDs[:len(acceptedIDs)/2]...)

	filler, err := os.Create(filepath.Join(*smallDisk, "filler"))
	assert.NoError(t, err)
	block := make([]byte, 1<<20)
	for err == nil {
		_, err = filler.Write(block)
	}
	time.Sleep(3 * time.Second) // the server runs with no free space
	submitErr := waitUntilSubmitIsRejected(t, env)
	t.Logf("%d jobs were accepted, and a submit on the full disk failed with: %v", len(acceptedIDs), submitErr)

	assert.NoError(t, filler.Close())
	assert.NoError(t, os.Remove(filler.Name()))
	waitUntilNewJobRuns(t, env)
	env.WaitForJobs(job.Done, acceptedIDs...)
	assert.Equal(t, "dead letters", env.CountDeadLetters(), 0)
}

func TestStorageLimit_BatchIsStoredPartially(t *testing.T) {
	t.Parallel()
	env, _ := startOnSimulatedDisk(t, diskMarginBytes+4<<20)
	env.RegisterPipelines(testenv.Pipeline)
	const rowCount = 900

	receipt, err := submitRows(env, rowCount)
	assert.ErrorIs(t, "batch submit", err, client.ErrFull)
	storedCount := env.CountMessages("JOBS", "_j.>")
	if storedCount <= 0 || storedCount >= rowCount {
		t.Errorf("stored rows: actual %d, expected between 1 and %d", storedCount, rowCount-1)
	}
	assert.Equal(t, "receipt", receipt, client.Receipt{Rows: storedCount, New: storedCount})
}

func TestStorageLimit_ReplayUsesPartOfHeadroom(t *testing.T) {
	t.Parallel()
	env, _ := startOnSimulatedDisk(t, diskMarginBytes+4<<20)
	env.RegisterPipelines(testenv.Pipeline)
	const deadLetterCount = 900
	var inserts errgroup.Group
	for _, id := range testenv.NewIDs("j", deadLetterCount) {
		rec := record.New(testenv.NewRequest(id), time.Now())
		rec.MarkDead(job.Error{Type: job.Rejected, Message: "no"}, time.Now())
		inserts.Go(func() error { return env.Store.InsertDeadLetter(env.Ctx, rec) })
	}
	assert.NoError(t, inserts.Wait())
	submitUntilFull(t, env, "new")

	report, err := env.Client.Replay(env.Ctx, dlq.Filter{}, dlq.ReplayOptions{})
	assert.ErrorIs(t, "replay", err, client.ErrFull)
	if report.Replayed <= 0 || report.Replayed >= deadLetterCount {
		t.Errorf("replayed jobs: actual %d, expected between 1 and %d", report.Replayed, deadLetterCount-1)
	}
	assert.Equal(t, "remaining dead letters", env.CountDeadLetters(), deadLetterCount-report.Replayed)
}
