package maintenance

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
)

const (
	// scheduleCheckInterval is how often overdue schedules are fired, and stale markers swept.
	scheduleCheckInterval = time.Minute
	// minScheduleLateness leaves a schedule that became due more recently to the server.
	minScheduleLateness = 30 * time.Second

	// maxBodySweepInterval bounds the time between two sweeps of large bodies. They are swept every
	// KeepResults if that is shorter, but not more often than every scheduleCheckInterval.
	maxBodySweepInterval = 10 * time.Minute
)

// RecoveryOptions are the settings of RunRecovery. All are required.
type RecoveryOptions struct {
	// KeepResults is how long a done job stays readable.
	KeepResults time.Duration
	Log         *slog.Logger
}

// RunRecovery performs the store's periodic recovery and cleanup until ctx is cancelled: it fires the schedules
// that the server missed, and deletes the stale markers, the streamed text and the large bodies that nothing refers to.
// Any number of workers may run it at the same time.
func RunRecovery(ctx context.Context, jobStore *store.Store, options RecoveryOptions) {
	// schedulesCheckedUntil is the due time up to which every schedule is known to have fired.
	var schedulesCheckedUntil time.Time
	var lastBodySweep time.Time

	for timeutil.Sleep(ctx, scheduleCheckInterval) {
		now := time.Now()
		overdueCutoff := now.Add(-minScheduleLateness)
		err := jobStore.FireOverdueSchedules(ctx, schedulesCheckedUntil, overdueCutoff)
		if err == nil {
			schedulesCheckedUntil = overdueCutoff
		}

		err = errors.Join(err, jobStore.SweepStaleMarkers(ctx, overdueCutoff), jobStore.PruneChunks(ctx, overdueCutoff))
		if now.Sub(lastBodySweep) >= min(options.KeepResults, maxBodySweepInterval) {
			lastBodySweep = now
			err = errors.Join(err, jobStore.SweepBodies(ctx, now))
		}

		if err != nil && ctx.Err() == nil {
			options.Log.Warn("cannot complete store maintenance", "error", err)
		}
	}
}
