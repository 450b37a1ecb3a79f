package store

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/timeutil"
)

const (
	// archiveWaitTimeout is how long SumUsage waits for the latest results to be archived.
	archiveWaitTimeout  = 2 * time.Second
	archivePollInterval = 10 * time.Millisecond
)

// ArchiveRequests returns the topic on which a reader asks the archiver not to wait for its next round.
func (s *Store) ArchiveRequests() Topic[struct{}] { return NewTopic[struct{}](s, "archive") }

// SumUsage returns the totals that query selects, sorted by group. Without a history, it adds up the stored results.
func (s *Store) SumUsage(ctx context.Context, query history.UsageQuery) ([]history.UsageTotal, error) {
	service, err := s.GetHistory(ctx)
	if err != nil {
		return nil, err
	}
	if service == nil {
		return s.sumResultUsage(ctx, query)
	}

	if err := s.waitForArchiver(ctx, service); err != nil {
		return nil, err
	}
	return service.SumUsage(ctx, query)
}

// waitForArchiver returns when the results that were stored before the call are in the history, or after archiveWaitTimeout.
func (s *Store) waitForArchiver(ctx context.Context, service history.Service) error {
	lastSequence, err := s.GetLastResultSequence(ctx)
	if err != nil {
		return err
	}

	for start := time.Now(); time.Since(start) < archiveWaitTimeout; timeutil.Sleep(ctx, archivePollInterval) {
		progress, err := service.GetProgress(ctx)
		if err != nil || progress.ResultSequence >= lastSequence {
			return err
		}
		s.ArchiveRequests().Send(struct{}{})
	}
	return nil
}

func (s *Store) sumResultUsage(ctx context.Context, query history.UsageQuery) ([]history.UsageTotal, error) {
	firstMinute := query.Since.Truncate(time.Minute)
	var afterSequence uint64
	var err error
	if !firstMinute.IsZero() {
		afterSequence, err = s.FindResultSequenceBefore(ctx, firstMinute.Add(-time.Second)) // the clocks may differ
	}

	totals := map[string]history.UsageTotal{}
	for err == nil {
		var messages []*jetstream.RawStreamMsg
		messages, err = s.client.ReadPage(ctx, s.names.resultsStream, afterSequence, maxResultsPerPage)
		if len(messages) == 0 {
			break
		}
		afterSequence = messages[len(messages)-1].Sequence

		var counter history.UsageCounter
		for _, message := range messages {
			rec, err := s.describeResult(ctx, message)
			if err != nil {
				return nil, err
			}
			if rec != nil {
				counter.AddResult(rec)
			}
		}
		for _, delta := range counter.ListDeltas() {
			isInPeriod := !delta.Minute.Before(firstMinute) && (query.Until.IsZero() || delta.Minute.Before(query.Until))
			if delta.Dimension == query.Dimension && isInPeriod {
				delta.AddScaled(totals[delta.Group], 1)
				totals[delta.Group] = delta.UsageTotal
			}
		}
	}
	return slices.SortedFunc(maps.Values(totals), func(a, b history.UsageTotal) int { return strings.Compare(a.Group, b.Group) }), err
}
