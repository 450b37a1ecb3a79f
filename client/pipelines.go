package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/suggest"
	"github.com/holdfast/holdfast/job"
)

// Pipeline is the state and the backlog of a pipeline.
type Pipeline struct {
	Name   string `json:"name"`
	Paused bool   `json:"paused"`
	// Internal is set for a pipeline that delivers the webhooks of another pipeline. It accepts no jobs from producers.
	Internal bool `json:"internal,omitzero"`
	// Pending counts the queued and running jobs.
	Pending int `json:"pending"`
	// Waiting counts the jobs that wait for a delay, a backoff or an outage to end.
	Waiting int `json:"waiting"`
	// Oldest is the time at which the longest-queued job was enqueued.
	Oldest time.Time `json:"oldest,omitzero"`
}

// Pipelines lists every pipeline that a worker has ever registered, sorted by name.
func (c *Client) Pipelines(ctx context.Context) ([]Pipeline, error) {
	rows, err := c.store.Pipelines().List(ctx)
	if err != nil {
		return nil, err
	}
	return c.describePipelines(ctx, rows...)
}

// PipelineNames returns the sorted names of the pipelines that accept jobs. Unlike Pipelines, it counts no jobs.
func (c *Client) PipelineNames(ctx context.Context) ([]string, error) {
	names, err := c.store.Pipelines().ListNames(ctx)
	return slices.DeleteFunc(names, job.IsDelivery), err
}

// Pipeline returns one pipeline, or ErrUnknownPipeline.
func (c *Client) Pipeline(ctx context.Context, name string) (Pipeline, error) {
	row, err := c.getStoredPipeline(ctx, name)
	if err != nil {
		return Pipeline{}, err
	}
	pipelines, err := c.describePipelines(ctx, row)
	if err != nil {
		return Pipeline{}, err
	}
	return pipelines[0], nil
}

// Plan returns the steps of a pipeline as a worker last registered them, or ErrUnknownPipeline.
func (c *Client) Plan(ctx context.Context, pipeline string) ([]job.StepPlan, error) {
	row, err := c.getStoredPipeline(ctx, pipeline)
	return row.Value.Steps, err
}

func (c *Client) getStoredPipeline(ctx context.Context, name string) (store.Row[store.Pipeline], error) {
	if err := c.checkPipeline(ctx, name); err != nil {
		return store.Row[store.Pipeline]{}, err
	}
	return c.store.Pipelines().Get(ctx, name)
}

// checkPipeline returns an ErrUnknownPipeline that lists the registered pipelines, unless name is one of them.
func (c *Client) checkPipeline(ctx context.Context, name string) error {
	if _, ok := c.registeredPipelines.Load(name); ok {
		return nil
	}

	name = job.TruncateString(name, job.MaxID)
	_, err := c.store.Pipelines().Get(ctx, name)
	if err == nil {
		c.registeredPipelines.Store(name, true)
	}
	if !errors.Is(err, store.ErrNotFound) {
		return err
	}

	registeredNames, err := c.PipelineNames(ctx)
	if err != nil {
		return err
	}
	return fmt.Errorf("%w %q%s", ErrUnknownPipeline, name, formatAlternatives(name, registeredNames))
}

// formatAlternatives returns the end of the error message for an unknown name: the nearest of registeredNames, then all of them.
func formatAlternatives(name string, registeredNames []string) string {
	return suggest.Nearest(name, registeredNames) + "; the workers have registered: " + strings.Join(registeredNames, ", ")
}

// describePipelines returns the pipelines of rows with their backlogs, sorted by name.
func (c *Client) describePipelines(ctx context.Context, rows ...store.Row[store.Pipeline]) ([]Pipeline, error) {
	pipelines := make([]Pipeline, len(rows))
	for i, row := range rows {
		pipelines[i] = Pipeline{Name: row.Name, Paused: row.Value.Paused, Internal: job.IsDelivery(row.Name)}
	}
	slices.SortFunc(pipelines, func(a, b Pipeline) int { return strings.Compare(a.Name, b.Name) })

	// A count can miss a job that moves between two queues, so a pipeline with a count of zero is counted a second time.
	for range 2 {
		if err := c.fillEmptyBacklogs(ctx, pipelines); err != nil {
			return nil, err
		}
	}
	return pipelines, nil
}

// fillEmptyBacklogs reads Pending, Waiting and Oldest for each of pipelines whose Pending and Waiting are zero.
func (c *Client) fillEmptyBacklogs(ctx context.Context, pipelines []Pipeline) error {
	emptyPipelines := map[string]*Pipeline{}
	for i, pipeline := range pipelines {
		if pipeline.Pending+pipeline.Waiting == 0 {
			emptyPipelines[pipeline.Name] = &pipelines[i]
		}
	}
	if len(emptyPipelines) == 0 {
		return nil
	}

	rows, err := c.store.Queues().List(ctx)
	if err != nil {
		return err
	}
	var queues []store.Queue
	for _, row := range rows {
		if emptyPipelines[row.Value.Pipeline] != nil {
			queues = append(queues, row.Value)
		}
	}

	reports, err := c.store.CollectReports(ctx)
	if err != nil {
		return err
	}
	leasedJobCounts := map[string]int{}
	inProcessJobCounts := map[string]int{}
	for _, report := range reports {
		for name, jobCount := range report.LeasedJobs {
			leasedJobCounts[name] += jobCount
		}
		for name, jobCount := range report.InProcessJobs {
			inProcessJobCounts[name] += jobCount
		}
	}

	backlogs, err := c.store.GetBacklogs(ctx, queues, leasedJobCounts)
	for name, backlog := range backlogs {
		pipeline := emptyPipelines[name]
		pipeline.Pending = backlog.Pending + inProcessJobCounts[name]
		pipeline.Waiting = backlog.Waiting
		pipeline.Oldest = backlog.Oldest
	}
	return err
}

// Pause makes every worker start no more jobs of a pipeline, including workers that start later.
// Running calls finish, and the pipeline still accepts submits.
func (c *Client) Pause(ctx context.Context, pipeline string) error {
	return c.setPaused(ctx, pipeline, true)
}

// Resume undoes Pause.
func (c *Client) Resume(ctx context.Context, pipeline string) error {
	return c.setPaused(ctx, pipeline, false)
}

func (c *Client) setPaused(ctx context.Context, name string, isPaused bool) error {
	if err := c.checkPipeline(ctx, name); err != nil {
		return err
	}
	_, err := c.store.Pipelines().Update(ctx, name, func(pipeline *store.Pipeline) bool {
		hasChanged := pipeline.Paused != isPaused
		pipeline.Paused = isPaused
		return hasChanged
	})
	return err
}
