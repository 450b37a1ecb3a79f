//go:build linux

package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// These names are part of the storage format.
const (
	jobsStream        = "HOLDFAST_JOBS"
	resultsStream     = "HOLDFAST_RESULTS"
	deadLettersStream = "HOLDFAST_DLQ"
	submitStream      = "HOLDFAST_SUBMIT"
	bodiesStream      = "OBJ_HOLDFAST_BODIES"

	recordSubjectPrefix   = "holdfast._j."
	dispatchSubjectFilter = "holdfast._t.>"
	scheduleSubjectFilter = "holdfast._s.>"
)

// verifyExactlyOnce waits until the system is idle, and stops the test unless every job has reached a terminal state
// exactly once. The producers must have stopped. The returned snapshot omits the records of partial submits.
func (s *system) verifyExactlyOnce() snapshot {
	s.t.Helper()
	final := s.takeFinalSnapshot()
	violations := final.findViolations()
	if len(violations) > 0 {
		s.t.Fatalf("%d violations, starting with:\n%s", len(violations), strings.Join(violations[:min(len(violations), 10)], "\n"))
	}

	var partialSubmits []string
	for name := range final.records {
		if final.isPartialSubmit(name) {
			partialSubmits = append(partialSubmits, final.formatName(name))
			delete(final.records, name)
		}
	}
	if len(partialSubmits) > 0 {
		s.t.Logf("%d jobs of unconfirmed submits stay pending without a dispatch message, such as %s",
			len(partialSubmits), slices.Min(partialSubmits))
	}
	return final
}

// takeFinalSnapshot waits until the system is idle, and returns a snapshot without checking it for violations.
func (s *system) takeFinalSnapshot() snapshot {
	s.t.Helper()
	ctx := newTimeoutContext(s.t)
	if err := proc.Poll(ctx, 5*pollInterval, func() error { return s.checkIdle(ctx) }); err != nil {
		s.t.Errorf("the system did not become idle: %v", err)
	}

	ctx = newTimeoutContext(s.t)
	if err := proc.Poll(ctx, 5*pollInterval, func() error { return s.checkArchived(ctx) }); err != nil {
		s.t.Error(err)
	}
	return s.takeSnapshot(newTimeoutContext(s.t))
}

// checkIdle returns nil if no dispatch message is left, so that no later redelivery can finish a job a second time.
func (s *system) checkIdle(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	submitState, err := s.getStreamState(ctx, submitStream)
	if err != nil {
		return err
	}
	if submitState.Msgs > 0 {
		return fmt.Errorf("%d jobs in stream %s have not been ingested", submitState.Msgs, submitStream)
	}

	pipelines, err := s.client.Pipelines(ctx)
	for _, pipeline := range pipelines {
		if pipeline.Pending+pipeline.Waiting > 0 {
			return fmt.Errorf("pipeline %s has %d pending and %d waiting jobs", pipeline.Name, pipeline.Pending, pipeline.Waiting)
		}
	}
	return err
}

// waitUntilQueuesEmpty is stricter than waitUntilIdle. A cancel that a fault interrupts can leave a stale marker,
// which hides one job from the backlog count until it is swept.
func (s *system) waitUntilQueuesEmpty() {
	s.t.Helper()
	ctx := newTimeoutContext(s.t)
	if err := proc.Poll(ctx, 5*pollInterval, func() error { return cmp.Or(s.checkIdle(ctx), s.checkQueuesEmpty(ctx)) }); err != nil {
		s.t.Errorf("the queues did not become empty: %v", err)
	}
}

// checkQueuesEmpty returns nil if the jobs stream has no schedule, and no message that a consumer has not acknowledged.
func (s *system) checkQueuesEmpty(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	stream, err := s.js.Stream(ctx, jobsStream)
	if err != nil {
		return err
	}
	lastSequence := stream.CachedInfo().State.LastSeq

	var errs []error
	consumers := stream.ListConsumers(ctx)
	for info := range consumers.Info() {
		if info.NumPending > 0 || info.NumAckPending > 0 {
			errs = append(errs, fmt.Errorf("consumer %s has %d undelivered and %d leased messages", info.Name, info.NumPending, info.NumAckPending))
		}
	}

	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(scheduleSubjectFilter))
	if err == nil && (len(info.State.Subjects) > 0 || info.State.LastSeq != lastSequence) {
		err = fmt.Errorf("stream %s has %d schedules and %d new messages", jobsStream, len(info.State.Subjects), info.State.LastSeq-lastSequence)
	}
	return errors.Join(append(errs, consumers.Err(), err)...)
}

