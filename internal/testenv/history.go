package testenv

import (
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/assert"
)

// WithFastReclaim returns cfg with the shortest ReclaimAfter, and with no archived result kept in the results stream.
func WithFastReclaim(cfg holdfast.Config) holdfast.Config {
	cfg.ReclaimAfter = 4 * time.Second
	cfg.StreamResults = new(0)
	return cfg
}

// CountRecords counts the records in the jobs stream, except tombstones.
func (e *Environment) CountRecords() (recordCount int) {
	e.tb.Helper()
	stream := e.GetStream("JOBS")
	for sequence := uint64(1); ; {
		message, err := stream.GetMsg(e.Ctx, sequence, jetstream.WithGetMsgSubject(e.namespace+"._j.>"))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return recordCount
		}
		assert.NoError(e.tb, err)

		if len(message.Data) > 0 {
			recordCount++
		}
		sequence = message.Sequence + 1
	}
}

// WaitUntilReclaimed waits until the results stream is empty, and the jobs stream has only remainingCount records.
func (e *Environment) WaitUntilReclaimed(remainingCount int) {
	e.tb.Helper()
	assert.WaitUntilEqual(e.tb, "records and results", func() [2]int {
		return [2]int{e.CountRecords(), e.CountResults()}
	}, [2]int{remainingCount, 0})
}

// CountResultWrites counts the results ever written, including those that have since been deleted.
func (e *Environment) CountResultWrites() int {
	e.tb.Helper()
	return int(e.GetStream("RESULTS").CachedInfo().State.LastSeq)
}
