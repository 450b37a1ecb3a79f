// Package holdfast runs a Holdfast worker inside a Go program.
//
// [New] takes a NATS connection and a [Config], and [Worker.Run] serves jobs until its context ends.
// Package handlers has the kinds of component, Go functions among them; package config reads a Config from
// holdfast.yaml; package embedded runs NATS in the process; and package holdfasttest runs a worker in a test.
package holdfast

import (
	"sync/atomic"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/consumer"
	"github.com/holdfast/holdfast/internal/archiver"
	"github.com/holdfast/holdfast/internal/batch"
	"github.com/holdfast/holdfast/internal/budget"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/maintenance"
	"github.com/holdfast/holdfast/internal/membership"
	"github.com/holdfast/holdfast/internal/metrics"
	"github.com/holdfast/holdfast/internal/store"
)

type (
	// Config holds the components and pipelines of a worker.
	Config = config.Config
	// Component is one configured service that a step can call.
	Component = config.Component
	// Agent is a named chain of components that provides a capability.
	Agent = config.Agent
	// Pipeline is the list of steps that a job runs.
	Pipeline = config.Pipeline
)

// Chain returns a pipeline of one step that tries the components in order.
func Chain(components ...string) Pipeline { return config.Chain(components...) }

// Worker serves the pipelines of one Config.
type Worker struct {
	id      string
	cfg     Config
	options options

	store          *store.Store
	client         *client.Client
	member         *membership.Member
	engine         *engine.Engine
	budget         *budget.Manager
	consumer       *consumer.Consumer
	archiver       *archiver.Archiver
	storageMonitor *maintenance.StorageMonitor
	failureMonitor *batch.FailureMonitor
	// closeHistory is nil without WithHistory.
	closeHistory func()
	// metrics is nil without WithRegisterer.
	metrics *metrics.Metrics

	// hasRun is set by the first call of Run.
	hasRun atomic.Bool
	// isServing is true from when the consumer is ready until the drain begins.
	isServing atomic.Bool
}

// Ready reports whether the worker is fetching jobs and is connected to the server.
func (w *Worker) Ready() bool { return w.isServing.Load() && w.store.IsConnected() }

// Client returns a client on the worker's connection and namespace. It works until that connection closes.
func (w *Worker) Client() *client.Client { return w.client }
