// Package client submits jobs to Holdfast, waits for their results, and operates a running system: its pipelines,
// batches, circuit breakers and dead letters. It needs only a NATS connection, so it works while no worker is running.
//
// A job is one JSON input for one pipeline. It is in a terminal state once it is done, dead or cancelled. A dead letter
// is the stored copy of a dead job. A batch is a named list of rows, and each row is the input of a job.
// docs/concepts.md defines the other terms.
package client

import (
	"context"
	"errors"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/batch"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/inprocess"
	"github.com/holdfast/holdfast/internal/store"
)

var (
	// ErrNotFound means that no job, batch, dead letter or breaker has the given id or name.
	ErrNotFound = store.ErrNotFound
	// ErrNotSetUp means that no worker has ever run in the namespace.
	ErrNotSetUp = store.ErrNotSetUp
	// ErrFull means that the server's remaining storage is reserved for the jobs that it has already accepted.
	// The operation can be retried once storage has been freed.
	ErrFull = store.ErrFull
	// ErrUnavailable means that the history database is down or too slow, or that no running worker has it open.
	// A job that is submitted with an id is then refused, and was not stored. The operation can be retried.
	ErrUnavailable = history.ErrUnavailable
	// ErrUnknownPipeline means that no worker has ever registered the pipeline.
	ErrUnknownPipeline = errors.New("unknown pipeline")
	// ErrConflict means that the id belongs to a job with another pipeline or input,
	// or that the name belongs to a batch that must not be replaced.
	ErrConflict = batch.ErrConflict
	// ErrTerminal means that the job is done or dead, and so cannot be cancelled.
	ErrTerminal = errors.New("the job is already in a terminal state")
)

// Options are the settings of a Client.
type Options struct {
	// Namespace separates Holdfast systems on one NATS server or cluster. Empty means "holdfast".
	Namespace string
	// Runner is the worker in this process, which only package holdfast can set. See Client.Start.
	Runner inprocess.Runner
}

// Client accesses one namespace. It is safe for concurrent use, and concurrent submits share their disk syncs.
type Client struct {
	store       *store.Store
	deadLetters *dlq.Queue
	batches     *batch.Manager
	// runner is nil unless the client belongs to a worker.
	runner inprocess.Runner
	// registeredPipelines caches the names that checkPipeline has found. Only its keys are used.
	registeredPipelines sync.Map
}

// New returns a client that uses nc. The caller must close both the client and nc.
func New(ctx context.Context, nc *nats.Conn, opts Options) (*Client, error) {
	s, err := store.Open(ctx, nc, opts.Namespace)
	if err != nil {
		return nil, err
	}

	c := &Client{store: s, deadLetters: dlq.New(s), runner: opts.Runner}
	c.batches = batch.NewManager(s, c.deadLetters, batch.Dependencies{
		GetPlan:       c.Plan,
		GetWaitReason: c.getWaitReason,
		GetRecord:     c.getRecord,
		LoadJob:       c.loadJob,
	})
	return c, nil
}

// Close aborts the writes that are in flight. It does not close the NATS connection.
func (c *Client) Close() { c.store.Close() }
