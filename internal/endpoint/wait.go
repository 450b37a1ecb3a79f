package endpoint

import (
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/job"
)

// MaxWait is the longest time that one request waits for a job.
const MaxWait = 10 * time.Minute

// ErrWaitExpired means that a wait ended before the job was read once.
var ErrWaitExpired = errors.New("the wait expired before the job was read")

// JobWaiter waits for jobs on behalf of requests.
type JobWaiter struct {
	client *client.Client
	// serverCtx is cancelled when the server shuts down, which ends every wait.
	serverCtx context.Context
}

// NewJobWaiter returns a JobWaiter whose waits all end when serverCtx is cancelled.
func NewJobWaiter(serverCtx context.Context, jobClient *client.Client) *JobWaiter {
	return &JobWaiter{client: jobClient, serverCtx: serverCtx}
}

// LimitWait returns a context that also ends when the server shuts down, and after timeout unless that is zero.
func (w *JobWaiter) LimitWait(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	var cancel context.CancelFunc
	if timeout == 0 {
		ctx, cancel = context.WithCancel(ctx)
	} else {
		ctx, cancel = context.WithTimeout(ctx, timeout)
	}
	stopWatching := context.AfterFunc(w.serverCtx, cancel)
	return ctx, func() {
		stopWatching()
		cancel()
	}
}

// WaitForID returns the job once it is terminal. When timeout passes or the server shuts down first, it returns
// the job in its current state, or ErrWaitExpired if it has not read the job yet.
func (w *JobWaiter) WaitForID(ctx context.Context, id string, timeout time.Duration) (job.Job, error) {
	ctx, cancel := w.LimitWait(ctx, timeout)
	defer cancel()

	latest, err := w.client.Wait(ctx, id)
	switch {
	case latest.ID != "":
		return latest, nil
	case ctx.Err() != nil:
		return job.Job{}, ErrWaitExpired
	}
	return job.Job{}, err
}

// WaitForStored is WaitForID for a job that the request has already stored or read. If the wait fails, it returns
// stored instead of an error, because an error response would hide the id of a job that exists.
func (w *JobWaiter) WaitForStored(ctx context.Context, stored job.Job, timeout time.Duration) job.Job {
	if timeout == 0 || stored.State.IsTerminal() {
		return stored
	}

	// A waiting request must hold no large outputs. WaitForID reads them again when the wait ends.
	releasedSize := GetScope(ctx).responseBody.Release()
	if releasedSize > 0 {
		stored.Output = nil
		for index := range stored.Steps {
			stored.Steps[index].Output = nil
		}
	}

	latest, err := w.WaitForID(ctx, stored.ID, timeout)
	if err != nil {
		return stored
	}
	return latest
}

// FormatJobPath returns the URL path at which the job with this id can be read.
func FormatJobPath(id string) string {
	if id == "." || id == ".." { // Clients rewrite these two as path segments, however they are escaped.
		return "/jobs/?id=" + id
	}
	return "/jobs/" + url.PathEscape(id)
}
