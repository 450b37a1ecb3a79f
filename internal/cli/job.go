package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// failedJobError means that a job which the command waited for is dead or cancelled. With --json the job has already
// been printed as the result, so Main prints no error body.
type failedJobError struct{ error }

// WaitForJob waits until the job is terminal. If ctx is cancelled first, the error says how to read the job later.
func WaitForJob(ctx context.Context, jobClient *client.Client, id string) (job.Job, error) {
	latest, err := jobClient.Wait(ctx, id)
	if err != nil {
		return latest, DescribeWaitError(ctx, id, err)
	}
	return latest, nil
}

// DescribeWaitError returns the error to show for a wait for the job id that has failed with cause.
func DescribeWaitError(ctx context.Context, id string, cause error) error {
	if ctx.Err() != nil {
		return fmt.Errorf("stopped waiting, and the job continues: see it with \"submit get %s\"", QuoteShellWord(id))
	}
	return fmt.Errorf("waiting for %s: %w", QuoteShellWord(id), cause)
}

// GetJobError returns nil if the terminal job is done, and otherwise an error with its state and cause.
func GetJobError(terminal job.Job) error {
	switch {
	case terminal.State == job.Done:
		return nil
	case terminal.Error != nil:
		return failedJobError{error: fmt.Errorf("job %s is dead (%s): %s\nSee it with: worker dlq show %[1]s",
			QuoteShellWord(terminal.ID), terminal.Error.Type, terminal.Error.Message)}
	}
	return failedJobError{error: fmt.Errorf("job %s is %s", QuoteShellWord(terminal.ID), terminal.State)}
}

// AddValue adds a job's input or output. A JSON string is shown decoded, and any other value as JSON.
func (p *Page) AddValue(value json.RawMessage) {
	text := string(value)
	if strings.HasPrefix(text, `"`) {
		_ = jsonx.Unmarshal(value, &text) // On failure, text keeps the JSON.
	}
	p.Linef("%s", strings.TrimSuffix(text, "\n"))
}

// AddSection adds title and value, unless value is empty.
func (p *Page) AddSection(title string, value json.RawMessage) {
	if len(value) > 0 {
		p.Linef("\n%s:", title)
		p.AddValue(value)
	}
}

// AddJob adds a job's fields, steps, history and output.
func (p *Page) AddJob(shown job.Job) {
	outputTitle := "Output"
	if shown.State != job.Done {
		outputTitle = "Output so far"
		shown.ProviderUsed = ""
	}
	var waitReason, errorText string
	if shown.Waiting != nil {
		waitReason = shown.Waiting.Reason
		if !shown.Waiting.Until.IsZero() {
			waitReason += " (until " + FormatTime(shown.Waiting.Until) + ")"
		}
	}
	if shown.Error != nil {
		errorText = fmt.Sprintf("%s: %s", shown.Error.Type, shown.Error.Message)
	}

	p.AddFields([][2]string{
		{"Job", shown.ID},
		{"Pipeline", shown.Pipeline},
		{"State", string(shown.State)},
		{"Waiting", waitReason},
		{"Error", errorText},
		{"Level", string(shown.Level)},
		{"Answered by", shown.ProviderUsed},
		{"Notice", shown.Notice},
		{"Quality", string(shown.Quality)},
		{"Attempts", strconv.Itoa(shown.Attempts)},
		{"Tokens", formatUsage(shown.Usage)},
		{"Cost", formatCost(shown)},
		{"User", shown.User},
		{"Created", FormatTime(shown.CreatedAt)},
		{"Deadline", FormatTime(shown.Deadline)},
		{"Ended", FormatTime(shown.EndedAt)},
	})
	p.addSteps(shown.Steps)
	p.addHistory(shown.History, shown.HistoryDropped)
	p.AddSection(outputTitle, shown.Output)
}

// addSteps adds nothing for a single step, because the job's own fields describe it.
func (p *Page) addSteps(steps []job.Step) {
	if len(steps) < 2 {
		return
	}
	rows := make([][]string, len(steps))
	for i, step := range steps {
		result := cmp.Or(step.Error, job.TruncateString(string(step.Output), 80))
		rows[i] = []string{"", step.Name, string(step.State), step.Agent, step.ProviderUsed, result}
	}
	p.Linef("\nSteps:")
	p.AddTable(rows)
}

func (p *Page) addHistory(events []job.Event, droppedCount int) {
	if len(events) == 0 {
		return
	}
	events = slices.SortedStableFunc(slices.Values(events), func(a, b job.Event) int { return a.At.Compare(b.At) })
	rows := make([][]string, len(events))
	for i, event := range events {
		timestamp := event.At.Local().Format("Jan 02 15:04:05.000")
		target := strings.TrimPrefix(event.Agent+"/"+event.Component, "/")
		rows[i] = []string{"", timestamp, string(event.Kind), event.Step, target, FormatUSD(event.CostUSD), describeEvent(event)}
	}

	p.Linef("\nHistory:")
	p.AddTable(rows)
	if droppedCount > 0 {
		p.Linef("  (%d events from the middle were not kept)", droppedCount)
	}
}

func describeEvent(event job.Event) string {
	switch {
	case event.Kind != job.EventCall:
		return event.Reason
	case event.Verdict != "":
		return fmt.Sprintf("failed in %d ms: %s", event.DurationMS, event.Reason)
	}
	return strings.TrimSuffix(fmt.Sprintf("succeeded in %d ms: %s", event.DurationMS, event.Reason), ": ")
}

func formatUsage(usage job.Usage) string {
	if usage == (job.Usage{}) {
		return ""
	}
	return fmt.Sprintf("%d in (%d cached), %d out", usage.InputTokens, usage.CachedTokens, usage.OutputTokens)
}

func formatCost(shown job.Job) string {
	text := FormatUSD(shown.CostUSD)
	if shown.RetryCostUSD != nil && *shown.RetryCostUSD > 0 {
		text += ", of which " + FormatUSD(shown.RetryCostUSD) + " on answers that were not used"
	}
	if shown.CostIncomplete {
		text += ", and more on calls with no price"
	}
	return text
}

// FormatUSD formats amount in dollars. It returns "" for nil, which means that the amount is unknown.
func FormatUSD(amount *float64) string {
	if amount == nil {
		return ""
	}
	return "$" + strconv.FormatFloat(*amount, 'f', -1, 64)
}
