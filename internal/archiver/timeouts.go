package archiver

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/history"
)

const (
	readTimeout  = 5 * time.Second
	writeTimeout = 30 * time.Second
)

// boundedArchive adds a timeout to the operations of a round. A database that hangs would otherwise block the follower,
// which also writes missing dead letters and webhook jobs.
type boundedArchive struct{ history.Archive }

func (a boundedArchive) GetProgress(ctx context.Context) (history.Progress, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	return a.Archive.GetProgress(ctx)
}

func (a boundedArchive) FindIDs(ctx context.Context, ids []string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	return a.Archive.FindIDs(ctx, ids)
}

func (a boundedArchive) Append(ctx context.Context, update history.Update) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return a.Archive.Append(ctx, update)
}

func (a boundedArchive) DeleteJobs(ctx context.Context, jobs []history.Ending) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return a.Archive.DeleteJobs(ctx, jobs)
}
