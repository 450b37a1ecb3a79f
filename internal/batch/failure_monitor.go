package batch

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

const (
	// failurePercent is the share of failed rows in a window at which a batch is paused.
	failurePercent = 90
	// paidWindowSize is the size of the window in which only failures after a paid call count.
	paidWindowSize = 50
	// windowRowsPerSlot sizes the window in which all failures count. Rows that fail immediately finish before the slower
	// successful rows around them, so a healthy batch can have several times the worker's concurrency in consecutive failures.
	windowRowsPerSlot = 4
	// windowTTL is how long a batch's window is kept after its latest outcome.
	windowTTL = time.Hour
)

// FailureMonitor pauses a batch when nearly all of its recent rows on this worker fail. It keeps a sliding window of
// row outcomes for each batch. The worker must call OnTerminal for every job that it finishes.
//
// It does not implement engine.Observer itself, because importing the engine would link every handler into package client.
type FailureMonitor struct {
	batches    store.Table[store.Batch]
	log        *slog.Logger
	windowSize int
	// pauseWrites counts the running calls of pauseBatch.
	pauseWrites sync.WaitGroup

	mu      sync.Mutex
	windows map[string]*outcomeWindow // The key is store.Batch.Key.
}

// outcomeWindow holds the outcomes of the rows that started last. They are ordered by start time,
// because retries make failed rows finish later than the rows around them, and close to each other.
type outcomeWindow struct {
	outcomes  []rowOutcome
	updatedAt time.Time
}

type rowOutcome struct {
	startedAt time.Time
	failed    bool
	// paid means that a call of the failed row reported usage or a cost.
	paid bool
}

// failureRun describes the part of a window that reached failurePercent.
type failureRun struct {
	rowCount, failureCount int
	startedAt              time.Time
}

// NewFailureMonitor returns the monitor of a worker that has concurrency slots.
func NewFailureMonitor(batches store.Table[store.Batch], concurrency int, log *slog.Logger) *FailureMonitor {
	return &FailureMonitor{
		batches:    batches,
		log:        log,
		windowSize: max(paidWindowSize, windowRowsPerSlot*concurrency),
		windows:    map[string]*outcomeWindow{},
	}
}

// OnTerminal records the outcome of rec, and pauses its batch in the background if the window reaches failurePercent.
// It ignores the outcomes that do not depend on the batch: a cancelled job, a job that is dead because of an outage,
// and a fallback template's answer that followed no paid call.
func (m *FailureMonitor) OnTerminal(rec *record.Record) {
	if rec.Batch == "" {
		return
	}
	startedAt, paidFailure := inspectLatestRun(rec)
	var cause string
	switch {
	case rec.State == job.Done && !rec.UsedFallbackTemplate():
	case rec.State == job.Done && paidFailure != nil:
		cause = fmt.Sprintf("a fallback template's answer after a paid call to %s failed: %s",
			paidFailure.Component, paidFailure.Reason)
	case rec.State == job.Dead && rec.Error.Type != job.Outage:
		cause = string(rec.Error.Type) + ": " + rec.Error.Message
	default:
		return
	}

	outcome := rowOutcome{startedAt: startedAt, failed: cause != ""}
	outcome.paid = outcome.failed && (rec.Usage != job.Usage{} || rec.Cost != nil && rec.Cost.Total > 0)
	run, ok := m.addOutcome(rec.Batch, outcome, rec.EndedAt)
	if !ok {
		return
	}

	key := rec.Batch
	reason := fmt.Sprintf("%d of its last %d rows failed, the latest with %s",
		run.failureCount, run.rowCount, job.TruncateString(cause, job.MaxReason))
	m.pauseWrites.Go(func() { m.pauseBatch(key, reason, run.startedAt) })
}

// inspectLatestRun returns the time of the first call since the job's latest replay, or its end time if it made none,
// and the last of those calls that failed and was paid for, or nil.
func inspectLatestRun(rec *record.Record) (startedAt time.Time, paidFailure *job.Event) {
	startedAt = rec.EndedAt
	for i, event := range slices.Backward(rec.History) {
		if event.Kind == job.EventReplay {
			break
		}
		if event.Kind != job.EventCall {
			continue
		}
		startedAt = event.At
		isPaid := event.Usage != (job.Usage{}) || event.CostUSD != nil && *event.CostUSD > 0
		if paidFailure == nil && event.Verdict != "" && isPaid {
			paidFailure = &rec.History[i]
		}
	}
	return startedAt, paidFailure
}

// addOutcome inserts outcome in the window of the batch with key.
// If outcome is a failure that brings the window to failurePercent, ok is true and the window is deleted.
func (m *FailureMonitor) addOutcome(key string, outcome rowOutcome, now time.Time) (run failureRun, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()

	window := m.windows[key]
	if window == nil {
		maps.DeleteFunc(m.windows, func(_ string, other *outcomeWindow) bool { return now.Sub(other.updatedAt) > windowTTL })
		window = &outcomeWindow{}
		m.windows[key] = window
	}
	window.updatedAt = now

	index := sort.Search(len(window.outcomes), func(i int) bool { return window.outcomes[i].startedAt.After(outcome.startedAt) })
	window.outcomes = slices.Insert(window.outcomes, index, outcome)
	window.outcomes = window.outcomes[max(len(window.outcomes)-m.windowSize, 0):]
	if !outcome.failed {
		return failureRun{}, false
	}

	run, ok = window.findFailureRun(paidWindowSize, func(outcome rowOutcome) bool { return outcome.paid })
	if !ok {
		run, ok = window.findFailureRun(m.windowSize, func(outcome rowOutcome) bool { return outcome.failed })
	}
	if ok {
		delete(m.windows, key)
	}
	return run, ok
}

// findFailureRun reports whether isCounted holds for failurePercent of the last rowCount outcomes.
func (w *outcomeWindow) findFailureRun(rowCount int, isCounted func(rowOutcome) bool) (run failureRun, ok bool) {
	if len(w.outcomes) < rowCount {
		return failureRun{}, false
	}
	recent := w.outcomes[len(w.outcomes)-rowCount:]
	run = failureRun{rowCount: rowCount, startedAt: recent[0].startedAt}
	for _, outcome := range recent {
		if isCounted(outcome) {
			run.failureCount++
		}
	}
	return run, 100*run.failureCount >= failurePercent*rowCount
}

// pauseBatch pauses the batch with key, and stores reason. It does nothing if the batch was submitted again after
// windowStart, because the cause of those failures may have been fixed.
func (m *FailureMonitor) pauseBatch(key, reason string, windowStart time.Time) {
	name := job.BatchName(key)
	isPausable := false
	_, err := m.batches.Update(context.Background(), name, func(b *store.Batch) bool {
		isPausable = b.Key == key && !b.Paused && !b.IgnoreFailures && !windowStart.Before(b.Submitted)
		if isPausable {
			b.Paused = true
			b.FailureReason = reason
		}
		return isPausable
	})
	if err != nil {
		m.log.Warn("cannot pause a batch whose rows fail", "batch", name, "error", err)
	} else if isPausable {
		m.log.Warn("batch paused", "batch", name, "reason", reason)
	}
}

// Close waits for the pauses that are being stored.
func (m *FailureMonitor) Close() { m.pauseWrites.Wait() }
