// Package records converts a job's record to and from the bytes that are stored. It does no I/O.
//
// An encoded record is a list of lines: the record's JSON, and then one line for each body, which is the job's input
// or a step's output. A body's line is compact JSON, empty, or a reference: '@', the name of an object in the Object Store,
// and after a space each its size and its beginning. result.go describes how a result message holds a terminal record.
package records

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// NewToken returns a random dispatch token or generation. It is not zero, and is below 2^53 so that every JSON parser reads it exactly.
func NewToken() uint64 { return 1 + rand.Uint64N(1<<53-1) }

// Encode returns the stored form of rec.
func Encode(rec *record.Record) ([]byte, error) {
	estimatedSize := 192 + 128*(len(rec.Steps)+len(rec.History)) // usually enough for the first line
	bodies := rec.Bodies()
	for _, body := range bodies {
		if body.Object == "" {
			estimatedSize += len(body.JSON)
		}
	}

	buffer := bytes.NewBuffer(make([]byte, 0, estimatedSize))
	if err := jsonx.Write(buffer, rec); err != nil {
		return nil, fmt.Errorf("encoding job %q: %w", rec.ID, err)
	}
	for _, body := range bodies {
		buffer.WriteByte('\n')
		if body.Object != "" {
			buffer.WriteString(formatReference(body))
		} else {
			buffer.Write(body.JSON)
		}
	}
	if rec.UnknownBodies != nil {
		buffer.WriteByte('\n')
		buffer.Write(rec.UnknownBodies)
	}
	return buffer.Bytes(), nil
}

func formatReference(body *record.Body) string {
	return "@" + body.Object + " " + strconv.Itoa(body.Size) + " " + body.Prefix
}

// parseReference reverses formatReference. It does not change body if reference is empty.
func parseReference(reference string, body *record.Body) {
	if reference == "" {
		return
	}
	var description, size string
	body.Object, description, _ = strings.Cut(reference[1:], " ")
	size, body.Prefix, _ = strings.Cut(description, " ")
	body.Size, _ = strconv.Atoi(size) // zero means unknown
}

// Decode reads the record of job id from data into rec, whose bodies then share memory with data.
// If data is corrupt, it sets rec to the result of NewUndecodable and returns false.
func Decode(rec *record.Record, id string, data []byte, storedAt time.Time) (ok bool) {
	rec.ID = id
	if err := decodeLines(data, rec); err != nil {
		*rec = NewUndecodable(id, "", data, fmt.Errorf("the stored record is corrupt: %w", err), storedAt)
		return false
	}
	return true
}

func decodeLines(data []byte, rec *record.Record) error {
	line, remaining, hasNextLine := bytes.Cut(data, []byte{'\n'})
	if err := jsonx.Unmarshal(line, rec); err != nil {
		return err
	}

	for i, body := range rec.Bodies() {
		if !hasNextLine {
			return fmt.Errorf("the line of body %d is missing", i+1)
		}
		line, remaining, hasNextLine = bytes.Cut(remaining, []byte{'\n'})
		if bytes.HasPrefix(line, []byte{'@'}) {
			parseReference(string(line), body)
		} else if len(line) > 0 {
			body.JSON = slices.Clip(line)
		}
	}

	if hasNextLine {
		rec.UnknownBodies = remaining
	}
	if rec.State == "" {
		return errors.New(`member "state" is missing`)
	}
	return nil
}

// NewUndecodable returns a dead job that represents a message that could not be decoded. Its input is data, in base64.
func NewUndecodable(id, pipeline string, data []byte, cause error, now time.Time) record.Record {
	rec := record.Record{
		ID:            id,
		Pipeline:      pipeline,
		DispatchToken: NewToken(),
		CreatedAt:     job.NormalizeTime(now),
		Input:         record.Body{JSON: jsonx.String(base64.StdEncoding.EncodeToString(data))},
	}
	rec.MarkDead(job.Error{Type: job.Undecodable, Message: job.TruncateString(cause.Error(), job.MaxReason)}, now)
	return rec
}

// PeekGeneration returns the generation of an encoded record without decoding the rest, or zero if data is corrupt.
func PeekGeneration(data []byte) uint64 { return peekMember(data, "generation").Uint() }

// PeekDispatchToken is PeekGeneration for the record's dispatch token.
func PeekDispatchToken(data []byte) uint64 { return peekMember(data, "turn").Uint() }

// PeekState is PeekGeneration for the record's state.
func PeekState(data []byte) job.State { return job.State(peekMember(data, "state").Str) }

func peekMember(data []byte, name string) gjson.Result {
	line, _, _ := bytes.Cut(data, []byte{'\n'})
	return gjson.GetBytes(line, name)
}
