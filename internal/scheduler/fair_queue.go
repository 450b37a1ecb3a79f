package scheduler

import (
	"iter"
	"maps"
	"time"

	"github.com/holdfast/holdfast/job"
)

// This file implements weighted fair queuing. Each class has a virtual time, which grows by 1/weight whenever one of
// its jobs starts. The next job comes from the class whose virtual time would be the lowest after that start.

// The weights of the scheduling classes. Every batch has lowWeight.
const (
	highWeight   = 64
	normalWeight = 8
	lowWeight    = 1
)

// Pipeline is the scheduling state of one pipeline in one worker.
type Pipeline[J any] struct {
	// IsPaused keeps the pipeline's ready jobs from starting.
	IsPaused bool

	classes map[string]*Class[J]
	// continuations holds the ready jobs that are between two calls. They start before the jobs of every class.
	continuations Class[J]
	// virtualTime is the highest virtual time that any of the classes has reached.
	virtualTime float64

	incomingCount int
	readyCount    int
	runningCount  int
}

// Class is a scheduling class: the jobs of one priority or one batch in one pipeline.
type Class[J any] struct {
	// LeasedJobCount is the number of the class's jobs that the worker holds, in any state. The caller maintains it.
	LeasedJobCount int

	name        string
	pipeline    *Pipeline[J]
	weight      float64
	virtualTime float64
	// ready lists the ready jobs, oldest first.
	ready []readyJob[J]
}

type readyJob[J any] struct {
	job     J
	readyAt time.Time
}

// NewPipeline returns a pipeline that has no classes.
func NewPipeline[J any]() *Pipeline[J] {
	pipeline := &Pipeline[J]{classes: map[string]*Class[J]{}}
	pipeline.continuations.pipeline = pipeline
	return pipeline
}

// EnsureClass returns the class called name, which is a job.Priority or identifies a batch. It adds the class if necessary.
func (p *Pipeline[J]) EnsureClass(name string) *Class[J] {
	if p.classes[name] == nil {
		p.classes[name] = &Class[J]{name: name, pipeline: p, weight: getWeight(name)}
	}
	return p.classes[name]
}

func getWeight(className string) float64 {
	switch job.Priority(className) {
	case job.High:
		return highWeight
	case job.Normal:
		return normalWeight
	default:
		return lowWeight
	}
}

// RemoveClassIfEmpty removes class from the pipeline unless the worker holds one of its jobs.
func (p *Pipeline[J]) RemoveClassIfEmpty(class *Class[J]) {
	if class.LeasedJobCount == 0 {
		delete(p.classes, class.name)
	}
}

// RestoreClass undoes RemoveClassIfEmpty, for a class whose jobs were delivered after its removal.
func (p *Pipeline[J]) RestoreClass(class *Class[J]) { p.classes[class.name] = class }

// Classes iterates over the pipeline's classes and their names, in no particular order.
func (p *Pipeline[J]) Classes() iter.Seq2[string, *Class[J]] { return maps.All(p.classes) }

// GetContinuationClass returns the class in which to enqueue a job that is between two calls.
// Its jobs start before all others, and do not advance any virtual time.
func (p *Pipeline[J]) GetContinuationClass() *Class[J] { return &p.continuations }

// CountReady returns the number of the pipeline's jobs that wait only for a slot.
func (p *Pipeline[J]) CountReady() int { return p.readyCount }

// selectClass returns the class whose job starts next, and advances its virtual time. p.readyCount must be positive.
func (p *Pipeline[J]) selectClass() *Class[J] {
	if len(p.continuations.ready) > 0 {
		return &p.continuations
	}

	var selected *Class[J]
	for _, class := range p.classes {
		if len(class.ready) > 0 && (selected == nil || class.Precedes(selected)) {
			selected = class
		}
	}
	selected.virtualTime = selected.getNextVirtualTime()
	p.virtualTime = max(p.virtualTime, selected.virtualTime)
	return selected
}

// Precedes reports whether the next job of c would start before the next job of other.
func (c *Class[J]) Precedes(other *Class[J]) bool {
	return c.getNextVirtualTime() < other.getNextVirtualTime()
}

func (c *Class[J]) getNextVirtualTime() float64 { return c.virtualTime + 1/c.weight }

// ClampVirtualTime raises the class's virtual time to at least its pipeline's minus 1, so that an idle class accumulates
// no more credit than one job at weight 1. Call it before comparing a class that may have been idle, or enqueueing its jobs.
func (c *Class[J]) ClampVirtualTime() { c.virtualTime = max(c.virtualTime, c.pipeline.virtualTime-1) }

// CountJobsBehind returns the number of ready jobs in the classes that c precedes.
func (c *Class[J]) CountJobsBehind() int {
	jobCount := 0
	for _, other := range c.pipeline.classes {
		if len(other.ready) > 0 && c.Precedes(other) {
			jobCount += len(other.ready)
		}
	}
	return jobCount
}

// popJob removes and returns the oldest ready job, which must exist.
func (c *Class[J]) popJob() J {
	oldest := c.ready[0].job
	c.ready[0] = readyJob[J]{} // the backing array must not keep the job in memory
	c.ready = c.ready[1:]
	return oldest
}
