package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store/format1"
	"github.com/holdfast/holdfast/internal/store/jsapi"
)

// The migration converts a namespace from format 1, in these steps. Each can be repeated, and run by several workers at once.
//
//  1. One update gives the jobs stream format 2's subjects and version, which excludes older binaries,
//     and migratingMetadataKey, which excludes clients.
//  2. The results stream is updated, and the batches stream is created.
//  3. Records and manifests are copied to their new subjects, and purged from the old ones (migration_move.go).
//  4. The jobs whose finalization was interrupted are finalized (migration_finalize.go).
//  5. The outbox and the cursor are purged, and migratingMetadataKey is removed.

const (
	// migratingMetadataKey is in the metadata of the jobs stream from the first step of the migration to the last.
	migratingMetadataKey = "holdfast.migrating"
	// oldWorkerTimeout is how long a subscriber to the report subject has to reply.
	oldWorkerTimeout = 3 * time.Second
)

var (
	// ErrNeedsMigration means that the namespace has format 1, or that its migration has not finished.
	ErrNeedsMigration = errors.New("the stored jobs have not been migrated from format 1: " +
		"stop the workers of the earlier release, start a worker of this release, and wait until it has started")
	// ErrOldWorker means that the migration has not begun, because a worker that uses format 1 may be running.
	ErrOldWorker = errors.New("cannot migrate the stored jobs from format 1 while a worker of an earlier release is running")
)

func needsMigration(jobsConfig *jetstream.StreamConfig) bool {
	return hasFormat1(jobsConfig) || isMigrating(jobsConfig)
}

func hasFormat1(jobsConfig *jetstream.StreamConfig) bool {
	return jobsConfig.Metadata[formatMetadataKey] == "1"
}

func isMigrating(jobsConfig *jetstream.StreamConfig) bool {
	return jobsConfig.Metadata[formatMetadataKey] == strconv.Itoa(Format) && jobsConfig.Metadata[migratingMetadataKey] != ""
}

func (s *Store) readStreamInfo(ctx context.Context, stream string) (info *jetstream.StreamInfo, err error) {
	err = jsapi.Retry(ctx, func() (err error) {
		info, err = s.client.GetStreamInfo(ctx, stream)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("reading stream %s: %w", stream, err)
	}
	return info, nil
}

// modifyStream stores the configuration of stream after modify has changed it, unless modify returns false.
func (s *Store) modifyStream(ctx context.Context, stream string, modify func(*jetstream.StreamConfig) bool) error {
	err := jsapi.Retry(ctx, func() error {
		info, err := s.client.GetStreamInfo(ctx, stream)
		if err != nil || !modify(&info.Config) {
			return err
		}
		return s.client.UpdateStream(ctx, info.Config)
	})
	if err != nil {
		return fmt.Errorf("updating stream %s: %w", stream, err)
	}
	return nil
}

// beginMigration runs the first two steps.
func (s *Store) beginMigration(ctx context.Context) error {
	// The format is read after the workers have been asked, because one that has just finished the migration replies too.
	oldWorkerErr := s.checkNoWorkerRuns(ctx)
	isRefused := false
	replicas := 0
	err := s.modifyStream(ctx, s.names.jobsStream, func(config *jetstream.StreamConfig) bool {
		replicas = config.Replicas
		isRefused = hasFormat1(config) && oldWorkerErr != nil
		if isRefused || !hasFormat1(config) {
			return false
		}
		config.Subjects = s.getJobsStreamConfig().Subjects
		config.Metadata[formatMetadataKey] = strconv.Itoa(Format)
		config.Metadata[migratingMetadataKey] = "1"
		return true
	})
	if err != nil {
		return err
	}
	if isRefused {
		return oldWorkerErr
	}

	err = s.modifyStream(ctx, s.names.resultsStream, func(config *jetstream.StreamConfig) bool {
		isChanged := config.SubjectTransform == nil || config.MaxAge != 0
		expected := s.getResultsStreamConfig()
		config.Subjects = expected.Subjects
		config.SubjectTransform = expected.SubjectTransform
		config.RePublish = expected.RePublish
		config.MaxAge = 0
		return isChanged
	})
	if err != nil {
		return err
	}
	return jsapi.Retry(ctx, func() error { return s.ensureStream(ctx, s.defineStream(s.getBatchesStreamConfig()), replicas) })
}

// checkNoWorkerRuns returns ErrOldWorker unless the report subject has no subscriber. Unlike CollectReports, it counts
// a worker that does not reply: once that resumed, it would find no records, and acknowledge the dispatch messages.
func (s *Store) checkNoWorkerRuns(ctx context.Context) error {
	const advice = "stop every worker of this namespace, and then start this one again"
	requestCtx, cancel := context.WithTimeout(ctx, oldWorkerTimeout)
	defer cancel()

	reply, err := s.client.Conn().RequestWithContext(requestCtx, s.getReportSubject(), nil)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return nil
	case err == nil:
		var report Report
		_ = jsonx.Unmarshal(reply.Data, &report) // only the error message uses it
		return fmt.Errorf("%w (worker %q on host %q): %s", ErrOldWorker, report.Worker, report.Host, advice)
	case ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w (a subscriber to %s does not reply; it may be a suspended worker, or a wildcard subscription "+
			"that must be closed during the upgrade): %s", ErrOldWorker, s.getReportSubject(), advice)
	default:
		return fmt.Errorf("checking for running workers: %w", err)
	}
}

