package store

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/job"
)

// The backlog is counted from dispatch messages. When a job is terminated or promoted, its entry
// stays in its queue until a worker fetches it. A stale marker is an empty message that subtracts
// such an entry from the count. The worker that skips the entry deletes it.

// getStaleMarkerSubject returns the subject of the marker for the entry with dispatchToken, which
// the backlog counts in countedState. Either may be "*". For a job of a batch the subject includes
// the class, so that one purge deletes the batch's markers.
func (s *Store) getStaleMarkerSubject(jobQueue Queue, countedState job.State, dispatchToken string) string {
	suffix := dispatchToken
	if _, ok := BatchKey(jobQueue.Class); ok {
		suffix = jsapi.EscapeToken(jobQueue.Class) + "." + dispatchToken
	}
	return s.names.staleMarkerPrefix + jsapi.EscapeToken(jobQueue.Pipeline) + "." + string(countedState) + "." + suffix
}

// DeleteStaleMarker deletes the stale marker of the entry of jobQueue with dispatchToken, if there is one.
func (s *Store) DeleteStaleMarker(ctx context.Context, jobQueue Queue, dispatchToken uint64) error {
	sequence, err := s.findStaleMarker(ctx, jobQueue, dispatchToken)
	if sequence != 0 {
		_, err = s.client.DeleteMessage(ctx, s.names.jobsStream, sequence)
	}
	return err
}

// findStaleMarker returns the sequence of the stale marker of the entry of jobQueue with dispatchToken, or zero if there is none.
func (s *Store) findStaleMarker(ctx context.Context, jobQueue Queue, dispatchToken uint64) (sequence uint64, err error) {
	filter := s.getStaleMarkerSubject(jobQueue, "*", jsapi.FormatToken(dispatchToken))
	marker, err := s.client.GetLastMessage(ctx, s.names.jobsStream, filter)
	if errors.Is(err, ErrNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return marker.Sequence, nil
}

// SweepStaleMarkers deletes the markers whose entries are gone, which remain if a termination is interrupted or races with
// a worker. Those are the markers from before storedBefore that precede every dispatch message and schedule of their pipeline.
func (s *Store) SweepStaleMarkers(ctx context.Context, storedBefore time.Time) error {
	markerCount, _, err := s.client.CountMessages(ctx, s.names.jobsStream, s.names.staleMarkerPrefix+">", 0)
	if markerCount == 0 {
		return err
	}
	pipelines, err := s.Pipelines().ListNames(ctx)
	if err != nil {
		return err
	}
	lastSequence, err := s.GetLastJobSequence(ctx)
	if err == nil {
		lastSequence, err = s.client.FindSequenceBefore(ctx, s.names.jobsStream, storedBefore, lastSequence)
	}

	for i := 0; i < len(pipelines) && err == nil; i++ {
		err = s.sweepPipelineMarkers(ctx, pipelines[i], lastSequence)
	}
	return err
}

func (s *Store) sweepPipelineMarkers(ctx context.Context, pipeline string, lastSequence uint64) error {
	filterSuffix := jsapi.EscapeToken(pipeline) + ".>"
	markers, err := s.client.ScanMessages(ctx, s.names.jobsStream, s.names.staleMarkerPrefix+filterSuffix, 0, 1)
	if len(markers) == 0 {
		return err
	}

	for _, prefix := range []string{s.names.schedulePrefix, s.names.dispatchPrefix} {
		oldest, err := s.client.ScanMessages(ctx, s.names.jobsStream, prefix+filterSuffix, 0, 1)
		if err != nil {
			return err
		}
		if len(oldest) > 0 {
			lastSequence = min(lastSequence, oldest[0].Sequence)
		}
	}

	if markers[0].Sequence > lastSequence {
		return nil
	}
	return s.client.PurgeUpTo(ctx, s.names.jobsStream, s.names.staleMarkerPrefix+filterSuffix, lastSequence)
}
