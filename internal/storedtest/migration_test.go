package storedtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/store/records"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// format1Server is a server on a copy of format-1.zip, to which a test can add messages of format 1.
type format1Server struct {
	t    *testing.T
	url  string
	conn *nats.Conn
	js   jetstream.JetStream
	// connect is for the test's workers and clients.
	connect testenv.Server
}

func startFormat1Server(t *testing.T) *format1Server {
	server, err := embedded.Start(embedded.Options{Dir: extractArchive(t, 1), Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })

	s := &format1Server{t: t, url: server.URL()}
	s.connect = func() *nats.Conn {
		conn, err := server.Connect()
		assert.NoError(t, err)
		t.Cleanup(conn.Close)
		return conn
	}
	s.conn = s.connect()
	s.js, err = jetstream.New(s.conn)
	assert.NoError(t, err)
	return s
}

func (s *format1Server) publishMessage(subject, data string, headerPairs ...string) {
	s.t.Helper()
	message := nats.NewMsg(subject)
	message.Data = []byte(data)
	for pair := range slices.Chunk(headerPairs, 2) {
		message.Header.Set(pair[0], pair[1])
	}
	_, err := s.js.PublishMsg(s.t.Context(), message)
	assert.NoError(s.t, err)
}

// formatRecord returns a record of format 1. otherMembers is empty, or begins with a comma.
func formatRecord(pipeline string, state job.State, dispatchToken int, endedAt time.Time, otherMembers string) string {
	return fmt.Sprintf(`{"pipeline":%q,"state":%q,"turn":%d,"created":%q,"ended":%[4]q%s}`+"\n1",
		pipeline, state, dispatchToken, endedAt.UTC().Format(time.RFC3339), otherMembers)
}

const deadMembers = `,"error":{"type":"rejected","message":"unfit"}`

// addInterruptedJobs stores the jobs of a pipeline "hook", which has a webhook, as a crash at each point may leave them.
func (s *format1Server) addInterruptedJobs() {
	now := time.Now()
	s.publishMessage("$KV.HOLDFAST_STATE.pipeline.hook", `{"steps":[],"keep_results":"1h","webhook":true}`)
	s.publishMessage("holdfast._r.published-done", formatRecord("hook", job.Done, 1, now, ""), jetstream.MsgTTLHeader, "3600")
	s.publishMessage("holdfast.results.hook.published-done", `{"id":"published-done","pipeline":"hook","state":"done"}`, "Holdfast-Turn", "1")
	s.publishMessage("holdfast._r.unpublished-done", formatRecord("hook", job.Done, 2, now, ""), jetstream.MsgTTLHeader, "1h")
	s.publishMessage("holdfast._r.unpublished-dead", formatRecord("hook", job.Dead, 3, now, deadMembers))
	s.publishMessage("holdfast._r.unpublished-cancelled", formatRecord("hook", job.Cancelled, 4, now, ""))
	s.publishMessage("holdfast._v.+.4", "unpublished-cancelled")
	s.publishMessage("holdfast._r.replayed-done", formatRecord("hook", job.Done, 5, now, `,"replays":1`))
	s.publishMessage("holdfast.results.hook.replayed-done", `{"id":"replayed-done","pipeline":"hook","state":"dead"}`, "Holdfast-Turn", "z")
	s.publishMessage("holdfast._r.dead-webhook", formatRecord("hook:webhook", job.Dead, 6, now, `,"delivery":true`+deadMembers))
	s.publishMessage("holdfast._r.corrupt", "not a record")
	s.publishMessage("holdfast._r.tombstone", "")
	s.publishMessage("holdfast._r.+.0123456789012345678901", "spilled")
}

// countSubjects returns the number of messages on each subject of stream that matches filter.
func (s *format1Server) countSubjects(stream, filter string) map[string]uint64 {
	s.t.Helper()
	handle, err := s.js.Stream(s.t.Context(), stream)
	assert.NoError(s.t, err)
	info, err := handle.Info(s.t.Context(), jetstream.WithSubjectFilter(filter))
	assert.NoError(s.t, err)
	return info.State.Subjects
}

