package sqlhistory

import (
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/job"
)

// rowColumns is in the order of appendRowValues.
var rowColumns = []string{
	"id", "pipeline", "state", "level", "user_id", "provider", "batch_name", "batch_key", "key_name",
	"created_at", "ended_at", "expires_at", "attempts", "input_tokens", "output_tokens", "cost_usd", "retry_cost_usd",
	"private", "short_result", "input", "result",
}

func appendRowValues(values []any, d dialect, row *history.Row) []any {
	var expiresAt any
	if !row.ExpiresAt.IsZero() {
		expiresAt = d.encodeTime(row.ExpiresAt)
	}
	return append(values,
		escapeText(row.ID), escapeText(row.Pipeline), string(row.State), encodeOptionalText(string(row.Level)),
		encodeOptionalText(row.User), encodeOptionalText(row.Provider),
		encodeOptionalText(job.BatchName(row.Batch)), encodeOptionalText(row.Batch), encodeOptionalText(row.KeyName),
		d.encodeTime(row.CreatedAt), d.encodeTime(row.EndedAt), expiresAt,
		int64(row.Attempts), row.InputTokens, row.OutputTokens, encodeCost(row.CostUSD), encodeCost(row.RetryCostUSD),
		encodeBody(row.Private), encodeBody(row.ShortResult), encodeBody(row.Input), encodeBody(row.Result),
	)
}

func encodeCost(costUSD *float64) any {
	if costUSD == nil {
		return nil
	}
	return *costUSD
}

// formatPlaceholders returns the VALUES list for rowCount rows of columnCount columns.
func formatPlaceholders(rowCount, columnCount int) string {
	row := "(?" + strings.Repeat(",?", columnCount-1) + ")"
	return row + strings.Repeat(","+row, rowCount-1)
}

// The columns that scanJob reads. Neither database reads a value to compute its octet_length.
var (
	wholeJobColumns = "id, private, input, result"
	shortJobColumns = fmt.Sprintf(
		"id, private, CASE WHEN octet_length(input) <= %d THEN input END, coalesce(short_result, result)", history.MaxInlineInputBytes)
)

func scanJob(rows *sql.Rows) (history.Job, error) {
	var id string
	var private, input, result []byte
	err := rows.Scan(&id, &private, &input, &result)
	return history.Job{ID: unescapeText(id), Private: unescapeBytes(private), Input: unescapeBytes(input), Result: unescapeBytes(result)}, err
}

const progressColumns = "store_id, result_sequence, result_time, backfill_sequence, backfill_end"

func encodeProgress(p history.Progress) []any {
	return []any{escapeText(p.StoreID), int64(p.ResultSequence), p.ResultTime, int64(p.BackfillSequence), int64(p.BackfillEnd)}
}

func scanProgress(rows *sql.Rows) (history.Progress, error) {
	var storeID string
	var resultSequence, resultTime, backfillSequence, backfillEnd int64
	err := rows.Scan(&storeID, &resultSequence, &resultTime, &backfillSequence, &backfillEnd)
	return history.Progress{
		StoreID:          unescapeText(storeID),
		ResultSequence:   uint64(resultSequence),
		ResultTime:       resultTime,
		BackfillSequence: uint64(backfillSequence),
		BackfillEnd:      uint64(backfillEnd),
	}, err
}

// timeScanner scans a time of either dialect.
type timeScanner struct{ destination *time.Time }

// Scan implements sql.Scanner.
func (s timeScanner) Scan(value any) (err error) {
	switch value := value.(type) {
	case time.Time:
		*s.destination = value.UTC()
	case string:
		*s.destination, err = time.Parse(time.DateTime, value)
	default:
		err = fmt.Errorf("expected a time, got %T", value)
	}
	return err
}

// roundUp returns the first multiple of unit that is not before t.
func roundUp(t time.Time, unit time.Duration) time.Time { return t.Add(unit - 1).Truncate(unit) }
