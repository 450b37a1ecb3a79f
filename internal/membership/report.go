package membership

import (
	"context"
	"os"
	"time"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// LeaseCounter counts the jobs that a worker holds under lease. consumer.Consumer implements it.
type LeaseCounter interface {
	CountLeasedJobs() (byPipeline, byClass map[string]int)
	CountInProcessJobs() map[string]int
}

// serveReports replies to each status request with the worker's current report, until ctx ends.
func (m *Member) serveReports(ctx context.Context, controllers Controllers, leases LeaseCounter) error {
	host, _ := os.Hostname() // The host name is only a label, so it may be empty.
	startedAt := job.NormalizeTime(time.Now())

	return m.store.ServeReports(ctx, func() store.Report {
		report := store.Report{
			Worker:        m.options.WorkerID,
			Host:          host,
			Started:       startedAt,
			Concurrency:   m.options.Concurrency,
			Pipelines:     m.options.Pipelines,
			WorkerCount:   1 + m.heartbeats.countLivePeers(),
			Totals:        m.counters.getTotals(),
			Outcomes:      m.counters.summarizeOutcomes(),
			Failures:      map[string]int{},
			LastSuccesses: map[string]time.Time{},
		}
		report.LeasedJobs, report.LeasedBatchJobs = leases.CountLeasedJobs()
		report.InProcessJobs = leases.CountInProcessJobs()
		if err := m.options.GetArchiveError(); err != nil {
			report.ArchiveError = job.TruncateString(err.Error(), job.MaxReason)
		}
		for name, controller := range controllers {
			report.LastSuccesses[name] = controller.GetLastSuccess()
			_, failureCount := controller.GetBreakerState(time.Now())
			if failureCount > 0 {
				report.Failures[name] = failureCount
			}
		}
		return report
	})
}
