package history

import (
	"cmp"
	"strings"
	"time"

	"github.com/holdfast/holdfast/job"
)

// Filter selects jobs. A field with its zero value matches every job, except that only a Pipeline that names
// an internal webhook pipeline matches the jobs of that pipeline.
type Filter struct {
	User     string    `json:"user,omitzero"`
	Pipeline string    `json:"pipeline,omitzero"`
	State    job.State `json:"state,omitzero"`
	Level    job.Level `json:"level,omitzero"`
	Provider string    `json:"provider,omitzero"`
	// BatchName is the name of a batch, without the suffix of its key.
	BatchName string `json:"batch,omitzero"`
	// Since and Until select the jobs that were created at or after Since, and before Until.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// Position is the position of a job in a list.
type Position struct {
	CreatedAt time.Time `json:"created_at"`
	ID        string    `json:"id"`
}

// Compare orders positions newest first, and those with the same time by descending bytes of their ids.
func (p Position) Compare(other Position) int {
	return cmp.Or(other.CreatedAt.Compare(p.CreatedAt), strings.Compare(other.ID, p.ID))
}
