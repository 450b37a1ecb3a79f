// Package format1 decodes the messages of storage format 1 that format 2 does not have. Only the migration uses it.
// It does no I/O.
package format1

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/store/jsapi"
)

// Each prefix follows the namespace in a subject of the jobs stream. Its comment lists the tokens after it.
const (
	RecordPrefix   = "._r."   // <id>, <batch>.<digest>, or +.<group name>
	ManifestPrefix = "._m."   // <batch>.<manifest name>.<chunk index>
	OutboxPrefix   = "._v.+." // <dispatch token>; the data is the id of a job whose result may be unpublished, or empty
)

// DispatchTokenHeader holds, on a result message, the dispatch token of the job's record in base 36.
const DispatchTokenHeader = "Holdfast-Turn"

const (
	// A record group is one message with the records of up to maxGroupEntries jobs, each of which follows groupEntrySeparator.
	maxGroupEntries     = 64
	groupEntrySeparator = "\x1e"
	// maxGroupBytes bounds a decompressed group.
	maxGroupBytes = 256 << 10
	// maxCorruptEntryBytes is how much of a corrupt group each of its jobs keeps.
	maxCorruptEntryBytes = 64 << 10
	// splitMarker replaces a group whose jobs have been given their own messages.
	splitMarker = "spilled"
)

// Batch is the part of a batch's state that the migration reads.
type Batch struct {
	Key string `json:"key"`
	// RecordCount is the number of the batch's records at the end of its latest submit, or zero if it is unknown.
	RecordCount int `json:"record_count"`
}

// Record is the encoded record of one job.
type Record struct {
	// SubjectTokens identifies the job in the subject of its record, in both formats.
	SubjectTokens string
	Data          []byte
	// ExpiresAt is zero if the record does not expire.
	ExpiresAt time.Time
}

// ListRecords returns the records in message, whose subject has subjectTokens after RecordPrefix.
// A tombstone and a split marker have none.
func ListRecords(subjectTokens string, message *jetstream.RawStreamMsg) []Record {
	groupName, isGroup := strings.CutPrefix(subjectTokens, "+.")
	switch {
	case len(message.Data) == 0, isGroup && string(message.Data) == splitMarker:
		return nil
	case isGroup:
		return decodeGroup(groupName, message.Data)
	default:
		return []Record{{SubjectTokens: subjectTokens, Data: message.Data, ExpiresAt: getExpiry(message)}}
	}
}

// getExpiry returns when the TTL of message ends, or the zero time if it has none.
func getExpiry(message *jetstream.RawStreamMsg) time.Time {
	value := message.Header.Get(jetstream.MsgTTLHeader)
	ttl, err := time.ParseDuration(value)
	if err != nil {
		ttl, err = time.ParseDuration(value + "s") // the server also accepts a number of seconds
	}
	if err != nil || ttl <= 0 {
		return time.Time{}
	}
	return message.Time.Add(ttl)
}

// decodeGroup decodes an S2 block that holds the entry count, and then for each entry a separator, its expiry in Unix seconds
// or 0, a newline and its record. If data is corrupt, every possible entry holds it, and so is a corrupt record.
func decodeGroup(groupName string, data []byte) []Record {
	var text []byte
	if size, err := s2.DecodedLen(data); err == nil && size <= maxGroupBytes {
		text, _ = s2.Decode(nil, data) // after an error, the check of the entry count fails
	}
	parts := bytes.Split(text, []byte(groupEntrySeparator))
	entries := parts[1:]
	entryCountText, _, _ := strings.Cut(string(parts[0]), " ")
	isCorrupt := entryCountText != strconv.Itoa(len(entries)) || len(entries) > maxGroupEntries
	if isCorrupt {
		entries = make([][]byte, maxGroupEntries)
	}

	records := make([]Record, len(entries))
	for i, entry := range entries {
		records[i].SubjectTokens = jsapi.EscapeToken(groupName + "--" + strconv.Itoa(i))
		if isCorrupt {
			records[i].Data = data[:min(len(data), maxCorruptEntryBytes)]
			continue
		}

		expiryText, encodedRecord, _ := bytes.Cut(entry, []byte{'\n'})
		records[i].Data = encodedRecord
		if expiry, err := strconv.ParseInt(string(expiryText), 10, 64); err == nil && expiry != 0 {
			records[i].ExpiresAt = time.Unix(expiry, 0)
		}
	}
	return records
}