// countMigratedSubjects returns the message count of every subject except those of dispatch messages and schedules,
// which are random. An interrupted write may also leave a dispatch message that has only a stale entry.
func (s *format1Server) countMigratedSubjects() map[string]uint64 {
	counts := map[string]uint64{}
	for _, stream := range []string{"HOLDFAST_JOBS", "HOLDFAST_RESULTS", "HOLDFAST_DLQ", "HOLDFAST_BATCHES"} {
		for subject, count := range s.countSubjects(stream, ">") {
			if !strings.HasPrefix(subject, "holdfast._t.") && !strings.HasPrefix(subject, "holdfast._s.") {
				counts[subject] = count
			}
		}
	}
	return counts
}

func (s *format1Server) runMigration() *testenv.Environment {
	return testenv.NewOnServer(s.t, s.connect, store.DefaultNamespace)
}

func TestMigration_FinalizesInterruptedJobsOnce(t *testing.T) {
	t.Parallel()
	server := startFormat1Server(t)
	server.addInterruptedJobs()
	env := server.runMigration()

	assert.DeepEqual(t, "results", server.countSubjects("HOLDFAST_RESULTS", "holdfast.results.hook.>"), map[string]uint64{
		"holdfast.results.hook.published-done":        1,
		"holdfast.results.hook.unpublished-done":      1,
		"holdfast.results.hook.unpublished-dead":      1,
		"holdfast.results.hook.unpublished-cancelled": 1,
		"holdfast.results.hook.replayed-done":         2,
	})
	isOtherRecord := func(subject string) bool { return !strings.HasPrefix(subject, "holdfast._j.webhook_") }
	assert.Equal(t, "webhook jobs", len(slices.DeleteFunc(slices.Collect(maps.Keys(server.countMigratedSubjects())), isOtherRecord)), 4)
	for _, id := range []string{"unpublished-dead", "dead-webhook"} {
		_, err := env.Client.DeadLetter(env.Ctx, id)
		assert.NoError(t, err)
	}
	for _, id := range []string{"published-done", "unpublished-done"} {
		assert.Equal(t, "time until the expiry of "+id, time.Until(env.GetRecord(id).ExpiresAt).Round(time.Hour), time.Hour)
	}
	for _, filter := range []string{"_r.>", "_m.>", "_v.+.>", "_j.tombstone"} {
		assert.Equal(t, "messages on "+filter, env.CountMessages("JOBS", filter), 0)
	}

	corrupt, err := env.GetStream("JOBS").GetLastMsgForSubject(env.Ctx, "holdfast._j.corrupt")
	assert.NoError(t, err)
	assert.Equal(t, "corrupt record", string(corrupt.Data), "not a record")
	large := env.GetRecord("large").Input
	assert.Equal(t, "size of the large input", large.Size, len(newLargeInput()))
	assert.Equal(t, "prefix of the large input", large.Prefix, record.GetPrefix(newLargeInput()))
}

func TestMigration_DoesNotRepublishExpiredResults(t *testing.T) {
	t.Parallel()
	server := startFormat1Server(t)
	results, err := server.js.Stream(t.Context(), "HOLDFAST_RESULTS")
	assert.NoError(t, err)
	assert.NoError(t, results.Purge(t.Context()))
	server.publishMessage("holdfast._r.leased", formatRecord("p", job.Done, 7, time.Now().Add(-time.Hour), ""))
	server.publishMessage("holdfast._t.p.normal.fresh.0.0.0.0.0.0.x", "leased 7\n")

	server.runMigration()
	assert.DeepEqual(t, "results", server.countSubjects("HOLDFAST_RESULTS", ">"), map[string]uint64{"holdfast.results.p.leased": 1})
}

// failingDialer closes its connection instead of making write number failingWrite.
type failingDialer struct {
	net.Conn
	failingWrite int64
	writeCount   atomic.Int64
}

func (d *failingDialer) Dial(network, address string) (_ net.Conn, err error) {
	d.Conn, err = net.Dial(network, address)
	return d, err
}

func (d *failingDialer) Write(data []byte) (int, error) {
	if d.writeCount.Add(1) >= d.failingWrite {
		return 0, errors.Join(net.ErrClosed, d.Close())
	}
	return d.Conn.Write(data)
}

