package store

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/job"
)

// TerminateJob ends a job without holding its lease, as a cancel or an expiry does. It commits the terminal state of rec,
// finalizes the job and cancels its call in flight. retention is as in Change.
//
// Unless countedState is empty, it adds a stale marker for the job's entry, which the backlog counts in that state.
// The marker is written first, so that a worker which sees the result also finds the marker.
func (s *Store) TerminateJob(ctx context.Context, rec *StoredRecord, countedState job.State, retention time.Duration) error {
	jobQueue := GetQueue(&rec.Record, StageNew)
	if countedState != "" {
		marker := jsapi.Message{Subject: s.getStaleMarkerSubject(jobQueue, countedState, jsapi.FormatToken(rec.DispatchToken))}
		if err := s.sendAndWait(ctx, newPlainWrite(ctx, recordWrite, marker))[0]; err != nil {
			return err
		}
	}

	err := s.Commit(ctx, Change{Record: rec, Retention: retention})
	if errors.Is(err, ErrSuperseded) && countedState != "" && !s.isCancelledUnder(ctx, rec.ID, rec.DispatchToken) {
		_ = s.DeleteStaleMarker(ctx, jobQueue, rec.DispatchToken) // after an error, SweepStaleMarkers deletes it
	}
	if err != nil {
		return err
	}

	s.Terminations().Send(rec.DispatchToken)
	return s.FinalizeJob(ctx, rec)
}

// isCancelledUnder reports whether job id is known to be cancelled with dispatchToken, so that its stale marker is needed.
func (s *Store) isCancelledUnder(ctx context.Context, id string, dispatchToken uint64) bool {
	current, err := s.GetUnarchived(ctx, id)
	return err == nil && current.State == job.Cancelled && current.DispatchToken == dispatchToken
}
