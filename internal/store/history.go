package store

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/records"
)

// GetHistory returns the namespace's history, or nil if it has none or after an error.
func (s *Store) GetHistory(ctx context.Context) (history.Service, error) {
	state, err := s.getRecentArchiveState(ctx)
	if err != nil || state.HistoryID == "" {
		return nil, err
	}
	return s.getRemoteHistory(state.HistoryID), nil
}

// remoteHistory is the client of the history database with databaseID.
type remoteHistory struct {
	databaseID string
	*history.Remote
}

// getRemoteHistory returns the same Remote for as long as databaseID is the same, so that its limits apply to all callers.
func (s *Store) getRemoteHistory(databaseID string) history.Service {
	for {
		current := s.remoteHistory.Load()
		if current != nil && current.databaseID == databaseID {
			return current.Remote
		}
		remote := history.NewRemote(s.client.Conn(), s.names.namespace, databaseID)
		s.remoteHistory.CompareAndSwap(current, &remoteHistory{databaseID: databaseID, Remote: remote})
	}
}

// idCheck is one caller's query of the history for ids. Concurrent queries share a request.
type idCheck struct {
	ids     []string
	service history.Service
	// archivedIDs and err are set before done is closed. archivedIDs includes the ids of other checks.
	archivedIDs map[string]bool
	err         error
	done        chan struct{}
}

func (c *idCheck) getSize() (messageCount, byteCount int) { return len(c.ids), 0 }

// findArchivedIDs returns a set that has those of ids which were in the history at checkedAt.
func (s *Store) findArchivedIDs(ctx context.Context, ids []string) (isArchived map[string]bool, checkedAt time.Time, err error) {
	state, err := s.getRecentArchiveState(ctx)
	if err != nil || state.HistoryID == "" {
		return nil, state.readAt, err
	}

	checkedAt = getWallTime()
	check := &idCheck{ids: ids, service: s.getRemoteHistory(state.HistoryID), done: make(chan struct{})}
	s.idChecks.addItems(check)
	select {
	case <-check.done:
		return check.archivedIDs, checkedAt, check.err
	case <-ctx.Done():
		return nil, checkedAt, ctx.Err()
	}
}

func (s *Store) flushIDChecks(checks []*idCheck) {
	var ids []string
	for _, check := range checks {
		ids = append(ids, check.ids...)
	}

	foundIDs, err := checks[len(checks)-1].service.FindIDs(s.client.Context(), ids)
	archivedIDs := make(map[string]bool, len(foundIDs))
	for _, id := range foundIDs {
		archivedIDs[id] = true
	}

	for _, check := range checks {
		check.archivedIDs = archivedIDs
		check.err = err
		close(check.done)
	}
}

// fillFromHistory sets each nil element of recs to the archived job with the id at the same index, if there is one.
// verifiedAt precedes the reads that found no record.
func (s *Store) fillFromHistory(ctx context.Context, ids []string, recs []*StoredRecord, verifiedAt time.Time) error {
	var missingIDs []string
	for i, rec := range recs {
		if rec == nil {
			missingIDs = append(missingIDs, ids[i])
		}
	}
	if missingIDs == nil {
		return nil
	}

	service, err := s.GetHistory(ctx)
	if service == nil {
		return err
	}
	archivedJobs, err := service.GetJobs(ctx, missingIDs)
	if err != nil {
		return err
	}
	jobsByID := make(map[string]*history.Job, len(archivedJobs))
	for i := range archivedJobs {
		jobsByID[archivedJobs[i].ID] = &archivedJobs[i]
	}

	for i, id := range ids {
		archived := jobsByID[id]
		if recs[i] != nil || archived == nil {
			continue
		}
		recs[i] = &StoredRecord{VerifiedAt: verifiedAt}
		recs[i].Record, err = decodeArchivedJob(archived)
		if err != nil {
			return err
		}
		recs[i].markStored()
	}
	return nil
}

func decodeArchivedJob(archived *history.Job) (record.Record, error) {
	rec, err := records.DecodeResult(archived.Private, archived.Result)
	if err != nil {
		return rec, fmt.Errorf("reading job %q from the history: %w", archived.ID, err)
	}

	rec.Input.JSON = archived.Input
	for _, body := range rec.Bodies() {
		body.IsArchived = body.Object != ""
	}
	return rec, nil
}

// readArchivedBodies sets the JSON of those bodies of rec, from index firstBody on, that have an Object and no JSON.
// It returns ErrBodyLost unless the history has them.
func (s *Store) readArchivedBodies(ctx context.Context, rec *record.Record, firstBody int) error {
	service, err := s.GetHistory(ctx)
	if service == nil {
		return cmp.Or(err, ErrBodyLost)
	}
	archived, err := service.GetWholeJob(ctx, rec.ID)
	if archived == nil {
		return cmp.Or(err, ErrBodyLost)
	}
	whole, err := decodeArchivedJob(archived)
	if err != nil {
		return err
	}

	jsonByObject := map[string]json.RawMessage{}
	for _, body := range whole.Bodies() {
		jsonByObject[body.Object] = body.JSON
	}
	for _, body := range rec.Bodies()[firstBody:] {
		if !isUnfetched(body) {
			continue
		}
		body.JSON = jsonByObject[body.Object]
		if body.JSON == nil {
			err = ErrBodyLost
		}
	}
	return err
}
