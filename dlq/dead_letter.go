// Package dlq reads, replays, resolves and purges dead letters. Programs use it through package client.
//
// A dead letter is the stored copy of a job that could not finish. A replay runs that job again at an operator's request.
// A redrive is a replay that a worker starts by itself, once the step that failed works again. To resolve a dead letter
// is to complete its job with an output that a person supplies, and to purge one is to delete it and its job.
package dlq

import (
	"cmp"
	"encoding/base64"
	"encoding/json"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// DeadLetter is a job that could not finish, with its input.
type DeadLetter struct {
	job.Job
	// Input is omitted from a list if it is large. For an undecodable message, it is the message's bytes as a string.
	Input json.RawMessage `json:"input,omitzero"`
	// Raw holds the exact bytes of an undecodable message.
	Raw []byte `json:"raw_base64,omitzero"`
	// Breakers holds the state of each of the pipeline's breakers when the job died.
	Breakers map[string]string `json:"breakers,omitzero"`
}

func newDeadLetter(rec *record.Record) DeadLetter {
	deadLetter := DeadLetter{Job: rec.ToJob(), Input: rec.Input.JSON, Breakers: rec.Breakers}
	if !isUndecodable(rec) {
		return deadLetter
	}

	var encodedMessage string
	if err := jsonx.Unmarshal(deadLetter.Input, &encodedMessage); err == nil {
		deadLetter.Raw, _ = base64.StdEncoding.DecodeString(encodedMessage) // The store encoded it, so it is valid.
		deadLetter.Input = jsonx.String(string(deadLetter.Raw))
	}
	return deadLetter
}

// isUndecodable reports whether rec holds a message that could not be decoded as a job.
func isUndecodable(rec *record.Record) bool {
	return rec.Error != nil && rec.Error.Type == job.Undecodable
}

// Page is one page of a list of dead letters, oldest first.
type Page struct {
	DeadLetters []DeadLetter `json:"letters"`
	// Next is the cursor of the next page, or zero on the last page.
	Next uint64 `json:"next_cursor,omitzero"`
}

// Stats counts the dead letters.
type Stats struct {
	Total       int                   `json:"total"`
	ByErrorType map[job.ErrorType]int `json:"by_error_type"`
	ByPipeline  map[string]int        `json:"by_pipeline"`
	ByComponent map[string]int        `json:"by_component"`
}

// AtMost returns an upper bound on the number of dead letters that filter selects.
func (s Stats) AtMost(filter Filter) int {
	bound := min(cmp.Or(filter.Limit, s.Total), s.Total)
	if filter.Pipeline != "" {
		bound = min(bound, s.ByPipeline[filter.Pipeline])
	}
	if filter.Error != "" {
		bound = min(bound, s.ByErrorType[filter.Error])
	}
	if filter.Component != "" {
		bound = min(bound, s.ByComponent[filter.Component])
	}
	return bound
}

// Report is the outcome of a replay or a purge.
type Report struct {
	// Matched counts the dead letters that the filter selected.
	Matched  int `json:"matched"`
	Replayed int `json:"replayed,omitzero"`
	Purged   int `json:"purged,omitzero"`
	// Skipped counts the dead letters that remain because they cannot run: they are undecodable, or their pipeline is unknown.
	Skipped int `json:"skipped,omitzero"`
	// Stopped means that the replay ended early, because most of its jobs died again. The other dead letters remain.
	Stopped bool `json:"stopped,omitzero"`
	DryRun  bool `json:"dry_run,omitzero"`
}
