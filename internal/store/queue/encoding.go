package queue

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/job"
)

const (
	// MaxJobsPerMessage is the most entries in a dispatch message.
	MaxJobsPerMessage = 1 << jobCountBits
	// jobCountBits is the number of subject tokens, each "0" or "1", that hold a message's job count minus one.
	// With them, a few counts of messages by subject filter give a count of jobs.
	jobCountBits = 6
	// maxRecordBytesPerMessage bounds the size of the records that a worker loads for one dispatch message.
	maxRecordBytesPerMessage = 256 << 10

	// PrecedesRecordHeader is set on a dispatch message that is published before the first record of its jobs.
	PrecedesRecordHeader = "Holdfast-Early"
)

// Entry is one job in a dispatch message.
type Entry struct {
	ID string
	// DispatchToken is zero in a deadline check.
	DispatchToken uint64
	// PrecedesRecord means that the message was published before the job's first record, which may not be stored yet.
	PrecedesRecord bool
	// IsRedelivered means that a worker has received the entry before.
	IsRedelivered bool
	// StoredAt is when the server stored a delivered message.
	StoredAt time.Time
}

// EnqueueRequest asks for one entry in a dispatch message.
type EnqueueRequest struct {
	Queue Queue
	// DueAt is when workers may receive the entry. Zero means now.
	DueAt time.Time
	// IsDedicated keeps the entries of other jobs out of the message.
	IsDedicated bool
	// EscapedID is the job's id, encoded by jsapi.EscapeToken.
	EscapedID     string
	DispatchToken uint64
	// RecordSize is the size of the job's encoded record, in bytes.
	RecordSize int
}

// EncodeMessages puts requests in as few dispatch messages and schedules as their queues and due times allow, in their order.
func (s *Stream) EncodeMessages(requests []EnqueueRequest, now time.Time) (messages []*jsapi.Message) {
	type messageKey struct {
		queue       Queue
		dueMillis   int64
		dedicatedID string
	}
	getKey := func(request EnqueueRequest) messageKey {
		key := messageKey{queue: request.Queue, dueMillis: roundDueTime(request.DueAt, now)}
		if request.IsDedicated {
			key.dedicatedID = request.EscapedID
		}
		return key
	}
	getSize := func(request EnqueueRequest) int { return request.RecordSize }

	for group := range Partition(requests, getKey, getSize, maxRecordBytesPerMessage) {
		message, suffix := s.encodeWithSuffix(group)
		dueMillis := roundDueTime(group[0].DueAt, now)
		if dueMillis != 0 {
			dueAt := time.UnixMilli(dueMillis).UTC()
			message.Header = nats.Header{
				scheduleHeader:       {"@at " + dueAt.Format(time.RFC3339Nano)},
				scheduleTargetHeader: {message.Subject},
			}
			message.Subject = s.SchedulePrefix + group[0].Queue.ClassKey() + "." + formatMinute(dueAt) + suffix
		}
		messages = append(messages, message)
	}
	return messages
}

// roundDueTime returns when a schedule for dueAt fires, in Unix milliseconds, or zero if dueAt is not after now. The server
// syncs the disk for each schedule that fires, so the time is rounded up, by at most a second, to let jobs share a schedule.
func roundDueTime(dueAt, now time.Time) int64 {
	if !dueAt.After(now) {
		return 0
	}
	granularityMillis := int64(50)
	if dueAt.Sub(now) > time.Minute {
		granularityMillis = 1000
	}
	return (dueAt.UnixMilli()/granularityMillis + 1) * granularityMillis
}

// encodeWithSuffix writes one line for each request: the escaped id, a space, and the dispatch token in base 36.
// suffix is the end of the message's subject: the job count bits and a random token, each after a dot.
func (s *Stream) encodeWithSuffix(requests []EnqueueRequest) (message *jsapi.Message, suffix string) {
	data := make([]byte, 0, len(requests)*(len(requests[0].EscapedID)+14))
	for _, request := range requests {
		data = append(data, request.EscapedID...)
		data = append(data, ' ')
		data = strconv.AppendUint(data, request.DispatchToken, 36)
		data = append(data, '\n')
	}

	var bitTokens []byte
	for bit := jobCountBits - 1; bit >= 0; bit-- {
		bitTokens = append(bitTokens, '.', '0'+byte((len(requests)-1)>>bit&1))
	}
	suffix = string(bitTokens) + "." + nuid.Next()
	return &jsapi.Message{Subject: s.DispatchPrefix + requests[0].Queue.Key() + suffix, Data: data}, suffix
}

// ParseJobCount returns the job count at the end of the subject of a dispatch message or a
// schedule. A corrupt subject counts as one job.
func ParseJobCount(subject string) int {
	tokens := strings.Split(subject, ".")
	bitTokens := tokens[max(len(tokens)-1-jobCountBits, 0) : len(tokens)-1]
	countMinusOne, _ := strconv.ParseUint(strings.Join(bitTokens, ""), 2, jobCountBits)
	return int(countMinusOne) + 1
}

// ListEntries returns the entries of a stored dispatch message, or none if the message is corrupt.
func ListEntries(message *jetstream.RawStreamMsg) []Entry {
	entries, _ := parseEntries(message.Data)
	return entries
}

func parseEntries(data []byte) ([]Entry, error) {
	entries := make([]Entry, 0, min(bytes.Count(data, []byte{'\n'}), MaxJobsPerMessage))
	for line := range bytes.Lines(data) {
		escapedID, tokenText, _ := bytes.Cut(bytes.TrimSuffix(line, []byte{'\n'}), []byte{' '})
		dispatchToken, err := strconv.ParseUint(string(tokenText), 36, 64)
		if err != nil || len(escapedID) == 0 || len(escapedID) > 3*job.MaxID || len(entries) == MaxJobsPerMessage {
			return nil, fmt.Errorf("line %d of the message is not a job id and a dispatch token", len(entries)+1)
		}
		entries = append(entries, Entry{ID: jsapi.UnescapeToken(string(escapedID)), DispatchToken: dispatchToken})
	}

	if len(entries) == 0 {
		return nil, errors.New("the message is empty")
	}
	return entries, nil
}
