package sqlhistory

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/job"
)

// terminalStates is every state that a row can have.
var terminalStates = []job.State{job.Done, job.Dead, job.Cancelled}

// ListJobs implements history.Service.
func (a *archive) ListJobs(ctx context.Context, filter history.Filter, after history.Position, limit int) ([]history.Position, error) {
	if limit <= 0 {
		return nil, nil
	}
	query, arguments := a.buildListQuery(filter, after, limit)
	return queryRows(ctx, a, a.database.readers, query, arguments, func(rows *sql.Rows) (history.Position, error) {
		var createdAt time.Time
		var id string
		err := rows.Scan(timeScanner{destination: &createdAt}, &id)
		return history.Position{CreatedAt: createdAt, ID: unescapeText(id)}, err
	})
}

// buildListQuery returns a query that merges the first rows of one index range for each state.
func (a *archive) buildListQuery(filter history.Filter, after history.Position, limit int) (query string, arguments []any) {
	states := terminalStates
	if filter.State != "" {
		states = []job.State{filter.State}
	}
	conditions := a.buildListConditions(filter, after)
	indexHint := a.dialect.formatIndexHint(a.getName(selectIndexSuffix(filter)))
	order := fmt.Sprintf("ORDER BY created_at DESC, id DESC LIMIT %d", limit)

	var ranges []string
	for i, state := range states {
		ranges = append(ranges, fmt.Sprintf("SELECT * FROM (SELECT created_at, id FROM %s %s WHERE state = ? AND %s %s) AS range_%d",
			a.jobsTable, indexHint, conditions, order, i))
		arguments = append(arguments, escapeText(string(state)))
		arguments = append(arguments, conditions.arguments...)
	}
	return strings.Join(ranges, " UNION ALL ") + " " + order, arguments
}

// selectIndexSuffix selects the index that is likely to have the fewest rows for filter.
func selectIndexSuffix(filter history.Filter) string {
	switch {
	case filter.User != "":
		return userIndexSuffix
	case filter.BatchName != "":
		return batchIndexSuffix
	case filter.Pipeline != "":
		return pipelineIndexSuffix
	default:
		return stateIndexSuffix
	}
}

func (a *archive) buildListConditions(filter history.Filter, after history.Position) conditionList {
	var conditions conditionList
	conditions.addEqualUnlessEmpty("user_id", filter.User)
	conditions.addEqualUnlessEmpty("batch_name", filter.BatchName)
	conditions.addEqualUnlessEmpty("pipeline", filter.Pipeline)
	conditions.addEqualUnlessEmpty("level", string(filter.Level))
	conditions.addEqualUnlessEmpty("provider", filter.Provider)
	if filter.Pipeline == "" {
		// This is not LIKE, which ignores case in SQLite.
		suffix := job.DeliveryPipeline("")
		conditions.addCondition(fmt.Sprintf("substr(pipeline, length(pipeline) - %d) <> ?", len(suffix)-1), suffix)
	}
	conditions.addCondition(notExpiredCondition, a.dialect.encodeTime(time.Now()))

	if !filter.Since.IsZero() {
		conditions.addCondition("created_at >= ?", a.dialect.encodeTime(roundUp(filter.Since, time.Microsecond)))
	}
	// Only the lower of the two upper bounds is used, so that the index scan starts at it.
	end := history.Position{CreatedAt: filter.Until}
	if !after.CreatedAt.IsZero() && (filter.Until.IsZero() || after.CreatedAt.Before(filter.Until)) {
		end = after
	}
	if !end.CreatedAt.IsZero() {
		endTime := roundUp(end.CreatedAt, time.Microsecond)
		if !endTime.Equal(end.CreatedAt) {
			end.ID = ""
		}
		conditions.addCondition("(created_at, id) < (?, ?)", a.dialect.encodeTime(endTime), escapeText(end.ID))
	}
	return conditions
}

// conditionList is a conjunction of SQL conditions, with the arguments of their placeholders.
type conditionList struct {
	conditions []string
	arguments  []any
}

func (l *conditionList) addCondition(condition string, arguments ...any) {
	l.conditions = append(l.conditions, condition)
	l.arguments = append(l.arguments, arguments...)
}

func (l *conditionList) addEqualUnlessEmpty(column, text string) {
	if text != "" {
		l.addCondition(column+" = ?", escapeText(text))
	}
}

func (l conditionList) String() string { return strings.Join(l.conditions, " AND ") }
