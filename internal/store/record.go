package store

import (
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/records"
)

// StoredRecord is a job's record, and what the store needs to know to write its next version.
type StoredRecord struct {
	record.Record
	// Seq is the sequence of the job's record in the jobs stream. It is zero for a new job, and for one that is only in the history.
	Seq uint64
	// VerifiedAt is when the store last saw that no other writer had ended or replayed the job. For a new job, a caller may
	// set it to a time at which the id was free, which saves a query of the history. See verify.go.
	VerifiedAt time.Time

	// phase and generation describe the job as it is stored, whatever the caller has changed in Record since.
	phase      phase
	generation uint64
	// data is the message at Seq.
	data []byte
	// resultSequence is the last sequence of the job's result subject, whichever generation wrote it, or zero.
	resultSequence uint64
	// hasResult means that the terminal state was read from, or written to, the message at resultSequence.
	hasResult bool
	// isOwnEnding means that this value wrote the terminal state, so nothing has been derived from it yet.
	isOwnEnding bool
}

// phase is how far a generation of a job has got in storage.
type phase int

const (
	phaseNew phase = iota
	phaseUnfinished
	// phaseAwaitingResult is a terminal record whose result message has not been written.
	phaseAwaitingResult
	phaseEnded
)

// markStored records that Record is the stored state of the job.
func (r *StoredRecord) markStored() {
	r.generation = r.Generation
	switch {
	case !r.State.IsTerminal():
		r.phase = phaseUnfinished
	case r.AwaitsResult:
		r.phase = phaseAwaitingResult
	default:
		r.phase = phaseEnded
	}
}

// AdoptVersion makes r, whose Record is a changed copy of that of stored, the successor of stored.
func (r *StoredRecord) AdoptVersion(stored *StoredRecord) {
	r.Seq = stored.Seq
	r.VerifiedAt = stored.VerifiedAt
	r.phase = stored.phase
	r.generation = stored.generation
	r.data = stored.data
}

// NewUndecodableRecord returns a dead job that represents a message that could not be decoded. Its input is data, in base64.
func NewUndecodableRecord(id, pipeline string, data []byte, cause error, now time.Time) record.Record {
	return records.NewUndecodable(id, pipeline, data, cause, now)
}

const batchJobIDPrefix = "batch/"

// BatchJobID returns the id of the job of batchName whose row has hexDigest.
func BatchJobID(batchName, hexDigest string) string {
	return batchJobIDPrefix + batchName + "/" + hexDigest
}

// parseBatchJobID reverses BatchJobID. It reports false if id does not have that format.
func parseBatchJobID(id string) (batchName, hexDigest string, ok bool) {
	const hexDigestLength = 32
	suffix, ok := strings.CutPrefix(id, batchJobIDPrefix)
	if !ok {
		return "", "", false
	}

	batchName, hexDigest, _ = strings.Cut(suffix, "/")
	isDigest := len(hexDigest) == hexDigestLength && strings.Trim(hexDigest, "0123456789abcdef") == ""
	return batchName, hexDigest, isDigest && batchName != ""
}

// getRecordSubject returns the subject of the job's record. The records of a batch share a prefix, so one purge deletes them.
func (s *Store) getRecordSubject(id string) string {
	if batchName, hexDigest, ok := parseBatchJobID(id); ok {
		return s.names.recordPrefix + jsapi.EscapeToken(batchName) + "." + hexDigest
	}
	return s.names.recordPrefix + jsapi.EscapeToken(id)
}

// parseRecordSubject reverses getRecordSubject. It reports false if subject is not that of a record.
func (s *Store) parseRecordSubject(subject string) (id string, ok bool) {
	tokens, ok := strings.CutPrefix(subject, s.names.recordPrefix)
	if !ok {
		return "", false
	}
	if escapedName, hexDigest, isBatchJob := strings.Cut(tokens, "."); isBatchJob {
		return BatchJobID(jsapi.UnescapeToken(escapedName), hexDigest), true
	}
	return jsapi.UnescapeToken(tokens), true
}
