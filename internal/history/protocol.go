package history

import (
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"regexp"
	"time"

	"github.com/nats-io/nats.go"
)

// A request is an operation's byte, followed by its arguments. A reply is a status byte, followed by the result.
// Ids and bodies are sent as fields, each preceded by its length. Everything else is JSON.
type operation byte

const (
	operationFindIDs     operation = 'f' // fields of ids; the result is one bit for each
	operationGetJobs     operation = 'g' // fields of ids; the result is how many of them were read, then the jobs
	operationGetWholeJob operation = 'w' // an id; the result is one job or none
	operationListJobs    operation = 'l' // listRequest; the result is fields of times and ids
	operationSumUsage    operation = 'u'
	operationDeleteJobs  operation = 'd' // fields of times and ids
	operationDeleteBatch operation = 'b' // a batch key; the result is empty unless the request must be repeated
	operationGetProgress operation = 'p'
)

const (
	// statusComplete precedes a result, or its last chunk.
	statusComplete byte = 'c'
	// statusChunk precedes a field with the subject at which to request the next chunk, the result's size, and a chunk.
	// The client pulls each chunk, so a large result puts at most one in a connection's pending buffer.
	statusChunk byte = 'k'
	// statusError precedes an error's text.
	statusError byte = 'e'

	// cancelTransfer is sent in place of a request for the next chunk, to release the server's copy of the result.
	cancelTransfer = "cancel"
)

const (
	// requestTimeout is how long a client waits for one reply. The server's timeout is shorter, so that its error arrives.
	requestTimeout = 5 * time.Second
	handlerTimeout = requestTimeout - 500*time.Millisecond

	maxRequestBytes = 128 << 10
	maxChunkBytes   = 512 << 10
	// envelopeBytes is the part of max_payload that is reserved for what precedes arguments or a chunk.
	envelopeBytes = 256
)

// requestClass is a set of operations that share a concurrency limit, so that slow ones cannot delay the others.
type requestClass int

const (
	classLookup requestClass = iota
	classRead
	classLargeRead
	classScan
	classDelete
	classCount
)

func (o operation) getClass() requestClass {
	switch o {
	case operationGetJobs:
		return classRead
	case operationGetWholeJob:
		return classLargeRead
	case operationListJobs, operationSumUsage:
		return classScan
	case operationDeleteJobs, operationDeleteBatch:
		return classDelete
	default:
		return classLookup
	}
}

type listRequest struct {
	Filter Filter   `json:"filter"`
	After  Position `json:"after,omitzero"`
	Limit  int      `json:"limit"`
}

// ErrPartlyDeleted is wrapped by the error of an Archive's DeleteBatch if its context ended after it had deleted some rows.
// Another call continues the deletion.
var ErrPartlyDeleted = errors.New("only some of the rows were deleted")

var errMalformedMessage = errors.New("malformed history message")

var namespacePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,31}$`)

// IsValidNamespace reports whether namespace can have a history.
func IsValidNamespace(namespace string) bool { return namespacePattern.MatchString(namespace) }

func formatSubject(namespace, databaseID string) string {
	return namespace + "._w.history." + databaseID
}

// getPayloadLimit returns limit, or less if the max_payload of the server requires it.
func getPayloadLimit(conn *nats.Conn, limit int) int {
	maxPayload := int(conn.MaxPayload())
	if maxPayload <= envelopeBytes { // It is zero until the first connection.
		return limit
	}
	return min(limit, maxPayload-envelopeBytes)
}

// marshalJSON tolerates invalid UTF-8, which a filter from a URL can contain.
func marshalJSON[T any](value T) ([]byte, error) {
	return json.Marshal(value, jsontext.AllowInvalidUTF8(true))
}

func appendField[T string | []byte](buffer []byte, field T) []byte {
	return append(binary.AppendUvarint(buffer, uint64(len(field))), field...)
}

func appendTimeAndID(buffer []byte, t time.Time, id string) []byte {
	return appendField(binary.AppendUvarint(buffer, uint64(t.UnixMicro())), id)
}

func appendJob(buffer []byte, job Job) []byte {
	buffer = appendField(buffer, job.ID)
	buffer = appendField(buffer, job.Private)
	buffer = appendField(buffer, job.Result)
	return appendField(buffer, job.Input)
}

// decoder reads a message. After an error it has no more data, and returns zero values.
type decoder struct {
	data []byte
	err  error
}

func (d *decoder) hasData() bool { return len(d.data) > 0 }

func (d *decoder) readNumber() uint64 {
	number, size := binary.Uvarint(d.data)
	if size <= 0 {
		*d = decoder{err: errMalformedMessage}
		return 0
	}
	d.data = d.data[size:]
	return number
}

// readField returns a part of the message, or nil for an empty field.
func (d *decoder) readField() []byte {
	size := d.readNumber()
	if size > uint64(len(d.data)) {
		*d = decoder{err: errMalformedMessage}
		return nil
	}
	if size == 0 {
		return nil
	}
	field := d.data[:size:size]
	d.data = d.data[size:]
	return field
}

func (d *decoder) readTime() time.Time { return time.UnixMicro(int64(d.readNumber())).UTC() }

func (d *decoder) readJob() Job {
	return Job{ID: string(d.readField()), Private: d.readField(), Result: d.readField(), Input: d.readField()}
}

func decodeIDs(data []byte) ([]string, error) {
	fields := decoder{data: data}
	var ids []string
	for fields.hasData() {
		ids = append(ids, string(fields.readField()))
	}
	return ids, fields.err
}
