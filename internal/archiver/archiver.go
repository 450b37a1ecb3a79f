// Package archiver follows the results stream, and derives from it everything that outlasts a job's run.
// One worker of a namespace runs it at a time, and each result passes through these stages:
//
//  1. follow.go writes the job's dead letter and webhook job if they are missing, and its row in the history if there is one.
//  2. reclaim.go, some minutes later, removes the job's record from the jobs stream, and finally the result itself.
//
// Every stage is idempotent, and each transaction of the history is conditional on its progress. Two workers that
// run the archiver at once therefore only waste work.
package archiver

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

const (
	// ownershipDuration is how long a worker remains the one that runs the archiver, after it last had work.
	ownershipDuration = 5 * time.Second
	// roundInterval is the time between two rounds. It lets results accumulate, so that they share a transaction.
	roundInterval = 200 * time.Millisecond
	// idleInterval replaces it after a round that found nothing to do, or failed.
	idleInterval = time.Second
	// drainTimeout bounds the archiving of the last results at a shutdown.
	drainTimeout = 3 * time.Second
)

// Options are the settings of an Archiver.
type Options struct {
	WorkerID string
	// Database is nil if this worker has no history database open.
	Database history.Database
	// Serve starts to answer the requests of clients from Database, which has databaseID. It is nil if another part of the process does.
	Serve func(databaseID string) (stop func(), err error)
	// SharesServerDisk means that Database is on the disk of the NATS server, which it must not fill.
	SharesServerDisk bool
	// AdoptsHistory accepts Database even if it lacks jobs that the namespace has archived, or belongs to other streams.
	AdoptsHistory bool
	// ReclaimAfter is how long an archived job stays in the jobs stream.
	ReclaimAfter time.Duration
	// StreamResults is how many archived results stay in the results stream.
	StreamResults int
	Log           *slog.Logger
}

// Archiver is one worker's archiver.
type Archiver struct {
	store   *store.Store
	options Options
	// archive is nil if options.Database is.
	archive history.Archive
	// databaseID is empty until Attach has succeeded.
	databaseID atomic.Pointer[string]

	// stopServing is nil unless options.Serve has started a service that is still running.
	stopServing atomic.Pointer[func()]

	roundRequests chan struct{}
	// isReclaiming makes the follower keep the ownership while the reclaimer works.
	isReclaiming atomic.Bool
	// followErr is the error of the last round, or nil.
	followErr atomic.Pointer[error]

	// appendMu orders the transactions of the follower and of the reclaimer.
	appendMu sync.Mutex
}

// New returns an Archiver that does nothing until Attach or Run is called.
func New(jobStore *store.Store, options Options) *Archiver {
	a := &Archiver{store: jobStore, options: options, roundRequests: make(chan struct{}, 1)}
	if options.Database != nil {
		a.archive = boundedArchive{Archive: options.Database.GetArchive(jobStore.Namespace())}
	}
	a.databaseID.Store(new(""))
	return a
}

// GetError returns why this worker's latest round of archiving failed, or nil.
func (a *Archiver) GetError() error {
	if err := a.followErr.Load(); err != nil {
		return *err
	}
	return nil
}

// Run archives and reclaims until ctx ends. It then archives the remaining results, for at most drainTimeout.
func (a *Archiver) Run(ctx context.Context) {
	err := a.store.ArchiveRequests().Listen(ctx, func(struct{}) { a.requestRound() })
	if err != nil {
		a.options.Log.Warn("cannot subscribe to archive requests", "error", err)
	}

	var reclaimer sync.WaitGroup
	reclaimer.Go(func() { a.runReclaimer(ctx) })
	a.runFollower(ctx)
	reclaimer.Wait()

	if a.store.IsConnected() && a.GetError() == nil {
		drainCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
		defer cancel()
		a.drainResults(drainCtx)
	}
}

// requestRound ends the follower's wait for its next round. It never blocks.
func (a *Archiver) requestRound() {
	select {
	case a.roundRequests <- struct{}{}:
	default:
	}
}

func (a *Archiver) runFollower(ctx context.Context) {
	for {
		outcome, err := a.followResults(ctx)
		if ctx.Err() != nil {
			return
		}
		a.recordError(err)

		delay := idleInterval
		switch {
		case err != nil:
		case outcome == hasMore:
			continue
		case outcome == caughtUp:
			delay = roundInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-a.roundRequests:
		case <-time.After(delay):
		}
	}
}

// drainResults follows the remaining results, and gives up the ownership so that another worker need not wait for it.
func (a *Archiver) drainResults(ctx context.Context) {
	outcome := hasMore
	var err error
	for outcome == hasMore && err == nil {
		outcome, err = a.followResults(ctx)
	}

	_, _ = a.store.UpdateArchiveState(ctx, func(state *store.ArchiveState) bool { // after an error, the ownership expires
		isOwner := state.Owner == a.options.WorkerID
		if isOwner {
			state.Owner = ""
			state.OwnedUntil = time.Time{}
		}
		return isOwner
	})
}

// recordError stores the outcome of a round, and logs it if the previous round had the other outcome.
func (a *Archiver) recordError(err error) {
	hadFailed := a.GetError() != nil
	a.followErr.Store(&err)
	switch {
	case err != nil && !hadFailed:
		a.options.Log.Warn("cannot archive finished jobs; they stay in JetStream", "error", err)
	case err == nil && hadFailed:
		a.options.Log.Info("archiving finished jobs again")
	}
}

// canOwn reports whether this worker has the namespace's history open, or needs none, and no other worker is the owner.
func (a *Archiver) canOwn(state *store.ArchiveState) bool {
	isAvailable := state.Owner == a.options.WorkerID || time.Now().After(state.OwnedUntil)
	databaseID := *a.databaseID.Load()
	isAttached := a.archive == nil || databaseID != ""
	return isAvailable && isAttached && state.HistoryID == databaseID
}

// acquireOwnership takes or renews the ownership, unless state shows that most of it remains. It updates state.
func (a *Archiver) acquireOwnership(ctx context.Context, state *store.ArchiveState) (isOwner bool, err error) {
	if state.Owner == a.options.WorkerID && time.Until(state.OwnedUntil) > ownershipDuration/2 {
		return true, nil
	}

	*state, err = a.store.UpdateArchiveState(ctx, func(stored *store.ArchiveState) bool {
		isOwner = a.canOwn(stored)
		if isOwner {
			stored.Owner = a.options.WorkerID
			stored.OwnedUntil = time.Now().Add(ownershipDuration)
			a.applyReclaimAfter(stored)
		}
		return isOwner
	})
	return isOwner && err == nil, err
}

// applyReclaimAfter stores this worker's Options.ReclaimAfter in state, from which every writer takes its verification window.
func (a *Archiver) applyReclaimAfter(state *store.ArchiveState) {
	previous := time.Duration(state.ReclaimAfter)
	if previous > a.options.ReclaimAfter {
		state.NoReclaimUntil = time.Now().Add(previous)
	}
	state.ReclaimAfter = job.Duration(a.options.ReclaimAfter)
}
