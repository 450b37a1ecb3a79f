//go:build linux

package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// riverAllQueues matches every queue. It is also valid when no queue exists, as is the case without a worker.
const riverAllQueues = "*"

// riverSystem is River on PostgreSQL. River assigns its own ids, so the producer's id is only a member of the arguments.
// The jobs have no UniqueOpts, which would add a hash and an index entry to each, so River does not detect duplicates.
type riverSystem struct {
	peer
	pool   *pgxpool.Pool
	client *river.Client[pgx.Tx]
	// outputs is keyed by job number. It is nil until the first call of ReadOutput.
	outputs map[int]string
}

func (r *riverSystem) Start(ctx context.Context) (err error) {
	var databaseURL string
	r.broker, databaseURL, err = startPostgres(r.directory)
	if err != nil {
		return err
	}
	r.pool, err = pgxpool.New(ctx, fmt.Sprint(databaseURL, "&pool_max_conns=", concurrentProducerCount))
	if err != nil {
		return err
	}
	if err := waitUntil(ctx, r, func() error { return r.pool.Ping(ctx) }); err != nil {
		return err
	}

	driver := riverpgxv5.New(r.pool)
	logger := slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: logger})
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}

	// A producer's FetchCooldown limits how often it notifies the workers. Without workers, the longer default is cheaper.
	config := &river.Config{Logger: logger}
	if !r.submitOnly {
		config.FetchCooldown = riverFetchCooldown
	}
	r.client, err = river.NewClient(driver, config)
	if err != nil {
		return err
	}

	if err := r.startWorkers(ctx, riverName, databaseURL); err != nil || r.submitOnly {
		return err
	}
	return r.broker.PollWhileRunning(ctx, 20*time.Millisecond, func() error {
		_, err := r.client.QueueGet(ctx, river.QueueDefault)
		return err
	})
}

func (r *riverSystem) Close() {
	r.stopProcesses(postgresStopSignal)
	if r.pool != nil {
		r.pool.Close()
	}
}

func (r *riverSystem) Pause(ctx context.Context) error {
	return r.client.QueuePause(ctx, riverAllQueues, nil)
}

func (r *riverSystem) Resume(ctx context.Context) error {
	return r.client.QueueResume(ctx, riverAllQueues, nil)
}

func (r *riverSystem) Submit(ctx context.Context, jobNumber int) error {
	_, err := r.client.Insert(ctx, workArgs(r.shape.newInput(jobNumber)), nil)
	return err
}

func (r *riverSystem) SubmitAll(ctx context.Context, jobCount int) error {
	return r.insertJobs(ctx, jobCount, func(input jobInput) river.JobArgs { return workArgs(input) })
}

func (r *riverSystem) SubmitWaitingJobs(ctx context.Context, jobCount int) error {
	if err := r.insertJobs(ctx, jobCount, func(input jobInput) river.JobArgs { return waitingArgs(input) }); err != nil {
		return err
	}
	return r.RunMaintenance(ctx)
}

func (r *riverSystem) insertJobs(ctx context.Context, jobCount int, toArgs func(jobInput) river.JobArgs) error {
	newParams := func(jobNumber int) river.InsertManyParams {
		return river.InsertManyParams{Args: toArgs(r.shape.newInput(jobNumber))}
	}
	return submitInChunks(jobCount, newParams, func(chunk []river.InsertManyParams) error {
		_, err := r.client.InsertManyFast(ctx, chunk)
		return err
	})
}

// RunMaintenance does what autovacuum would do eventually, so that the query planner has statistics.
func (r *riverSystem) RunMaintenance(ctx context.Context) error {
	_, err := r.pool.Exec(ctx, "VACUUM ANALYZE river_job")
	return err
}

func (r *riverSystem) CountBacklog(ctx context.Context) (counts backlog, err error) {
	err = r.pool.QueryRow(ctx, `SELECT count(*) FILTER (WHERE state IN ('available', 'running')),
		count(*) FILTER (WHERE state = 'retryable') FROM river_job`).Scan(&counts.queued, &counts.waiting)
	return counts, err
}

// ReadOutput loads every output at its first call, because no index covers the job number in a job's arguments.
func (r *riverSystem) ReadOutput(ctx context.Context, jobNumber int) (string, error) {
	if r.outputs == nil {
		if err := r.loadOutputs(ctx); err != nil {
			return "", err
		}
	}
	return r.outputs[jobNumber], nil
}

func (r *riverSystem) loadOutputs(ctx context.Context) error {
	const query = "SELECT (args->>'n')::int, (metadata->'output')::text FROM river_job WHERE state = 'completed'"
	rows, _ := r.pool.Query(ctx, query) // ForEachRow returns the error.

	r.outputs = map[int]string{}
	var jobNumber int
	var output string
	_, err := pgx.ForEachRow(rows, []any{&jobNumber, &output}, func() error {
		r.outputs[jobNumber] = output
		return nil
	})
	return err
}
