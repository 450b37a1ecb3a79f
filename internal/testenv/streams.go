package testenv

import (
	"maps"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
)

// dispatchSubjects matches every dispatch message, relative to the namespace.
const dispatchSubjects = "_t.>"

// GetStream returns one of the namespace's streams by the suffix of its name, such as "JOBS".
func (e *Environment) GetStream(suffix string) jetstream.Stream {
	e.tb.Helper()
	stream, err := e.JS.Stream(e.Ctx, strings.ToUpper(e.namespace)+"_"+suffix)
	assert.NoError(e.tb, err)
	return stream
}

// Publish stores data under subject, which is relative to the namespace.
func (e *Environment) Publish(subject string, data []byte) {
	e.tb.Helper()
	_, err := e.JS.Publish(e.Ctx, e.namespace+"."+subject, data)
	assert.NoError(e.tb, err)
}

// CountMessages counts the messages in a stream that match filter, which is relative to the namespace, such as "_t.>".
func (e *Environment) CountMessages(streamSuffix, filter string) (total int) {
	e.tb.Helper()
	info, err := e.GetStream(streamSuffix).Info(e.Ctx, jetstream.WithSubjectFilter(e.namespace+"."+filter))
	assert.NoError(e.tb, err)
	for _, count := range info.State.Subjects {
		total += int(count)
	}
	return total
}

// CountResults counts the stored result messages.
func (e *Environment) CountResults() int {
	e.tb.Helper()
	return e.CountMessages("RESULTS", ">")
}

// CountDeadLetters counts the stored dead letters.
func (e *Environment) CountDeadLetters() int {
	e.tb.Helper()
	return e.CountMessages("DLQ", ">")
}

// CountDeadLetterWrites counts the dead letters ever written, including those that have since been replaced or deleted.
func (e *Environment) CountDeadLetterWrites() int {
	e.tb.Helper()
	return int(e.GetStream("DLQ").CachedInfo().State.LastSeq)
}

// WaitUntilIdle waits until every dispatch message that is due has been acknowledged.
// The counts of calls, dead letters and result messages are then final.
func (e *Environment) WaitUntilIdle() {
	e.tb.Helper()
	assert.WaitUntilEqual(e.tb, "dispatch messages are unacknowledged", e.hasUnacknowledgedMessages, false)
}

func (e *Environment) hasUnacknowledgedMessages() bool {
	e.tb.Helper()
	stream := e.GetStream("JOBS")
	initialInfo, err := stream.Info(e.Ctx, jetstream.WithSubjectFilter(e.namespace+"."+dispatchSubjects))
	assert.NoError(e.tb, err)

	pendingSubjects := initialInfo.State.Subjects
	consumers := stream.ListConsumers(e.Ctx)
	for info := range consumers.Info() {
		// The server lists a new consumer before it has counted its pending messages, so one delivery is required too.
		isIdle := info.Delivered.Consumer > 0 && info.NumPending == 0 && info.NumAckPending == 0
		if isIdle {
			queuePrefix := strings.TrimSuffix(info.Config.FilterSubject, ">")
			maps.DeleteFunc(pendingSubjects, func(subject string, _ uint64) bool { return strings.HasPrefix(subject, queuePrefix) })
		}
	}
	assert.NoError(e.tb, consumers.Err())

	// If the stream has grown, a job may have moved to a queue that was already checked.
	return len(pendingSubjects) > 0 || e.GetStream("JOBS").CachedInfo().State.LastSeq != initialInfo.State.LastSeq
}

// LeaseMessage fetches the next dispatch message of Pipeline's queue for new jobs of normal priority.
// It never acknowledges the message, like a worker that dies.
func (e *Environment) LeaseMessage() *store.DispatchMessage {
	e.tb.Helper()
	return e.LeaseMessageFrom(store.GetQueue(&record.Record{Pipeline: Pipeline}, store.StageNew))
}

// LeaseMessageFrom is LeaseMessage for any queue.
func (e *Environment) LeaseMessageFrom(queue store.Queue) *store.DispatchMessage {
	e.tb.Helper()
	reader, err := e.Store.NewQueueReader(queue, Lease)
	assert.NoError(e.tb, err)
	defer reader.Close()

	var messages []*store.DispatchMessage
	assert.WaitUntilEqual(e.tb, "dispatch messages fetched", func() int {
		messages, _, err = reader.Fetch(e.Ctx, 0)
		assert.NoError(e.tb, err)
		return len(messages)
	}, 1)
	return messages[0]
}
