package storedtest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// verifyAndRunStoredJobs checks that server holds what populateStore stored, and that a worker completes all of it.
// It returns with that worker running.
func verifyAndRunStoredJobs(t *testing.T, server testenv.Server) *testenv.Environment {
	env := testenv.NewOnServer(t, server, store.DefaultNamespace)
	verifyStoredState(t, env)

	first := testenv.NewFake(nil)
	second := testenv.NewFake(nil)
	env.StartWorker(newConfig(first, second))
	_, err := env.Client.Replay(env.Ctx, dlq.Filter{IDs: []string{"dead0", "dead1"}}, dlq.ReplayOptions{Force: true})
	assert.NoError(t, err)
	assert.WaitUntilEqual(t, "messages in the submit stream", func() int { return env.CountMessages("SUBMIT", ">") }, 0)
	verifyOutputs(t, env)

	// The six other calls are for "pending", "delayed", "published", "large" and the two dead letters.
	// No finished step and no cancelled job is run again.
	assert.Equal(t, "calls of the first step", first.CallCount(), 6+groupedJobCount+batchRowCount/2)
	assert.Equal(t, "calls of the second step", second.CallCount(), 1)
	assert.Equal(t, "dead letters", env.CountDeadLetters(), 0)
	assert.WaitUntilEqual(t, "the breaker is open", func() bool { return isBreakerOpen(t, env) }, false)
	return env
}

func verifyStoredState(t *testing.T, env *testenv.Environment) {
	for id, expectedState := range map[string]job.State{
		"pending":    job.Pending,
		"delayed":    job.Waiting,
		"checkpoint": job.Waiting,
		"done":       job.Done,
		"dead0":      job.Dead,
		"cancelled":  job.Cancelled,
	} {
		assert.Equal(t, "state of "+id, env.GetRecord(id).State, expectedState)
	}
	assert.Equal(t, "the breaker is open", isBreakerOpen(t, env), true)
	assert.Equal(t, "the large input is in the Object Store", env.GetRecord("large").Input.Object != "", true)

	deadLetter, err := env.Client.DeadLetter(env.Ctx, "dead1")
	assert.NoError(t, err)
	assert.Contains(t, "error of the dead letter", deadLetter.Error.Message, rejectionMessage)
}

// verifyOutputs waits for every job, and checks that its output equals its input.
func verifyOutputs(t *testing.T, env *testenv.Environment) {
	for _, id := range []string{"pending", "delayed", "checkpoint", "done", "dead0", "dead1", "published"} {
		assert.Equal(t, "output of "+id, string(env.WaitForJobs(job.Done, id).Output), strconv.Quote(id))
	}
	assert.Equal(t, "the large output is intact", bytes.Equal(env.WaitForJobs(job.Done, "large").Output, newLargeInput()), true)
	env.WaitForJobs(job.Cancelled, "cancelled")
	env.WaitUntilIdle()

	rowCount := 0
	assert.NoError(t, env.Client.BatchResults(env.Ctx, "rows", func(_ job.Row, result job.Job) error {
		assert.Equal(t, "output of a row", string(result.Output), strconv.Itoa(rowCount))
		rowCount++
		return nil
	}))
	assert.Equal(t, "rows", rowCount, batchRowCount)

	page, err := env.Client.Jobs(env.Ctx, client.JobFilter{State: job.Done, Limit: 100}, "")
	assert.NoError(t, err)
	generatedIDCount := 0
	for _, listed := range page.Jobs {
		if string(listed.Output) == `"packed"` {
			generatedIDCount++
		}
	}
	assert.Equal(t, "done jobs with generated ids", generatedIDCount, groupedJobCount)
}

func TestArchive_Format1RunsToCompletion(t *testing.T) {
	t.Parallel()
	server, _ := startServer(t, extractArchive(t, 1))
	verifyAndRunStoredJobs(t, server)
}

func TestArchive_Format2RunsToCompletion(t *testing.T) {
	t.Parallel()
	server, _ := startServer(t, extractArchive(t, 2))
	env := verifyAndRunStoredJobs(t, server)

	_, err := env.Store.GetUnarchived(env.Ctx, "reclaimed")
	assert.ErrorIs(t, "reading a reclaimed job from JetStream", err, store.ErrNotFound)
	assert.Equal(t, "output of the reclaimed job", string(env.WaitForJobs(job.Done, "reclaimed").Output), `"reclaimed"`)
	assert.Equal(t, "the reclaimed large output is intact",
		bytes.Equal(env.WaitForJobs(job.Done, "reclaimed-large").Output, newLargeInput()), true)
}

func TestBackup_CopiedDataDirectoryRunsToCompletion(t *testing.T) {
	t.Parallel()
	dataDirectory := t.TempDir()
	server, stopServer := startServer(t, dataDirectory)
	populateStore(t, server)
	stopServer()

	backupDirectory := t.TempDir()
	assert.NoError(t, os.CopyFS(backupDirectory, os.DirFS(dataDirectory)))
	restoredServer, _ := startServer(t, backupDirectory)
	verifyAndRunStoredJobs(t, restoredServer)
}

