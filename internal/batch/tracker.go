package batch

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// rowScope selects the rows of a batch that a rowTracker counts.
type rowScope int

const (
	allRows rowScope = iota
	// duplicateRows are the rows that share the job of an earlier row.
	duplicateRows
)

// rowTracker counts rows of one manifest by the state of their records.
// After the first count it reads only the records that have changed.
type rowTracker struct {
	scope rowScope

	mu sync.Mutex
	// jobs is nil until the first count.
	jobs map[jobDigest]trackedJob
	// position is where the streams ended when jobs was last updated. It is zero until the first count.
	position store.StreamPosition
}

// trackedJob is the last known state of a job, and the number of rows in scope that share the job.
type trackedJob struct {
	rowCount int
	state    job.State
}

func (t *rowTracker) countRows(ctx context.Context, m *Manager, b store.Batch) (rowCounts, error) {
	t.mu.Lock()
	defer t.mu.Unlock()

	if t.jobs == nil {
		if err := t.loadJobs(ctx, m, b); err != nil {
			return rowCounts{}, err
		}
	}
	if err := t.refreshStates(ctx, m, b); err != nil {
		return rowCounts{}, err
	}

	var counts rowCounts
	for _, tracked := range t.jobs {
		counts.addRows(tracked.state, tracked.rowCount)
	}
	return counts, nil
}

// loadJobs fills t.jobs with the jobs of the rows in t.scope. refreshStates sets their states.
func (t *rowTracker) loadJobs(ctx context.Context, m *Manager, b store.Batch) error {
	listDigests := m.listRowDigests
	if t.scope == duplicateRows {
		listDigests = m.listDuplicateDigests
	}
	digests, err := listDigests(ctx, b)
	if err != nil {
		return err
	}

	t.jobs = map[jobDigest]trackedJob{}
	for _, digest := range digests {
		t.jobs[digest] = trackedJob{rowCount: t.jobs[digest].rowCount + 1}
	}
	return nil
}

// refreshStates updates t.jobs. It reads the jobs of b that were written after t.position, or all tracked jobs,
// whichever are fewer.
func (t *rowTracker) refreshStates(ctx context.Context, m *Manager, b store.Batch) error {
	position, err := m.store.GetStreamPosition(ctx)
	if err != nil {
		return err
	}

	var changedRows []string
	isComplete := false
	if t.position != (store.StreamPosition{}) {
		changedRows, isComplete, err = m.store.ListChangedRows(ctx, b, t.position, len(t.jobs))
		if err != nil {
			return err
		}
	}

	var digests []jobDigest
	for _, hexDigest := range changedRows {
		if _, ok := t.jobs[parseDigest(hexDigest)]; ok {
			digests = append(digests, parseDigest(hexDigest))
		}
	}
	if !isComplete {
		digests = slices.Collect(maps.Keys(t.jobs))
	}

	err = t.readStates(ctx, m, b, digests)
	if err == nil {
		t.position = position
	}
	return err
}

func (t *rowTracker) readStates(ctx context.Context, m *Manager, b store.Batch, allDigests []jobDigest) error {
	for digests := range slices.Chunk(allDigests, maxChunkRows) {
		ids := make([]string, len(digests))
		for i, digest := range digests {
			ids[i] = store.BatchJobID(job.BatchName(b.Key), digest.String())
		}
		records, err := m.store.GetAll(ctx, ids)
		if err != nil {
			return err
		}

		for i, rec := range records {
			if rec == nil { // The job was purged. VisitResults also reports such a job as dead.
				t.setState(digests[i], job.Dead)
			} else {
				t.setState(digests[i], rec.State)
			}
		}
	}
	return nil
}

func (t *rowTracker) setState(digest jobDigest, state job.State) {
	if tracked, ok := t.jobs[digest]; ok {
		tracked.state = state
		t.jobs[digest] = tracked
	}
}
