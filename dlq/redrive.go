package dlq

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/store"
)

// redriveChunkSize is how many dead letters of one kind a round of redrives reads.
const redriveChunkSize = chunkSize / 2

// RecoveryMonitor tells a Redriver whether a step works again.
type RecoveryMonitor interface {
	// GetLastSuccess returns when a call of the step last succeeded. isServed is false if this worker does not serve the pipeline.
	GetLastSuccess(pipeline, step string) (lastSuccess time.Time, isServed bool)
	// RequestProbes requests synthetic probes of the step's components, and reports whether one of them needs a job as its probe.
	RequestProbes(pipeline, step string) (needsJob bool)
}

// Redriver replays the dead letters of transient failures once the step that failed has succeeded again.
// It is not safe for concurrent use.
type Redriver struct {
	queue   *Queue
	minAge  time.Duration
	monitor RecoveryMonitor
	// acquireLease reports whether this worker is the one that may redrive pipeline at present.
	acquireLease func(ctx context.Context, pipeline string) (bool, error)

	// lastSequence is where the dead-letter stream ended when cursors was last updated.
	lastSequence uint64
	// cursors has an entry for each kind of dead letter: a combination of pipeline, error type and component.
	cursors map[store.DeadLetterKind]*redriveCursor
}

// redriveCursor is a Redriver's progress through the dead letters of one kind.
type redriveCursor struct {
	// afterSequence is the sequence up to which every dead letter has been redriven or skipped.
	afterSequence uint64
	// next is the oldest dead letter that waits for a redrive, or nil if that is not known.
	// The later ones are more recent, so they are not read until it is due.
	next *store.DeadLetter
	// isIdle means that there is no dead letter after afterSequence.
	isIdle bool
	// probedAt is when a dead letter of this kind was last redriven as a probe.
	probedAt time.Time
}

// NewRedriver returns a Redriver for the dead letters in queue that are at least minAge old.
// It redrives a pipeline only while acquireLease returns true for it.
func NewRedriver(
	queue *Queue, minAge time.Duration, monitor RecoveryMonitor, acquireLease func(context.Context, string) (bool, error),
) *Redriver {
	return &Redriver{
		queue: queue, minAge: minAge, monitor: monitor, acquireLease: acquireLease,
		cursors: map[store.DeadLetterKind]*redriveCursor{},
	}
}

// RedriveDue runs one round: it redrives up to a chunk of the due dead letters of each kind, and returns their total.
func (r *Redriver) RedriveDue(ctx context.Context) (int, error) {
	err := r.updateCursors(ctx)

	totalCount := 0
	for kind, cursor := range r.cursors {
		if cursor.isIdle {
			continue
		}
		processKind := r.redriveNextChunk
		if cursor.next != nil && !r.isDue(cursor.next) {
			processKind = r.probeRecovery
		}
		redrivenCount, redriveErr := processKind(ctx, kind, cursor)
		totalCount += redrivenCount
		err = errors.Join(err, redriveErr)
	}
	return totalCount, err
}

// updateCursors adds and reactivates cursors if a dead letter has been written since the previous call.
func (r *Redriver) updateCursors(ctx context.Context) error {
	lastSequence, err := r.queue.store.GetLastDeadLetterSequence(ctx)
	if err != nil || lastSequence == r.lastSequence {
		return err
	}
	countsByKind, err := r.queue.store.CountDeadLetters(ctx)
	if err == nil {
		r.lastSequence = lastSequence
	}

	for kind := range countsByKind {
		if cursor, ok := r.cursors[kind]; ok {
			cursor.isIdle = false
			continue
		}
		_, isServed := r.monitor.GetLastSuccess(kind.Pipeline, "")
		if isServed && kind.Component != "" {
			r.cursors[kind] = &redriveCursor{}
		}
	}
	return err
}

// isDue reports whether deadLetter is at least r.minAge old, and the step at which it failed has succeeded since.
func (r *Redriver) isDue(deadLetter *store.DeadLetter) bool {
	lastSuccess, _ := r.monitor.GetLastSuccess(deadLetter.Pipeline, deadLetter.Error.Step)
	return time.Since(deadLetter.EndedAt) >= r.minAge && lastSuccess.After(deadLetter.EndedAt)
}

