package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/cli"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the health, breakers, backlog, workers and cost", Args: cobra.NoArgs}
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, _ []string) error {
		status, err := session.Client.Status(ctx)
		if err != nil {
			return err
		}
		return session.Print(status, func(page *cli.Page) {
			page.AddFields(buildSummaryFields(status))
			for _, rows := range [][][]string{buildBreakerRows(status), buildPipelineRows(status), buildWorkerRows(status)} {
				page.Linef("")
				page.AddTable(rows)
			}
		})
	})
}

func buildSummaryFields(status client.Status) [][2]string {
	level := string(status.Health.Level)
	if len(status.Workers) == 0 {
		level += ": no worker is running"
	} else if status.History.State == client.HistoryUnavailable {
		level += ": jobs with ids are refused until the history is available"
	}
	cost := ""
	if status.Totals.CostUSD > 0 {
		cost = fmt.Sprintf("$%.4f since the workers started, $%.4f of it on answers that were not used",
			status.Totals.CostUSD, status.Totals.RetryCostUSD)
	}

	fields := [][2]string{{"Level", level}}
	for _, reason := range status.Health.Reasons {
		fields = append(fields, [2]string{"Reason", reason.Pipeline + ": " + reason.Message})
	}
	return append(fields,
		[2]string{"Down", strings.Join(status.Health.Down, ", ")},
		[2]string{"DLQ", formatDeadLetterCount(status.DLQ.Total)},
		[2]string{"History", formatHistoryStatus(status.History)},
		[2]string{"Spend", cost})
}

func formatHistoryStatus(history client.HistoryStatus) string {
	if history.Reason == "" {
		return string(history.State)
	}
	return fmt.Sprintf("%s, with a backlog of %d: %s", history.State, history.Backlog, history.Reason)
}

func buildBreakerRows(status client.Status) [][]string {
	rows := [][]string{{"BREAKER", "STATE", "FOR", "NEXT PROBE", "FAILURES", "CAUSE"}}
	for _, circuit := range status.Circuits {
		state := string(circuit.State)
		if circuit.Forced {
			state += " (forced)"
		} else if !circuit.PausedUntil.IsZero() {
			state += " (rate-limited for " + formatInterval(status.At, circuit.PausedUntil) + ")"
		}

		nextProbe := ""
		if !circuit.ForcedUntil.IsZero() {
			nextProbe = "auto in " + formatInterval(status.At, circuit.ForcedUntil)
		} else if !circuit.NextProbe.IsZero() {
			nextProbe = "in " + formatInterval(status.At, circuit.NextProbe)
		}
		rows = append(rows, []string{
			circuit.Name, state, formatInterval(status.At, circuit.Since), nextProbe, strconv.Itoa(circuit.FailureCount), circuit.Cause,
		})
	}
	return rows
}

func buildPipelineRows(status client.Status) [][]string {
	hasNoWorker := map[string]bool{}
	for _, reason := range status.Health.Reasons {
		hasNoWorker[reason.Pipeline] = reason.Type == client.ReasonNoWorker
	}

	rows := [][]string{{"PIPELINE", "LEVEL", "PENDING", "WAITING", "OLDEST", "DEAD"}}
	for _, pipeline := range status.Pipelines {
		level := string(status.Health.Pipelines[pipeline.Name])
		if pipeline.Paused {
			level = "paused"
		} else if level == "" && !pipeline.Internal || hasNoWorker[pipeline.Name] {
			level = "no worker"
		}
		rows = append(rows, []string{
			pipeline.Name, level, strconv.Itoa(pipeline.Pending), strconv.Itoa(pipeline.Waiting),
			formatInterval(status.At, pipeline.Oldest), strconv.Itoa(status.DLQ.ByPipeline[pipeline.Name]),
		})
	}
	return rows
}

func buildWorkerRows(status client.Status) [][]string {
	rows := [][]string{{"WORKER", "HOST", "UP", "SLOTS", "HELD", "DONE", "DEAD"}}
	for _, worker := range status.Workers {
		rows = append(rows, []string{
			worker.ID, worker.Host, formatInterval(status.At, worker.Started), strconv.Itoa(worker.Concurrency),
			strconv.Itoa(worker.LeasedJobCount), fmt.Sprint(worker.Totals.Done), fmt.Sprint(worker.Totals.Dead),
		})
	}
	return rows
}

// formatInterval returns the time between now and other in whole seconds, whichever is earlier.
// It returns "" if other is zero.
func formatInterval(now, other time.Time) string {
	if other.IsZero() {
		return ""
	}
	return now.Sub(other).Abs().Round(time.Second).String()
}
