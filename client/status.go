package client

import (
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// Status is a snapshot of the whole namespace.
type Status struct {
	At        time.Time     `json:"at"`
	Health    Health        `json:"health"`
	Circuits  []Circuit     `json:"circuits"`
	Pipelines []Pipeline    `json:"pipelines"`
	DLQ       dlq.Stats     `json:"dlq"`
	Workers   []Worker      `json:"workers"`
	History   HistoryStatus `json:"history"`
	// Totals is the sum of the totals of the running workers, so it decreases when a worker exits.
	Totals job.Totals `json:"totals"`
}

// Worker is a running worker.
type Worker struct {
	ID          string    `json:"id"`
	Host        string    `json:"host"`
	Started     time.Time `json:"started"`
	Concurrency int       `json:"concurrency"`
	// LeasedJobCount counts the jobs that the worker has fetched and not finished.
	LeasedJobCount int        `json:"held"`
	Totals         job.Totals `json:"totals"`
}

// Status reads the stored state, and requests a report from every running worker.
func (c *Client) Status(ctx context.Context) (Status, error) {
	status := Status{At: job.NormalizeTime(time.Now()), Workers: []Worker{}}
	pipelines, err := c.store.Pipelines().List(ctx)
	if err != nil {
		return status, err
	}

	var state fleetState
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		status.Pipelines, err = c.describePipelines(ctx, pipelines...)
		return err
	})
	group.Go(func() (err error) {
		status.DLQ, err = c.DeadLetterStats(ctx)
		return err
	})
	group.Go(func() (err error) {
		state, err = c.readFleetState(ctx)
		return err
	})
	group.Go(func() (err error) {
		status.History, err = c.measureHistory(ctx)
		return err
	})
	if err := group.Wait(); err != nil {
		return status, err
	}

	status.History.addWorkerErrors(state.reports)
	status.Circuits = state.circuits
	status.Health = computeHealth(pipelines, status.Pipelines, state, status.History)
	for _, report := range state.reports {
		status.Workers = append(status.Workers, newWorker(report))
		status.Totals = status.Totals.Plus(report.Totals)
	}
	slices.SortFunc(status.Workers, func(a, b Worker) int { return strings.Compare(a.ID, b.ID) })
	return status, nil
}

func newWorker(report store.Report) Worker {
	worker := Worker{
		ID:          report.Worker,
		Host:        report.Host,
		Started:     report.Started,
		Concurrency: report.Concurrency,
		Totals:      report.Totals,
	}
	for _, jobCount := range report.LeasedJobs {
		worker.LeasedJobCount += jobCount
	}
	return worker
}
