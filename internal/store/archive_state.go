package store

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/job"
)

// ArchiveState is the stored progress of a namespace's archiver, which follows the results stream.
// Package archiver describes its stages.
type ArchiveState struct {
	// StoreID is random. It lets a history database recognize the streams that it belongs to.
	StoreID string `json:"store_id,omitzero"`
	// HistoryID is the id of the namespace's history database, or empty if there is none.
	HistoryID string `json:"history_id,omitzero"`
	// HasReclaimed means that some jobs may be only in that database.
	HasReclaimed bool `json:"has_reclaimed,omitzero"`
	// ReclaimAfter is how long an archived job stays in the jobs stream. After it has been lowered,
	// nothing is reclaimed until NoReclaimUntil, because writers may still rely on the old value.
	ReclaimAfter   job.Duration `json:"reclaim_after,omitzero"`
	NoReclaimUntil time.Time    `json:"no_reclaim_until,omitzero"`

	// Owner is the worker that runs the archiver until OwnedUntil.
	Owner      string    `json:"owner,omitzero"`
	OwnedUntil time.Time `json:"owned_until,omitzero"`

	// FollowedSequence is the sequence up to which every result has been finalized.
	FollowedSequence uint64 `json:"followed_sequence,omitzero"`
	// FollowedMarks records up to where results had been finalized and, if there is a history, archived. The oldest is first.
	FollowedMarks []ProgressMark `json:"followed_marks,omitzero"`
	// ReclaimedSequence is the sequence up to which no record depends on its result.
	ReclaimedSequence uint64 `json:"reclaimed_sequence,omitzero"`
	// PurgedJobsSequence is the sequence of the jobs stream up to which no message is a valid record. See tombstone.go.
	PurgedJobsSequence uint64 `json:"purged_jobs_sequence,omitzero"`
	// TombstoneCount estimates the tombstones that reclaiming has left after that sequence.
	TombstoneCount int `json:"tombstone_count,omitzero"`
	// ReclaimedMarks holds earlier values of ReclaimedSequence, oldest first.
	ReclaimedMarks []ProgressMark `json:"reclaimed_marks,omitzero"`
}

// ProgressMark records how far the archiver had got at one time.
type ProgressMark struct {
	At             time.Time `json:"at"`
	ResultSequence uint64    `json:"result_sequence,omitzero"`
	// JobsSequence is a sequence of the jobs stream. Every result that was written before it is covered by ResultSequence.
	JobsSequence uint64 `json:"jobs_sequence,omitzero"`
}

const archiveStateKey = "state"

// cachedArchiveState is an ArchiveState and the time before it was read.
type cachedArchiveState struct {
	ArchiveState
	readAt time.Time
}

func (s *Store) getArchiveStates() Table[ArchiveState] { return NewTable[ArchiveState](s, "archive") }

// GetArchiveState reads the state of the namespace's archiver from the leader.
func (s *Store) GetArchiveState(ctx context.Context) (ArchiveState, error) {
	return s.UpdateArchiveState(ctx, func(*ArchiveState) bool { return false })
}

// UpdateArchiveState is Table.Update for the state of the namespace's archiver.
func (s *Store) UpdateArchiveState(ctx context.Context, modify func(*ArchiveState) bool) (ArchiveState, error) {
	readAt := getWallTime()
	row, err := s.getArchiveStates().Update(ctx, archiveStateKey, modify)
	if err == nil {
		s.archiveState.Store(&cachedArchiveState{ArchiveState: row.Value, readAt: readAt})
	}
	return row.Value, err
}

// getRecentArchiveState returns the cached state unless it is old. That of a namespace without a history is old sooner,
// because a worker may add a history at any time.
func (s *Store) getRecentArchiveState(ctx context.Context) (*cachedArchiveState, error) {
	if s.archiveState.Load().HistoryID == "" {
		return s.getCachedArchiveState(ctx, 500*time.Millisecond)
	}
	return s.getCachedArchiveState(ctx, s.getVerificationWindow()/4)
}

// getCachedArchiveState reads the state again unless the cached one is younger than maxAge.
func (s *Store) getCachedArchiveState(ctx context.Context, maxAge time.Duration) (*cachedArchiveState, error) {
	cached := s.archiveState.Load()
	if getWallTime().Sub(cached.readAt) < maxAge {
		return cached, nil
	}

	_, err := s.GetArchiveState(ctx)
	return s.archiveState.Load(), err
}

// GetLastMark returns the latest of FollowedMarks, or the zero mark.
func (s *ArchiveState) GetLastMark() ProgressMark {
	if len(s.FollowedMarks) == 0 {
		return ProgressMark{}
	}
	return s.FollowedMarks[len(s.FollowedMarks)-1]
}