func (s *system) waitUntilIdle() {
	s.t.Helper()
	assert.WaitUntilNoError(s.t, getWaitTimeout(), func() error { return s.checkIdle(s.t.Context()) })
}

func (s *system) getStreamState(ctx context.Context, name string) (jetstream.StreamState, error) {
	stream, err := s.js.Stream(ctx, name)
	if err != nil {
		return jetstream.StreamState{}, err
	}
	return stream.CachedInfo().State, nil
}

// countStreamWrites returns the number of messages ever written to a stream, including those since deleted.
func (s *system) countStreamWrites(ctx context.Context, name string) int {
	s.t.Helper()
	state, err := s.getStreamState(ctx, name)
	assert.NoError(s.t, err)
	return int(state.LastSeq)
}

func (s *system) takeSnapshot(ctx context.Context) snapshot {
	s.t.Helper()
	assert.NoError(s.t, proc.Poll(ctx, pollInterval, func() error { return s.results.readToEnd(ctx, s.js) }))
	current := snapshot{
		submissions:          s.copySubmissions(),
		records:              map[string]job.Job{},
		storedIDs:            map[string][]string{},
		results:              s.results.groupByID(),
		deadLetters:          s.readDeadLetters(ctx),
		deadLetterWriteCount: s.countStreamWrites(ctx, deadLettersStream),
		historyRows:          s.readHistoryRows(ctx),
		usageJobCount:        s.countJobsInUsage(ctx),
	}

	// A producer that received no confirmation does not know its job's generated id, so the ids also come from storage.
	ids, err := s.listRecordIDs(ctx)
	assert.NoError(s.t, err)
	ids = slices.AppendSeq(ids, maps.Keys(current.results))
	ids = slices.AppendSeq(ids, maps.Keys(current.historyRows))
	ids = slices.AppendSeq(ids, maps.Keys(current.isAccepted))
	ids = slices.DeleteFunc(ids, hasAutoID)
	slices.Sort(ids)

	for chunk := range slices.Chunk(slices.Compact(ids), 1000) {
		records, err := s.store.GetAll(ctx, chunk)
		assert.NoError(s.t, err)
		for _, record := range records {
			if record != nil {
				current.addRecord(record)
			}
		}
	}
	return current
}

// addRecord adds the record of a submitted job. If the job has a generated id, it rekeys the job's other entries by its name.
func (s *snapshot) addRecord(record *store.StoredRecord) {
	storedJob := record.ToJob()
	if _, isNamed := s.isAccepted[record.ID]; !isNamed {
		var input jobInput
		if err := jsonx.Unmarshal(record.Input.JSON, &input); err != nil || !hasAutoID(input.Name) {
			return
		}
		storedJob.ID = input.Name
		s.storedIDs[input.Name] = append(s.storedIDs[input.Name], record.ID)
		moveEntry(s.results, record.ID, input.Name)
		moveEntry(s.deadLetters, record.ID, input.Name)
		moveEntry(s.historyRows, record.ID, input.Name)
	}
	s.records[storedJob.ID] = storedJob
}

// moveEntry appends the entry of id, if there is one, to that of name.
func moveEntry[T any](entries map[string][]T, id, name string) {
	if values, ok := entries[id]; ok {
		entries[name] = append(entries[name], values...)
		delete(entries, id)
	}
}

// listRecordIDs returns the id of every record and tombstone in the jobs stream.
func (s *system) listRecordIDs(ctx context.Context) (ids []string, err error) {
	stream, err := s.js.Stream(ctx, jobsStream)
	if err != nil {
		return nil, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(recordSubjectPrefix+">"))
	if err != nil {
		return nil, err
	}
	for subject := range info.State.Subjects {
		ids = append(ids, strings.TrimPrefix(subject, recordSubjectPrefix))
	}
	return ids, nil
}

// readDeadLetters returns every dead letter, keyed by job id.
func (s *system) readDeadLetters(ctx context.Context) map[string][]job.Job {
	s.t.Helper()
	deadLetters := map[string][]job.Job{}
	var cursor uint64
	for {
		page, err := s.client.DeadLetters(ctx, dlq.Filter{Limit: dlq.MaxPage}, cursor)
		assert.NoError(s.t, err)
		for _, deadLetter := range page.DeadLetters {
			deadLetters[deadLetter.ID] = append(deadLetters[deadLetter.ID], deadLetter.Job)
		}
		if page.Next == 0 {
			return deadLetters
		}
		cursor = page.Next
	}
}
