package job

import (
	"strings"
	"time"
)

// EventKind is the type of an Event.
type EventKind string

// EventCall records one call to a component. The other kinds record a decision or a change of state.
const (
	EventCall     EventKind = "call"
	EventRetry    EventKind = "retry"
	EventWait     EventKind = "wait"
	EventFallback EventKind = "fallback"
	EventReassign EventKind = "reassign"
	EventSkip     EventKind = "skip"
	EventDead     EventKind = "dead"
	EventCrash    EventKind = "crash"
	EventReplay   EventKind = "replay"
	EventResolve  EventKind = "resolve"
	EventCancel   EventKind = "cancel"
)

// Event is one entry in a job's history.
type Event struct {
	At        time.Time `json:"at"`
	Kind      EventKind `json:"kind"`
	Step      string    `json:"step,omitzero"`
	Agent     string    `json:"agent,omitzero"`
	Component string    `json:"component,omitzero"`
	// Verdict classifies a failed call. It is empty for a call that succeeded.
	Verdict    Verdict  `json:"verdict,omitzero"`
	Status     int      `json:"status,omitzero"`
	Reason     string   `json:"reason,omitzero"`
	DurationMS int64    `json:"duration_ms,omitzero"`
	Usage      Usage    `json:"usage,omitzero"`
	CostUSD    *float64 `json:"cost_usd,omitzero"`
}

const (
	// MaxHistory is the maximum number of events in a job's history. The oldest MaxHistory/4 and the newest are kept.
	MaxHistory = 200
	// MaxReason is the length in bytes to which a stored cause or reason is truncated.
	MaxReason = 500
)

// NormalizeTime returns t as it is stored and shown: in UTC, rounded down to a microsecond.
func NormalizeTime(t time.Time) time.Time { return t.UTC().Truncate(time.Microsecond) }

// TruncateString returns s if it has at most limit bytes. Otherwise it returns the whole characters within the first
// limit bytes, followed by an ellipsis.
func TruncateString(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit], "") + "…"
}
