package dlq

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
)

const (
	// A round of maintenance runs every quarter of RedriveAfter, within these bounds.
	minRoundInterval = 100 * time.Millisecond
	maxRoundInterval = 5 * time.Second
	// maxIntervalAfterRedrive bounds the wait after a round that redrove jobs, because more may be due.
	maxIntervalAfterRedrive = time.Second
	// A purge runs every half of Keep, and at least this often.
	maxPurgeInterval = time.Minute

	redriveLeaseTable = "redrive"
)

// MaintenanceOptions configure RunMaintenance.
type MaintenanceOptions struct {
	WorkerID string
	// Lease is how long a worker remains the only one that redrives a pipeline, after it last did so.
	Lease time.Duration
	// NoRedrive disables redrives.
	NoRedrive bool
	// RedriveAfter is the minimum age of a dead letter that is redriven.
	RedriveAfter time.Duration
	// Keep is the age at which dead letters are purged. Zero means never.
	Keep    time.Duration
	Monitor RecoveryMonitor
	Log     *slog.Logger
}

// RunMaintenance redrives the dead letters that are due and purges those older than options.Keep, until ctx ends.
// Every worker runs it.
func (q *Queue) RunMaintenance(ctx context.Context, options MaintenanceOptions) {
	redriver := NewRedriver(q, options.RedriveAfter, options.Monitor, func(ctx context.Context, pipeline string) (bool, error) {
		return q.acquireRedriveLease(ctx, pipeline, options.WorkerID, options.Lease)
	})
	roundInterval := min(max(options.RedriveAfter/4, minRoundInterval), maxRoundInterval)
	purgeInterval := min(options.Keep/2, maxPurgeInterval)

	delay := roundInterval
	purgedAt := time.Now()
	for timeutil.Sleep(ctx, delay) {
		var redrivenCount int
		var redriveErr, purgeErr error
		if !options.NoRedrive {
			redrivenCount, redriveErr = redriver.RedriveDue(ctx)
		}
		delay = roundInterval
		if redrivenCount > 0 {
			options.Log.Info("redrove dead letters", "count", redrivenCount)
			delay = min(roundInterval, maxIntervalAfterRedrive)
		}

		if options.Keep > 0 && time.Since(purgedAt) >= purgeInterval {
			_, purgeErr = q.Purge(ctx, Filter{OlderThan: options.Keep}, false)
			purgedAt = time.Now()
		}

		if err := errors.Join(redriveErr, purgeErr); err != nil && ctx.Err() == nil {
			options.Log.Warn("cannot redrive or purge dead letters", "error", err)
		}
	}
}

// redriveLease is the stored record of which worker redrives a pipeline.
type redriveLease struct {
	WorkerID  string    `json:"worker"`
	ExpiresAt time.Time `json:"until"`
}

// acquireRedriveLease takes or renews the lease of pipeline for duration, and reports whether workerID holds it.
func (q *Queue) acquireRedriveLease(ctx context.Context, pipeline, workerID string, duration time.Duration) (bool, error) {
	leases := store.NewTable[redriveLease](q.store, redriveLeaseTable)
	row, err := leases.Update(ctx, pipeline, func(lease *redriveLease) bool {
		isAvailable := lease.WorkerID == workerID || time.Now().After(lease.ExpiresAt)
		if isAvailable {
			*lease = redriveLease{WorkerID: workerID, ExpiresAt: time.Now().Add(duration)}
		}
		return isAvailable
	})
	return err == nil && row.Value.WorkerID == workerID, err
}