func TestBackup_RestoredSnapshotsOfExternalServerRunToCompletion(t *testing.T) {
	t.Parallel()
	sourceServer := testenv.StartStockServer(t)
	targetServer := testenv.StartStockServer(t)
	populateStore(t, sourceServer)

	source := sourceServer()
	target := targetServer()
	for _, stream := range []string{
		"HOLDFAST_SUBMIT", "HOLDFAST_DLQ", "HOLDFAST_RESULTS", "HOLDFAST_BATCHES", "KV_HOLDFAST_STATE", "OBJ_HOLDFAST_BODIES", "HOLDFAST_JOBS",
	} {
		copyStream(t, source, target, stream)
	}
	verifyAndRunStoredJobs(t, targetServer)
}

// copyStream copies a stream with JetStream's snapshot and restore protocol, which nats.go does not implement.
func copyStream(t *testing.T, source, target *nats.Conn, stream string) {
	chunks, err := source.SubscribeSync(source.NewInbox())
	assert.NoError(t, err)
	var snapshot struct {
		Config jetstream.StreamConfig `json:"config"`
		State  jetstream.StreamState  `json:"state"`
	}
	snapshotReply := sendAPIRequest(t, source, "$JS.API.STREAM.SNAPSHOT."+stream, []byte(`{"deliver_subject":"`+chunks.Subject+`"}`))
	assert.NoError(t, json.Unmarshal(snapshotReply, &snapshot))

	restoreRequest, err := json.Marshal(snapshot)
	assert.NoError(t, err)
	var restore struct {
		ChunkSubject string `json:"deliver_subject"`
	}
	restoreReply := sendAPIRequest(t, target, "$JS.API.STREAM.RESTORE."+stream, restoreRequest)
	assert.NoError(t, json.Unmarshal(restoreReply, &restore))

	for {
		chunk, err := chunks.NextMsg(assert.WaitTimeout)
		assert.NoError(t, err)
		sendAPIRequest(t, target, restore.ChunkSubject, chunk.Data)
		if len(chunk.Data) == 0 { // an empty chunk ends both the snapshot and the restore
			return
		}
		if chunk.Reply != "" {
			assert.NoError(t, chunk.Respond(nil))
		}
	}
}

// sendAPIRequest returns the data of the reply, and stops the test if the reply is a JetStream error.
func sendAPIRequest(t *testing.T, conn *nats.Conn, subject string, data []byte) []byte {
	t.Helper()
	message, err := conn.Request(subject, data, assert.WaitTimeout)
	assert.NoError(t, err)
	if len(message.Data) == 0 {
		return nil
	}

	var reply struct {
		Error *jetstream.APIError `json:"error"`
	}
	assert.NoError(t, jsonx.Unmarshal(message.Data, &reply))
	if reply.Error != nil {
		t.Fatalf("request to %s: %v", subject, reply.Error)
	}
	return message.Data
}

func TestNew_RejectsNewerFormatWithoutChangingStreams(t *testing.T) {
	t.Parallel()
	server, _ := startServer(t, extractArchive(t, store.Format))
	env := testenv.NewOnServer(t, server, store.DefaultNamespace)
	jobsConfig := env.GetStream("JOBS").CachedInfo().Config
	jobsConfig.Metadata["holdfast.format"] = strconv.Itoa(store.Format + 1)
	_, err := env.JS.UpdateStream(env.Ctx, jobsConfig)
	assert.NoError(t, err)
	assert.WaitUntilEqual(t, "due schedules that have not fired", func() int { return env.CountMessages("JOBS", "_s.p.>") }, 0)
	streamsBefore := readAllStreams(t, env)
	assert.Equal(t, "streams", len(streamsBefore), 8)

	_, err = holdfast.New(env.Ctx, env.Conn, testenv.NewConfig(testenv.NewFake(nil)))
	assert.Contains(t, "error of the worker", fmt.Sprint(err), "upgrade")
	_, err = client.New(env.Ctx, env.Conn, client.Options{})
	assert.Contains(t, "error of the client", fmt.Sprint(err), "upgrade")
	assert.DeepEqual(t, "streams", readAllStreams(t, env), streamsBefore)
}

type streamContents struct {
	Config              jetstream.StreamConfig
	LastSequence        uint64
	DeliveredByConsumer map[string]jetstream.SequenceInfo
	Messages            []*jetstream.RawStreamMsg
}

func readAllStreams(t *testing.T, env *testenv.Environment) map[string]streamContents {
	contentsByStream := map[string]streamContents{}
	for info := range env.JS.ListStreams(env.Ctx).Info() {
		stream, err := env.JS.Stream(env.Ctx, info.Config.Name)
		assert.NoError(t, err)
		contents := streamContents{
			Config:              info.Config,
			LastSequence:        info.State.LastSeq,
			DeliveredByConsumer: map[string]jetstream.SequenceInfo{},
		}

		for consumer := range stream.ListConsumers(env.Ctx).Info() {
			contents.DeliveredByConsumer[consumer.Name] = consumer.Delivered
		}
		for i := range contents.LastSequence {
			message, err := stream.GetMsg(env.Ctx, i+1)
			if !errors.Is(err, jetstream.ErrMsgNotFound) {
				assert.NoError(t, err)
				contents.Messages = append(contents.Messages, message)
			}
		}
		contentsByStream[info.Config.Name] = contents
	}
	return contentsByStream
}