// setupUntilWrite runs store.Setup on a connection that fails at write number failingWrite, and reports whether it finished.
func (s *format1Server) setupUntilWrite(failingWrite int64) (isFinished bool) {
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	conn, err := nats.Connect(s.url, nats.SetCustomDialer(&failingDialer{failingWrite: failingWrite}), nats.NoReconnect(),
		nats.ClosedHandler(func(*nats.Conn) { cancel() }), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	assert.NoError(s.t, err)
	defer conn.Close()

	opened, err := store.Setup(ctx, conn, store.DefaultNamespace, 0)
	if err == nil {
		opened.Close()
	}
	return err == nil
}

func TestMigration_ResumesAfterInterruptionAtEachRequest(t *testing.T) {
	t.Parallel()
	uninterrupted := startFormat1Server(t)
	uninterrupted.addInterruptedJobs()
	uninterrupted.runMigration()
	expected := uninterrupted.countMigratedSubjects()

	const firstWriteAfterHandshake = 3
	isFinished := false
	for failingWrite := int64(firstWriteAfterHandshake); !isFinished && !t.Failed(); failingWrite++ {
		t.Run(fmt.Sprint("write ", failingWrite), func(t *testing.T) {
			server := startFormat1Server(t)
			server.addInterruptedJobs()
			isFinished = server.setupUntilWrite(failingWrite)

			if opened, err := store.Open(t.Context(), server.conn, store.DefaultNamespace); err == nil {
				opened.Close()
				assert.DeepEqual(t, "subjects of a store that a client can open", server.countMigratedSubjects(), expected)
			} else {
				assert.ErrorIs(t, "opening the store", err, store.ErrNeedsMigration)
			}
			server.runMigration()
			assert.DeepEqual(t, "subjects", server.countMigratedSubjects(), expected)
		})
	}
}

func TestMigration_RunsInSeveralWorkersAtOnce(t *testing.T) {
	t.Parallel()
	const addedJobCount = 3000
	server := startFormat1Server(t)
	for i := range addedJobCount {
		_, err := server.js.PublishAsync(fmt.Sprint("holdfast._r.added.", fmt.Sprintf("%032x", i)), []byte(`{"pipeline":"q","state":"pending","turn":1}`+"\n1"))
		assert.NoError(t, err)
	}
	<-server.js.PublishAsyncComplete()

	var workers sync.WaitGroup
	errs := make([]error, 4)
	for i := range errs {
		conn := server.connect()
		workers.Go(func() {
			var opened *store.Store
			if opened, errs[i] = store.Setup(t.Context(), conn, store.DefaultNamespace, 0); errs[i] == nil {
				opened.Close()
			}
		})
	}
	workers.Wait()
	assert.NoError(t, errors.Join(errs...))

	assert.Equal(t, "added records", len(server.countSubjects("HOLDFAST_JOBS", "holdfast._j.added.*")), addedJobCount)
	assert.Equal(t, "records of format 1", len(server.countSubjects("HOLDFAST_JOBS", "holdfast._r.>")), 0)
	verifyAndRunStoredJobs(t, server.connect)
}

func TestMigration_IsRefusedWhileOldWorkerRuns(t *testing.T) {
	t.Parallel()
	for name, handler := range map[string]nats.MsgHandler{
		"replying":  func(request *nats.Msg) { _ = request.Respond([]byte(`{"worker":"old","host":"h"}`)) },
		"suspended": func(*nats.Msg) {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := startFormat1Server(t)
			_, err := server.conn.Subscribe("holdfast._w.report", handler)
			assert.NoError(t, err)
			recordsBefore := server.countSubjects("HOLDFAST_JOBS", "holdfast._r.>")

			_, err = store.Setup(t.Context(), server.conn, store.DefaultNamespace, 0)
			assert.ErrorIs(t, "error of the worker", err, store.ErrOldWorker)
			assert.Contains(t, "error of the worker", err.Error(), "stop every worker")
			_, err = client.New(t.Context(), server.conn, client.Options{})
			assert.Contains(t, "error of the client", fmt.Sprint(err), "start a worker of this release")

			jobs, err := server.js.Stream(t.Context(), "HOLDFAST_JOBS")
			assert.NoError(t, err)
			assert.Equal(t, "format", jobs.CachedInfo().Config.Metadata["holdfast.format"], "1")
			assert.DeepEqual(t, "records", server.countSubjects("HOLDFAST_JOBS", "holdfast._r.>"), recordsBefore)
		})
	}
}

