package demo

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// getFailureCounts returns how many calls of job number jobNumber fail at each model of the chain.
// The pattern repeats every twenty jobs, and the first four show a dead letter, a retry and both fallbacks.
func getFailureCounts(jobNumber int) [3]int {
	switch jobNumber % 20 {
	case 1:
		return [3]int{primaryAttempts, fallbackAttempts, fallbackAttempts}
	case 2, 12:
		return [3]int{1}
	case 3:
		return [3]int{primaryAttempts}
	case 4:
		return [3]int{primaryAttempts, fallbackAttempts}
	}
	return [3]int{}
}

func (d *Demo) formatJobID(jobNumber int) string {
	return fmt.Sprintf("demo-%s-%d", d.runID, jobNumber)
}

// GetFirstDeadLetterID returns the id of the first job that GenerateLoad submits, which dies.
func (d *Demo) GetFirstDeadLetterID() string { return d.formatJobID(1) }

// GenerateLoad submits one job per second until ctx is cancelled. It calls report for each job that did not
// succeed on its first call.
func (d *Demo) GenerateLoad(ctx context.Context, jobClient *client.Client, report func(line string)) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for jobNumber := 1; ; jobNumber++ {
		jobs.Go(func() {
			result, err := d.runJob(ctx, jobClient, jobNumber)
			line := describeOutcome(result, err)
			if line != "" && ctx.Err() == nil {
				report(d.formatJobID(jobNumber) + ": " + line)
			}
		})
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// runJob schedules the failures of job number jobNumber, submits the job and waits for it.
func (d *Demo) runJob(ctx context.Context, jobClient *client.Client, jobNumber int) (job.Job, error) {
	question := fmt.Sprintf("Question %d: %s", jobNumber, facts[jobNumber%len(facts)].question)
	for i, model := range d.listModels() {
		model.scheduleFailures(question, getFailureCounts(jobNumber)[i])
	}

	request := job.Request{Pipeline: chatPipeline, ID: d.formatJobID(jobNumber), Input: jsonx.String(question), User: "demo"}
	result, err := jobClient.Submit(ctx, request)
	if err != nil {
		return result, err
	}
	return jobClient.Wait(ctx, result.ID)
}

// describeOutcome returns "" for a job that succeeded on its first call.
func describeOutcome(result job.Job, err error) string {
	switch {
	case err != nil:
		return err.Error()
	case result.State == job.Dead:
		return fmt.Sprintf("all %d calls failed, so it is in the dead-letter queue (%s)",
			result.Attempts, formatLevelAndCost(result))
	case result.IsFallback:
		return fmt.Sprintf("fell back, and %s answered on call %d (%s)",
			result.ProviderUsed, result.Attempts, formatLevelAndCost(result))
	case result.State == job.Done && result.Attempts > 1:
		return fmt.Sprintf("retried, and %s answered on call %d (%s)",
			result.ProviderUsed, result.Attempts, formatLevelAndCost(result))
	}
	return ""
}

func formatLevelAndCost(result job.Job) string {
	if result.CostUSD == nil {
		return "level " + string(result.Level)
	}
	return fmt.Sprintf("level %s, $%.6f", result.Level, *result.CostUSD)
}
