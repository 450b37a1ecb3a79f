package client

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/store"
)

const (
	// historyStatusTimeout keeps a database that hangs from delaying a status.
	historyStatusTimeout = time.Second
	// maxHealthyArchiveDelay is how long a result may wait to be archived while the history's state is HistoryOK.
	maxHealthyArchiveDelay = 30 * time.Second
)

// HistoryState says whether finished jobs are being archived.
type HistoryState string

const (
	// HistoryOff means that the namespace has no history database, so finished jobs stay in JetStream.
	HistoryOff HistoryState = "off"
	// HistoryOK means that finished jobs are archived promptly.
	HistoryOK HistoryState = "ok"
	// HistoryBehind means that the database can be read, but that archiving fails or is more than 30 seconds late.
	HistoryBehind HistoryState = "behind"
	// HistoryUnavailable means that the database does not answer. Stored jobs still run, but a job with an id is refused.
	HistoryUnavailable HistoryState = "unavailable"
)

// HistoryStatus is the state of the history, which is the SQL archive of finished jobs.
type HistoryStatus struct {
	State HistoryState `json:"state"`
	// Backlog counts the results that have not been archived. While the database is unavailable, it is an upper bound.
	Backlog int `json:"backlog"`
	// Reason explains HistoryBehind and HistoryUnavailable.
	Reason string `json:"reason,omitzero"`
}

// History returns the state of the history.
func (c *Client) History(ctx context.Context) (HistoryStatus, error) {
	status, err := c.measureHistory(ctx)
	if err != nil {
		return status, err
	}
	reports, err := c.store.CollectReports(ctx)
	status.addWorkerErrors(reports)
	return status, err
}

// measureHistory compares the history's progress with the results stream.
func (c *Client) measureHistory(ctx context.Context) (HistoryStatus, error) {
	// This read refreshes the cached state, which may be from before a worker attached its history.
	state, err := c.store.GetArchiveState(ctx)
	if err != nil {
		return HistoryStatus{}, err
	}
	service, err := c.store.GetHistory(ctx)
	if service == nil {
		return HistoryStatus{State: HistoryOff}, err
	}
	lastSequence, err := c.store.GetLastResultSequence(ctx)
	if err != nil {
		return HistoryStatus{}, err
	}

	progressCtx, cancel := context.WithTimeout(ctx, historyStatusTimeout)
	defer cancel()
	progress, progressErr := service.GetProgress(progressCtx)
	if progressErr != nil {
		backlog := countAfter(state.GetLastMark().ResultSequence, lastSequence)
		return HistoryStatus{State: HistoryUnavailable, Backlog: backlog, Reason: progressErr.Error()}, nil
	}

	status := HistoryStatus{State: HistoryOK, Backlog: countAfter(progress.ResultSequence, lastSequence)}
	if status.Backlog == 0 {
		return status, nil
	}
	oldest, err := c.store.GetNextResultTime(ctx, progress.ResultSequence)
	if !oldest.IsZero() && time.Since(oldest) > maxHealthyArchiveDelay {
		status.State = HistoryBehind
		status.Reason = "the results since " + oldest.UTC().Format(time.RFC3339) + " have not been archived"
	}
	return status, err
}

func countAfter(sequence, lastSequence uint64) int {
	return int(lastSequence - min(sequence, lastSequence))
}

// addWorkerErrors updates s if one of the workers in reports cannot archive.
func (s *HistoryStatus) addWorkerErrors(reports []store.Report) {
	for _, report := range reports {
		if report.ArchiveError == "" {
			continue
		}
		s.Reason = "a worker cannot archive finished jobs: " + report.ArchiveError
		switch s.State {
		case HistoryOK:
			s.State = HistoryBehind
		case HistoryOff: // the worker has not been able to attach its database yet
			s.State = HistoryUnavailable
		}
	}
}
