package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/job"
)

// maxPreviewLength is the most bytes of an input or an output that a table cell shows.
const maxPreviewLength = 40

func newListCommand() *cobra.Command {
	var (
		filter client.JobFilter
		period cli.PeriodFlags
	)
	cmd := &cobra.Command{Use: "list", Short: "List jobs, newest first", Args: cobra.NoArgs}
	flags := cmd.Flags()
	flags.StringVar(&filter.User, "user", "", "only jobs of the user `NAME`")
	flags.StringVar(&filter.Pipeline, "pipeline", "", "only jobs of the pipeline `NAME`")
	flags.StringVar((*string)(&filter.State), "state", "", "only jobs in `STATE`: pending, waiting, done, dead or cancelled")
	flags.StringVar((*string)(&filter.Level), "level", "", "only jobs at `LEVEL`: full, degraded, minimal or emergency")
	flags.StringVar(&filter.Provider, "provider", "", "only jobs that the component `NAME` answered")
	flags.StringVar(&filter.Batch, "batch", "", "only jobs of the batch `NAME`")
	period.AddFlags(flags, "only jobs created")
	flags.IntVar(&filter.Limit, "limit", 50, "show up to `N` jobs, 1000 at most")
	cursor := flags.String("cursor", "", "continue from the `CURSOR` that the previous page printed")
	cli.CompleteFlagValues(cmd, "state", job.Pending, job.Waiting, job.Done, job.Dead, job.Cancelled)
	cli.CompleteFlagValues(cmd, "level", job.Full, job.Degraded, job.Minimal, job.Emergency)

	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if filter.Limit < 1 || filter.Limit > client.MaxJobPage {
			return cli.Usagef("--limit must be between 1 and %d, got %d", client.MaxJobPage, filter.Limit)
		}
		filter.Since, filter.Until, err = period.Parse()
		return err
	}
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, _ []string) error {
		listed, err := session.Client.Jobs(ctx, filter, *cursor)
		if err != nil {
			return err
		}
		err = session.Print(listed, func(page *cli.Page) { addJobTable(page, listed.Jobs) })
		if listed.Next != "" && !session.JSON {
			session.Notef("There are more: repeat the command with --cursor %s", listed.Next)
		}
		return err
	})
}

func addJobTable(page *cli.Page, jobs []client.ListedJob) {
	if len(jobs) == 0 {
		page.Linef("No jobs.")
		return
	}
	rows := [][]string{{"ID", "PIPELINE", "STATE", "LEVEL", "USER", "PROVIDER", "CREATED", "COST", "INPUT", "RESULT"}}
	for _, listed := range jobs {
		result := cmp.Or(listed.OutputPreview, string(listed.Output))
		if listed.Error != nil {
			result = string(listed.Error.Type)
		}
		rows = append(rows, []string{
			listed.ID, listed.Pipeline, string(listed.State), string(listed.Level), listed.User, listed.ProviderUsed,
			cli.FormatTime(listed.CreatedAt), cli.FormatUSD(listed.CostUSD),
			formatPreview(cmp.Or(listed.InputPreview, string(listed.Input))), formatPreview(result),
		})
	}
	page.AddTable(rows)
}

// formatPreview returns the beginning of text, with each run of white space reduced to one space.
func formatPreview(text string) string {
	return job.TruncateString(strings.Join(strings.Fields(text), " "), maxPreviewLength)
}
