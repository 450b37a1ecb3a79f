package store

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/outcomes"
	"github.com/holdfast/holdfast/job"
)

// reportTimeout is how long CollectReports waits for the workers that have not replied.
const reportTimeout = 500 * time.Millisecond

// Report is the status of one running worker.
type Report struct {
	Worker      string     `json:"worker"`
	Host        string     `json:"host"`
	Started     time.Time  `json:"started"`
	Concurrency int        `json:"concurrency"`
	Totals      job.Totals `json:"totals"`
	// WorkerCount is the number of workers that this worker knows of, including itself.
	WorkerCount int      `json:"fleet"`
	Pipelines   []string `json:"pipelines"`
	// LeasedJobs counts the worker's unfinished jobs, by pipeline.
	LeasedJobs map[string]int `json:"held,omitzero"`
	// LeasedBatchJobs counts the worker's unfinished jobs, by the class of their batch.
	LeasedBatchJobs map[string]int `json:"held_batches,omitzero"`
	// InProcessJobs counts the worker's unfinished jobs that have no dispatch message, by pipeline. LeasedJobs omits them.
	InProcessJobs map[string]int `json:"in_process,omitzero"`
	// Failures counts the failures in each breaker's window.
	Failures map[string]int `json:"failures,omitzero"`
	// LastSuccesses holds the time of each component's latest successful call.
	LastSuccesses map[string]time.Time `json:"last_successes,omitzero"`
	// ArchiveError says why the worker cannot archive finished jobs, or is empty.
	ArchiveError string `json:"archive_error,omitzero"`
	// Outcomes summarizes the outcomes of the worker's recent jobs, by pipeline.
	Outcomes map[string]outcomes.Summary `json:"outcomes,omitzero"`
}

func (s *Store) getReportSubject() string { return s.names.broadcastPrefix + "report" }

// ServeReports replies to each CollectReports with the result of getReport, until ctx ends.
func (s *Store) ServeReports(ctx context.Context, getReport func() Report) error {
	return s.client.Subscribe(ctx, s.getReportSubject(), func(request *nats.Msg) {
		if data, err := jsonx.Marshal(getReport()); err == nil {
			_ = request.Respond(data) // the requester has a timeout
		}
	})
}

// CollectReports requests a report from every running worker. It returns when it has as many reports
// as the highest WorkerCount among them, or after reportTimeout.
func (s *Store) CollectReports(ctx context.Context) ([]Report, error) {
	conn := s.client.Conn()
	replies := make(chan *nats.Msg, 1024)
	subscription, err := conn.ChanSubscribe(conn.NewInbox(), replies)
	if err != nil {
		return nil, err
	}
	defer func() { _ = subscription.Unsubscribe() }()
	if err := conn.PublishRequest(s.getReportSubject(), subscription.Subject, nil); err != nil {
		return nil, err
	}

	var reports []Report
	expectedCount := 1
	timeout := time.After(reportTimeout)
	for len(reports) < expectedCount {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-timeout:
			return reports, nil
		case reply := <-replies:
			var report Report
			if err := jsonx.Unmarshal(reply.Data, &report); err != nil { // the server's empty "no responders" status
				return reports, nil
			}
			reports = append(reports, report)
			expectedCount = max(expectedCount, report.WorkerCount)
		}
	}
	return reports, nil
}
