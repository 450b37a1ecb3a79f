package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

const (
	defaultPageSize = 50
	// MaxPage is the maximum number of dead letters on a page.
	MaxPage = 1000
)

// Queue is the dead-letter queue of one namespace.
type Queue struct{ store *store.Store }

// New returns the queue in jobStore.
func New(jobStore *store.Store) *Queue { return &Queue{store: jobStore} }

// Get returns the dead letter of one job, including its large bodies.
func (q *Queue) Get(ctx context.Context, id string) (DeadLetter, error) {
	stored, err := q.findDeadLetter(ctx, id)
	if err != nil {
		return DeadLetter{}, err
	}
	return q.loadWithBodies(ctx, stored)
}

// Each calls visit with each dead letter that filter selects, including its large bodies.
func (q *Queue) Each(ctx context.Context, filter Filter, visit func(DeadLetter) error) error {
	return q.forEachChunk(ctx, filter, 0, func(chunk []*store.DeadLetter) error {
		for i, stored := range chunk {
			chunk[i] = nil // Otherwise the bodies of the whole chunk would stay in memory.
			deadLetter, err := q.loadWithBodies(ctx, stored)
			if err != nil {
				return err
			}
			if err := visit(deadLetter); err != nil {
				return err
			}
		}
		return nil
	})
}

// List returns the page of dead letters after cursor, which is zero for the first page.
func (q *Queue) List(ctx context.Context, filter Filter, cursor uint64) (Page, error) {
	pageSize := min(cmp.Or(filter.Limit, defaultPageSize), MaxPage)
	if pageSize > 0 { // A negative limit is left for forEachChunk to reject.
		filter.Limit = pageSize + 1 // The extra dead letter shows whether there is a next page.
	}

	page := Page{DeadLetters: []DeadLetter{}}
	err := q.forEachChunk(ctx, filter, cursor, func(chunk []*store.DeadLetter) error {
		for _, stored := range chunk {
			if len(page.DeadLetters) == pageSize {
				page.Next = cursor
				break
			}
			page.DeadLetters = append(page.DeadLetters, newDeadLetter(&stored.Record))
			cursor = stored.Seq
		}
		return nil
	})
	return page, err
}

// Stats counts the dead letters.
func (q *Queue) Stats(ctx context.Context) (Stats, error) {
	countsByKind, err := q.store.CountDeadLetters(ctx)
	stats := Stats{ByErrorType: map[job.ErrorType]int{}, ByPipeline: map[string]int{}, ByComponent: map[string]int{}}
	for kind, count := range countsByKind {
		stats.Total += count
		stats.ByErrorType[kind.Error] += count
		if kind.Pipeline != "" {
			stats.ByPipeline[kind.Pipeline] += count
		}
		if kind.Component != "" {
			stats.ByComponent[kind.Component] += count
		}
	}
	return stats, err
}

// loadWithBodies converts stored after reading its large bodies. A body that is lost is omitted.
func (q *Queue) loadWithBodies(ctx context.Context, stored *store.DeadLetter) (DeadLetter, error) {
	if err := q.store.FetchBodies(ctx, &stored.Record); err != nil && !errors.Is(err, store.ErrBodyLost) {
		return DeadLetter{}, err
	}
	return newDeadLetter(&stored.Record), nil
}

// findDeadLetter returns the dead letter of job id, or an error that wraps store.ErrNotFound.
func (q *Queue) findDeadLetter(ctx context.Context, id string) (*store.DeadLetter, error) {
	deadLetter, err := q.store.GetDeadLetter(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		deadLetter, err = q.writePendingDeadLetter(ctx, id)
	}
	if errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("dead letter %q: %w", job.TruncateString(id, job.MaxID), err)
	}
	return deadLetter, err
}

// writePendingDeadLetter writes and returns the dead letter of job id, if that job is dead.
// A job's result is stored before its dead letter is written, so a caller can see the one without the other.
func (q *Queue) writePendingDeadLetter(ctx context.Context, id string) (*store.DeadLetter, error) {
	rec, err := q.store.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	if rec.State != job.Dead {
		return nil, store.ErrNotFound
	}
	if err := q.store.FinalizeJob(ctx, rec); err != nil {
		return nil, err
	}
	return q.store.GetDeadLetter(ctx, id)
}
