package sqlhistory

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/history"
)

const (
	day           = 24 * time.Hour
	nanoUSDPerUSD = 1e9

	usageRowsPerStatement = 200
	usageColumnCount      = 8
)

var dimensions = []history.Dimension{history.ByUser, history.ByPipeline, history.ByProvider, history.ByKey, history.ByDay}

// usageKey is the primary key of a usage table.
type usageKey struct {
	dimension   history.Dimension
	periodStart time.Time
	group       string
}

type usageCounters struct {
	jobs, inputTokens, outputTokens, costNanoUSD, retryCostNanoUSD int64
}

// addUsage adds deltas to the totals of their minutes and of their days. The latter keep a query over years fast.
func (a *archive) addUsage(ctx context.Context, tx transaction, deltas []history.UsageDelta) error {
	if err := a.addUsageToTable(ctx, tx, a.minuteUsageTable, time.Minute, deltas); err != nil {
		return err
	}
	return a.addUsageToTable(ctx, tx, a.dayUsageTable, day, deltas)
}

func (a *archive) addUsageToTable(ctx context.Context, tx transaction, table string, period time.Duration, deltas []history.UsageDelta) error {
	sums := map[usageKey]usageCounters{}
	for _, delta := range deltas {
		key := usageKey{dimension: delta.Dimension, periodStart: delta.Minute.Truncate(period).UTC(), group: delta.Group}
		sum := sums[key]
		sum.jobs += delta.Jobs
		sum.inputTokens += delta.InputTokens
		sum.outputTokens += delta.OutputTokens
		sum.costNanoUSD += int64(math.Round(delta.CostUSD * nanoUSDPerUSD))
		sum.retryCostNanoUSD += int64(math.Round(delta.RetryCostUSD * nanoUSDPerUSD))
		sums[key] = sum
	}

	values := make([]any, 0, len(sums)*usageColumnCount)
	for key, sum := range sums {
		values = append(values, string(key.dimension), a.dialect.encodeTime(key.periodStart), escapeText(key.group),
			sum.jobs, sum.inputTokens, sum.outputTokens, sum.costNanoUSD, sum.retryCostNanoUSD)
	}
	for chunk := range slices.Chunk(values, usageRowsPerStatement*usageColumnCount) {
		statement := "INSERT INTO " + table + ` AS stored
			(dimension, period_start, group_name, jobs, input_tokens, output_tokens, cost_nano_usd, retry_cost_nano_usd)
			VALUES ` + formatPlaceholders(len(chunk)/usageColumnCount, usageColumnCount) + `
			ON CONFLICT (dimension, period_start, group_name) DO UPDATE SET
				jobs = stored.jobs + excluded.jobs,
				input_tokens = stored.input_tokens + excluded.input_tokens,
				output_tokens = stored.output_tokens + excluded.output_tokens,
				cost_nano_usd = stored.cost_nano_usd + excluded.cost_nano_usd,
				retry_cost_nano_usd = stored.retry_cost_nano_usd + excluded.retry_cost_nano_usd`
		if _, err := a.database.execStatement(ctx, tx, statement, chunk...); err != nil {
			return err
		}
	}
	return nil
}

// SumUsage implements history.Service.
func (a *archive) SumUsage(ctx context.Context, query history.UsageQuery) ([]history.UsageTotal, error) {
	if !slices.Contains(dimensions, query.Dimension) {
		return nil, fmt.Errorf("usage dimension must be one of %v, got %q", dimensions, query.Dimension)
	}
	if !query.Until.IsZero() && !query.Since.Before(query.Until) {
		return nil, nil
	}

	statement, arguments := a.buildUsageQuery(query)
	totals, err := queryRows(ctx, a, a.database.readers, statement, arguments, scanUsageTotal)
	slices.SortFunc(totals, func(x, y history.UsageTotal) int { return strings.Compare(x.Group, y.Group) })
	return totals, err
}

// buildUsageQuery returns a query that sums the whole days of the period, and the minutes before and after them.
func (a *archive) buildUsageQuery(query history.UsageQuery) (statement string, arguments []any) {
	var ranges []string
	addRange := func(table string, start, end time.Time) {
		ranges = append(ranges, "SELECT * FROM "+table+" WHERE dimension = ? AND period_start >= ? AND period_start < ?")
		arguments = append(arguments, string(query.Dimension), a.dialect.encodeTime(start), a.dialect.encodeTime(end))
	}

	start := query.Since.Truncate(time.Minute)
	end := roundUp(cmp.Or(query.Until.UTC(), maxTime), time.Minute)
	daysStart := roundUp(start, day)
	daysEnd := end.Truncate(day)
	if daysStart.Before(daysEnd) {
		addRange(a.minuteUsageTable, start, daysStart)
		addRange(a.dayUsageTable, daysStart, daysEnd)
		addRange(a.minuteUsageTable, daysEnd, end)
	} else {
		addRange(a.minuteUsageTable, start, end)
	}

	return `SELECT group_name, CAST(sum(jobs) AS BIGINT), CAST(sum(input_tokens) AS BIGINT), CAST(sum(output_tokens) AS BIGINT),
		CAST(sum(cost_nano_usd) AS BIGINT), CAST(sum(retry_cost_nano_usd) AS BIGINT)
		FROM (` + strings.Join(ranges, " UNION ALL ") + ") AS periods GROUP BY group_name", arguments
}

func scanUsageTotal(rows *sql.Rows) (history.UsageTotal, error) {
	var group string
	var sum usageCounters
	err := rows.Scan(&group, &sum.jobs, &sum.inputTokens, &sum.outputTokens, &sum.costNanoUSD, &sum.retryCostNanoUSD)
	return history.UsageTotal{
		Group:        unescapeText(group),
		Jobs:         sum.jobs,
		InputTokens:  sum.inputTokens,
		OutputTokens: sum.outputTokens,
		CostUSD:      float64(sum.costNanoUSD) / nanoUSDPerUSD,
		RetryCostUSD: float64(sum.retryCostNanoUSD) / nanoUSDPerUSD,
	}, err
}
