package job

import (
	"encoding/json"
	"strings"
)

// Row is one row of a batch.
type Row struct {
	// ID is the row's id in the user's file, or empty.
	ID string `json:"id,omitzero"`
	// Input is the job's input, as compact JSON. Rows with the same ID and Input share one job.
	Input json.RawMessage `json:"input"`
	// Source is the original row, if that differs from Input. It is stored only to be copied to the results.
	Source json.RawMessage `json:"source,omitzero"`
}

// BatchName returns the name in a batch key. A key has the form "name@suffix", where the suffix distinguishes the
// batch from earlier batches with the same name.
func BatchName(key string) string {
	name, _, _ := strings.Cut(key, "@")
	return name
}
