//go:build linux

package faults

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/testpostgres"
	"github.com/holdfast/holdfast/job"
)

// historyKind is the database in which a system archives finished jobs.
type historyKind string

const (
	// noHistory requires an external server, because an embedded server always has a history.
	noHistory historyKind = "no_history"
	// sqliteHistory is the embedded server's own database or, with external servers, one file that the workers share.
	sqliteHistory   historyKind = "sqlite"
	postgresHistory historyKind = "postgres"
)

// runWithEachHistory runs test as a subtest for SQLite and for PostgreSQL.
// Without the -rounds flag, the short form uses only shortFormKind.
func runWithEachHistory(t *testing.T, shortFormKind historyKind, test func(*testing.T, historyKind)) {
	t.Parallel()
	kinds := []historyKind{shortFormKind}
	if *isFullForm || *roundCount > 0 {
		kinds = []historyKind{sqliteHistory, postgresHistory}
	}
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

// useHistory makes the workers that start afterwards use a history of the given kind.
func (s *system) useHistory(kind historyKind, layout serverLayout) {
	s.t.Helper()
	switch {
	case kind == postgresHistory:
		s.postgres = testpostgres.Start(s.t)
		s.historyLocation = s.postgres.URL()
	case kind == sqliteHistory && layout == externalServer:
		s.historyLocation = filepath.Join(s.directory, "history.db")
	}
}

// crashPostgres stops PostgreSQL without a checkpoint, and restarts it after downtime.
func (s *system) crashPostgres(downtime time.Duration) {
	s.t.Helper()
	s.postgres.Stop(s.t)
	time.Sleep(downtime)
	s.postgres.Restart(s.t)
}

// checkArchived returns nil if the system has no history, or if its history has every result.
func (s *system) checkArchived(ctx context.Context) error {
	status, err := s.client.History(ctx)
	if err == nil && status.State != client.HistoryOff && (status.State != client.HistoryOK || status.Backlog > 0) {
		return fmt.Errorf("the history has not caught up: %+v", status)
	}
	return err
}

// readHistoryRows returns the state column of every row, keyed by job id. It returns nil if the system has no history.
func (s *system) readHistoryRows(ctx context.Context) map[string][]job.State {
	s.t.Helper()
	service, err := s.store.GetHistory(ctx)
	assert.NoError(s.t, err)
	if service == nil {
		if s.historyLocation != "" || s.server == nil {
			s.t.Fatal("the namespace has no history, expected that of its workers")
		}
		return nil
	}

	statesByID := map[string][]job.State{}
	for _, state := range []job.State{job.Done, job.Dead, job.Cancelled} {
		var after history.Position
		for {
			positions, err := service.ListJobs(ctx, history.Filter{State: state}, after, client.MaxJobPage)
			assert.NoError(s.t, err)
			if len(positions) == 0 {
				break
			}
			for _, position := range positions {
				statesByID[position.ID] = append(statesByID[position.ID], state)
			}
			after = positions[len(positions)-1]
		}
	}
	return statesByID
}

// countJobsInUsage returns the number of jobs that the usage totals count.
func (s *system) countJobsInUsage(ctx context.Context) (jobCount int) {
	s.t.Helper()
	totals, err := s.client.Usage(ctx, client.UsageQuery{By: client.ByPipeline})
	assert.NoError(s.t, err)
	for _, total := range totals {
		jobCount += int(total.Jobs)
	}
	return jobCount
}
