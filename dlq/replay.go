package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
)

const (
	// groupsPerSecond is how many groups of jobs a replay with a rate sends each second.
	groupsPerSecond = 10
	// maxSingleDeletes is the largest group whose dead letters are deleted one by one when a range delete is possible.
	maxSingleDeletes = 16
)

// ReplayOptions configure a replay.
type ReplayOptions struct {
	// DryRun only counts the dead letters.
	DryRun bool
	// FromStart also runs the finished steps again.
	FromStart bool
	// Rate is the maximum number of jobs per second. Zero means no limit.
	Rate float64
	// Force continues even if most of the replayed jobs die again.
	Force bool
	// Progress, unless nil, is called with the report so far after each group of dead letters.
	Progress func(Report)
}

// Replay makes the jobs of the dead letters that filter selects pending again, and deletes those dead letters.
// It is safe to interrupt, and to run twice at once. It stops with store.ErrFull if the storage lacks the capacity
// for the jobs to finish.
func (q *Queue) Replay(ctx context.Context, filter Filter, options ReplayOptions) (Report, error) {
	run := replayRun{
		queue:          q,
		options:        options,
		report:         Report{DryRun: options.DryRun},
		kind:           filter.getKind(),
		canDeleteRange: len(filter.IDs) == 0 && filter.Since == 0 && filter.OlderThan == 0,
	}
	if options.Rate < 0 || math.IsNaN(options.Rate) {
		return run.report, fmt.Errorf("%w: rate must be zero or more, got %g", job.ErrInvalid, options.Rate)
	}
	var err error
	run.pipelines, err = q.store.Pipelines().ListNames(ctx)
	if err != nil {
		return run.report, err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // This ends the subscription to results.
	run.startedAt = time.Now()
	if err := run.watchResults(ctx); err != nil {
		return run.report, err
	}

	err = q.forEachChunk(ctx, filter, 0, func(chunk []*store.DeadLetter) error { return run.replayChunk(ctx, chunk) })
	if errors.Is(err, errMostJobsDied) {
		run.report.Stopped = true
		return run.report, nil
	}
	return run.report, err
}

// replayRun is the state of one call of Replay.
type replayRun struct {
	queue     *Queue
	options   ReplayOptions
	report    Report
	startedAt time.Time
	// pipelines holds the sorted names of the registered pipelines.
	pipelines []string
	// window is nil if the replay does not wait for results.
	window *replayWindow
	kind   store.DeadLetterKind
	// canDeleteRange means that every dead letter of kind so far has been replayed, so that one request can delete them all.
	canDeleteRange bool
}

// watchResults sets r.window, unless the replay is a dry run or forced, or no worker is running to produce results.
func (r *replayRun) watchResults(ctx context.Context) error {
	if r.options.DryRun || r.options.Force {
		return nil
	}
	workerReports, err := r.queue.store.CollectReports(ctx)
	if len(workerReports) == 0 {
		return err
	}
	r.window = newReplayWindow()
	return r.queue.store.SubscribeToResults(ctx, r.window.recordResult)
}

// replayChunk replays the dead letters in chunk that can run, one group at a time.
func (r *replayRun) replayChunk(ctx context.Context, chunk []*store.DeadLetter) error {
	matchedCount := len(chunk)
	remaining := slices.DeleteFunc(chunk, func(deadLetter *store.DeadLetter) bool {
		_, isRegistered := slices.BinarySearch(r.pipelines, deadLetter.Pipeline)
		return isUndecodable(&deadLetter.Record) || !isRegistered
	})
	r.report.Matched += matchedCount
	r.report.Skipped += matchedCount - len(remaining)
	if r.report.Skipped > 0 {
		r.canDeleteRange = false
	}
	if r.options.DryRun {
		return nil
	}

	for len(remaining) > 0 {
		group, err := r.waitForNextGroup(ctx, remaining)
		if err != nil {
			return err
		}
		if err := r.replayGroup(ctx, group); err != nil {
			return err
		}
		remaining = remaining[len(group):]
		if r.options.Progress != nil {
			r.options.Progress(r.report)
		}
	}
	return nil
}

// waitForNextGroup returns the prefix of deadLetters that the rate and the window allow next, which is never empty.
// A group holds either only webhook deliveries or none.
func (r *replayRun) waitForNextGroup(ctx context.Context, deadLetters []*store.DeadLetter) ([]*store.DeadLetter, error) {
	group := deadLetters
	if r.options.Rate > 0 {
		groupSize := min(max(r.options.Rate/groupsPerSecond, 1), float64(len(group)))
		group = group[:int(groupSize)]
		dueAfter := time.Duration(float64(r.report.Replayed) / r.options.Rate * float64(time.Second))
		if !timeutil.Sleep(ctx, dueAfter-time.Since(r.startedAt)) {
			return nil, ctx.Err()
		}
	}

	isDelivery := group[0].Delivery
	boundary := slices.IndexFunc(group, func(deadLetter *store.DeadLetter) bool { return deadLetter.Delivery != isDelivery })
	if boundary >= 0 {
		group = group[:boundary]
	}

	if !r.usesWindow(group) {
		return group, nil
	}
	admittedCount, err := r.window.waitForAdmission(ctx, group)
	return group[:admittedCount], err
}

// usesWindow reports whether the replay waits for the results of group. A webhook delivery publishes no result.
func (r *replayRun) usesWindow(group []*store.DeadLetter) bool {
	return r.window != nil && !group[0].Delivery
}

// replayGroup requeues the jobs of group and deletes their dead letters. If the storage has capacity for only
// some of the jobs, it replays those and returns store.ErrFull.
func (r *replayRun) replayGroup(ctx context.Context, group []*store.DeadLetter) error {
	reservedCount, capacityErr := r.queue.reserveCapacity(len(group))
	if reservedCount == 0 {
		return capacityErr
	}
	group = group[:reservedCount]

	var onNoResult func(id string)
	if r.usesWindow(group) {
		onNoResult = r.window.removeJob
	}
	reset := func(rec *store.StoredRecord) { rec.ResetForReplay(r.options.FromStart, time.Now()) }
	requeuedCount, err := r.queue.requeueJobs(ctx, group, reset, onNoResult)
	r.report.Replayed += requeuedCount
	if err != nil {
		return err
	}

	if r.canDeleteRange && len(group) > maxSingleDeletes {
		err = r.queue.store.DeleteDeadLettersUpTo(ctx, r.kind, group[len(group)-1].Seq)
	} else {
		err = r.queue.deleteDeadLetters(ctx, group)
	}
	return cmp.Or(err, capacityErr)
}
