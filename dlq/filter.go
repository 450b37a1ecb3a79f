package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

const (
	// chunkSize is how many dead letters are read and processed at a time.
	chunkSize = 2000
	// Dead letters are stored in the order in which their jobs died, except that a crash can delay one by about a lease.
	// A scan therefore starts sinceMargin before Filter.Since, and continues for olderThanMargin after Filter.OlderThan.
	sinceMargin     = time.Minute
	olderThanMargin = time.Hour
)

// Filter selects dead letters. Its zero value selects all.
type Filter struct {
	// IDs, unless empty, restricts the selection to these jobs. An id that has no dead letter is an error.
	IDs []string
	// SkipMissing ignores an id that has no dead letter.
	SkipMissing bool
	Pipeline    string
	Error       job.ErrorType
	Component   string
	// Since is the maximum and OlderThan the minimum time since the job died. Zero means no bound.
	Since, OlderThan time.Duration
	// Limit is the maximum number of dead letters to act on, or the size of a page.
	Limit int
}

func (f Filter) matchesRecord(rec *record.Record, now time.Time) bool {
	age := now.Sub(rec.EndedAt)
	return rec.Error != nil &&
		(f.Pipeline == "" || f.Pipeline == rec.Pipeline) &&
		(f.Error == "" || f.Error == rec.Error.Type) &&
		(f.Component == "" || f.Component == rec.Error.Component) &&
		(f.Since == 0 || age <= f.Since) &&
		(f.OlderThan == 0 || age >= f.OlderThan)
}

// getKind returns the part of the filter that the server can apply, by subject.
func (f Filter) getKind() store.DeadLetterKind {
	return store.DeadLetterKind{Pipeline: f.Pipeline, Error: f.Error, Component: f.Component}
}

// forEachChunk calls visit with the dead letters after afterSequence that filter selects, oldest first and a chunk at a time.
// It stops at the dead letter that was the latest when it began, so a job that dies again is not visited twice.
func (q *Queue) forEachChunk(ctx context.Context, filter Filter, afterSequence uint64, visit func([]*store.DeadLetter) error) error {
	if filter.Limit < 0 || filter.Since < 0 || filter.OlderThan < 0 {
		return fmt.Errorf("%w: a filter's limit, since and older_than must not be negative, got %d, %s and %s",
			job.ErrInvalid, filter.Limit, filter.Since, filter.OlderThan)
	}
	newReader := q.newStreamReader
	if len(filter.IDs) > 0 {
		newReader = q.newIDReader
	}
	readChunk, err := newReader(ctx, filter, afterSequence)
	if err != nil {
		return err
	}

	now := time.Now()
	remainingCount := cmp.Or(filter.Limit, math.MaxInt)
	for remainingCount > 0 {
		chunk, err := readChunk()
		if err != nil || len(chunk) == 0 {
			return err
		}
		isRestTooRecent := filter.OlderThan > 0 && now.Sub(chunk[0].EndedAt) < filter.OlderThan-olderThanMargin
		if isRestTooRecent && len(filter.IDs) == 0 {
			return nil
		}

		chunk = slices.DeleteFunc(chunk, func(deadLetter *store.DeadLetter) bool {
			return !filter.matchesRecord(&deadLetter.Record, now)
		})
		chunk = chunk[:min(remainingCount, len(chunk))]
		if len(chunk) == 0 {
			continue
		}
		remainingCount -= len(chunk)
		if err := visit(chunk); err != nil {
			return err
		}
	}
	return nil
}

// chunkReader returns the next dead letters that a filter may select, in order of sequence. It returns none at the end.
type chunkReader func() ([]*store.DeadLetter, error)

// newIDReader returns a reader of the dead letters in filter.IDs whose sequence is after afterSequence.
func (q *Queue) newIDReader(ctx context.Context, filter Filter, afterSequence uint64) (chunkReader, error) {
	var unread []*store.DeadLetter
	for _, id := range slices.Compact(slices.Sorted(slices.Values(filter.IDs))) {
		deadLetter, err := q.findDeadLetter(ctx, id)
		if filter.SkipMissing && errors.Is(err, store.ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if deadLetter.Seq > afterSequence {
			unread = append(unread, deadLetter)
		}
	}
	slices.SortFunc(unread, func(a, b *store.DeadLetter) int { return cmp.Compare(a.Seq, b.Seq) })

	return func() ([]*store.DeadLetter, error) {
		count := min(len(unread), chunkSize)
		chunk := unread[:count:count]
		unread = unread[count:]
		return chunk, nil
	}, nil
}

// newStreamReader returns a reader of the dead letters of filter's kind, from after afterSequence to the current end of the stream.
func (q *Queue) newStreamReader(ctx context.Context, filter Filter, afterSequence uint64) (chunkReader, error) {
	lastSequence, err := q.store.GetLastDeadLetterSequence(ctx)
	if err != nil {
		return nil, err
	}
	if filter.Since > 0 && afterSequence == 0 {
		afterSequence, err = q.store.FindDeadLetterSequence(ctx, time.Now().Add(-filter.Since-sinceMargin), lastSequence)
		if err != nil {
			return nil, err
		}
	}

	// Only the first read is bounded by filter.Limit. If that does not find enough matches, whole chunks follow.
	readSize := min(cmp.Or(filter.Limit, chunkSize), chunkSize)
	return func() ([]*store.DeadLetter, error) {
		chunk, err := q.store.ListDeadLetters(ctx, filter.getKind(), afterSequence, readSize)
		if err != nil {
			return nil, err
		}
		readSize = chunkSize
		chunk = slices.DeleteFunc(chunk, func(deadLetter *store.DeadLetter) bool { return deadLetter.Seq > lastSequence })
		if len(chunk) > 0 {
			afterSequence = chunk[len(chunk)-1].Seq
		}
		return chunk, nil
	}, nil
}
