package records

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// A terminal record is stored in three parts. The result is the job's JSON as users see it. The private part is JSON with
// the other members of the record. The input stays in the record that the job had while it ran, or in its history row.

// privatePart is the JSON of a terminal record's private part.
type privatePart struct {
	record.Record
	// References has an element for each of Record.Bodies, which is empty unless that body is in the Object Store.
	// It is nil if none is.
	References []string `json:"references,omitzero"`
	// UnknownBodyLines is Record.UnknownBodies, which the history has no other copy of.
	UnknownBodyLines []byte `json:"unknown_bodies,omitzero"`
}

// EncodePrivate returns the private part of the terminal record rec.
func EncodePrivate(rec *record.Record) ([]byte, error) {
	private := privatePart{Record: rec.ToPrivate(), UnknownBodyLines: rec.UnknownBodies}
	bodies := rec.Bodies()
	for i, body := range bodies {
		if body.Object == "" {
			continue
		}
		if private.References == nil {
			private.References = make([]string, len(bodies))
		}
		private.References[i] = formatReference(body)
	}
	return jsonx.Marshal(&private)
}

// EncodeResult returns the result of the terminal record rec, with those of its outputs that are in memory.
func EncodeResult(rec *record.Record) ([]byte, error) {
	result := rec.ToJob()
	output := result.Output
	result.Output = nil
	encoded, err := jsonx.Marshal(&result)
	if err != nil || len(output) == 0 {
		return encoded, err
	}

	// The output is valid and compact, so it is inserted as it is, which spares the encoder from checking and copying it.
	// It follows the member "state". An earlier string cannot contain that text, because its quotes would be escaped.
	stateMember := []byte(`,"state":"` + result.State + `"`)
	index := bytes.Index(encoded, stateMember) + len(stateMember)
	return slices.Concat(encoded[:index], []byte(`,"output":`), output, encoded[index:]), nil
}

// EncodeResultWithoutOutputs is EncodeResult for a job whose outputs do not fit in a message.
func EncodeResultWithoutOutputs(rec *record.Record) ([]byte, error) {
	result := rec.ToJob()
	result.Output = nil
	result.OutputOmitted = true
	for i := range result.Steps {
		result.Steps[i].Output = nil
	}
	return jsonx.Marshal(&result)
}

// DecodeResult returns the terminal record whose parts are private and result. Its input has no JSON.
func DecodeResult(private, result []byte) (record.Record, error) {
	var decoded privatePart
	if err := jsonx.Unmarshal(private, &decoded); err != nil {
		return record.Record{}, fmt.Errorf("decoding the private part of a result: %w", err)
	}
	var view job.Job
	if err := jsonx.Unmarshal(result, &view); err != nil {
		return record.Record{}, fmt.Errorf("decoding a result: %w", err)
	}
	if !view.State.IsTerminal() {
		return record.Record{}, fmt.Errorf("a result has the state %.40q, which is not terminal", view.State)
	}

	decoded.MergeJob(&view)
	decoded.UnknownBodies = decoded.UnknownBodyLines
	if decoded.References != nil {
		bodies := decoded.Bodies()
		for i := range min(len(bodies), len(decoded.References)) {
			parseReference(decoded.References[i], bodies[i])
		}
	}
	return decoded.Record, nil
}
