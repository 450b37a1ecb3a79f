package main

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/job"
)

func newUsageCommand() *cobra.Command {
	var (
		query  client.UsageQuery
		period cli.PeriodFlags
	)
	dimensions := []client.UsageDimension{client.ByUser, client.ByPipeline, client.ByProvider, client.ByKey, client.ByDay}
	cmd := &cobra.Command{Use: "usage --by DIMENSION", Short: "Show the jobs, tokens and cost of each group", Args: cobra.NoArgs}
	cmd.Flags().StringVar((*string)(&query.By), "by", "", "group by `DIMENSION`: user, pipeline, provider, key or day")
	period.AddFlags(cmd.Flags(), "only jobs that ended")
	cli.CompleteFlagValues(cmd, "by", dimensions...)

	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if !slices.Contains(dimensions, query.By) {
			return cli.Usagef("--by must be user, pipeline, provider, key or day, got %.40q", query.By)
		}
		query.Since, query.Until, err = period.Parse()
		return err
	}
	return cli.AttachSession(cmd, func(ctx context.Context, session cli.Session, _ []string) error {
		totals, err := session.Client.Usage(ctx, query)
		if err != nil {
			return err
		}
		return session.Print(map[string][]client.UsageTotal{"usage": totals}, func(page *cli.Page) { addUsageTable(page, query.By, totals) })
	})
}

// addUsageTable adds a row for each group, and one for their sum if there are several.
func addUsageTable(page *cli.Page, dimension client.UsageDimension, totals []client.UsageTotal) {
	if len(totals) == 0 {
		page.Linef("No usage.")
		return
	}

	rows := [][]string{{strings.ToUpper(string(dimension)), "JOBS", "INPUT TOKENS", "OUTPUT TOKENS", "COST", "RETRY COST"}}
	sum := client.UsageTotal{Group: "(total)"}
	for _, total := range totals {
		rows = append(rows, buildUsageRow(total))
		sum.Jobs += total.Jobs
		sum.InputTokens += total.InputTokens
		sum.OutputTokens += total.OutputTokens
		sum.CostUSD = job.AddUSD(sum.CostUSD, total.CostUSD)
		sum.RetryCostUSD = job.AddUSD(sum.RetryCostUSD, total.RetryCostUSD)
	}
	if len(totals) > 1 {
		rows = append(rows, buildUsageRow(sum))
	}
	page.AddTable(rows)
}

func buildUsageRow(total client.UsageTotal) []string {
	return []string{
		cmp.Or(total.Group, "(none)"), strconv.FormatInt(total.Jobs, 10),
		strconv.FormatInt(total.InputTokens, 10), strconv.FormatInt(total.OutputTokens, 10),
		cli.FormatUSD(&total.CostUSD), cli.FormatUSD(&total.RetryCostUSD),
	}
}
