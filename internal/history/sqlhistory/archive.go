package sqlhistory

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/history"
)

const (
	maxIDsPerQuery = 2000
	// notExpiredCondition takes the current time.
	notExpiredCondition = "(expires_at IS NULL OR expires_at > ?)"
)

// archive is the history of one namespace.
type archive struct {
	database       *Database
	dialect        dialect
	namespace      string
	initialization retriedOnce

	// The names of the tables are quoted.
	jobsTable, minuteUsageTable, dayUsageTable, progressTable string
}

func newArchive(database *Database, namespace string) *archive {
	a := &archive{database: database, dialect: database.dialect, namespace: namespace}
	a.jobsTable = a.getName(jobsSuffix)
	a.minuteUsageTable = a.getName(minuteUsageSuffix)
	a.dayUsageTable = a.getName(dayUsageSuffix)
	a.progressTable = a.getName(progressSuffix)
	return a
}

// getName returns the quoted name of the namespace's table or index with suffix.
func (a *archive) getName(suffix string) string { return a.dialect.quoteName(a.namespace + suffix) }

// FindIDs implements history.Service.
func (a *archive) FindIDs(ctx context.Context, ids []string) ([]string, error) {
	return queryByIDs(ctx, a, a.database.lookups, "id", ids, func(rows *sql.Rows) (string, error) {
		var id string
		err := rows.Scan(&id)
		return unescapeText(id), err
	})
}

// GetJobs implements history.Service.
func (a *archive) GetJobs(ctx context.Context, ids []string) ([]history.Job, error) {
	return queryByIDs(ctx, a, a.database.readers, shortJobColumns, ids, scanJob)
}

// GetWholeJob implements history.Service.
func (a *archive) GetWholeJob(ctx context.Context, id string) (*history.Job, error) {
	jobs, err := queryByIDs(ctx, a, a.database.readers, wholeJobColumns, []string{id}, scanJob)
	if len(jobs) == 0 || err != nil {
		return nil, err
	}
	return &jobs[0], nil
}

// GetProgress implements history.Service.
func (a *archive) GetProgress(ctx context.Context) (history.Progress, error) {
	query := "SELECT " + progressColumns + " FROM " + a.progressTable
	results, err := queryRows(ctx, a, a.database.lookups, query, nil, scanProgress)
	if len(results) == 0 || err != nil {
		return history.Progress{}, err
	}
	return results[0], nil
}

// queryByIDs reads columns from the rows of ids that have not expired.
func queryByIDs[T any](
	ctx context.Context, a *archive, pool *sql.DB, columns string, ids []string, scanRow func(*sql.Rows) (T, error),
) ([]T, error) {
	escapedIDs := make([]string, len(ids))
	for i, id := range ids {
		escapedIDs[i] = escapeText(id)
	}
	slices.Sort(escapedIDs)

	var results []T
	for chunk := range slices.Chunk(slices.Compact(escapedIDs), maxIDsPerQuery) {
		condition, argument := a.dialect.matchIDs(chunk)
		query := "SELECT " + columns + " FROM " + a.jobsTable + " WHERE " + condition + " AND " + notExpiredCondition
		chunkResults, err := queryRows(ctx, a, pool, query, []any{argument, a.dialect.encodeTime(time.Now())}, scanRow)
		if err != nil {
			return nil, err
		}
		results = append(results, chunkResults...)
	}
	return results, nil
}

// queryRows runs query on the namespace's tables, and returns what scanRow makes of each row.
func queryRows[T any](
	ctx context.Context, a *archive, pool *sql.DB, query string, arguments []any, scanRow func(*sql.Rows) (T, error),
) ([]T, error) {
	if err := a.createSchema(ctx); err != nil {
		return nil, a.database.wrapError(err)
	}
	rows, err := pool.QueryContext(ctx, a.dialect.rewriteQuery(query), arguments...)
	if err != nil {
		return nil, a.database.wrapError(err)
	}
	defer rows.Close()

	var results []T
	for rows.Next() {
		result, err := scanRow(rows)
		if err != nil {
			return nil, a.database.wrapError(err)
		}
		results = append(results, result)
	}
	if err := rows.Err(); err != nil {
		return nil, a.database.wrapError(err)
	}
	return results, nil
}

// Append implements history.Archive.
func (a *archive) Append(ctx context.Context, update history.Update) error {
	return a.runTransaction(ctx, func(tx transaction) error {
		// This is first, because its row lock serializes the processes that append.
		statement := "UPDATE " + a.progressTable + " SET (" + progressColumns + ") = (?, ?, ?, ?, ?)" +
			" WHERE (" + progressColumns + ") = (?, ?, ?, ?, ?)"
		arguments := append(encodeProgress(update.Next), encodeProgress(update.Previous)...)
		rowCount, err := a.database.execStatement(ctx, tx, statement, arguments...)
		if err != nil {
			return err
		}
		if rowCount == 0 {
			return history.ErrProgressChanged
		}

		if len(update.Rows) > 0 {
			if err := a.dialect.replaceRows(ctx, tx, a.jobsTable, update.Rows); err != nil {
				return err
			}
		}
		return a.addUsage(ctx, tx, update.Usage)
	})
}

// runTransaction calls write in a transaction on the namespace's tables.
func (a *archive) runTransaction(ctx context.Context, write func(tx transaction) error) error {
	if err := a.createSchema(ctx); err != nil {
		return a.database.wrapError(err)
	}
	return a.database.wrapError(a.database.runTransaction(ctx, write))
}