// completeMigration runs the remaining steps, if the namespace is being migrated.
func (s *Store) completeMigration(ctx context.Context, log *slog.Logger) error {
	jobs, err := s.readStreamInfo(ctx, s.names.jobsStream)
	if err != nil {
		return err
	}
	if !isMigrating(&jobs.Config) {
		// A crash of the server can bring back earlier versions of the records that have been moved. See tombstone.go.
		return s.client.PurgeAll(ctx, s.names.jobsStream, s.names.namespace+format1.RecordPrefix+">")
	}

	startedAt := time.Now()
	log.Info("migrating the stored jobs from format 1", "messages", jobs.State.Msgs, "bytes", jobs.State.Bytes)
	m := &migration{store: s, log: log, bytesPerPurge: max(minBytesPerPurge, int(jobs.State.Bytes/maxPurgeCount))}
	if err := m.runSteps(ctx); err != nil {
		return fmt.Errorf("migrating the stored jobs from format 1 (the next start of a worker resumes it): %w", err)
	}
	log.Info("migrated the stored jobs", "format", Format, "records", m.recordCount, "duration", time.Since(startedAt).Round(time.Millisecond))
	return nil
}

// migration is the state of one worker's part in the migration.
type migration struct {
	store *Store
	log   *slog.Logger
	// bytesPerPurge is how much is copied before the originals are purged.
	bytesPerPurge int
	// recordCount is the number of records that this worker has copied.
	recordCount int
	// unpublished is nil until the first terminal record needs it.
	unpublished *unpublishedCriteria
}

// getSubject returns the subject in the namespace that has a prefix of package format1, followed by tokens.
func (m *migration) getSubject(prefix, tokens string) string {
	return m.store.names.namespace + prefix + tokens
}

func (m *migration) runSteps(ctx context.Context) error {
	s := m.store
	err := m.moveMessages(ctx)
	if err == nil {
		err = m.finalizeOutbox(ctx)
	}
	if err == nil {
		err = s.client.PurgeAll(ctx, s.names.jobsStream, m.getSubject(format1.OutboxPrefix, ">"))
	}
	if err != nil {
		return err
	}

	return s.modifyStream(ctx, s.names.jobsStream, func(config *jetstream.StreamConfig) bool {
		isChanged := isMigrating(config)
		delete(config.Metadata, migratingMetadataKey)
		return isChanged
	})
}