func isPastDeadline(deadLetter *store.DeadLetter) bool {
	return !deadLetter.Deadline.IsZero() && time.Now().After(deadLetter.Deadline)
}

// redriveNextChunk reads the dead letters after cursor, and redrives them up to the first that is not due.
// It returns how many it redrove.
func (r *Redriver) redriveNextChunk(ctx context.Context, kind store.DeadLetterKind, cursor *redriveCursor) (int, error) {
	chunk, err := r.queue.store.ListDeadLetters(ctx, kind, cursor.afterSequence, redriveChunkSize)
	cursor.next = nil
	cursor.isIdle = err == nil && len(chunk) == 0
	if len(chunk) == 0 {
		return 0, err
	}

	chunkEnd := chunk[len(chunk)-1].Seq
	candidates := slices.DeleteFunc(chunk, func(deadLetter *store.DeadLetter) bool {
		return !deadLetter.WillRetry || isPastDeadline(deadLetter)
	})
	dueCount := 0
	for dueCount < len(candidates) && r.isDue(candidates[dueCount]) {
		dueCount++
	}

	redrivenCount := 0
	if dueCount > 0 {
		hasLease, leaseErr := r.acquireLease(ctx, kind.Pipeline)
		if !hasLease {
			return 0, leaseErr
		}
		// If the storage is nearly full, the dead letters without a reservation wait for a later round.
		dueCount, _ = r.queue.reserveCapacity(dueCount)
		redrivenCount, err = r.redriveAll(ctx, candidates[:dueCount])
	}
	if err != nil {
		return redrivenCount, err
	}

	cursor.afterSequence = chunkEnd
	if dueCount < len(candidates) {
		cursor.next = candidates[dueCount]
		cursor.afterSequence = cursor.next.Seq - 1
	}
	return redrivenCount, nil
}

// probeRecovery requests probes of the step at which cursor.next failed, because no other call has shown that it works.
// If only a job can be the probe, it redrives that one dead letter. It returns how many it redrove.
func (r *Redriver) probeRecovery(ctx context.Context, kind store.DeadLetterKind, cursor *redriveCursor) (int, error) {
	deadLetter := cursor.next
	age := time.Since(deadLetter.EndedAt)
	if age < r.minAge {
		return 0, nil
	}
	cursor.next = nil // The next round reads it again, because it may be replayed, purged or past its deadline by then.
	hasLease, err := r.acquireLease(ctx, kind.Pipeline)
	if !hasLease {
		return 0, err
	}

	needsJob := r.monitor.RequestProbes(deadLetter.Pipeline, deadLetter.Error.Step)
	// A job has few redrives, so each one that it uses as a probe waits four times as long as the previous one.
	minProbeAge := r.minAge << (2 * deadLetter.Redrives)
	if !needsJob || age < minProbeAge || time.Since(cursor.probedAt) < r.minAge || isPastDeadline(deadLetter) {
		return 0, nil
	}
	reservedCount, _ := r.queue.reserveCapacity(1)
	if reservedCount == 0 {
		return 0, nil
	}

	cursor.probedAt = time.Now()
	return r.redriveAll(ctx, []*store.DeadLetter{deadLetter})
}

func (r *Redriver) redriveAll(ctx context.Context, deadLetters []*store.DeadLetter) (int, error) {
	redrivenCount, err := r.queue.requeueJobs(ctx, deadLetters, resetForRedrive, nil)
	if err != nil {
		return redrivenCount, err
	}
	return redrivenCount, r.queue.deleteDeadLetters(ctx, deadLetters)
}

// resetForRedrive makes rec pending again. It keeps rec.Deadline, which only an operator's replay removes.
func resetForRedrive(rec *store.StoredRecord) {
	deadline := rec.Deadline
	rec.ResetForReplay(false, time.Now())
	rec.Deadline = deadline
	rec.Redrives++
}