func TestMigration_KeepsResultConsumersAndRejectsOldProducers(t *testing.T) {
	t.Parallel()
	server := startFormat1Server(t)
	config := jetstream.ConsumerConfig{Durable: "user", FilterSubject: "holdfast.results.p.>"}
	consumer, err := server.js.CreateConsumer(t.Context(), "HOLDFAST_RESULTS", config)
	assert.NoError(t, err)
	expected := slices.Sorted(maps.Keys(server.countSubjects("HOLDFAST_RESULTS", ">")))

	env := server.runMigration()
	_, err = env.Client.Cancel(env.Ctx, "pending")
	assert.NoError(t, err)
	var received []string
	for range len(expected) + 1 {
		message, err := consumer.Next()
		assert.NoError(t, err)
		received = append(received, message.Subject())
	}
	assert.Equal(t, "result after the migration", received[len(expected)], "holdfast.results.p.pending")
	assert.DeepEqual(t, "results from before the migration", slices.Sorted(slices.Values(received[:len(expected)])), expected)
	assert.Equal(t, "MaxAge of the results", env.GetStream("RESULTS").CachedInfo().Config.MaxAge, 0)

	_, err = server.js.Publish(t.Context(), "holdfast._r.late", []byte("{}"))
	assert.ErrorIs(t, "error of an old producer", err, jetstream.ErrNoStreamResponse)
}

func TestMigration_DeadLettersCanBeListedResolvedAndPurged(t *testing.T) {
	t.Parallel()
	env := startFormat1Server(t).runMigration()
	page, err := env.Client.DeadLetters(env.Ctx, dlq.Filter{}, 0)
	assert.NoError(t, err)
	assert.Equal(t, "listed dead letters", len(page.DeadLetters), 2)

	_, err = env.Client.Resolve(env.Ctx, "dead0", []byte(`"manual"`))
	assert.NoError(t, err)
	assert.Equal(t, "output", string(env.WaitForJobs(job.Done, "dead0").Output), `"manual"`)
	_, err = env.Client.Purge(env.Ctx, dlq.Filter{IDs: []string{"dead1"}}, false)
	assert.NoError(t, err)
	_, err = env.Client.Get(env.Ctx, "dead1")
	assert.ErrorIs(t, "reading the purged job", err, client.ErrNotFound)
	assert.Equal(t, "dead letters", env.CountDeadLetters(), 0)
}

func TestMigration_BatchCountsPurgedRowAsFailed(t *testing.T) {
	t.Parallel()
	server := startFormat1Server(t)
	jobs, err := server.js.Stream(t.Context(), "HOLDFAST_JOBS")
	assert.NoError(t, err)
	for subject := range server.countSubjects("HOLDFAST_JOBS", "holdfast._r.rows.*") {
		message, err := jobs.GetLastMsgForSubject(t.Context(), subject)
		assert.NoError(t, err)
		if records.PeekState(message.Data) == job.Done {
			assert.NoError(t, jobs.DeleteMsg(t.Context(), message.Sequence))
			break
		}
	}
	bucket, err := server.js.KeyValue(t.Context(), "HOLDFAST_STATE")
	assert.NoError(t, err)
	entry, err := bucket.Get(t.Context(), "batch.rows")
	assert.NoError(t, err)
	var members map[string]json.RawMessage
	assert.NoError(t, json.Unmarshal(entry.Value(), &members))
	members["record_count"] = []byte(strconv.Itoa(batchRowCount))
	members["job_count"] = members["record_count"]
	data, err := json.Marshal(members)
	assert.NoError(t, err)
	server.publishMessage("$KV.HOLDFAST_STATE.batch.rows", string(data))

	env := server.runMigration()
	batch, err := env.Client.Batch(env.Ctx, "rows")
	assert.NoError(t, err)
	assert.Equal(t, "failed rows", batch.Failed, 1)
}
