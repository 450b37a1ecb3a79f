//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/holdfast/holdfast/scripts/internal/proc"
)

const (
	holdfastName = "holdfast"
	riverName    = "river"
	asynqName    = "asynq"

	// defaultConcurrency is a worker's number of slots, unless a workload sets another.
	defaultConcurrency = 2000
)

// A system is a job queue with its broker and its workers, which are separate processes from the harness.
// It syncs every write and keeps every result. Jobs are identified by numbers that start at 0.
type system interface {
	Start(ctx context.Context) error
	// Close stops the processes. It is safe to call after Start has failed.
	Close()
	// Processes returns the broker and the workers. Their children are measured with them.
	Processes() []*proc.Process

	Pause(ctx context.Context) error
	Resume(ctx context.Context) error
	// Submit returns once the job is on disk.
	Submit(ctx context.Context, jobNumber int) error
	// SubmitAll stores jobCount jobs by the system's fastest method.
	SubmitAll(ctx context.Context, jobCount int) error
	// SubmitWaitingJobs submits jobCount jobs that fail once, and then wait an hour for their retry.
	SubmitWaitingJobs(ctx context.Context, jobCount int) error
	// RunMaintenance does the maintenance that the system would do by itself some time after SubmitAll.
	RunMaintenance(ctx context.Context) error
	CountBacklog(ctx context.Context) (backlog, error)

	// CountFinished counts the jobs whose results are stored and published. It is cheap enough to poll.
	CountFinished(ctx context.Context) (int, error)
	// WaitUntilFinished returns once jobCount jobs have finished, and the system has done all its work for them.
	WaitUntilFinished(ctx context.Context, jobCount int) error
	// Subscribe calls onFinished for each job that finishes from now on. The calls do not overlap.
	Subscribe(onFinished func(jobNumber int)) error
	// ReadOutput reads a finished job's output from the store, as JSON.
	ReadOutput(ctx context.Context, jobNumber int) (string, error)
}

// backlog counts the unfinished jobs in a store: those that are queued or running, and those that wait for a retry.
type backlog struct{ queued, waiting int }

// systemOptions is how a workload configures a system. The zero value is one worker that runs no-op jobs of mainShape.
type systemOptions struct {
	shape       jobShape
	workerCount int
	concurrency int
	// calls, if not nil, makes each job POST its input to the provider, and keep the reply as its output.
	calls *providerBehaviour
	// retryWait, if not zero, replaces the system's own backoff.
	retryWait time.Duration
	// submitOnly means that no job may run. A peer then has no worker. Holdfast's worker embeds its broker, so it is paused.
	submitOnly bool
	// hasWaitingJobs means that SubmitWaitingJobs is called before the workload.
	hasWaitingJobs bool

	// The remaining fields apply only to Holdfast.

	// pipelineYAML defines the pipeline that runs the jobs. Empty means one step, which is a no-op or a call.
	pipelineYAML string
	// extraPipelineCount is the number of additional no-op pipelines.
	extraPipelineCount int
	// usesCluster replicates the streams on three NATS servers, instead of using the embedded server.
	usesCluster bool
	// waitsForReclaim means that the workload waits until the finished jobs have left JetStream.
	waitsForReclaim bool
}

// environment is what one trial provides to a system.
type environment struct {
	systemOptions
	// directory is initially empty, and is for the system's data and logs.
	directory       string
	binaryDirectory string
	provider        *provider
	// span is the duration of an outage, or of an idle worker's measurement.
	span time.Duration
	// profilePathPrefix starts the paths of the CPU profiles of Holdfast's workers. Empty disables profiling.
	profilePathPrefix string
}

// getWorkerLogPath returns the path of the log file of the worker with the given index.
func (e environment) getWorkerLogPath(index int) string {
	return filepath.Join(e.directory, fmt.Sprintf("worker%d.log", index))
}

// systemFactory creates one kind of system.
type systemFactory struct {
	name      string
	newSystem func(environment) system
}

func (f systemFactory) String() string { return f.name }

func listSystems() []systemFactory {
	return []systemFactory{
		{name: holdfastName, newSystem: func(env environment) system { return &holdfastSystem{environment: env} }},
		{name: riverName, newSystem: func(env environment) system { return &riverSystem{environment: env} }},
		{name: asynqName, newSystem: func(env environment) system { return &asynqSystem{environment: env} }},
	}
}

// processGroup is the part of a system that waitUntil needs.
type processGroup interface{ Processes() []*proc.Process }

// waitUntil is waitWithInterval with an interval that is short enough to end a timed phase.
func waitUntil(ctx context.Context, group processGroup, check func() error) error {
	return waitWithInterval(ctx, group, 10*time.Millisecond, check)
}

// waitForFinishedCount polls countFinished until it returns at least jobCount.
func waitForFinishedCount(ctx context.Context, group processGroup, countFinished func(context.Context) (int, error), jobCount int) error {
	return waitUntil(ctx, group, func() error {
		actual, err := countFinished(ctx)
		return cmp.Or(err, checkCount("finished jobs", min(actual, jobCount), jobCount))
	})
}

// waitWithInterval polls check until it returns nil. It returns an error as soon as a process of group exits.
func waitWithInterval(ctx context.Context, group processGroup, interval time.Duration, check func() error) error {
	var exitErr error
	err := proc.Poll(ctx, interval, func() error {
		for _, process := range group.Processes() {
			exitState := process.ExitState()
			if exitState != nil {
				exitErr = fmt.Errorf("a process exited with %s:\n%s", exitState, process.ReadLogTail())
				return nil
			}
		}
		return check()
	})
	return cmp.Or(exitErr, err)
}
