//go:build linux

package faults

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/job"
)

// A test identifies a job by a name, which is the "id" member of the job's input. The name is also the job's id,
// unless it starts with autoIDPrefix. Such a job is submitted without an id, so Holdfast generates one.
const autoIDPrefix = "auto"

func hasAutoID(name string) bool { return strings.HasPrefix(name, autoIDPrefix) }

// newNames returns the names prefix-0 to prefix-(count-1).
func newNames(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint(prefix, "-", i)
	}
	return names
}

func newRequests(names []string) []job.Request {
	requests := make([]job.Request, len(names))
	for i, name := range names {
		requests[i] = job.Request{Pipeline: pipelineName, Input: fmt.Appendf(nil, `{"id":%q}`, name)}
		if !hasAutoID(name) {
			requests[i].ID = name
		}
	}
	return requests
}

// submissions holds the responses that the producers received. Every map is keyed by job name.
type submissions struct {
	// isAccepted has an entry for every submitted job. It is false if the producer received no confirmation,
	// in which case the job must either reach a terminal state once or not be stored at all.
	isAccepted map[string]bool
	// returnedIDs holds the id that was returned for each accepted job.
	returnedIDs map[string]string
	// isCancelConfirmed has an entry for every cancel. It is false if the cancel was rejected or had no response.
	isCancelConfirmed map[string]bool
}

// submissionLog collects submissions from concurrent producers. Its zero value is an empty log.
type submissionLog struct {
	mu      sync.Mutex
	entries submissions
}

// recordSubmit records the id or the error that a submit of the named job returned.
func (l *submissionLog) recordSubmit(name, id string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries.isAccepted == nil {
		l.entries = submissions{isAccepted: map[string]bool{}, returnedIDs: map[string]string{}, isCancelConfirmed: map[string]bool{}}
	}

	l.entries.isAccepted[name] = l.entries.isAccepted[name] || err == nil
	if err == nil {
		l.entries.returnedIDs[name] = id
	}
}

// cancelAndRecord cancels an accepted job, and records whether the cancel was confirmed.
func (l *submissionLog) cancelAndRecord(ctx context.Context, jobClient *client.Client, name string) error {
	l.mu.Lock()
	id := l.entries.returnedIDs[name]
	l.mu.Unlock()

	_, err := jobClient.Cancel(ctx, id)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries.isCancelConfirmed[name] = err == nil
	return err
}

func (l *submissionLog) isSubmitted(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, ok := l.entries.isAccepted[name]
	return ok
}

// hasReturnedID reports whether a submit of the named job has returned the id that a cancel needs.
func (l *submissionLog) hasReturnedID(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries.returnedIDs[name] != ""
}

func (l *submissionLog) countAccepted() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.entries.returnedIDs)
}

func (l *submissionLog) copySubmissions() submissions {
	l.mu.Lock()
	defer l.mu.Unlock()
	return submissions{
		isAccepted:        maps.Clone(l.entries.isAccepted),
		returnedIDs:       maps.Clone(l.entries.returnedIDs),
		isCancelConfirmed: maps.Clone(l.entries.isCancelConfirmed),
	}
}
